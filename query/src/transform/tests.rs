//! Transforms, from a table's config to its rows.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, StringArray};
use gamay_spec::{Column, DataType, Schema, Table};
use serde_json::{Value, json};

use super::*;
use crate::render::Row;

const UNCHANGED: &str = "unchanged";

fn table(transforms: &[(&str, &str)], filter: Option<&str>) -> Table {
    let field = |name, data_type| json!({"name": name, "dataType": data_type});
    let fields = [field("n", "LONG"), field("s", "STRING"), field("x", "DOUBLE")];
    let schema = Schema::parse(&json!({"schemaName": "t", "dimensionFieldSpecs": fields})).unwrap();
    let mut table = Table::parse(&schema, &json!({"tableName": "t", "tableType": "OFFLINE"}), &|_| None).unwrap();
    let transform =
        |&(column, sql): &(&str, &str)| gamay_spec::Transform { column: column.into(), expression: sql.into() };
    table.ingestion.transforms = transforms.iter().map(transform).collect();
    table.ingestion.filter = filter.map(String::from);
    table
}

fn decode(records: &[Value], column: &Column) -> ArrayRef {
    let text = |record: &Value| match &record[&column.name] {
        Value::Null => None,
        Value::String(text) if text == UNCHANGED => None,
        Value::String(text) => Some(text.clone()),
        other => Some(other.to_string()),
    };
    convert(&(Arc::new(StringArray::from_iter(records.iter().map(text))) as ArrayRef), &column.arrow_type()).unwrap()
}

/// Each record's outcome: its columns `n`, `s` and `x`, "dropped", or why it was rejected.
fn outcomes(transforms: &[(&str, &str)], filter: Option<&str>, records: Value) -> Value {
    let (table, records) = (table(transforms, filter), records.as_array().unwrap());
    let planned = Transforms::plan(&table).unwrap();
    let inputs = table.columns.iter().chain(planned.source_fields());
    let rows = RecordBatch::try_from_iter_with_nullable(inputs.map(|c| (&c.name, decode(records, c), true))).unwrap();
    let coerce = |values: &ArrayRef, column: &Column| (convert(values, &column.arrow_type()).unwrap(), Vec::new());
    let placeholders = |name: &String| Some(records.iter().map(|record| record[name] == UNCHANGED).collect());
    let unchanged: Vec<_> = rows.schema().fields().iter().map(|field| placeholders(field.name())).collect();
    let Transformed { rows, unchanged, dropped, rejects } = planned.apply(&rows, &unchanged, &coerce);
    let cells = |row| {
        let mut cells = json!(Row(&rows, row));
        for at in (0..unchanged.len()).filter(|&at| unchanged[at].as_ref().is_some_and(|rows| rows.value(row))) {
            assert_eq!(std::mem::replace(&mut cells[at], json!(UNCHANGED)), Value::Null);
        }
        cells
    };
    let outcome = |row| match rejects.iter().find(|(rejected, _)| *rejected as usize == row) {
        Some((_, why)) => json!(why),
        None if dropped.value(row) => json!("dropped"),
        None => cells(row),
    };
    (0..records.len()).map(outcome).collect()
}

#[test]
fn transforms_run_in_dependency_order() {
    let transforms = [("s", "concat(word, n, '-')"), ("word", "upper(word)"), ("n", "jsonPathLong(doc, '$.a') + 1")];
    let records = json!([{"word": "a", "doc": {"a": 1}}, {"word": "b"}]);
    assert_eq!(outcomes(&transforms, None, records), json!([[2, "A-2", null], [null, null, null]]));
}

#[test]
fn a_given_value_stays_unless_its_transform_reads_it() {
    let transforms = [("n", "fromDateTime(day, 'yyyy')"), ("x", "x * 2")];
    let records = json!([{"n": 7, "day": "bad", "x": 1}, {"day": "1971"}, {"day": "bad"}]);
    let why = "transform `n`: fromDateTime: `bad` does not match the format `yyyy`";
    assert_eq!(outcomes(&transforms, None, records), json!([[7, null, 2.0], [31_536_000_000_i64, null, null], why]));
}

#[test]
fn only_the_bad_rows_of_a_batch_are_rejected() {
    let records = (0..100).map(|row| json!({"days": if row % 37 == 5 { i64::MAX } else { row }})).collect();
    let outcomes = outcomes(&[("n", "fromEpochDays(days)")], None, records);
    for (row, outcome) in outcomes.as_array().unwrap().iter().enumerate() {
        let why = format!("transform `n`: fromEpochDays: the result for {} is out of range", i64::MAX);
        assert_eq!(*outcome, if row % 37 == 5 { json!(why) } else { json!([row * 86_400_000, null, null]) });
    }
}

#[test]
fn arithmetic_for_an_integer_column_is_exact() {
    let records = json!([{"price": 0.29}, {"price": 9_007_199_254_740_993_i64}]);
    let expected = json!([[29, null, null], [900_719_925_474_099_300_i64, null, null]]);
    assert_eq!(outcomes(&[("n", "price * 100")], None, records), expected);
}

