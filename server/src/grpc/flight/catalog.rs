//! Flight SQL's metadata commands: schemas, tables and keys.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{ArrayRef, Int32Array, RecordBatch, StringArray};
use arrow::datatypes::{DataType, Field, Schema};
use arrow::error::ArrowError;
use arrow_flight::error::FlightError;
use arrow_flight::sql::{Command, CommandGetDbSchemas, CommandGetPrimaryKeys, CommandGetTableTypes, CommandGetTables};
use gamay_actors::{Caller, Node};
use gamay_spec::{Column, Table};
use tonic::Status;

use super::{server_info, unsupported};

/// SQL names a table as `schema.table`, so tables are in no catalog, which Flight SQL writes as empty text.
const NO_CATALOG: &str = "";

/// A schema, and the type of its tables.
#[derive(Clone, Copy)]
struct Namespace {
    name: &'static str,
    table_type: &'static str,
}

const DEFAULT: Namespace = Namespace { name: "default", table_type: "TABLE" };
const SYSTEM: Namespace = Namespace { name: "system", table_type: "SYSTEM TABLE" };

struct Listed {
    namespace: Namespace,
    spec: Arc<Table>,
}

pub fn answer(node: &Node, caller: &Caller, command: Command) -> Result<RecordBatch, Status> {
    Ok(match command {
        Command::CommandGetCatalogs(command) => command.into_builder().build(),
        Command::CommandGetDbSchemas(command) => schemas(command),
        Command::CommandGetTableTypes(command) => table_types(command),
        Command::CommandGetTables(command) => tables(&listed(node, caller), command),
        Command::CommandGetPrimaryKeys(command) => primary_keys(&listed(node, caller), &command).map_err(Into::into),
        Command::CommandGetImportedKeys(_)
        | Command::CommandGetExportedKeys(_)
        | Command::CommandGetCrossReference(_) => Ok(no_foreign_keys()),
        Command::CommandGetSqlInfo(command) => server_info::sql_info(command),
        Command::CommandGetXdbcTypeInfo(command) => server_info::type_info(command),
        other => return Err(unsupported(other.type_url())),
    }?)
}

/// Adds what drivers report about a column beyond its Arrow type.
pub fn annotated(field: Field, type_name: &str) -> Field {
    let mut metadata = vec![("TYPE_NAME", type_name.to_owned()), ("IS_READ_ONLY", "1".to_owned())];
    if let DataType::Decimal256(precision, scale) = field.data_type() {
        metadata.extend([("PRECISION", precision.to_string()), ("SCALE", scale.to_string())]);
    }
    let metadata = metadata.into_iter().map(|(key, value)| (format!("ARROW:FLIGHT:SQL:{key}"), value));
    field.with_metadata(metadata.collect::<HashMap<_, _>>())
}

fn listed(node: &Node, caller: &Caller) -> Vec<Listed> {
    let own = node.tables_read_by(caller).into_iter().map(|table| Listed { namespace: DEFAULT, spec: table.spec() });
    own.chain(node.system_tables().map(|spec| Listed { namespace: SYSTEM, spec })).collect()
}

fn schemas(command: CommandGetDbSchemas) -> Result<RecordBatch, FlightError> {
    let mut builder = command.into_builder();
    [DEFAULT, SYSTEM].iter().for_each(|namespace| builder.append(NO_CATALOG, namespace.name));
    builder.build()
}

fn table_types(command: CommandGetTableTypes) -> Result<RecordBatch, FlightError> {
    let mut builder = command.into_builder();
    [DEFAULT, SYSTEM].iter().for_each(|namespace| builder.append(namespace.table_type));
    builder.build()
}

fn tables(listed: &[Listed], command: CommandGetTables) -> Result<RecordBatch, FlightError> {
    let mut builder = command.into_builder();
    for Listed { namespace, spec } in listed {
        // In the order of `SELECT *`.
        let mut fields: Vec<_> = spec.columns.iter().map(field).collect();
        fields.sort_by(|left, right| left.name().cmp(right.name()));
        builder.append(NO_CATALOG, namespace.name, &spec.name, namespace.table_type, &Schema::new(fields))?;
    }
    builder.build()
}

fn field(column: &Column) -> Field {
    let type_name = format!("{}{}", column.data_type, if column.multi_value { "_ARRAY" } else { "" });
    annotated(Field::new(&column.name, column.arrow_type(), !column.not_null), &type_name)
}

fn primary_keys(listed: &[Listed], command: &CommandGetPrimaryKeys) -> Result<RecordBatch, ArrowError> {
    let asked = |table: &&Listed| {
        command.catalog.as_ref().is_none_or(|catalog| catalog == NO_CATALOG)
            && command.db_schema.as_ref().is_none_or(|schema| schema == table.namespace.name)
            && command.table.eq_ignore_ascii_case(&table.spec.name)
    };
    let keys = listed.iter().filter(asked).flat_map(|table| {
        table.spec.primary_key.iter().zip(1..).map(move |(&column, place)| (table, &table.spec.columns[column], place))
    });
    let keys: Vec<_> = keys.collect();
    let text = |of: for<'a> fn(&'a Listed, &'a Column) -> Option<&'a str>| -> ArrayRef {
        Arc::new(keys.iter().map(|(table, column, _)| of(table, column)).collect::<StringArray>())
    };
    RecordBatch::try_from_iter_with_nullable([
        ("catalog_name", text(|_, _| Some(NO_CATALOG)), true),
        ("db_schema_name", text(|table, _| Some(table.namespace.name)), true),
        ("table_name", text(|table, _| Some(&table.spec.name)), false),
        ("column_name", text(|_, column| Some(&column.name)), false),
        ("key_sequence", Arc::new(keys.iter().map(|&(_, _, place)| place).collect::<Int32Array>()), false),
        ("key_name", text(|_, _| None), true),
    ])
}

fn no_foreign_keys() -> RecordBatch {
    let names = [("catalog", true), ("db_schema", true), ("table", false), ("column", false)];
    let side = |side| names.map(|(name, nullable)| Field::new(format!("{side}_{name}_name"), DataType::Utf8, nullable));
    let rest = [
        Field::new("key_sequence", DataType::Int32, false),
        Field::new("fk_key_name", DataType::Utf8, true),
        Field::new("pk_key_name", DataType::Utf8, true),
        Field::new("update_rule", DataType::UInt8, false),
        Field::new("delete_rule", DataType::UInt8, false),
    ];
    RecordBatch::new_empty(Arc::new(Schema::new([&side("pk")[..], &side("fk"), &rest].concat())))
}
