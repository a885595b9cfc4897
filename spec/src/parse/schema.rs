//! Reads a schema.

use std::cell::RefCell;

use serde_json::{Map, Value, json};

use super::columns::Columns;
use super::node::Node;
use super::stored::check_name;
use super::{MAX_COLUMN_NAME_BYTES, MAX_COLUMNS, Result, default_value, ingestion, keys};
use crate::time::{Granularity, TimeError};
use crate::{Column, DataType, Ignored, Role, Transform};

const DEFAULT_SCALE: i8 = 20;

/// Each list of fields, with the `fieldType` and the role of its members.
const FIELD_LISTS: [(&str, &str, Role); 4] = [
    ("dimensionFieldSpecs", "DIMENSION", Role::Dimension),
    ("metricFieldSpecs", "METRIC", Role::Metric),
    ("dateTimeFieldSpecs", "DATE_TIME", Role::DateTime),
    ("complexFieldSpecs", "COMPLEX", Role::Dimension),
];

/// A valid schema, which [`crate::Table::parse`] joins with a table config.
#[derive(Clone, Debug)]
pub struct Schema {
    pub name: String,
    pub ignored: Vec<Ignored>,
    pub(super) columns: Columns,
    pub(super) primary_key: Vec<usize>,
    pub(super) column_based_nulls: bool,
    /// From the fields' own `transformFunction`.
    pub(super) transforms: Vec<Transform>,
    json: Value,
}

impl Schema {
    pub fn parse(json: &Value) -> Result<Self> {
        let ignored = RefCell::default();
        let root = Node::root(json, &ignored).section(&keys::SCHEMA)?;
        let name = root.get("schemaName").text()?;
        check_name(&name, &root.get("schemaName"))?;
        let column_based_nulls = root.get("enableColumnBasedNullHandling").flag_or(false)?;
        let mut json = json!({"schemaName": name, "enableColumnBasedNullHandling": column_based_nulls});

        let mut columns = Columns::default();
        let mut transforms = Vec::new();
        for (list, field_type, role) in FIELD_LISTS {
            let mut exported = Vec::new();
            for field in root.get(list).items()? {
                let too_many =
                    format_args!("a schema has at most {MAX_COLUMNS} columns; keep rare ones in a JSON column");
                field.require(columns.len() < MAX_COLUMNS, too_many)?;
                let field = field.section(&keys::FIELD)?;
                field.get("fieldType").optional(|node| node.choice(&[(field_type, ())]))?;
                let column = read_column(&field, role, &columns)?;
                if let Some(expression) = field.get("transformFunction").optional(ingestion::expression)? {
                    transforms.push(Transform { column: column.name.clone(), expression });
                }
                exported.push(export_field(&field, field_type, &column)?);
                columns.push(column);
            }
            if !exported.is_empty() {
                json[list] = exported.into();
            }
        }
        root.get("dimensionFieldSpecs").require(!columns.is_empty(), "a schema needs a column; add one")?;

        let key_column = |node: &Node| columns.single_at(node, "column", |_| true);
        let primary_key = columns.distinct(&root.get("primaryKeyColumns"), key_column)?;
        if !primary_key.is_empty() {
            json["primaryKeyColumns"] = primary_key.iter().map(|&place| columns[place].name.as_str()).collect();
        }
        for (key, node) in root.entries()? {
            if matches!(keys::SCHEMA.verdict(key), Some(keys::Verdict::Ignored(_))) && node.is_set() {
                json[key] = node.value.clone();
            }
        }
        Ok(Self { name, ignored: ignored.take(), columns, primary_key, column_based_nulls, transforms, json })
    }

    /// As Pinot gives a schema back. It parses to the same schema.
    pub fn to_json(&self) -> Value {
        self.json.clone()
    }
}

