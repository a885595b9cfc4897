//! Reads messages that are lines of CSV.

use csv_core::{ReadFieldResult, ReaderBuilder};
use gamay_spec::Csv;

use super::column::Cell;
use super::routes::Routes;
use super::rows::Rows;
use super::value::Value;
use super::writer::Writer;
use super::{BadRecord, MAX_ROWS_PER_RECORD};

pub(super) struct CsvReader {
    settings: Csv,
    parser: csv_core::Reader,
    /// The column of each field, where the settings give a header.
    columns: Option<Vec<Option<usize>>>,
    /// The current line's fields, without their quotes.
    text: Vec<u8>,
    fields: Vec<Field>,
}

struct Field {
    span: std::ops::Range<usize>,
    is_quoted: bool,
}

impl CsvReader {
    pub fn new(settings: &Csv, routes: &mut Routes) -> Self {
        Self {
            settings: settings.clone(),
            parser: ReaderBuilder::new().delimiter(settings.delimiter).build(),
            columns: settings.header.as_ref().map(|names| columns_of(names.iter().map(String::as_str), routes)),
            text: Vec::new(),
            fields: Vec::new(),
        }
    }

    /// Writes a row for each line. `begin_row` is called before each.
    pub fn read(&mut self, bytes: &[u8], writer: &mut Writer, begin_row: impl Fn(&mut Rows)) -> Result<(), BadRecord> {
        let mut input =
            str::from_utf8(bytes).map_err(|error| BadRecord::new(format_args!("invalid CSV: {error}")))?.as_bytes();
        self.parser.reset();
        self.text.resize(input.len() + 1, 0);
        let mut own_header = None;
        let first_row = writer.rows.len();
        while self.read_line(&mut input) {
            let Some(columns) = self.columns.as_ref().or(own_header.as_ref()) else {
                own_header = Some(columns_of(self.fields.iter().map(|field| self.text_of(field)), &mut writer.routes));
                continue;
            };
            if self.fields.len() != columns.len() {
                let (found, expected) = (self.fields.len(), columns.len());
                return Err(BadRecord::new(format_args!("a line has {found} fields, and the header has {expected}")));
            }
            if writer.rows.len() - first_row == MAX_ROWS_PER_RECORD {
                return Err(BadRecord::expands_too_far());
            }
            begin_row(&mut writer.rows);
            for (field, column) in self.fields.iter().zip(columns) {
                column.inspect(|&column| self.store(field, column, &mut writer.rows));
            }
            writer.rows.end_row()?;
        }
        match writer.rows.len() > first_row {
            true => Ok(()),
            false if own_header.is_some() => {
                Err(BadRecord::new("the message's only line was taken for a header; set the decoder's `header`"))
            }
            false => Err(BadRecord::new("the message is empty")),
        }
    }

    /// The `csv` crate does not tell `""` from nothing, so its parser is driven a field at a time.
    fn read_line(&mut self, input: &mut &[u8]) -> bool {
        self.fields.clear();
        let (mut start, mut end, mut is_quoted) = (0, 0, false);
        loop {
            let (result, read, written) = self.parser.read_field(input, &mut self.text[end..]);
            is_quoted |= input[..read].contains(&b'"');
            *input = &input[read..];
            end += written;
            match result {
                ReadFieldResult::Field { record_end } => {
                    self.fields.push(Field { span: start..end, is_quoted });
                    if record_end {
                        return true;
                    }
                    (start, is_quoted) = (end, false);
                }
                // An empty input then tells the parser that the message has ended.
                ReadFieldResult::InputEmpty => {}
                ReadFieldResult::OutputFull => unreachable!("the output is longer than the input"),
                ReadFieldResult::End => return false,
            }
        }
    }

    fn text_of(&self, field: &Field) -> &str {
        str::from_utf8(&self.text[field.span.clone()]).expect("valid text, split at ASCII bytes")
    }

    fn store(&self, field: &Field, column: usize, rows: &mut Rows) {
        let text = self.text_of(field);
        let is_null = |text: &str| text.is_empty() || self.settings.null_string.as_deref() == Some(text);
        if rows.columns()[column].is_multi_value() {
            rows.set_empty(column, Cell::Null);
            let elements = text.split(char::from(self.settings.multi_value_delimiter)).filter(|text| !is_null(text));
            elements.enumerate().for_each(|(index, element)| rows.push_element(column, index, &Value::Text(element)));
        } else {
            // Writers that quote every field give `""` for NULL too, and only text can be empty.
            let may_be_text = field.is_quoted && rows.columns()[column].data_type == gamay_spec::DataType::String;
            rows.set(column, &if is_null(text) && !may_be_text { Value::Null } else { Value::Text(text) });
        }
    }
}

fn columns_of<'a>(names: impl Iterator<Item = &'a str>, routes: &mut Routes) -> Vec<Option<usize>> {
    let found: Vec<_> = names.map(|name| routes.find(name)).collect();
    let exact: foldhash::HashSet<_> = found.iter().filter(|route| !route.is_loose).map(|route| route.column).collect();
    found.iter().map(|route| route.column.filter(|_| !route.is_loose || !exact.contains(&route.column))).collect()
}
