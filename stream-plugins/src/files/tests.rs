//! Files of every format, as rows of text or the error that stops them.

use std::io::Write;
use std::sync::Arc;

use arrow::array::{ArrayRef, Float64Array, Int64Array, ListArray, RecordBatch, StringArray, StructArray};
use arrow::datatypes::{Field, Int32Type};
use gamay_spec::{CollectionsToJson, ComplexTypes, Table};
use serde_json::{Value, json};

use super::*;
use crate::decode::tests::binary::{bytes, long, record};
use crate::decode::tests::{assert_outcome, describe_row, json_table};

/// The rows and then the notes, or `!` and the error.
fn read(table: &Table, name: &str, content: &[u8], settings: &Value, schema: Option<(&str, &str)>) -> String {
    let options = FileOptions::parse(settings.as_object().unwrap()).unwrap();
    let schema = schema.map(|(name, text)| SchemaFile::read(name, text.as_bytes()).unwrap());
    let (decoder, mut chunks) = (&mut ChunkDecoder::new(table, &[], &options), Vec::new());
    let reading = Reading {
        options: &options,
        schema: schema.as_ref(),
        decoder: Some(&mut *decoder),
        spool_dir: &std::env::temp_dir(),
    };
    let split = split(name, content, reading, |chunk| {
        chunks.push(chunk);
        true
    });
    let (mut lines, mut survey) = (Vec::new(), Survey::default());
    let decoded = chunks.into_iter().try_for_each(|chunk| {
        let (decoded, _, findings) = decoder.decode(chunk)?;
        lines.extend((0..decoded.records.len()).map(|row| describe_row(&decoded, row)));
        survey.add(findings);
        Ok(())
    });
    decoded.and(split).map_or_else(|error| format!("! {error}"), |()| [lines, survey.notes()].concat().join("; "))
}

fn check<C: AsRef<[u8]>>(table: &Table, name: &str, cases: &[(C, Value, &str)]) {
    for (content, settings, expected) in cases {
        let shown = String::from_utf8_lossy(&content.as_ref()[..content.as_ref().len().min(200)]);
        assert_outcome(&read(table, name, content.as_ref(), settings, None), expected, shown);
    }
}

const TWO_ROWS: &str = "id=1 name=a; id=2 name=b";
/// The same rows as CSV, through `xz`.
const XZ: &str = "fd377a585a000004e6d6b4460200210116000000742fe5a301000f69642c6e616d650a31\
                  2c610a322c620a00e4eaf422d1e36f5900012810e50b6c601fb6f37d010000000004595a";

fn id_and_name() -> Table {
    json_table("id INT, name STRING")
}

#[test]
fn csv_as_people_save_it() {
    let titled = format!("{TWO_ROWS}; `f.csv`: lines skipped above the header: 2");
    let padded = format!("{TWO_ROWS}; `f.csv`: rows skipped as all their fields are empty: 1");
    let cases = [
        ("id,name\n1,a\n2,b", TWO_ROWS),
        ("\u{feff}ID; Name \r\n1;a\r\n\r\n2; \"b\" \r\n", TWO_ROWS),
        ("name\tid\ra\t1\rb\t2\r", TWO_ROWS),
        ("sep=^\nid^name\n1^a\n2^b\n", TWO_ROWS),
        ("\"Our\" report\n\nid,name\n1,a\n2,b\n", &titled),
        ("id,name,,\n1,a,,\n,,,\n2,b\n", &padded),
        ("id,name\n,\"\"\n\"\",5\" disk\n\\N,\"\\N\"", "id=NULL name=; id=NULL name=5\" disk; id=NULL name=\\N"),
        ("id,name\n1,\"\"\"big\"\" box\"\n2,\n", "id=1 name=\"big\" box; id=2 name=NULL"),
        ("id,name\n", "`f.csv`: fields that the table reads and no row has: `id`, `name`"),
        (
            "id,nmae\n1,a",
            "id=1; `f.csv`: fields that the table does not read: `nmae`; \
             `f.csv`: fields that the table reads and no row has: `name`",
        ),
        ("id,name\n1,\"a\nb\"\n2\n", "! `f.csv`, line 4: a line has 1 fields, and the header has 2"),
        ("name,id\na,1\nb,x\n", "! line 3, column 2: column `id` (INT) cannot hold \"x\""),
        ("id,name\n1,\"a\"b\n", "! line 2, column 2: text follows a closing quote"),
        ("id,name\n1,\"a\n2,b\n", "! line 2, column 2: a quote is opened and never closed"),
        ("1,a\n2,b\n", "! line 1: no field matches a column: the fields are `1`, `a`"),
        ("1,a\n2,name\n3,c\n", "! line 2: this looks like the header, and rows lie above it"),
        ("id,name,name\n1,a,b\n", "! names `name` twice"),
        ("id,name\n1,a\nid,name\n", "! line 3: the line repeats the header"),
        ("", "! no header"),
    ];
    check(&id_and_name(), "f.csv", &cases.map(|(content, expected)| (content, json!({}), expected)));
    let cases = [
        (&b"x|y\n1|a\n2|b"[..], json!({"header": "id|name", "skipHeader": true}), TWO_ROWS),
        (b"id,name\n:, a ", json!({"nullStringValue": ":", "ignoreSurroundingSpaces": false}), "id=NULL name= a "),
        (b"id,name\n1,a\n2,\xe9", json!({}), "! line 3: the text is not UTF-8"),
    ];
    check(&id_and_name(), "f.csv", &cases);
}

