//! Finds columns for records that have no table yet, through the readers that will later decode them.
//!
//! A [`Profile`] is filled by [`crate::decode::profile`] or [`crate::files::profile`].
//! Each field gets the narrowest type that holds every value seen exactly, and a note where that is not the obvious one.

mod shape;
#[cfg(test)]
mod tests;

use foldhash::HashMap;
use gamay_spec::{DataType, MAX_COLUMN_NAME_BYTES, MAX_COLUMNS};
pub(crate) use shape::Shape;

use crate::decode::BadRecord;
use crate::decode::reader::{Reader, Token};
use crate::decode::value::Value;

/// A column that holds a field.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Proposed {
    pub name: String,
    pub data_type: DataType,
    pub multi_value: bool,
}

/// What a record's own schema says of a field.
#[derive(Clone, Copy)]
pub(crate) struct Declared {
    pub data_type: DataType,
    pub is_array: bool,
}

struct Field {
    name: String,
    shape: Shape,
    /// The last record that had it.
    seen_in: Option<u64>,
    /// A name that differs only by case, and that came in the same record.
    twin: Option<String>,
    is_left_out: bool,
}

/// The fields of some records, in the order in which they first came.
#[derive(Default)]
pub struct Profile {
    /// Those that held a row.
    pub records: u64,
    /// The fields of a Debezium message's key.
    pub key: Vec<String>,
    fields: Vec<Field>,
    /// By each name as it came, and in lower case, as columns ignore case.
    places: HashMap<String, usize>,
    notes: Vec<String>,
}

impl Profile {
    pub fn has_field(&self, name: &str) -> bool {
        self.places.contains_key(name)
    }

    pub fn field_count(&self) -> usize {
        self.fields.len()
    }

    /// Also gives a sentence for each thing that a reviewer should know.
    pub fn propose(self) -> (Vec<Proposed>, Vec<String>) {
        let (mut columns, mut notes) = (Vec::new(), self.notes);
        for Field { name, shape, twin, .. } in self.fields.into_iter().filter(|field| !field.is_left_out) {
            let shown = &name[..name.floor_char_boundary(MAX_COLUMN_NAME_BYTES)];
            if name.trim().is_empty() {
                notes.push("a field without a name is left out; to keep it, name it in the source".to_owned());
            } else if shown.len() < name.len() || name.starts_with('$') || name.contains(char::is_control) {
                notes.push(format!("`{shown}` is left out, as no column can have that name; rename it in the source"));
            } else {
                let (data_type, multi_value, remarks) = shape.choose();
                notes.extend(remarks.into_iter().map(|remark| format!("`{name}` {remark}")));
                notes.extend(twin.map(|twin| {
                    format!("`{twin}` is left out, as it differs from `{name}` only by case; rename it in the source")
                }));
                columns.push(Proposed { name, data_type, multi_value });
            }
        }
        (columns, notes)
    }

    pub(crate) fn names(&self) -> impl Iterator<Item = &str> {
        self.fields.iter().map(|field| field.name.as_str())
    }

    pub(crate) fn leave_out(&mut self, name: &str) {
        if let Some(&place) = self.places.get(name) {
            self.fields[place].is_left_out = true;
        }
    }

    pub(crate) fn note(&mut self, note: String) {
        if !self.notes.contains(&note) {
            self.notes.push(note);
        }
    }

    fn field(&mut self, name: &str) -> Result<&mut Field, BadRecord> {
        if let Some(&place) = self.places.get(name) {
            return Ok(&mut self.fields[place]);
        }
        let place = *self.places.entry(name.to_lowercase()).or_insert(self.fields.len());
        if place == MAX_COLUMNS {
            self.places.remove(&name.to_lowercase());
            return Err(BadRecord::new(format_args!("there are more than {MAX_COLUMNS} different fields")));
        } else if place == self.fields.len() {
            self.fields.push(Field {
                name: name.to_owned(),
                shape: Shape::default(),
                seen_in: None,
                twin: None,
                is_left_out: false,
            });
            self.places.insert(name.to_owned(), place);
        }
        Ok(&mut self.fields[place])
    }

    pub(crate) fn declare(&mut self, name: &str, declared: Declared) -> Result<(), BadRecord> {
        self.field(name).map(|field| field.shape.declare(declared))
    }

    /// Of a field of the open record.
    pub(crate) fn shape(&mut self, name: &str) -> Result<&mut Shape, BadRecord> {
        let record = Some(self.records);
        let field = self.field(name)?;
        if std::mem::replace(&mut field.seen_in, record) == record && field.name != name {
            field.twin.get_or_insert_with(|| name.to_owned());
        }
        Ok(&mut field.shape)
    }

    /// Reads the object at `node` as a record. `observe` is given each scalar, with its field's name and shape.
    pub(crate) fn read<R: Reader>(
        &mut self,
        reader: &mut R,
        node: R::Node,
        observe: impl Fn(&str, &mut Shape, Value),
    ) -> Result<(), BadRecord> {
        let (mut members, mut name) = (reader.open_object(node)?, String::new());
        while let Some((found, node)) = reader.next_named_field(&mut members)? {
            found.clone_into(&mut name);
            let shape = self.shape(&name)?;
            match reader.open(node)? {
                Token::Value(Value::Null) => {}
                Token::Value(value) => {
                    shape.has_scalars = true;
                    observe(&name, shape, value);
                }
                Token::Nested(object) if object.is_object => {
                    shape.has_objects = true;
                    reader.skip_nested(object)?;
                }
                Token::Nested(mut array) => {
                    let mut is_empty = true;
                    while let Some(node) = reader.next_element(&mut array.members)? {
                        is_empty = false;
                        match reader.open(node)? {
                            Token::Value(Value::Null) => shape.has_null_elements = true,
                            Token::Value(value) => observe(&name, shape, value),
                            Token::Nested(inner) => {
                                shape.has_objects = true;
                                reader.skip_nested(inner)?;
                            }
                        }
                    }
                    (shape.has_arrays, shape.has_empty_arrays) = (true, shape.has_empty_arrays || is_empty);
                }
            }
        }
        self.records += 1;
        Ok(())
    }
}
