//! Turns an object of any format into rows: names to columns, arrays to lists, flattening and unnesting.

use std::rc::Rc;

use gamay_spec::{CollectionsToJson, DataType, Table};

use super::column::Cell;
use super::json::{self, JsonReader, Scratch};
use super::reader::{Bookmark, Key, Name, Nested, Reader, Token, check_depth};
use super::routes::{Level, Route, Routes, Slot};
use super::rows::Rows;
use super::value::Value;
use super::{BadRecord, MAX_EXPANDED_BYTES, MAX_ROWS_PER_RECORD, SourceField};

/// How a producer's values are to be understood.
pub(crate) trait Dialect {
    /// Reads `node` into a column of the open row.
    fn store<R: Reader>(
        &self,
        writer: &mut Writer,
        reader: &mut R,
        node: R::Node,
        column: usize,
    ) -> Result<(), BadRecord>;
}

/// Values mean what they say.
pub(crate) struct Plain;

impl Dialect for Plain {
    #[inline(always)]
    fn store<R: Reader>(
        &self,
        writer: &mut Writer,
        reader: &mut R,
        node: R::Node,
        column: usize,
    ) -> Result<(), BadRecord> {
        match reader.open(node)? {
            Token::Value(ref value) => writer.rows.set(column, value),
            Token::Nested(nested) => writer.store_nested(reader, nested, column)?,
        }
        Ok(())
    }
}

pub(crate) struct Writer {
    pub rows: Rows,
    pub routes: Routes,
    /// For JSON that has to be written out.
    pub scratch: String,
    /// The open row's fields that came as JSON text, as the start of one object.
    pub embedded: String,
    collections_to_json: CollectionsToJson,
}

/// An array that is yet to give a row for each element.
#[derive(Clone)]
pub(crate) struct Unnesting<Node> {
    slot: Slot,
    elements: Rc<[Bookmark<Node>]>,
}

/// What unnesting has made of one record.
struct Expansion {
    first_row: usize,
    bytes: usize,
}

impl Writer {
    pub fn new(table: &Table, source_fields: &[SourceField]) -> Self {
        let rows = Rows::new(&table.columns, source_fields);
        let complex_types = table.ingestion.complex_types.clone();
        let collections_to_json =
            complex_types.as_ref().map_or(CollectionsToJson::None, |types| types.collections_to_json);
        let routes = Routes::new(rows.columns().iter().map(|column| column.name.as_str()), complex_types);
        Self { rows, routes, scratch: String::new(), embedded: String::new(), collections_to_json }
    }

    /// Reads an object into the open row, and gives the arrays that [`Self::end_rows`] is to unnest.
    #[inline]
    pub fn fill<R: Reader>(
        &mut self,
        reader: &mut R,
        node: R::Node,
        dialect: &impl Dialect,
    ) -> Result<Vec<Unnesting<R::Node>>, BadRecord> {
        let mut arrays = Vec::new();
        self.embedded.clear();
        let members = reader.open_object(node)?;
        self.read_fields(reader, members, (Level::ROOT, 0), dialect, &mut arrays)?;
        Ok(arrays)
    }

    /// Ends the open row, as one row for each combination of the arrays' elements.
    #[inline]
    pub fn end_rows<R: Reader>(
        &mut self,
        reader: &mut R,
        arrays: &[Unnesting<R::Node>],
        dialect: &impl Dialect,
    ) -> Result<(), BadRecord> {
        if arrays.is_empty() {
            return self.end_flat_rows(dialect);
        }
        self.unnest(reader, arrays, dialect, &mut Expansion { first_row: self.rows.len(), bytes: 0 })
    }

    /// Ends an open row that has no arrays to unnest but those in its embedded JSON.
    #[inline]
    pub fn end_flat_rows(&mut self, dialect: &impl Dialect) -> Result<(), BadRecord> {
        if self.embedded.is_empty() {
            return self.rows.end_row();
        }
        self.unnest_embedded(dialect, &mut Expansion { first_row: self.rows.len(), bytes: 0 })
    }

