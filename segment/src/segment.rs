//! A fixed run of rows: a sealed file, or a consuming segment as it stood after some batch.

use std::borrow::Borrow;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock, Weak};

use arrow::array::ArrayRef;
use parking_lot::Mutex;

use crate::cells::Cells;
use crate::clock::TimeSpan;
use crate::column::{Column, ColumnBuilder};
use crate::error::Result;
use crate::file::{FileSource, Notes, SegmentFile};
use crate::layout::Layout;
use crate::row_set::RowSet;
use crate::star_tree::TreeSlot;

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
        column_bytes: Vec<usize>,
        heap_bytes: usize,
    },
    /// A column is checked and opened when it is first used.
    Sealed {
        file: SegmentFile,
        slots: Vec<Slot>,
    },
}

#[derive(Default)]
struct Slot {
    resident: OnceLock<Arc<Column>>,
    cached: Mutex<Weak<Column>>,
}

/// An open column. One from a cache stays on the disk until this is dropped.
pub enum ColumnRef<'a> {
    Resident(&'a Column),
    Cached(Arc<Column>),
}

impl std::ops::Deref for ColumnRef<'_> {
    type Target = Column;

    #[inline]
    fn deref(&self) -> &Column {
        match self {
            Self::Resident(column) => column,
            Self::Cached(column) => column,
        }
    }
}

pub struct Segment {
    id: SegmentId,
    name: Arc<str>,
    rows: usize,
    layout: Arc<Layout>,
    columns: Columns,
    time_span: OnceLock<TimeSpan>,
    /// One for each of the table's star-trees.
    pub(crate) trees: Arc<[TreeSlot]>,
}

impl Segment {
    /// Reads only the file's header and footer.
    pub fn open(layout: Arc<Layout>, name: &str, file: impl FileSource + 'static) -> Result<Self> {
        let file = SegmentFile::open(name, Box::new(file))?;
        let slots = layout.columns.iter().map(|_| Slot::default()).collect();
        Ok(Self {
            id: SegmentId::next(),
            name: name.into(),
            rows: file.rows,
            trees: TreeSlot::for_table(&layout.table),
            layout,
            columns: Columns::Sealed { file, slots },
            time_span: OnceLock::new(),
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

    pub(crate) fn layout(&self) -> &Layout {
        &self.layout
    }

    pub(crate) fn file(&self) -> Option<&SegmentFile> {
        if let Columns::Sealed { file, .. } = &self.columns { Some(file) } else { None }
    }

    pub(crate) fn notes(&self) -> Notes {
        self.file().map(|file| file.notes).unwrap_or_default()
    }

    pub(crate) fn time_span(&self) -> Result<TimeSpan> {
        let span = match (self.time_span.get(), &self.layout.clock) {
            (Some(&span), _) => span,
            (None, Some(clock)) => clock.span(self)?,
            (None, None) => TimeSpan::NONE,
        };
        Ok(*self.time_span.get_or_init(|| span))
    }

    /// In its file if it is sealed, else in memory.
    pub fn bytes(&self) -> usize {
        match &self.columns {
            Columns::Consuming { heap_bytes, .. } => *heap_bytes,
            Columns::Sealed { file, .. } => file.source.size(),
        }
    }

    /// The bytes in the file of a column's `values`, then of each of its indexes by name. Nothing is opened for it.
    /// A consuming segment has one part, `consuming`, in memory. `None` for a file that lacks the column.
    pub fn column_sizes(&self, at: usize) -> Option<Vec<(String, u64)>> {
        match &self.columns {
            Columns::Consuming { column_bytes, .. } => Some(vec![("consuming".to_owned(), column_bytes[at] as u64)]),
            Columns::Sealed { file, .. } => file.sizes_of(&self.layout.columns[at].spec.name),
        }
    }

    /// The bytes that star-trees take in the file.
    pub fn star_tree_bytes(&self) -> u64 {
        self.file().map_or(0, |file| file.shared.iter().map(|section| section.bytes).sum())
    }

    /// By its place in the table's schema. This may block, to fetch it.
    #[inline]
    pub fn column(&self, at: usize) -> Result<ColumnRef<'_>> {
        self.resident(at).map_or_else(|| self.open_column(at), |column| Ok(ColumnRef::Resident(column)))
    }

    /// A column that is open for good, as hidden, key and comparison columns are from their first use.
    #[inline]
    pub(crate) fn resident(&self, at: usize) -> Option<&Column> {
        match &self.columns {
            Columns::Consuming { columns, .. } => Some(&columns[at]),
            Columns::Sealed { slots, .. } => slots[at].resident.get().map(Arc::as_ref),
        }
    }

    #[cold]
    fn open_column(&self, at: usize) -> Result<ColumnRef<'_>> {
        let Columns::Sealed { file, slots } = &self.columns else { unreachable!("consuming columns are resident") };
        let (layout, stored) = (&self.layout, &self.layout.columns[at]);
        // Held throughout, so that two readers do not fetch one column twice.
        let mut cached = slots[at].cached.lock();
        let column = match cached.upgrade() {
            Some(column) => column,
            None => Arc::new(self.load_column(file, at)?),
        };
        *cached = Arc::downgrade(&column);
        match file
            .range_of(&stored.spec.name)
            .filter(|_| !layout.decides_winners(at) && !file.source.keeps_columns_open())
        {
            Some(range) => {
                file.source.touch(range, &column);
                Ok(ColumnRef::Cached(column))
            }
            None => Ok(ColumnRef::Resident(slots[at].resident.get_or_init(|| column))),
        }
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
    trees: Arc<[TreeSlot]>,
}

impl SegmentBuilder {
    pub fn new(layout: Arc<Layout>, source: &dyn std::fmt::Display) -> Self {
        let id = SegmentId::next();
        let columns = layout.columns.iter().map(|stored| ColumnBuilder::new(&stored.while_consuming())).collect();
        Self {
            id,
            name: format!("{}__{source}__consuming-{}", layout.segment_prefix, id.0).into(),
            rows: 0,
            heap_bytes: 0,
            trees: TreeSlot::for_table(&layout.table),
            layout,
            columns,
        }
    }

    /// Takes one batch for each column of the layout, and gives the segment as it then stands.
    pub fn append(&mut self, columns: &[Cells]) -> Arc<Segment> {
        self.columns.iter_mut().zip(columns).for_each(|(builder, cells)| builder.append(cells));
        self.rows += columns.first().map_or(0, Cells::rows);
        let column_bytes: Vec<_> = self.columns.iter().map(ColumnBuilder::heap_bytes).collect();
        self.heap_bytes = column_bytes.iter().sum();
        let columns = Columns::Consuming {
            columns: self.columns.iter().map(ColumnBuilder::freeze).collect(),
            column_bytes,
            heap_bytes: self.heap_bytes,
        };
        Arc::new(Segment {
            id: self.id,
            name: self.name.clone(),
            rows: self.rows,
            layout: self.layout.clone(),
            columns,
            time_span: OnceLock::new(),
            trees: self.trees.clone(),
        })
    }
}
