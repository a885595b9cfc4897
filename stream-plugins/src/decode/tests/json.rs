//! JSON records: syntax, names, limits, complex types, tombstones, metadata and request bodies.

use gamay_spec::{CollectionsToJson, ComplexTypes};
use proptest::prelude::*;

use super::*;
use crate::decode::{MAX_RECORD_BYTES, split_json_rows};

#[tokio::test]
async fn a_bad_record_leaves_its_neighbours_whole() {
    let nested = |depth| format!("{}{}", "[".repeat(depth), "]".repeat(depth));
    let deepest = format!("doc={}", nested(127));
    let cases = [
        (r#"{"id":1,"name":"a","tags":["x"]}"#.into(), "id=1 name=a tags=[x]"),
        (r#"{"name":"b","tags":["y","z"],"id":"two"}"#.into(), "! column `id` (INT) cannot hold \"two\""),
        (r#" { "tags" : [ "w" ] , "other" : {"id":[9]}, "id" : 3 } "#.into(), "id=3 tags=[w]"),
        (r#"{"name":"c","tags":["y","#.into(), "! invalid JSON at byte 24"),
        (r#"{"name":null}"#.into(), "name=NULL"),
        (r#"{"id":1}{"id":2}"#.into(), "! nothing after the value"),
        (r#"{"id":1,}"#.into(), "! a name in quotes"),
        (r#"{"id":01}"#.into(), "! leading zeros"),
        (r#"{"other":[1,],"id":1}"#.into(), "! invalid JSON"),
        (r#"[{"id":1}]"#.into(), "! found an array"),
        ("5".into(), "! found 5"),
        (String::new(), "! invalid JSON"),
        ("{}".into(), ""),
        (r#"{"id":"x","tags":["a"],"id":2,"tags":["b"]}"#.into(), "id=2 tags=[b]"),
        (r#"{"ID":1,"N\u0061me":"a","NAME":"b"}"#.into(), "id=1 name=b"),
        (r#"{"ID":"x","id":2,"Id":3}"#.into(), "id=2"),
        (format!(r#"{{"doc":{}}}"#, nested(127)), &deepest),
        (format!(r#"{{"doc":{}}}"#, nested(128)), "! levels deep"),
        (format!(r#"{{"doc":"{}"}}"#, nested(128)), "! levels deep"),
        (format!(r#"{{"other":{}}}"#, nested(100_000)), "! levels deep"),
        (" ".repeat(MAX_RECORD_BYTES + 1), "! the limit is 16777216"),
        (format!(r#"{{{}"id":4}}"#, (0..5000).map(|n| format!(r#""k{n}":0,"#)).collect::<String>()), "id=4"),
    ];
    let table = json_table("id INT, name STRING, tags STRING[], doc JSON");
    check(&table, &cases).await;
    check(&table, &[(b"{\"name\":\"\xff\"}", "! UTF-8")]).await;
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(3000))]

    #[test]
    fn the_scanner_agrees_with_serde(edits in prop::collection::vec((0..90_usize, 0..3_usize, r#"[\[\]{}",:\\ \t\x00\x1f!#0-2.eu+é-]?"#), 0..3)) {
        let mut text: Vec<char> = r#"{"a":[1,-2.5,{"long name here":"some\n text\u00e9"},[],{}],"b":{"c":null},"d":[true,0]}"#.chars().collect();
        for (at, removed, added) in edits {
            let at = at.min(text.len());
            text.splice(at..(at + removed).min(text.len()), added.chars());
        }
        let text = String::from_iter(text);
        let expected = serde_json::from_str::<Value>(&text).is_ok();
        prop_assert_eq!(crate::decode::json::validate(&text).is_ok(), expected, "{}", text);
        let mut decoder = decoder_of(&json_table("a STRING[], b JSON"));
        let decoded = futures::executor::block_on(decoder.decode(0, &values([&text]))).unwrap();
        prop_assert_eq!(decoded.rejects.is_empty(), expected, "{}", text);
    }
}

fn complex_table(columns: &str, unnest: &[&str], collections_to_json: CollectionsToJson) -> Table {
    let mut table = json_table(columns);
    table.ingestion.complex_types = Some(ComplexTypes {
        fields_to_unnest: unnest.iter().map(|&field| field.to_owned()).collect(),
        delimiter: ".".to_owned(),
        collections_to_json,
        prefixes_to_rename: vec![("data.row.".to_owned(), String::new())],
        json_fields: vec![("text".to_owned(), "parsed".to_owned())],
    });
    table
}

#[tokio::test]
async fn objects_are_flattened_and_arrays_unnested() {
    let columns = "id INT, a.b.c INT, a JSON, lines.sku STRING, lines.parts INT, sizes INT, tags STRING[]";
    let table = complex_table(columns, &["lines", "lines.parts", "sizes"], CollectionsToJson::None);
    let many = format!("[{}0]", "0,".repeat(400));
    let cases = [
        (r#"{"a":{"B":{"c":1}},"data":{"row":{"id":2}}}"#.to_owned(), r#"id=2 a.b.c=1 a={"B":{"c":1}}"#),
        (
            r#"{"lines":[{"sku":"x"},{},{"sku":"y"}],"id":1,"tags":["t"]}"#.into(),
            "id=1 lines.sku=x tags=[t]; id=1 tags=[t]; id=1 lines.sku=y tags=[t]",
        ),
        (r#"{"id":1,"lines":[{"sku":"x"},{"parts":["no"]}]}"#.into(), "! `lines.parts`"),
        (r#"{"id":1,"lines":[]}"#.into(), "id=1"),
        (r#"{"lines":{"sku":"x"},"sizes":4}"#.into(), "lines.sku=x sizes=4"),
        (
            r#"{"lines":[{"sku":"x","parts":[1,2]},{"sku":"y"}],"sizes":[8,9]}"#.into(),
            "lines.sku=x lines.parts=1 sizes=8; lines.sku=x lines.parts=2 sizes=8; lines.sku=x lines.parts=1 sizes=9; \
             lines.sku=x lines.parts=2 sizes=9; lines.sku=y sizes=8; lines.sku=y sizes=9",
        ),
        (format!(r#"{{"lines":{many},"sizes":{many}}}"#), "! 100000 rows"),
    ];
    check(&table, &cases).await;
}

#[tokio::test]
async fn collections_become_json_as_configured() {
    let cases = [
        (CollectionsToJson::None, r#"a=1 b={"c":1}"#),
        (CollectionsToJson::NonPrimitive, r#"a=1 b=[{"c":1}]"#),
        (CollectionsToJson::All, r#"a=[1] b=[{"c":1}]"#),
    ];
    for (setting, expected) in cases {
        check(&complex_table("a STRING, b STRING", &[], setting), &[(r#"{"a":[1],"b":[{"c":1}]}"#, expected)]).await;
    }
}

#[tokio::test]
async fn a_null_value_deletes_the_key_that_it_holds() {
    let cases = [
        ("*id INT, n INT", "7", "Delete id=7"),
        ("*id INT, n INT", "\"7\"", "Delete id=7"),
        ("*id INT, n INT", r#"{"id":7,"n":"x"}"#, "Delete id=7"),
        ("*id INT", r#"{"schema":{"type":"struct"},"payload":{"id":7}}"#, "Delete id=7"),
        ("*id INT", r#"{"schema":{"type":"int32"},"payload":7}"#, "Delete id=7"),
        ("*id INT", r#"{"id":"x"}"#, "! `id`"),
        ("*id INT", "tenant-4", "skipped"),
        ("*id STRING", "007", "Delete id=007"),
        ("*id STRING", "\"a\"", "Delete id=a"),
        ("*id STRING", r#"{"other":1}"#, "skipped"),
        ("*__key STRING", r#"{"a":1}"#, r#"Delete __key={"a":1}"#),
        ("*a INT, *b INT", r#"{"b":2,"a":1}"#, "Delete a=1 b=2"),
        ("*a INT, *b INT", r#"{"a":1}"#, "skipped"),
        ("*a INT, *b INT", "1", "skipped"),
        ("id INT", "7", "skipped"),
    ];
    for (columns, key, expected) in cases {
        let mut records = values(["{}"]);
        records.push(Some(key.as_bytes()), None, 0);
        records.push(None, None, 0);
        check_records(&json_table(columns), &records, &["", expected, "skipped"]).await;
    }
}

#[tokio::test]
async fn metadata_fills_the_columns_named_for_it() {
    let table = json_table(
        "__key STRING, __header$Trace BYTES, __metadata$offset LONG, __metadata$partition INT, __metadata$recordTimestamp LONG",
    );
    let mut records = Records::default();
    records.push(Some(b"k"), Some(b"{}"), 99).offset(41).header("trace", Some(b"\xff"));
    records.push(Some(b"\xff"), Some(b"{}"), 0);
    let expected =
        "__key=k __header$Trace=ff __metadata$offset=41 __metadata$partition=3 __metadata$recordTimestamp=99";
    check_records(&table, &records, &[expected, "! UTF-8"]).await;
}

#[test]
fn a_body_splits_into_numbered_rows() {
    let cases = [
        ("\u{feff}{\"a\":1}\r\n\r\n  \nnot json\n{}", r#"1 {"a":1}|4 not json|5 {}"#),
        ("\n[\n {\"a\":\n1},\n\n{}, 5\n]\n", "3 {\"a\":\n1}|6 {}|6 5"),
        ("\n{\n\"a\":1\n}\n", "2 {\n\"a\":1\n}"),
        (" \n", ""),
        ("[]", ""),
        ("[{},\n{\n\"a\":}]", "! line 3: invalid JSON"),
        ("[{}]\n[{}]", "! line 2: invalid JSON"),
        ("[{}\n", "! line 2: invalid JSON"),
    ];
    for (body, expected) in cases {
        let found = split_json_rows(body.as_bytes()).map_or_else(
            |error| format!("! {error}"),
            |(records, lines)| {
                let rows = records.iter().map(|record| str::from_utf8(record.value.unwrap()).unwrap());
                lines.iter().zip(rows).map(|(line, row)| format!("{line} {row}")).collect::<Vec<_>>().join("|")
            },
        );
        assert_outcome(&found, expected, body);
    }
}
