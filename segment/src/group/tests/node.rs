//! A group with a stand-in for its deep store, fed and read as JSON.

use std::sync::Arc;

use arrow::array::*;
use arrow::buffer::{BooleanBuffer, OffsetBuffer};
use arrow::datatypes::{DataType as ArrowType, Field, Int32Type, Int64Type};
use bytes::Bytes;
use gamay_spec::{Column, DataType, PartitionId, Position, Progress};
use hashbrown::HashMap;
use itertools::Itertools;
use serde_json::{Value, json};

use crate::*;

/// In a record, stands for a value that its source did not send again.
pub const UNCHANGED: &str = "(unchanged)";

#[derive(Clone, Debug)]
pub struct Record {
    pub time_us: i64,
    /// An object. A column that it leaves out is absent.
    pub fields: Value,
    pub erases: bool,
}

#[derive(Clone, Debug)]
pub enum Event {
    Records(Vec<Record>),
    Truncate { time_us: i64 },
    MoveKey { delete: Record, new_key: Value },
}

pub struct Node {
    pub group: Group,
    pub committed: Checkpoint,
    files: HashMap<String, Bytes>,
}

impl Node {
    pub fn new(layout: Arc<Layout>) -> Self {
        let group = Group::restore(layout, Checkpoint::default()).unwrap();
        Self { group, committed: Checkpoint::default(), files: HashMap::new() }
    }

    /// `entry` is the event's place in a log of all partitions.
    pub fn apply(&self, partition: u32, entry: u64, event: &Event) {
        let change = match event {
            Event::Records(records) => Change::Rows(self.rows_of(records)),
            &Event::Truncate { time_us } => Change::Truncate { time_us },
            Event::MoveKey { delete, new_key } => {
                Change::MoveKey { delete: self.rows_of(std::slice::from_ref(delete)), new_key: self.key_of(new_key) }
            }
        };
        self.change(partition, entry, change);
    }

    /// Appends whole columns, in batches of uneven sizes.
    pub fn append(&self, partition: u32, columns: &[ArrayRef]) {
        let (mut first, mut sizes) = (0, [1, 700, 3, 2500, 64].into_iter().cycle());
        while first < columns[0].len() {
            let count = sizes.next().unwrap().min(columns[0].len() - first);
            let rows = Rows {
                columns: columns.iter().map(|column| column.slice(first, count)).collect(),
                present: vec![BooleanBuffer::new_set(count); columns.len()],
                times_us: vec![0; count],
                records: (0..count as u32).collect(),
                ..Rows::default()
            };
            self.change(partition, 0, Change::Rows(rows));
            first += count;
        }
    }

    fn change(&self, number: u32, entry: u64, change: Change) {
        let position = Position::Push { next_entry: entry + 1 };
        let progress = Progress { position, records: entry + 1, max_time_us: 0, depth: 0, finished: false };
        let (partition, describe) = (&PartitionId { stream: "test".to_owned(), number }, &|_| Default::default());
        self.group.apply(Batch { partition, change, rejected: Vec::new(), describe, progress }).unwrap();
    }

    fn rows_of(&self, records: &[Record]) -> Rows {
        let columns = &self.group.layout().table.columns;
        let flags = |holds: &dyn Fn(&Record) -> bool| records.iter().map(holds).collect::<BooleanBuffer>();
        let values = |column: &Column| {
            let values = records.iter().map(|record| &record.fields[&column.name]);
            to_array(column, &values.map(|value| if value == UNCHANGED { &Value::Null } else { value }).collect_vec())
        };
        Rows {
            columns: columns.iter().map(values).collect(),
            present: columns.iter().map(|column| flags(&|record| record.fields.get(&column.name).is_some())).collect(),
            unchanged: columns.iter().map(|c| Some(flags(&|record| record.fields[&c.name] == UNCHANGED))).collect(),
            erases: Some(flags(&|record| record.erases)),
            times_us: records.iter().map(|record| record.time_us).collect(),
            records: (0..records.len() as u32).collect(),
        }
    }

    fn key_of(&self, fields: &Value) -> Vec<ArrayRef> {
        let table = &self.group.layout().table;
        let columns = table.primary_key.iter().map(|&at| &table.columns[at]);
        columns.map(|column| to_array(column, &[&fields[&column.name]])).collect()
    }

    /// Writes and installs the cut's seals, and makes its checkpoint the one that restarts use.
    pub fn commit(&mut self, Cut { mut checkpoint, seals }: Cut) {
        for (part, mut rewrite) in seals {
            let (name, mut file) = (format!("file-{}", self.files.len()), Vec::new());
            let rewritten = rewrite.write(&mut file).unwrap();
            self.files.insert(name.clone(), file.into());
            let segment = self.open(self.group.layout_of(part), &name);
            rewritten.replace_in(&mut checkpoint.segments[part as usize], segment.clone());
            self.group.install(part, &rewritten, segment).unwrap();
        }
        self.committed = checkpoint;
    }