    /// Keeps JSON text until the row ends, as it takes a reader of its own.
    pub fn embed(&mut self, json_field: u16, text: &str) -> Result<(), BadRecord> {
        let name = self.routes.json_field_name(json_field);
        let json =
            json::validate(text).map_err(|error| BadRecord::new(format_args!("the text for `{name}`: {error}")))?;
        self.embedded.push(if self.embedded.is_empty() { '{' } else { ',' });
        self.embedded.extend([&Name::new(name).json, json]);
        Ok(())
    }

    #[inline(never)]
    fn unnest_embedded(&mut self, dialect: &impl Dialect, expansion: &mut Expansion) -> Result<(), BadRecord> {
        let (mut object, mut scratch) = (std::mem::take(&mut self.embedded), Scratch::default());
        object.push('}');
        let reader = &mut JsonReader::of_text(&object, &mut scratch);
        let arrays = self.fill(reader, json::Node, dialect)?;
        // Text inside this text stays text.
        self.embedded.clear();
        self.unnest(reader, &arrays, dialect, expansion)?;
        object.pop();
        self.embedded = object;
        Ok(())
    }

    fn read_fields<R: Reader>(
        &mut self,
        reader: &mut R,
        mut members: R::Members,
        (level, depth): (Level, usize),
        dialect: &impl Dialect,
        arrays: &mut Vec<Unnesting<R::Node>>,
    ) -> Result<(), BadRecord> {
        check_depth(depth)?;
        let mut slot = self.routes.start(level);
        loop {
            let (guess, name) = self.routes.guess_after(slot).unzip();
            let Some((key, node)) = reader.next_field(&mut members, name)? else { return Ok(()) };
            slot = match key {
                Key::Expected => guess.expect("only a guess is expected"),
                Key::Other(name) => self.routes.learn(level, slot, name),
            };
            match self.routes.route(slot) {
                Route { column: Some(column), is_loose: false, inner: None, unnest: false, json_field: None } => {
                    dialect.store(self, reader, node, column)?;
                }
                Route { column: None, inner: None, unnest: false, json_field: None, .. } => reader.skip(node)?,
                route => self.follow(reader, node, (slot, route, depth), dialect, arrays)?,
            }
        }
    }

    /// Reads a value whose route is more than a column or a skip.
    #[inline(never)]
    fn follow<R: Reader>(
        &mut self,
        reader: &mut R,
        node: R::Node,
        (slot, route, depth): (Slot, Route, usize),
        dialect: &impl Dialect,
        arrays: &mut Vec<Unnesting<R::Node>>,
    ) -> Result<(), BadRecord> {
        let start = reader.bookmark(node.clone());
        if let Some(json_field) = route.json_field {
            if let Token::Value(Value::Text(text)) = reader.open(node.clone())? {
                self.embed(json_field, text)?;
            }
            reader.resume(&start);
        }
        let column = route.column.filter(|&column| !route.is_loose || !self.rows.is_named_exactly(column));
        if route.unnest || route.inner.is_some() {
            match (reader.open(node)?, route.inner) {
                (Token::Nested(Nested { is_object: false, members }), _) if route.unnest => {
                    let elements = bookmark_elements(reader, members)?;
                    arrays.retain(|array| array.slot != slot);
                    if !elements.is_empty() {
                        arrays.push(Unnesting { slot, elements });
                    }
                    return Ok(());
                }
                (Token::Nested(Nested { is_object: true, members }), Some(level)) => {
                    self.read_fields(reader, members, (level, depth + 1), dialect, arrays)?;
                    if column.is_none() {
                        return Ok(());
                    }
                }
                _ => {}
            }
        }
        let node = reader.resume(&start);
        let Some(column) = column else { return reader.skip(node) };
        dialect.store(self, reader, node, column)?;
        if route.is_loose {
            self.rows.note_loose_name(column);
        }
        Ok(())
    }