#[test]
fn other_spellings_take_an_option_or_stop() {
    let cases = [
        ("n\n\"1,234.5\"", json!({"thousandsSeparator": ","}), "n=1234.5"),
        ("n\n\"12,34\"", json!({"thousandsSeparator": ","}), "! not a number"),
        ("n;\n1.234,5;", json!({"thousandsSeparator": "."}), "n=1234.5"),
        ("n;\n1.234;", json!({"decimalSeparator": ","}), "! not a number"),
        ("n\n\"1,5\"", json!({}), "! cannot hold \"1,5\": it is not a number; for another spelling give --decimal"),
        ("x;n\na;1.234", json!({}), "! line 2, column 2: column `n` (DOUBLE) cannot hold \"1.234\": the dot may"),
    ];
    check(&json_table("n DOUBLE"), "f.csv", &cases);
    let cases = [
        ("t\n01/02/2024 03:04:05 PM", json!({"dateFormat": "MM/dd/yyyy hh:mm:ss a"}), "t=2024-01-02T15:04:05"),
        ("t\n01/02/2024", json!({}), "! cannot hold \"01/02/2024\""),
        ("t\n20240102", json!({}), "! looks like a date: if so give --date-format yyyyMMdd"),
        ("t\n1704153600", json!({"dateFormat": "EPOCH|SECONDS"}), "t=2024-01-02T00:00:00"),
        ("t\n45293", json!({"dateFormat": "EPOCH"}), "t=1970-01-01T00:00:45.293"),
        ("{\"t\": \"2.1.2024\"}", json!({"dateFormat": "d.M.yyyy"}), "t=2024-01-02T00:00:00"),
    ];
    check(&json_table("t TIMESTAMP"), "f", &cases);
}

#[test]
fn json_lines_and_arrays() {
    let cases = [
        ("{\"id\":1,\"name\":\"a\"}\r\n\r\n{\"ID\":2,\"name\":\"b\"}", TWO_ROWS),
        ("\u{feff} [\n {\"id\": 1,\n \"name\": \"a\"},\n {\"id\": 2, \"name\": \"b\"}\n]\n", TWO_ROWS),
        ("{\"id\":1}\n{\"id\" 2}", "! `f.json`, line 2, column 7: invalid JSON: expected a colon"),
        ("[{\"id\":1}, {\"id\":0.5}]", "! line 1, column 12: column `id`"),
        ("[{\"id\":1},", "! expected the array's closing bracket"),
        ("[{\"id\":1}] [", "! expected nothing after the array"),
        ("{\"data\": [{\"id\":1}]}", "! no field matches a column: the fields are `data`"),
    ];
    check(&id_and_name(), "f.json", &cases.map(|(content, expected)| (content, json!({}), expected)));
}