#[test]
fn a_filter_never_hides_a_failure_that_it_depends_on() {
    let (transforms, why) = ([("n", "CAST(raw AS LONG)")], "transform `n`: cannot convert 'x' to LONG");
    let records = json!([{"raw": "x", "kind": "test"}, {"kind": "test"}, {"raw": "1"}]);
    let kept = json!([1, null, null]);
    assert_eq!(outcomes(&transforms, Some("kind = 'test'"), records.clone()), json!(["dropped", "dropped", kept]));
    assert_eq!(outcomes(&transforms, Some("n IS NULL"), records), json!([why, "dropped", kept]));
}

#[test]
fn the_clock_is_read_for_each_batch() {
    let clock = compile("now()", &arrow::datatypes::Schema::empty()).unwrap();
    let rows = RecordBatch::try_from_iter([("a", new_null_array(&arrow::datatypes::DataType::Int32, 1))]).unwrap();
    std::thread::sleep(std::time::Duration::from_millis(2));
    let before = chrono::Utc::now().timestamp_millis();
    assert!(clock.evaluate(&rows).unwrap().as_primitive::<arrow::datatypes::Int64Type>().value(0) >= before);
}

#[test]
fn source_fields_are_typed_by_their_use() {
    let exact = DataType::BigDecimal { scale: 20 };
    let cases = [
        ("n", "f", DataType::Long, false),
        ("s", "jsonFormat(\"f\")", DataType::Json, false),
        ("s", "lower(f)", DataType::String, false),
        ("s", "left('abc', f)", DataType::Long, false),
        ("n", "fromDateTime(f, 'yyyy-MM-dd''T''HH:mm:ssZ')", DataType::String, false),
        ("n", "timestampAdd(DAY, 1, f)", DataType::Timestamp, false),
        ("n", "round(f, 1000)", DataType::Long, false),
        ("n", "f + 1", exact, false),
        ("x", "-(f + 1)", DataType::Double, false),
        ("x", "exp(f)", DataType::Double, false),
        ("x", "coalesce(f, 0)", DataType::Double, false),
        ("n", "CASE WHEN f THEN 1 END", DataType::Boolean, false),
        ("n", "CASE WHEN f IS NULL OR f > 1 THEN 1 END", DataType::Double, false),
        ("n", "length(f) + fromEpochDays(f)", DataType::String, false),
        ("n", "arrayLength(f)", DataType::String, true),
        ("x", "arrayMax(f)", DataType::Double, true),
    ];
    for (column, sql, data_type, multi_value) in cases {
        let planned = Transforms::plan(&table(&[(column, sql)], None)).unwrap_or_else(|error| panic!("{sql}: {error}"));
        let fields =
            planned.source_fields().iter().map(|f| (f.name.as_str(), f.data_type, f.multi_value)).collect_vec();
        assert_eq!(fields, [("f", data_type, multi_value)], "{sql}");
    }
}

#[test]
fn bad_transforms_are_refused_when_planned() {
    let cases: [(&[(&str, &str)], &str); 6] = [
        (&[("n", "x"), ("x", "n")], "`n`, `x` wait for each other"),
        (&[("n", "1"), ("n", "2")], "more than one transform"),
        (&[("n", "dateTrunc('fortnight', f)")], "cannot be `fortnight`"),
        (&[("n", "frobnicate(f)")], "frobnicate"),
        (&[("n", "1 +")], "transform for `n` is invalid"),
        (&[("n", "sum(f)")], "transform for `n` is invalid"),
    ];
    for (transforms, expected) in cases {
        let message = Transforms::plan(&table(transforms, None)).unwrap_err().to_string();
        assert!(message.contains(expected), "{message}");
    }
}

#[test]
fn merges_name_the_old_and_the_new_row() {
    let column =
        |name: &str, value: i64| (name.to_owned(), decode(&[json!({"n": value})], &Column::new("n", DataType::Long)));
    let rows = RecordBatch::try_from_iter([column("old.total", 2), column("new.total", 3)]).unwrap();
    let merged = compile("old.total * 10 + NEW.Total + \"old.total\"", rows.schema_ref()).unwrap().evaluate(&rows);
    assert_eq!(json!(crate::render::value(&merged.unwrap(), 0)), json!(25));
}

#[test]
fn what_is_computed_from_an_unchanged_input_is_unchanged() {
    let transforms = [("text", "coalesce(body, 'none')"), ("s", "upper(text)"), ("n", "length(s)")];
    let records = json!([{"body": "ab"}, {"body": UNCHANGED}, {"body": UNCHANGED, "s": "given"}, {"s": UNCHANGED}]);
    let (kept, given) = (json!([UNCHANGED, UNCHANGED, null]), json!([5, "given", null]));
    assert_eq!(outcomes(&transforms, None, records), json!([[2, "AB", null], kept, given, kept]));

    let records = json!([{"s": UNCHANGED}, {"s": null}]);
    assert_eq!(outcomes(&[], Some("s IS NULL"), records), json!([[null, UNCHANGED, null], "dropped"]));
}