    pub fn seal(&mut self) {
        self.commit(self.group.cut().unwrap());
    }

    pub fn file(&self, name: &str) -> Bytes {
        self.files[name].clone()
    }

    fn open(&self, layout: &Arc<Layout>, name: &str) -> Arc<Segment> {
        Arc::new(Segment::open(layout.clone(), name, self.file(name)).unwrap())
    }

    /// Forgets all but the last commit.
    pub fn restart(&mut self, layout: Arc<Layout>) {
        for (views, layout) in self.committed.segments.iter_mut().zip([&layout, rejects_layout()]) {
            for view in views {
                let (name, winners) = (view.segment.name(), view.encode_winners().unwrap());
                let segment = Segment::open(layout.clone(), name, self.files[name].clone()).unwrap();
                *view = SegmentView::restore(Arc::new(segment), winners.as_deref()).unwrap();
            }
        }
        self.group = Group::restore(layout, self.committed.clone()).unwrap();
    }

    pub fn snapshot(&self) -> Snapshot {
        self.group.snapshot(Part::Rows).unwrap()
    }

    pub fn reject_count(&self) -> usize {
        self.group.snapshot(Part::Rejects).unwrap().segments.iter().map(|view| view.live.count()).sum()
    }

    /// The live rows, as objects without their NULLs.
    pub fn read(&self, snapshot: &Snapshot) -> Vec<Value> {
        let rows_of = |view: &SegmentView| self.read_rows(&view.segment, &view.live_rows().iter().collect_vec());
        snapshot.segments.iter().flat_map(rows_of).collect()
    }

    /// The live rows that the key map has for the key in `fields`.
    pub fn look_up(&self, fields: &Value) -> Vec<Value> {
        let found = self.group.snapshot_of_keys(&KeySet::new(&self.key_of(fields)).unwrap()).unwrap();
        let rows = found.key_rows.iter().flatten();
        rows.flat_map(|&(place, row)| self.read_rows(&found.segments[place].segment, &[row])).collect()
    }

    fn read_rows(&self, segment: &Segment, rows: &[u32]) -> Vec<Value> {
        let columns = &self.group.layout().table.columns;
        let arrays = segment.read(&(0..columns.len()).collect_vec(), rows).unwrap();
        let object = |row| {
            let filled = columns.iter().zip(&arrays).filter(|(_, array)| array.is_valid(row));
            filled.map(|(column, array)| (&column.name, to_json(column.data_type, array, row))).collect()
        };
        (0..rows.len()).map(object).collect()
    }
}

/// An empty list is NULL.
pub fn lists(elements: ArrayRef, lengths: &[usize]) -> ArrayRef {
    let item = Arc::new(Field::new_list_field(elements.data_type().clone(), true));
    let (offsets, filled) = (OffsetBuffer::from_lengths(lengths.iter().copied()), lengths.iter().map(|&len| len > 0));
    Arc::new(ListArray::new(item, offsets, elements, Some(filled.collect())))
}

pub fn to_array(column: &Column, values: &[&Value]) -> ArrayRef {
    if column.multi_value {
        let rows = values.iter().map(|value| value.as_array().map_or(&[][..], Vec::as_slice));
        let elements = to_array(&Column::new("element", column.data_type), &rows.clone().flatten().collect_vec());
        return lists(elements, &rows.map(<[_]>::len).collect_vec());
    }
    let values = values.iter();
    match column.data_type {
        DataType::Int => Arc::new(Int32Array::from_iter(values.map(|value| Some(value.as_i64()? as i32)))),
        DataType::Long => Arc::new(Int64Array::from_iter(values.map(|value| value.as_i64()))),
        DataType::Boolean => Arc::new(BooleanArray::from_iter(values.map(|value| value.as_bool()))),
        DataType::Json => Arc::new(StringArray::from_iter(values.map(|v| (!v.is_null()).then(|| v.to_string())))),
        _ => Arc::new(StringArray::from_iter(values.map(|value| value.as_str()))),
    }
}

fn to_json(data_type: DataType, array: &ArrayRef, row: usize) -> Value {
    match array.data_type() {
        ArrowType::List(_) => {
            let elements = array.as_list::<i32>().value(row);
            (0..elements.len()).map(|at| to_json(data_type, &elements, at)).collect()
        }
        ArrowType::Int32 => json!(array.as_primitive::<Int32Type>().value(row)),
        ArrowType::Int64 => json!(array.as_primitive::<Int64Type>().value(row)),
        ArrowType::Boolean => json!(array.as_boolean().value(row)),
        _ if data_type == DataType::Json => serde_json::from_str(array.as_string::<i32>().value(row)).unwrap(),
        _ => json!(array.as_string::<i32>().value(row)),
    }
}