#[test]
fn chunks_end_between_records_and_keep_count_of_lines() {
    let (table, count) = (id_and_name(), 40_000);
    let name = |id: usize| format!("{},\"\n}},{{\\", "x".repeat(id % 23));
    let expected: Vec<_> = (0..count).map(|id| format!("id={id} name={}", name(id))).collect();
    let csv: String = (0..count).map(|id| format!("{id},\"{}\"\r\n", name(id).replace('"', "\"\""))).collect();
    let objects: Vec<_> = (0..count).map(|id| format!("{:#}", json!({"id": id, "name": name(id)}))).collect();
    let files = [
        (format!("id,name\r\n{csv}"), "x,y", 2 * count + 2),
        (objects.join("\n") + "\n", "{\"id\": \"x\"}", 4 * count + 1),
        (format!("[{}]\n", objects.join(",\n")), "x", 4 * count + 1),
    ];
    for (content, bad, line) in files {
        assert!(content.len() > 2 * CHUNK_BYTES);
        assert!(read(&table, "f", content.as_bytes(), &json!({}), None) == expected.join("; "));
        check(&table, "f", &[(content + bad, json!({}), &format!("! line {line},"))]);
    }
    let endless = format!("id,name\n1,\"{}", "x\n".repeat(MAX_RECORD_BYTES));
    check(&table, "f", &[(endless, json!({}), "! line 2: a record is longer than the limit of 16 MiB")]);
}

#[test]
fn compressed_files_are_known_by_their_first_bytes() {
    let plain = &b"id,name\n1,a\n2,b\n"[..];
    let all = |mut reader: Box<dyn Read>| {
        let mut bytes = Vec::new();
        reader.read_to_end(&mut bytes).unwrap();
        bytes
    };
    let gzip = |part: &'static [u8]| all(Box::new(flate2::read::GzEncoder::new(part, Default::default())));
    let cases = [
        ([gzip(&plain[..9]), gzip(&plain[9..])].concat(), TWO_ROWS),
        (zstd::encode_all(plain, 0).unwrap(), TWO_ROWS),
        (all(Box::new(bzip2::read::BzEncoder::new(plain, Default::default()))), TWO_ROWS),
        (all(Box::new(snap::read::FrameEncoder::new(plain))), TWO_ROWS),
        (hex::decode(XZ).unwrap(), TWO_ROWS),
        (gzip(plain)[..25].to_vec(), "! cannot be read"),
    ];
    check(&id_and_name(), "f.csv.any", &cases.map(|(content, expected)| (content, json!({}), expected)));
}

#[test]
fn avro_containers() {
    let schema = record("row", json!({"id": "int", "name": "string"})).to_string();
    let file = |codec: &str, compress: &dyn Fn(&[u8]) -> Vec<u8>| {
        let header = [long(2), bytes("avro.schema"), bytes(&schema), bytes("avro.codec"), bytes(codec), long(0)];
        let block = |id, name| [long(1), bytes(compress(&[long(id), bytes(name)].concat())), vec![7; 16]].concat();
        [b"Obj\x01".to_vec(), header.concat(), vec![7; 16], block(1, "a"), block(2, "b")].concat()
    };
    let snappy = |block: &[u8]| {
        [snap::raw::Encoder::new().compress_vec(block).unwrap(), crc32fast::hash(block).to_be_bytes().to_vec()].concat()
    };
    let deflate = |block: &[u8]| {
        let mut encoder = flate2::write::DeflateEncoder::new(Vec::new(), Default::default());
        encoder.write_all(block).and_then(|()| encoder.finish()).unwrap()
    };
    let plain = file("null", &<[u8]>::to_vec);
    let cases = [
        (plain[..plain.len() - 1].to_vec(), "! ends in the middle of a block"),
        (plain, TWO_ROWS),
        (file("snappy", &snappy), TWO_ROWS),
        (file("deflate", &deflate), TWO_ROWS),
        (file("null", &|block| block[..2].to_vec()), "! does not follow its schema"),
    ];
    check(&id_and_name(), "f", &cases.map(|(content, expected)| (content, json!({}), expected)));
}