    fn unnest<R: Reader>(
        &mut self,
        reader: &mut R,
        arrays: &[Unnesting<R::Node>],
        dialect: &impl Dialect,
        expansion: &mut Expansion,
    ) -> Result<(), BadRecord> {
        let Some((array, rest)) = arrays.split_first() else {
            return if self.embedded.is_empty() {
                self.rows.end_row()
            } else {
                self.unnest_embedded(dialect, expansion)
            };
        };
        let route = Route { unnest: false, ..self.routes.route(array.slot) };
        let first_row = self.rows.len();
        let shared: Vec<_> = (0..self.rows.columns().len()).filter(|&column| self.rows.is_named(column)).collect();
        for (index, element) in array.elements.iter().enumerate() {
            if index > 0 {
                expansion.bytes += shared.iter().map(|&column| self.rows.repeat(column, first_row)).sum::<usize>();
            }
            let mut arrays = rest.to_vec();
            let node = reader.resume(element);
            let start = reader.position();
            self.follow(reader, node, (array.slot, route, 0), dialect, &mut arrays)?;
            expansion.bytes += reader.position() - start;
            if expansion.bytes > MAX_EXPANDED_BYTES || self.rows.len() - expansion.first_row >= MAX_ROWS_PER_RECORD {
                return Err(BadRecord::expands_too_far());
            }
            self.unnest(reader, &arrays, dialect, expansion)?;
        }
        Ok(())
    }

    /// Reads an object or array that was just opened into a column of the open row.
    pub fn store_nested<R: Reader>(
        &mut self,
        reader: &mut R,
        mut nested: Nested<R::Members>,
        column: usize,
    ) -> Result<(), BadRecord> {
        if self.is_one_value(reader, &nested, column)? {
            self.rows.set(column, &Value::Json(reader.json(nested, &mut self.scratch)?));
            return Ok(());
        }
        self.rows.set_empty(column, Cell::Null);
        let mut index = 0;
        while let Some(node) = reader.next_element(&mut nested.members)? {
            match reader.open(node)? {
                Token::Value(ref value) => self.rows.push_element(column, index, value),
                Token::Nested(inner) => {
                    self.rows.push_element(column, index, &Value::Json(reader.json(inner, &mut self.scratch)?))
                }
            }
            index += 1;
        }
        Ok(())
    }

    /// Whether an object or array goes into the column as its JSON text.
    #[inline]
    fn is_one_value<R: Reader>(
        &self,
        reader: &mut R,
        nested: &Nested<R::Members>,
        column: usize,
    ) -> Result<bool, BadRecord> {
        let column = &self.rows.columns()[column];
        Ok(match self.collections_to_json {
            _ if nested.is_object || column.takes_arrays_whole() => true,
            CollectionsToJson::All => column.data_type == DataType::String,
            CollectionsToJson::NonPrimitive if column.data_type == DataType::String => {
                let start = reader.position();
                let first = reader.next_element(&mut nested.members.clone())?;
                let is_nested = first.map(|node| reader.open(node).map(|token| matches!(token, Token::Nested(_))));
                reader.seek(start);
                is_nested.unwrap_or(Ok(false))?
            }
            CollectionsToJson::NonPrimitive | CollectionsToJson::None => false,
        })
    }
}

fn bookmark_elements<R: Reader>(reader: &mut R, mut members: R::Members) -> Result<Rc<[Bookmark<R::Node>]>, BadRecord> {
    let mut elements = Vec::new();
    while let Some(node) = reader.next_element(&mut members)? {
        if elements.len() == MAX_ROWS_PER_RECORD {
            return Err(BadRecord::expands_too_far());
        }
        elements.push(reader.bookmark(node.clone()));
        reader.skip(node)?;
    }
    Ok(elements.into())
}
