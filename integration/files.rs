//! Imports and exports, through the command line and through `/ingestFromFile`.

use std::io::Write;
use std::net::TcpStream;
use std::process::{Child, ChildStdin, Command, Stdio};

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::support::{Server, Table, Topic, eventually, eventually_eq, run, service, unique_name};

/// A server, and a folder in which commands run.
struct Desk {
    server: Server,
    folder: TempDir,
}

impl Desk {
    fn new(tables: &[&Table]) -> Self {
        Self::at(Server::start(), tables)
    }

    fn at(server: Server, tables: &[&Table]) -> Self {
        tables.iter().for_each(|table| table.create(&server));
        Self { server, folder: TempDir::new().unwrap() }
    }

    fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        let path = self.folder.path().join(name);
        std::fs::create_dir_all(path.parent().unwrap()).and_then(|()| std::fs::write(path, content)).unwrap();
    }

    fn command(&self, arguments: &[&str]) -> Command {
        let mut command = crate::support::gamay();
        command.args(arguments).env("GAMAY_SERVER", self.server.url()).current_dir(&self.folder);
        command
    }

    #[track_caller]
    fn run(&self, arguments: &[&str]) -> String {
        run(&mut self.command(arguments))
    }

    #[track_caller]
    fn fails(&self, arguments: &[&str], expected: &str) {
        let output = self.command(arguments).output().unwrap();
        let error = String::from_utf8_lossy(&output.stderr);
        assert!(!output.status.success() && error.contains(expected), "{arguments:?}: {error}");
    }

    /// Starts an import that has read `head`, and that goes on until its input is closed.
    fn start_import(&self, table: &str, head: &str) -> (Child, ChildStdin) {
        let mut child =
            self.command(&["import", table, "-"]).stdin(Stdio::piped()).stdout(Stdio::null()).spawn().unwrap();
        let mut input = child.stdin.take().unwrap();
        input.write_all(head.as_bytes()).unwrap();
        (child, input)
    }

    fn segment_files(&self) -> usize {
        let pattern = format!("{}/deep-store/**/*.seg", self.server.data_dir().display());
        glob::glob(&pattern).unwrap().count()
    }
}

fn offline(name: &str, columns: &str) -> Table {
    Table::new(name, columns).with("tableType", json!("OFFLINE"))
}

fn lines(header: &str, count: usize, line: impl Fn(usize) -> String) -> String {
    std::iter::once(header.to_owned()).chain((0..count).map(line)).map(|line| line + "\n").collect()
}

#[test]
fn headers_with_spaces_years_and_other_spellings() {
    let transforms = json!({"transformConfigs": [
        {"columnName": "caseNumber", "transformFunction": "\"Case Number\""},
        {"columnName": "at", "transformFunction": "fromDateTime(\"Date\", 'MM/dd/yyyy hh:mm:ss a')"},
    ]});
    let crimes =
        offline("crimes", "caseNumber STRING, at TIMESTAMP, arrest BOOLEAN").with("ingestionConfig", transforms);
    let desk = Desk::new(&[&crimes, &offline("prices", "geo STRING, 2019 DOUBLE, 2020 DOUBLE")]);
    desk.write("crimes.csv", "Case Number,Date,Arrest,Ward\nHY1,09/05/2015 01:30:00 PM,true,4\n");
    let output = desk.command(&["import", "crimes", "crimes.csv"]).output().unwrap();
    assert_eq!(
        String::from_utf8_lossy(&output.stderr),
        "note: `crimes.csv`: fields that the table does not read: `Ward`\n"
    );
    let rows = desk.server.rows("SELECT caseNumber, \"at\", arrest FROM crimes");
    assert_eq!(rows, json!([["HY1", "2015-09-05 13:30:00.0", true]]));
    desk.write("crimes.csv", "Case Number,Date\nHY2,09/05/2015 01:30:00 PM\nHY3,soon\n");
    desk.fails(&["import", "crimes", "crimes.csv"], "`crimes.csv`, line 3: transform `at`");

    desk.write("prices.csv", "geo,2019,2020\nBE,1.5,: \n");
    desk.fails(&["import", "prices", "prices.csv"], "line 2, column 3: column `2020` (DOUBLE) cannot hold \":\"");
    desk.run(&["import", "prices", "prices.csv", "--null", ":"]);
    assert_eq!(desk.server.rows("SELECT geo, \"2019\", \"2020\" FROM prices"), json!([["BE", 1.5, null]]));
}