#[test]
fn protobuf_and_thrift_take_their_schemas() {
    let proto = Some(("row.proto", "syntax = 'proto3'; message Row { int32 id = 1; string name = 2; }"));
    let messages = b"\x05\x08\x01\x12\x01a\x05\x08\x02\x12\x01b";
    assert_eq!(read(&id_and_name(), "f.pb", messages, &json!({}), proto), TWO_ROWS);
    assert_outcome(&read(&id_and_name(), "f.pb", &messages[..9], &json!({}), proto), "! record 2: the file ends", "");
    assert_outcome(&read(&id_and_name(), "f.pb", messages, &json!({}), None), "! --schema", "");

    let idl = "namespace java shop // struct No\n typedef string Word\n enum Size { S = 1, M }\n\
               struct Row { 1: required Size size = Size.S, 2: list<Word> tags; 3: optional map<i16, binary> m (a = 'b') }";
    let row =
        b"\x08\0\x01\0\0\0\x02\x0f\0\x02\x0b\0\0\0\x01\0\0\0\x01a\x0d\0\x03\x06\x0b\0\0\0\x01\0\x07\0\0\0\x01\xff\0";
    let (table, idl) = (json_table("size STRING, tags STRING[], m JSON"), Some(("row.thrift", idl)));
    assert_eq!(read(&table, "f.thrift", row, &json!({}), idl), r#"size=M tags=[a] m={"7":"ff"}"#);
    assert_outcome(&read(&table, "f.thrift", &row[..9], &json!({}), idl), "! record 1", "");
}

fn parquet(columns: Vec<(&str, ArrayRef)>) -> Vec<u8> {
    let batch = RecordBatch::try_from_iter(columns).unwrap();
    let mut writer = parquet::arrow::ArrowWriter::try_new(Vec::new(), batch.schema(), None).unwrap();
    writer.write(&batch).and_then(|()| writer.into_inner()).unwrap()
}

#[test]
fn columnar_files_follow_the_same_rules() {
    let ids = |second: i64| Arc::new(Int64Array::from(vec![1, second])) as ArrayRef;
    let names = Arc::new(StringArray::from(vec!["a", "b"])) as ArrayRef;
    let (batch, mut orc) = (RecordBatch::try_from_iter([("id", ids(2)), ("name", names.clone())]).unwrap(), Vec::new());
    let mut writer = orc_rust::ArrowWriterBuilder::new(&mut orc, batch.schema()).try_build().unwrap();
    writer.write(&batch).and_then(|()| writer.close()).unwrap();
    let cases = [
        (parquet(vec![("ID", ids(2)), ("name", names.clone())]), TWO_ROWS),
        (parquet(vec![("id", ids(1 << 32))]), "! record 2: column `id` (INT) cannot hold 4294967296"),
        (parquet(vec![("other", ids(2))]), "! no field matches a column"),
        (parquet(vec![("id", ids(2))])[..50].to_vec(), "! cannot be read as Parquet"),
        (orc[..orc.len() - 9].to_vec(), "! cannot be read as ORC"),
        (orc, TWO_ROWS),
    ];
    check(&id_and_name(), "f", &cases.map(|(content, expected)| (content, json!({}), expected)));
    let doubles = parquet(vec![("d", Arc::new(Float64Array::from(vec![-0.0, f64::NAN])))]);
    check(&json_table("d DOUBLE"), "f", &[(doubles, json!({}), "d=0.0; d=NULL")]);
}

#[test]
fn nested_values_and_json_text_are_unnested() {
    let mut table = json_table("a.n INT, list.x INT");
    table.ingestion.complex_types = Some(ComplexTypes {
        fields_to_unnest: vec!["a.n".to_owned(), "list".to_owned()],
        delimiter: ".".to_owned(),
        collections_to_json: CollectionsToJson::None,
        prefixes_to_rename: Vec::new(),
        json_fields: vec![("text".to_owned(), "list".to_owned())],
    });
    let text = r#"[{"x": 3}, {"x": 4}]"#;
    let list: ArrayRef = Arc::new(ListArray::from_iter_primitive::<Int32Type, _, _>([Some([Some(1), Some(2)])]));
    let nested = StructArray::from(vec![(Arc::new(Field::new("n", list.data_type().clone(), true)), list)]);
    let all = "a.n=1 list.x=3; a.n=1 list.x=4; a.n=2 list.x=3; a.n=2 list.x=4";
    let cases = [
        (parquet(vec![("a", Arc::new(nested)), ("text", Arc::new(StringArray::from(vec![text])))]), all),
        (json!({"text": text, "a": {"n": [1, 2]}}).to_string().into_bytes(), all),
        (format!("a.n;text\n1;{text}\n2;{text}").into_bytes(), all),
        (b"a.n,text\n1,[".to_vec(), "! line 2: the text for `list`: invalid JSON"),
    ];
    check(&table, "f", &cases.map(|(content, expected)| (content, json!({}), expected)));
}
