//! Fields, defaults and schema updates.

use arrow::util::display::array_value_to_string;

use super::*;

fn with_field(list: &str, field: Value) -> Value {
    let mut schema = schema_json();
    schema[list].as_array_mut().unwrap().push(with(json!({"name": "x"}), field));
    schema
}

fn dimension(field: Value) -> Value {
    with_field("dimensionFieldSpecs", field)
}

fn default_of(table: &Table, name: &str) -> Option<String> {
    let column = column(table, name);
    let default = column.default.as_ref()?;
    assert_eq!((default.len(), default.data_type()), (1, &column.arrow_type()));
    Some(array_value_to_string(default, 0).unwrap())
}

#[test]
fn defaults_are_exact_and_never_sentinels() {
    let cases = [
        ("INT", json!("5.0"), Some("5")),
        ("LONG", json!(i64::MAX), Some("9223372036854775807")),
        ("DOUBLE", json!(-1.5), Some("-1.5")),
        ("BIG_DECIMAL", json!("-1.25e-1"), Some("-0.12500000000000000000")),
        ("BOOLEAN", json!("TRUE"), Some("true")),
        ("TIMESTAMP", json!("2024-01-02 03:04"), Some("2024-01-02T03:04:00")),
        ("STRING", json!(""), Some("")),
        ("JSON", json!({"a": 1}), Some(r#"{"a":1}"#)),
        ("JSON", json!("none"), Some(r#""none""#)),
        ("BYTES", json!("C0FE"), Some("c0fe")),
        ("UUID", json!("00000000-0000-0000-0000-00000000000A"), Some("00000000-0000-0000-0000-00000000000a")),
        ("INT", json!(i32::MIN), None),
        ("LONG", json!(i64::MIN), None),
        ("FLOAT", json!("-Infinity"), None),
        ("STRING", json!("null"), None),
        ("TIMESTAMP", json!(0), None),
        ("BYTES", json!(""), None),
    ];
    for (data_type, default, expected) in cases {
        let schema = dimension(json!({"dataType": data_type, "defaultNullValue": default}));
        let table = parse(&schema, &config(json!({}))).unwrap();
        assert_eq!(default_of(&table, "x").as_deref(), expected, "{data_type} {default}");
        assert_eq!(Schema::parse(&schema).unwrap().ignored.len(), usize::from(expected.is_none()));
    }
    let list = dimension(json!({"dataType": "INT", "singleValueField": false, "defaultNullValue": 7}));
    assert_eq!(default_of(&parse(&list, &config(json!({}))).unwrap(), "x").unwrap(), "[7]");
}

#[test]
fn metrics_and_booleans_have_defaults_only_without_null_handling() {
    let cases = [
        (json!({}), json!({}), [Some("0.0"), Some("false")]),
        (json!({"enableColumnBasedNullHandling": true}), json!({}), [None, None]),
        (json!({}), json!({"tableIndexConfig": {"nullHandlingEnabled": "true"}}), [None, None]),
        (json!({}), json!({"upsertConfig": {"mode": "PARTIAL"}}), [None, None]),
        (json!({}), json!({"upsertConfig": {"comparisonColumn": "fare"}}), [None, Some("false")]),
    ];
    for (schema, changes, expected) in cases {
        let table = parse(&with(schema_json(), schema), &config(changes)).unwrap();
        assert_eq!(["fare", "gone"].map(|name| default_of(&table, name)), expected.map(|text| text.map(String::from)));
        assert_eq!(["city", "at"].map(|name| default_of(&table, name)), [None, None]);
    }
}

#[test]
fn bad_schemas_are_refused_by_path() {
    let many: Vec<_> = (0..=crate::MAX_COLUMNS).map(|n| json!({"name": format!("c{n}"), "dataType": "INT"})).collect();
    let cases = [
        (json!([]), "$: must be a JSON object"),
        (json!({"schemaName": "empty"}), "needs a column"),
        (with(schema_json(), json!({"schemaName": "../up"})), "schemaName: must be 1 to 128"),
        (with(schema_json(), json!({"primaryKeyColumn": ["id"]})), "did you mean `primaryKeyColumns`?"),
        (with(schema_json(), json!({"primaryKeyColumns": ["stops"]})), "[0]: `stops` must be a single-value"),
        (with(schema_json(), json!({"primaryKeyColumns": ["id", "ID"]})), "[1]: `id` is listed twice"),
        (with(schema_json(), json!({"timeFieldSpec": {"a": 1}})), "timeFieldSpec: not supported"),
        (with(schema_json(), json!({"dimensionFieldSpecs": many})), "at most 10000 columns"),
        (dimension(json!({})), "dimensionFieldSpecs[5].dataType: is missing; set it to one of INT, LONG"),
        (dimension(json!({"dataType": "STRUCT"})), "use a JSON or multi-value column"),
        (dimension(json!({"name": "City", "dataType": "INT"})), "clashes with the column `city`"),
        (dimension(json!({"name": "$docId", "dataType": "INT"})), "start with `$`"),
        (dimension(json!({"dataType": "JSON", "singleValueField": false})), "can be multi-value"),
        (dimension(json!({"dataType": "INT", "scale": 2})), "only BIG_DECIMAL has a scale"),
        (dimension(json!({"dataType": "INT", "defaultNullValue": 0.5})), "`0.5` is not a value that this INT"),
        (dimension(json!({"dataType": "INT", "defaultNullValue": 1_i64 << 32})), "is not a value"),
        (dimension(json!({"dataType": "INT", "defaultNullValue": "é-".repeat(40)})), "is not a value"),
        (
            dimension(json!({"dataType": "INT", "defaultNullValue": format!("{}é{}", "1".repeat(9), "1".repeat(37))})),
            "is not a value",
        ),
        (dimension(json!({"dataType": "BIG_DECIMAL", "scale": 1, "defaultNullValue": "0.25"})), "is not a value"),
        (dimension(json!({"dataType": "STRING", "maxLengthExceedStrategy": "ERROR"})), "not supported"),
        (dimension(json!({"dataType": "INT", "transformFunction": "Groovy ({a}, a)"})), "Groovy does not run"),
        (with_field("metricFieldSpecs", json!({"dataType": "STRING"})), "a metric cannot be STRING"),
        (with_field("dateTimeFieldSpecs", json!({"dataType": "LONG", "format": "1:EONS:EPOCH"})), "format: `EONS`"),
    ];
    for (schema, expected) in cases {
        assert_refused(Schema::parse(&schema), expected);
    }
}

#[test]
fn export_is_canonical_and_loads_again() {
    let exported = Schema::parse(&schema_json()).unwrap().to_json();
    let stops = json!({"name": "stops", "dataType": "STRING", "fieldType": "DIMENSION", "singleValueField": false});
    assert_eq!(exported["dimensionFieldSpecs"][3], stops);
    assert_eq!(exported["dimensionFieldSpecs"][1]["dataType"], "STRING");
    assert_eq!(Schema::parse(&exported).unwrap().to_json(), exported);
}

#[test]
fn an_update_may_only_add_and_widen() {
    let check = |old: &Value, new: &Value| Schema::check_update(&Schema::parse(old)?, &Schema::parse(new)?);
    let (base, wider) = (schema_json(), dimension(json!({"dataType": "INT"})));
    let keyless = with(schema_json(), json!({"primaryKeyColumns": null}));
    check(&base, &wider).unwrap();
    check(&keyless, &base).unwrap();
    assert_refused(check(&wider, &base), "the presence of the column `x`");
    let decimal = |scale| json!({"dataType": "BIG_DECIMAL", "scale": scale});
    let [int, long, float, double] = ["INT", "LONG", "FLOAT", "DOUBLE"].map(|name| json!({"dataType": name}));
    let retype = |from: &Value, to: &Value| check(&dimension(from.clone()), &dimension(to.clone()));
    for (from, to) in
        [(&int, &long), (&int, &double), (&float, &double), (&long, &decimal(57)), (&decimal(2), &decimal(3))]
    {
        retype(from, to).unwrap();
        assert_refused(retype(to, from), "dataType or scale of the column `x` can only widen");
    }
    for (from, to) in [(&int, &float), (&long, &double), (&double, &decimal(20)), (&long, &decimal(58))] {
        assert_refused(retype(from, to), "can only widen");
    }
    assert_refused(
        check(&wider, &dimension(json!({"dataType": "INT", "singleValueField": false}))),
        "singleValueField",
    );
    assert_refused(check(&base, &keyless), "primaryKeyColumns cannot change");

    let upsert = config(json!({"upsertConfig": {}}));
    Table::check_update(&parse(&base, &upsert).unwrap(), &parse(&wider, &upsert).unwrap()).unwrap();
}