#[test]
fn several_files_are_one_transaction() {
    let mut desk = Desk::new(&[&offline("boxes", "id INT, label STRING")]);
    desk.write("in/a.csv", "id,label\n1,\"\"\"big\"\" box\"\n2,\n3,\"\"\n");
    desk.write("in/deep/b.csv", "id,label\n4,x\n5,x,y\n");
    desk.write("in/_SUCCESS", "");
    desk.fails(&["import", "boxes", "in"], "`in/deep/b.csv`, line 3: a line has 3 fields");
    desk.fails(&["import", "boxes", "in/a.csv", "in/c*.csv"], "there are no files at `in/c*.csv`");
    desk.fails(&["import", "box", "in/a.csv"], "there is no table `box`");
    assert_eq!(desk.server.rows("SELECT COUNT(*) FROM boxes"), json!([[0]]));

    desk.write("in/deep/b.csv", "id,label\n4,x\n");
    desk.server.push("boxes", json!({"id": 0}));
    assert!(desk.run(&["import", "boxes", "in/**/*.csv"]).starts_with("Imported 4 rows from 2 files into boxes"));
    for _ in 0..2 {
        let expected = json!([[0, null], [1, "\"big\" box"], [2, null], [3, ""], [4, "x"]]);
        assert_eq!(desk.server.rows("SELECT id, label FROM boxes ORDER BY id"), expected);
        desk.server.restart();
    }
}

#[test]
fn a_refresh_table_is_replaced_by_a_form_or_a_job() {
    let table = offline("teams", "id INT, name STRING").with("segmentsConfig", json!({"segmentPushType": "REFRESH"}));
    let desk = Desk::new(&[&table]);
    let form = "--b\r\nContent-Disposition: form-data; name=\"file\"; filename=\"t\"\r\n\r\nid^name\n1^a\r\n--b--\r\n";
    let post = |settings: Value, form: &str| {
        let settings: String = url::form_urlencoded::byte_serialize(settings.to_string().as_bytes()).collect();
        let path = format!("/ingestFromFile?tableNameWithType=teams_OFFLINE&batchConfigMapStr={settings}");
        desk.server.request("POST", &path, &[("content-type", "multipart/form-data; boundary=b")], form)
    };
    let settings = json!({"inputFormat": "csv", "recordReader.prop.delimiter": "^"});
    assert_eq!(post(settings.clone(), form).ok()["rows"], 1);
    assert_eq!(post(settings, &form[..form.len() - 9].replace('1', "2")).status, 400);
    assert!(post(json!({"recordReader.prop.descriptorFile": "row.desc"}), form).text.contains("never reads"));
    assert_eq!(desk.server.rows("SELECT id, name FROM teams"), json!([[1, "a"]]));

    desk.write("empty.jsonl", "");
    desk.fails(&["import", "teams", "empty.jsonl"], "would empty this REFRESH table");

    desk.write("raw/a.txt", "2|b\n");
    desk.write("raw/a.md", "Not data");
    let job = "jobType: SegmentCreationAndTarPush\ninputDirURI: raw\nincludeFileNamePattern: 'glob:**/*.txt'\n\
               recordReaderSpec: {dataFormat: csv, configs: {header: id|name}}\ntableSpec: {tableName: teams}\n";
    desk.write("job.yaml", job);
    desk.run(&["import", "--job", "job.yaml"]);
    assert_eq!(desk.server.rows("SELECT id, name FROM teams"), json!([[2, "b"]]));
}

