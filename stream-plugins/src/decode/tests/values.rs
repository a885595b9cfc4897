//! Which values fit which columns.

use std::sync::Arc;

use arrow::array::*;
use arrow::datatypes::{DataType as ArrowType, Field, Int32Type, Int64Type};
use gamay_spec::DataType;

use super::*;
use crate::decode::{SourceField, coerce};

#[tokio::test]
async fn values_fit_exactly_or_are_rejected() {
    let cases: &[(&str, &[(&str, &str)])] = &[
        (
            "INT",
            &[
                ("5", "5"),
                ("5.0", "5"),
                ("\" 5\"", "5"),
                ("5e2", "500"),
                ("true", "1"),
                ("-2147483648", "-2147483648"),
                ("[7]", "7"),
                ("[]", "NULL"),
                ("[null]", "NULL"),
                ("null", "NULL"),
                ("0e999999", "0"),
                ("4294967296", "! column `v` (INT) cannot hold 4294967296: it is out of range"),
                ("0.5", "! fraction"),
                ("1e-999", "! fraction"),
                ("1e999", "! out of range"),
                ("\"\"", "! not a number"),
                ("[1,2]", "! singleValueField"),
                ("{}", "! not a number"),
            ],
        ),
        (
            "LONG",
            &[
                ("9223372036854775807", "9223372036854775807"),
                ("-9223372036854775808", "-9223372036854775808"),
                ("9007199254740993.0", "9007199254740993"),
                ("9223372036854775808", "! out of range"),
                ("1.0000000000000000000001", "! fraction"),
            ],
        ),
        ("FLOAT", &[("0.1", "0.1"), ("-0.0", "0.0"), ("16777217", "16777216.0"), ("1e39", "! out of range")]),
        (
            "DOUBLE",
            &[
                ("0.1", "0.1"),
                ("-0.0", "0.0"),
                ("\"NaN\"", "NULL"),
                ("NaN", "NULL"),
                ("-Infinity", "-inf"),
                ("\"1.5\"", "1.5"),
                ("123456789012345678901234567890", "1.2345678901234568e29"),
                ("1e999", "! out of range"),
                ("\"x\"", "! not a number"),
            ],
        ),
        (
            "BIG_DECIMAL",
            &[
                ("0.1", "0.1"),
                ("\"-12.340\"", "-12.34"),
                ("1.5e3", "1500"),
                ("1.000000000000000000000000000", "1"),
                (
                    "123456789012345678901234567890.00000000000000000001",
                    "123456789012345678901234567890.00000000000000000001",
                ),
                ("1e-21", "! fraction"),
                ("1e56", "! out of range"),
            ],
        ),
        (
            "BOOLEAN",
            &[
                ("true", "true"),
                ("\"FALSE\"", "false"),
                ("1", "true"),
                ("\"0\"", "false"),
                ("2", "! not true"),
                ("\"yes\"", "! not true"),
            ],
        ),
        (
            "TIMESTAMP",
            &[
                ("0", "1970-01-01T00:00:00"),
                ("\"2024-01-01 01:02:03.5\"", "2024-01-01T01:02:03.500"),
                ("\"2024-01-01T01:00:00+01:00\"", "2024-01-01T00:00:00"),
                ("1e3", "1970-01-01T00:00:01"),
                ("\"soon\"", "! ISO 8601"),
            ],
        ),
        (
            "STRING",
            &[
                (r#""a\"\u00e9\ud83d\ude00""#, "a\"é😀"),
                ("1.50", "1.50"),
                ("true", "true"),
                ("\"\"", ""),
                (r#"{"a": [1]}"#, r#"{"a": [1]}"#),
                (r#"["a"]"#, "a"),
                (r#""\ud83d""#, "! invalid JSON"),
            ],
        ),
        (
            "JSON",
            &[
                (r#"{"b": true, "a": 1.50}"#, r#"{"b": true, "a": 1.50}"#),
                ("[1]", "[1]"),
                ("[]", "[]"),
                (r#"" {\"a\":1} ""#, r#"{"a":1}"#),
                (r#""{a""#, r#""{a""#),
                (r#""say \"hi\"""#, r#""say \"hi\"""#),
                (r#""""#, r#""""#),
                ("5", "5"),
                ("null", "NULL"),
                ("NaN", r#""NaN""#),
                ("[NaN]", "! invalid JSON"),
            ],
        ),
        ("BYTES", &[("\"00fF\"", "00ff"), ("\"0\"", "! hexadecimal"), ("\"zz\"", "! hexadecimal"), ("\"01\"", "01")]),
        (
            "UUID",
            &[
                ("\"B68A35A717AD35B3AF2AAE46EDB4545A\"", "b68a35a7-17ad-35b3-af2a-ae46edb4545a"),
                ("\"b6\"", "! not a UUID"),
            ],
        ),
        (
            "INT[]",
            &[
                ("[1,null,\"2\"]", "[1, 2]"),
                ("[1,\"x\"]", "! \"x\""),
                ("3", "[3]"),
                ("[]", "NULL"),
                ("[null]", "NULL"),
                ("null", "NULL"),
            ],
        ),
        ("DOUBLE[]", &[("[\"NaN\"]", "NULL"), ("[1,\"NaN\"]", "[1.0]")]),
        ("STRING[]", &[(r#"["a",{"b":1},[2]]"#, r#"[a, {"b":1}, [2]]"#)]),
    ];
    for (data_type, cases) in cases {
        let named =
            |expected: &str| if expected.starts_with("! ") { expected.to_owned() } else { format!("v={expected}") };
        let expected: Vec<_> = cases.iter().map(|(_, expected)| named(expected)).collect();
        let records = values(cases.iter().map(|(value, _)| format!(r#"{{"v":{value}}}"#)));
        let expected: Vec<_> = expected.iter().map(String::as_str).collect();
        check_records(&json_table(&format!("v {data_type}")), &records, &expected).await;
    }
}

#[tokio::test]
async fn source_fields_follow_the_columns() {
    let table = json_table("id INT");
    let field = |name: &str, data_type| SourceField { name: name.to_owned(), data_type, multi_value: false };
    let fields = [field("any", DataType::Json), field("map", DataType::Map)];
    let mut decoder = decoder(&table.streams[0].decoder, &table, &fields).unwrap();
    let records = values([r#"{"any":"5","id":1}"#, r#"{"any":"[5]","map":{"a":1}}"#, r#"{"any":[5]}"#, r#"{"map":5}"#]);
    let found = outcomes(&mut *decoder, &records).await;
    assert_eq!(found[..3], [r#"id=1 any="5""#, r#"any=[5] map={"a":1}"#, "any=[5]"]);
    assert_outcome(&found[3], "! not a JSON object", "map");
}

#[test]
fn arrays_follow_the_same_rules() {
    fn array(array: impl Array + 'static) -> ArrayRef {
        Arc::new(array)
    }
    let lists = || {
        array(ListArray::from_iter_primitive::<Int64Type, _, _>([
            Some(vec![Some(1), None]),
            Some(vec![]),
            None,
            Some(vec![Some(2)]),
        ]))
    };
    let structs = StructArray::from(vec![(
        Arc::new(Field::new("a", ArrowType::Utf8, true)),
        array(StringArray::from(vec!["x"])),
    )]);
    let cases: [(&str, ArrayRef, &[&str]); 14] = [
        ("INT", array(Int64Array::from(vec![Some(1), None, Some(1 << 40)])), &["1", "NULL", "! out of range"]),
        ("INT", array(Float64Array::from(vec![5.0, 0.5, f64::NAN])), &["5", "! fraction", "! not a number"]),
        ("LONG", array(Float64Array::from(vec![2_f64.powi(62)])), &["4611686018427387904"]),
        ("LONG", array(UInt64Array::from(vec![1, u64::MAX])), &["1", "! 18446744073709551615"]),
        ("LONG", array(NullArray::new(1)), &["NULL"]),
        ("DOUBLE", array(Float64Array::from(vec![-0.0, f64::NAN])), &["0.0", "NULL"]),
        ("BIG_DECIMAL", array(Decimal128Array::from(vec![-5]).with_precision_and_scale(9, 2).unwrap()), &["-0.05"]),
        (
            "TIMESTAMP",
            array(TimestampMicrosecondArray::from(vec![1500]).with_timezone("+01:00")),
            &["1970-01-01T00:00:00.001"],
        ),
        ("STRING", array(Date32Array::from(vec![19723])), &["2024-01-01"]),
        ("JSON", array(DictionaryArray::<Int32Type>::from_iter(["{}", "x"])), &["{}", "\"x\""]),
        ("JSON", array(structs), &[r#"{"a":"x"}"#]),
        ("JSON", lists(), &["[1,null]", "[]", "NULL", "[2]"]),
        ("INT[]", lists().slice(1, 3), &["NULL", "NULL", "[2]"]),
        ("INT", lists(), &["! singleValueField", "NULL", "NULL", "2"]),
    ];
    for (data_type, input, expected) in cases {
        let column = &json_table(&format!("v {data_type}")).columns[0];
        let (output, misfits) = coerce(&input, column);
        assert_eq!((output.data_type(), output.len()), (&column.arrow_type(), expected.len()));
        for (row, expected) in expected.iter().enumerate() {
            let misfit = misfits.iter().find(|(misfit, _)| *misfit == row);
            assert!(misfit.is_none() || output.is_null(row));
            assert_outcome(&misfit.map_or(cell(&output, row), |(_, reason)| format!("! {reason}")), expected, &input);
        }
    }
}
