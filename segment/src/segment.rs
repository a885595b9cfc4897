//! A fixed run of rows: a sealed file, or a consuming segment as it stood after some batch.

use std::borrow::Borrow;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};

use arrow::array::{ArrayRef, UInt32Array, new_null_array};
use bytes::Bytes;

use crate::PAGE_ROWS;
use crate::cells::Cells;
use crate::column::{Column, ColumnBuilder};
use crate::error::Result;
use crate::file::SegmentFile;
use crate::layout::Layout;
use crate::row_set::RowSet;

/// Unique within the process. A consuming segment keeps its id as it grows.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct SegmentId(u64);

impl SegmentId {
    fn next() -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        Self(NEXT.fetch_add(1, Ordering::Relaxed))
    }
}

enum Columns {
    Consuming {
        columns: Vec<Column>,
        heap_bytes: usize,
    },
    /// A column is checked and opened when it is first used.
    Sealed {
        file: SegmentFile,
        opened: Vec<OnceLock<Box<Column>>>,
    },
}

pub struct Segment {
    id: SegmentId,
    name: Arc<str>,
    rows: usize,
    layout: Arc<Layout>,
    columns: Columns,
}

impl Segment {
    /// `file` is usually a memory map, and must be aligned to 8 bytes.
    pub fn open(layout: Arc<Layout>, name: &str, file: Bytes) -> Result<Self> {
        let file = SegmentFile::open(name, file)?;
        let opened = layout.columns.iter().map(|_| OnceLock::new()).collect();
        Ok(Self {
            id: SegmentId::next(),
            name: name.into(),
            rows: file.rows(),
            layout,
            columns: Columns::Sealed { file, opened },
        })
    }

    pub fn id(&self) -> SegmentId {
        self.id
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    /// Superseded rows included.
    pub fn rows(&self) -> usize {
        self.rows
    }

    pub fn is_sealed(&self) -> bool {
        matches!(self.columns, Columns::Sealed { .. })
    }

    /// In its file if it is sealed, else in memory.
    pub fn bytes(&self) -> usize {
        match &self.columns {
            Columns::Consuming { heap_bytes, .. } => *heap_bytes,
            Columns::Sealed { file, .. } => file.len(),
        }
    }

    /// By its place in the table's schema.
    #[inline]
    pub fn column(&self, at: usize) -> Result<&Column> {
        match &self.columns {
            Columns::Consuming { columns, .. } => Ok(&columns[at]),
            Columns::Sealed { file, opened } => match opened[at].get() {
                Some(column) => Ok(column),
                None => self.open_column(file, at).map(|column| &**opened[at].get_or_init(|| column)),
            },
        }
    }

    /// A column that was added after the file was written holds its default.
    #[cold]
    fn open_column(&self, file: &SegmentFile, at: usize) -> Result<Box<Column>> {
        let stored = &self.layout.columns[at];
        if let Some(column) = file.column(&self.name, &stored.spec)? {
            return Ok(Box::new(column));
        }
        let default = stored.spec.default.clone().unwrap_or_else(|| new_null_array(&stored.spec.arrow_type(), 1));
        let mut builder = ColumnBuilder::new(stored);
        for first in (0..self.rows).step_by(PAGE_ROWS) {
            let repeats = UInt32Array::from_value(0, PAGE_ROWS.min(self.rows - first));
            builder.append(&Cells::from_arrow(&arrow::compute::take(&default, &repeats, None)?)?);
        }
        Ok(Box::new(builder.freeze()))
    }

    /// `rows` must not descend.
    pub fn read(&self, columns: &[usize], rows: &[u32]) -> Result<Vec<ArrayRef>> {
        columns.iter().map(|&column| self.column(column)?.read(rows)).collect()
    }
}

/// Walks a set of rows in batches that are small enough to read at once.
pub struct SegmentBatches<R = RowSet> {
    rows: R,
    page: usize,
    rest: Vec<u32>,
}

impl<R: Borrow<RowSet>> SegmentBatches<R> {
    pub fn new(rows: R) -> Self {
        Self { rows, page: 0, rest: Vec::new() }
    }

    /// The next rows to read from those columns.
    pub fn next(&mut self, segment: &Segment, columns: &[usize]) -> Result<Option<Vec<u32>>> {
        let rest = Some(std::mem::take(&mut self.rest)).filter(|rest| !rest.is_empty());
        let Some(mut batch) = rest.or_else(|| self.rows.borrow().next_batch(&mut self.page)) else { return Ok(None) };
        let mut count = batch.len();
        for &column in columns {
            count = segment.column(column)?.rows_in_one_read(&batch[..count]);
        }
        self.rest = batch.split_off(count);
        Ok(Some(batch))
    }
}

/// The writable side of a consuming segment.
pub(crate) struct SegmentBuilder {
    pub id: SegmentId,
    name: Arc<str>,
    pub rows: usize,
    pub heap_bytes: usize,
    layout: Arc<Layout>,
    pub columns: Vec<ColumnBuilder>,
}

impl SegmentBuilder {
    pub fn new(layout: Arc<Layout>, source: &dyn std::fmt::Display) -> Self {
        let (id, columns) = (SegmentId::next(), layout.columns.iter().map(ColumnBuilder::new).collect());
        Self {
            id,
            name: format!("{}__{source}__consuming-{}", layout.table.name, id.0).into(),
            rows: 0,
            heap_bytes: 0,
            layout,
            columns,
        }
    }

    /// Takes one batch for each column of the layout, and gives the segment as it then stands.
    pub fn append(&mut self, columns: &[Cells]) -> Arc<Segment> {
        self.columns.iter_mut().zip(columns).for_each(|(builder, cells)| builder.append(cells));
        self.rows += columns.first().map_or(0, Cells::rows);
        self.heap_bytes = self.columns.iter().map(ColumnBuilder::heap_bytes).sum();
        let columns = Columns::Consuming {
            columns: self.columns.iter().map(ColumnBuilder::freeze).collect(),
            heap_bytes: self.heap_bytes,
        };
        Arc::new(Segment {
            id: self.id,
            name: self.name.clone(),
            rows: self.rows,
            layout: self.layout.clone(),
            columns,
        })
    }
}