fn read_column(field: &Node, role: Role, earlier: &Columns) -> Result<Column> {
    let mut column = Column::new(read_name(&field.get("name"), earlier)?, read_data_type(field)?);
    column.role = role;
    column.multi_value = !field.get("singleValueField").flag_or(true)?;
    column.not_null = field.get("notNull").flag_or(false)?;

    let (data_type, is_document) = (column.data_type, column.data_type.is_document());
    field.get("dataType").require(
        role != Role::Metric || data_type.is_numeric() || data_type == DataType::Bytes,
        format_args!("a metric cannot be {data_type}; move the field to dimensionFieldSpecs"),
    )?;
    field.get("singleValueField").require(
        !column.multi_value || (role == Role::Dimension && !is_document),
        "only a dimension that is not JSON or MAP can be multi-value; remove this key",
    )?;
    read_time_settings(field, &mut column)?;
    check_length_strategy(&field.get("maxLengthExceedStrategy"))?;
    column.default = default_value::explicit(&column, &field.get("defaultNullValue"))?;
    Ok(column)
}

fn read_name(node: &Node, earlier: &Columns) -> Result<String> {
    let name = node.text()?;
    node.require(
        !name.trim().is_empty() && name.len() <= MAX_COLUMN_NAME_BYTES && !name.contains(char::is_control),
        format_args!("must be 1 to {MAX_COLUMN_NAME_BYTES} bytes long, without control characters"),
    )?;
    node.require(!name.starts_with('$'), "names that start with `$` are kept for virtual columns; rename it")?;
    match earlier.find(&name) {
        Some(twin) => Err(node.invalid(format!(
            "`{name}` clashes with the column `{}`, as names ignore case; rename one",
            earlier[twin].name
        ))),
        None => Ok(name),
    }
}

fn read_data_type(field: &Node) -> Result<DataType> {
    use DataType::*;
    let (node, scale_node) = (field.get("dataType"), field.get("scale"));
    if node.choice(&[("LIST", ()), ("STRUCT", ()), ("OPEN_STRUCT", ())]).is_ok() {
        return Err(node.unsupported("use a JSON or multi-value column"));
    }
    let scale = scale_node.optional(|node| node.whole(0..=DataType::DECIMAL_PRECISION as i8))?;
    let decimal = BigDecimal { scale: scale.unwrap_or(DEFAULT_SCALE) };
    let types = [Int, Long, Float, Double, decimal, Boolean, Timestamp, String, Json, Bytes, Uuid, Map];
    let data_type = node.choice(&types.map(|data_type| (data_type.name(), data_type)))?;
    scale_node.require(scale.is_none() || data_type == decimal, "only BIG_DECIMAL has a scale; remove this key")?;
    Ok(data_type)
}

fn read_time_settings(field: &Node, column: &mut Column) -> Result<()> {
    let (format, granularity) = (field.get("format"), field.get("granularity"));
    if column.role != Role::DateTime {
        [format, granularity].iter().for_each(|node| node.ignore("only fields in dateTimeFieldSpecs have it"));
        return Ok(());
    }
    if column.data_type != DataType::Timestamp {
        format.require(format.is_set(), "is missing; set it to a format such as `1:MILLISECONDS:EPOCH`")?;
        column.time_format = Some(parse_time(&format)?);
    }
    granularity.optional(parse_time::<Granularity>).map(drop)
}

fn parse_time<T: std::str::FromStr<Err = TimeError>>(node: &Node) -> Result<T> {
    node.text()?.parse().map_err(|error| node.invalid(error))
}

fn check_length_strategy(node: &Node) -> Result<()> {
    let strategies =
        [("NO_ACTION", false), ("TRIM_LENGTH", false), ("SUBSTITUTE_DEFAULT_VALUE", true), ("ERROR", true)];
    if node.optional(|node| node.choice(&strategies))? == Some(true) {
        return Err(node.unsupported("values of any length are kept; limit them with a transform or a filter"));
    }
    node.ignore("values are never cut short");
    Ok(())
}

fn export_field(field: &Node, field_type: &str, column: &Column) -> Result<Value> {
    let mut exported = Map::new();
    exported.insert("name".into(), column.name.as_str().into());
    exported.insert("dataType".into(), column.data_type.name().into());
    exported.insert("fieldType".into(), field_type.into());
    for (key, node) in field.entries()? {
        let value = match key {
            "singleValueField" => column.multi_value.then_some(false.into()),
            "notNull" => column.not_null.then_some(true.into()),
            _ => node.is_set().then(|| node.value.clone()),
        };
        if let Some(value) = value {
            exported.entry(key).or_insert(value);
        }
    }
    Ok(exported.into())
}