#[test]
fn key_rules_hold_across_chunks_and_seals() {
    let columns = "id INT, n LONG, note STRING";
    let partial = json!({"mode": "PARTIAL", "partialUpsertStrategies": {"n": "INCREMENT"}});
    let tables = [
        (Table::new("latest", columns).upsert(json!({"mode": "FULL"})), json!([[1000, 199_500_000 - 500, 0]])),
        (Table::new("sums", columns).upsert(partial), json!([[1000, 19_999_900_000_i64 + 7, 1]])),
        (
            Table::new("earliest", columns).upsert(Value::Null).with("dedupConfig", json!({"dedupEnabled": true})),
            json!([[1000, 499_507, 1]]),
        ),
    ];
    let mut desk =
        Desk::at(Server::start_with(&["--memory", "64MiB"], &[]), &tables.each_ref().map(|(table, _)| table));
    desk.write("rows.csv", lines("id,n", 200_000, |n| format!("{},{n}", n % 1000)));
    for (table, expected) in tables {
        let name = table.config["tableName"].as_str().unwrap();
        desk.server.push(name, json!({"id": 0, "n": 7, "note": "kept"}));
        desk.run(&["import", name, "rows.csv"]);
        let totals = format!("SELECT COUNT(*), CAST(SUM(n) AS LONG), COUNT(note) FROM {name}");
        assert_eq!(desk.server.rows(&totals), expected, "{name}");
        desk.server.restart();
        assert_eq!(desk.server.rows(&totals), expected, "{name}");
    }
    desk.write("bad.csv", "id,n\n1,1\n,2\n");
    desk.fails(&["import", "latest", "bad.csv"], "line 3: primary key column `id` is null");
}

#[test]
fn a_stream_stays_fresh_during_a_backfill_and_counts_once() {
    let (topic, partial) = (Topic::new(2), json!({"mode": "PARTIAL", "partialUpsertStrategies": {"n": "INCREMENT"}}));
    let mut desk = Desk::new(&[&Table::new("t", "id INT, n LONG").upsert(partial).reading(&topic)]);
    let totals = "SELECT COUNT(*), CAST(SUM(n) AS LONG) FROM t";
    topic.send(0, [json!({"id": 1, "n": 1})]);
    desk.server.await_rows(totals, json!([[1, 1]]));

    let (mut import, input) = desk.start_import("t", &lines("id,n", 200_000, |id| format!("{id},1")));
    // The import's fork begins with a commit.
    eventually_eq(|| desk.segment_files(), 1);
    topic.send(1, [json!({"id": 1, "n": 10}), json!({"id": -1, "n": 100})]);
    desk.server.push("t", json!({"id": 2, "n": 1000}));
    desk.server.await_rows(totals, json!([[3, 1111]]));
    desk.server.commit("t");
    assert_eq!(desk.server.post("/tables/t/resumeConsumption?consumeFrom=largest", "").status, 409);

    drop(input);
    assert!(import.wait().unwrap().success());
    assert_eq!(desk.server.rows(totals), json!([[200_001, 201_111]]));
    desk.server.restart();
    topic.send(0, [json!({"id": 3, "n": 1})]);
    desk.server.await_rows(totals, json!([[200_001, 201_112]]));
}

#[test]
fn a_crash_or_a_client_that_leaves_changes_nothing() {
    let mut desk = Desk::at(Server::start_with(&["--memory", "64MiB"], &[]), &[&offline("t", "id INT, text STRING")]);
    let rows = lines("id,text", 200_000, |id| format!("{id},{id:0100}"));
    for server_dies in [false, true] {
        let before = desk.segment_files();
        let (mut import, _input) = desk.start_import("t", &rows);
        eventually(|| (desk.segment_files() > before).then_some(()).ok_or_else(|| "nothing is sealed".to_owned()));
        if server_dies {
            desk.server.restart();
        }
        import.kill().and_then(|()| import.wait()).unwrap();
    }
    let mut socket = TcpStream::connect(desk.server.url().trim_start_matches("http://")).unwrap();
    let head = "POST /ingestFromFile?tableNameWithType=t HTTP/1.1\r\nHost: localhost\r\nContent-Length: 999\r\n\
                Content-Type: multipart/form-data; boundary=b\r\n\r\n";
    write!(socket, "{head}--b\r\nContent-Disposition: form-data; name=\"file\"\r\n\r\nid\n1\n").unwrap();
    drop(socket);

    desk.write("rows.csv", rows);
    desk.run(&["import", "t", "rows.csv"]);
    assert_eq!(
        desk.server.rows("SELECT COUNT(*), CAST(SUM(id) AS LONG) FROM t"),
        json!([[200_000, 19_999_900_000_i64]])
    );
}

#[test]
fn importing_an_export_gives_the_same_table() {
    let columns = "i INT, l LONG, f FLOAT, d DOUBLE, n BIG_DECIMAL, b BOOLEAN, t TIMESTAMP, s STRING, j JSON, y BYTES, \
                   u UUID, m MAP, ss STRING[], ds DOUBLE[], ts TIMESTAMP[]";
    let desk = Desk::new(&[&offline("t", columns)]);
    let rows = json!([
        {"i": i32::MIN, "l": i64::MAX, "f": 0.1, "d": 5e-324, "n": "-123456789012345678901234567890.00000000000000000001",
         "b": true, "t": 1_704_153_600_123_i64, "s": "=a,\"b\"\r\n é ", "j": {"a": [1, null]}, "y": "00ff",
         "u": "123e4567-e89b-12d3-a456-426614174000", "m": {"k": "v"}, "ss": ["a;b", "", "\\N"], "ds": [0.1, "Infinity"], "ts": [0, -1]},
        {"i": 1, "f": "-Infinity", "t": -62_198_755_200_001_i64, "s": "", "j": "text", "y": ""},
        {"i": 2, "t": i64::MAX, "s": "\\N", "j": "5", "ss": ["[1]"]},
        {},
    ]);
    desk.server.push("t", rows);
    let all = |table: &str| desk.server.rows(&format!("SELECT * FROM {table} ORDER BY i"));
    for format in ["parquet", "csv", "jsonl"] {
        let (file, copy) = (format!("t.{format}"), format!("from_{format}"));
        assert_eq!(desk.run(&["export", "t", &file]), format!("Exported 4 rows to {file}\n"));
        offline(&copy, columns).create(&desk.server);
        desk.run(&["import", &copy, &file]);
        assert_eq!(all(&copy), all("t"), "{format}");
    }
    assert_eq!(desk.run(&["export", "SELECT i, s FROM t WHERE i = 1", "-", "--format", "csv"]), "i,s\n1,\"\"\n");
}

#[test]
fn a_failed_export_leaves_no_file() {
    let desk = Desk::new(&[&offline("t", "s STRING")]);
    desk.write("rows.csv", lines("s", 100_000, |n| n.to_string()) + "last\n");
    desk.run(&["import", "t", "rows.csv"]);
    desk.fails(&["export", "SELECT CAST(s AS INT) FROM t", "out.csv"], "last");
    desk.fails(&["export", "nothing", "out.csv"], "nothing");
    assert_eq!(std::fs::read_dir(&desk.folder).unwrap().count(), 1);
}

#[test]
fn files_come_from_an_object_store() {
    service("s3");
    let (desk, endpoint) = (Desk::new(&[&offline("t", "id INT")]), "http://127.0.0.1:19000");
    let bucket = unique_name("files").replace('_', "-");
    let request = |method: &str, key: &str, body: &str| {
        let signed =
            ["-sS", "--fail", "--noproxy", "*", "--aws-sigv4", "aws:amz:us-east-1:s3", "--user", "gamay:gamay-secret"];
        run(Command::new("curl").args(signed).args(["-H", "x-amz-content-sha256: UNSIGNED-PAYLOAD"]).args([
            "-X",
            method,
            "--data-binary",
            body,
            &format!("{endpoint}/{bucket}/{key}"),
        ]))
    };
    let objects = [("", ""), ("day/1.csv", "id\n1\n"), ("day/2.json", "{\"id\": 10}"), ("day/_SUCCESS", "x")];
    objects.iter().for_each(|(key, body)| _ = request("PUT", key, body));
    let urls = ["day/1.csv", "day", "*/*.json"].map(|key| format!("s3://{bucket}/{key}"));
    let login = [("AWS_ENDPOINT", endpoint), ("AWS_ACCESS_KEY_ID", "gamay"), ("AWS_SECRET_ACCESS_KEY", "gamay-secret")];
    let output = desk.command(&["import", "t"]).args(urls).envs(login).output().unwrap();
    objects.iter().rev().for_each(|(key, _)| _ = request("DELETE", key, ""));
    assert_eq!(desk.server.rows("SELECT id FROM t ORDER BY id"), json!([[1], [1], [10], [10]]), "{output:?}");
}
