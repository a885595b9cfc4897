//! The command line: `serve`, `quickstart`, `sql` and `table`.

use std::fs::{self, File};
use std::io::Write;
use std::process::{Child, Command, Stdio};

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::api::{config, config_reading, schema, server_with_notes};
use crate::support::{Server, Topic, eventually, run};

fn gamay() -> Command {
    crate::support::gamay()
}

/// What the command printed: to standard output if it succeeded, else to standard error.
fn outcome(command: &mut Command, input: &str) -> Result<String, String> {
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    child.stdin.take().unwrap().write_all(input.as_bytes()).unwrap();
    let output = child.wait_with_output().unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    if output.status.success() { Ok(text(output.stdout)) } else { Err(text(output.stderr)) }
}

fn ask(server: &Server, arguments: &[&str]) -> Result<String, String> {
    outcome(gamay().args(arguments).args(["--server", &server.url()]), "")
}

/// Runs `gamay table add` or `update` on these files' contents.
fn define(server: &Server, action: &str, schema: &Value, config: &Value) -> Result<String, String> {
    let folder = TempDir::new().unwrap();
    let files = ["schema.json", "table.json"].map(|name| folder.path().join(name).to_str().unwrap().to_owned());
    for (file, content) in files.iter().zip([schema, config]) {
        fs::write(file, format!("\u{feff}{content:#}")).unwrap();
    }
    ask(server, &["table", action, &files[0], &files[1]])
}

#[track_caller]
fn assert_holds(text: String, part: &str) {
    assert!(text.contains(part), "`{part}` is not in:\n{text}");
}

#[test]
fn sql_prints_cells_as_text_in_every_format() {
    let server = server_with_notes();
    let bodies = [json!("=1+1"), json!("\u{1b}[2J"), json!("a,\"b\""), json!(""), json!(null), json!("-1.5")];
    let rows: Value = bodies.iter().enumerate().map(|(id, body)| json!({"id": id, "body": body})).collect();
    server.push("notes", &rows);
    let print = |format| ask(&server, &["sql", "SELECT id, body FROM notes ORDER BY id", "--format", format]).unwrap();

    assert_eq!(print("csv"), "id,body\n0,'=1+1\n1,\u{1b}[2J\n2,\"a,\"\"b\"\"\"\n3,\"\"\n4,\n5,-1.5\n");
    assert_eq!(serde_json::from_str::<Value>(&print("json")).unwrap(), rows);
    assert_holds(print("table"), "│  1 │ \\u{1b}[2J │\n");
    assert_holds(print("table"), "│  4 │ NULL      │\n");
}

#[test]
fn sql_runs_a_piped_script_up_to_its_first_error_and_points_at_it() {
    let server = server_with_notes();
    let pipe = |script| outcome(gamay().args(["sql", "--format", "csv"]).env("GAMAY_SERVER", server.url()), script);
    let script = "SELECT ';' AS a; -- it's first\nSET useMultistageEngine = true;\nSELECT 7 / 2 AS b";
    assert_eq!(pipe(script).unwrap(), "a\n\";\"\nb\n3\n");

    let error = pipe("SELECT 1; SELECT id,\n'日本', boyd FROM notes; SELECT 2").unwrap_err();
    assert_holds(error.clone(), "did you mean `body`?");
    assert!(error.ends_with("\n  '日本', boyd FROM notes\n          ^\n"), "{error}");
}

#[test]
fn the_shell_takes_several_lines_outlives_errors_and_keeps_a_history() {
    let (server, home) = (server_with_notes(), TempDir::new().unwrap());
    // `script` gives the shell a terminal.
    let mut shell = Command::new("script");
    shell.args(["--quiet", "--return", "--command", "\"$GAMAY\" sql", "/dev/null"]);
    shell.env("GAMAY", gamay().get_program()).env("GAMAY_SERVER", server.url());
    shell.env("HOME", home.path()).env("SHELL", "/bin/sh").env("TERM", "dumb");
    let screen = outcome(&mut shell, "SELECT nope;\nSELECT 6 *\n7 AS answer;\n\\d notes\n\\q\n").unwrap();
    for part in ["error: unknown column `nope`", " 42 │", "1 row in ", "│ body   │ STRING │"] {
        assert_holds(screen.clone(), part);
    }
    assert_holds(fs::read_to_string(home.path().join(".gamay_history")).unwrap(), r"SELECT 6 *\n7 AS answer;");
}

#[test]
fn table_commands_take_a_table_through_its_life() {
    let (server, topic) = (Server::start(), Topic::new(1));
    let (mut schema, config) = (schema(), config_reading(&topic));
    let ids = "SELECT id FROM notes ORDER BY id";
    assert_holds(define(&server, "add", &schema, &config).unwrap(), "notes_REALTIME successfully added");

    ask(&server, &["table", "pause", "notes"]).unwrap();
    topic.send(0, (0..3).map(|id| json!({"id": id})));
    assert_holds(ask(&server, &["table", "status", "notes"]).unwrap(), "notes: PAUSED");
    ask(&server, &["table", "resume", "notes", "--position", &format!("{}/0=2", topic.name)]).unwrap();
    server.await_rows(ids, json!([[2]]));
    ask(&server, &["table", "resume", "notes", "--from", "1h"]).unwrap();
    server.await_rows(ids, json!([[0], [1], [2]]));
    ask(&server, &["table", "commit", "notes"]).unwrap();
    assert_eq!(server.status("notes")["partitions"][0]["committedPosition"], "3");
    assert_eq!(
        ask(&server, &["table", "list", "--format", "csv"]).unwrap(),
        "table,state,rows,rejects\nnotes,HEALTHY,3,0\n"
    );

    schema["dimensionFieldSpecs"].as_array_mut().unwrap().push(json!({"name": "author", "dataType": "STRING"}));
    assert_holds(define(&server, "add", &schema, &config).unwrap_err(), "exists already");
    assert!(server.try_rows("SELECT author FROM notes").is_err(), "a refused `add` changed the schema");
    define(&server, "update", &schema, &config).unwrap();
    assert_eq!(server.rows("SELECT author FROM notes WHERE id = 0"), json!([[null]]));

    ask(&server, &["table", "drop", "notes"]).unwrap();
    assert_holds(ask(&server, &["table", "status", "notes"]).unwrap_err(), "no table `notes`");
}

#[test]
fn a_refused_table_leaves_nothing_behind() {
    let server = Server::start();
    let cases = [
        (config(), schema(), "give the schema first"),
        (schema(), json!({"tableName": "other", "tableType": "OFFLINE"}), "make the names agree"),
        (schema(), json!({"tableName": "notes", "tableType": "REALTIME", "upsertConfg": {}}), "`upsertConfig`"),
    ];
    for (schema, config, cause) in cases {
        assert_holds(define(&server, "add", &schema, &config).unwrap_err(), cause);
        assert_eq!(server.get("/schemas").ok(), json!([]));
    }
}

#[test]
fn serve_says_why_it_cannot_start() {
    let (server, folder) = (Server::start(), TempDir::new().unwrap());
    let (taken_port, taken_folder) = (server.url().replace("http://", ""), server.data_dir());
    let cases = [
        ("GAMAY_HTTP", &*taken_port, "choose another with --http"),
        ("GAMAY_DATA_DIR", taken_folder.to_str().unwrap(), "in use by another Gamay"),
        ("GAMAY_MEMORY", "4", "give a unit"),
    ];
    for (variable, value, cause) in cases {
        let mut serve = gamay();
        serve.arg("serve").env("GAMAY_DATA_DIR", folder.path());
        serve.env("GAMAY_HTTP", "127.0.0.1:0").env("GAMAY_GRPC", "127.0.0.1:0").env(variable, value);
        assert_holds(outcome(&mut serve, "").unwrap_err(), cause);
    }
}

#[test]
fn serve_commits_when_it_is_told_to_stop() {
    let mut server = server_with_notes();
    server.push("notes", json!({"id": 1}));
    assert!(server.terminate().success());
    assert!(!server.data_dir().join("addresses.json").exists());
    server.restart();
    assert_eq!(server.rows("SELECT SUM(live_rows) FROM system.segments WHERE sealed")[0][0].as_f64(), Some(1.0));
}

struct KilledOnDrop(Child);

impl Drop for KilledOnDrop {
    fn drop(&mut self) {
        self.0.kill().and_then(|()| self.0.wait()).ok();
    }
}

#[test]
fn quickstart_shows_queries_keeps_streaming_and_cleans_up() {
    let (scratch, folder) = (TempDir::new().unwrap(), TempDir::new().unwrap());
    let screen = folder.path().join("screen");
    let mut command = gamay();
    command.args(["quickstart", "--http", "127.0.0.1:0", "--grpc", "127.0.0.1:0"]).env("TMPDIR", scratch.path());
    let mut quickstart = KilledOnDrop(command.stdout(File::create(&screen).unwrap()).spawn().unwrap());
    let shown = eventually(|| {
        let shown = fs::read_to_string(&screen).unwrap();
        assert_eq!(quickstart.0.try_wait().unwrap(), None, "{shown}");
        if shown.contains("Ctrl-C") { Ok(shown) } else { Err(shown) }
    });
    for part in ["│ delivered ", "1 row in ", "3 rows in "] {
        assert_holds(shown.clone(), part);
    }

    let server = shown.split_whitespace().skip_while(|word| *word != "--server").nth(1).unwrap();
    let sql = |query| run(gamay().args(["sql", query, "--format", "csv", "--server", server]));
    assert_eq!(sql("SELECT COUNT(*) = MAX(order_id) AS once_each FROM orders"), "once_each\ntrue\n");
    let newest = || sql("SELECT MAX(updated_at) FROM orders");
    let before = newest();
    eventually(|| if newest() == before { Err("no order has changed".to_owned()) } else { Ok(()) });

    run(Command::new("sh").args(["-c", &format!("kill -INT {}", quickstart.0.id())]));
    assert!(quickstart.0.wait().unwrap().success());
    assert_eq!(fs::read_dir(scratch.path()).unwrap().count(), 0);
}

#[test]
fn bash_completes_commands_and_flags() {
    let script = run(gamay().args(["completions", "bash"]));
    for (before, start, expected) in [("table", "pau", "pause\n"), ("serve", "--tls-k", "--tls-key\n")] {
        let complete = format!("COMP_WORDS=(gamay {before} {start}) COMP_CWORD=2; _gamay gamay {start} {before}");
        let input = format!("{script}\n{complete}\necho \"${{COMPREPLY[@]}}\"");
        assert_eq!(outcome(&mut Command::new("bash"), &input).unwrap(), expected);
    }
}

/// `script` gives the shell a terminal, which turns Ctrl-C into a signal.
#[test]
fn ctrl_c_in_the_shell_cancels_the_query_and_the_shell_goes_on() {
    let (server, home) = (Server::start(), TempDir::new().unwrap());
    crate::support::Table::new("t", "n LONG").create(&server);
    server.push("t", Value::from_iter((0..1000).map(|n| json!({"n": n}))));
    let screen = home.path().join("screen");
    let mut shell = Command::new("script")
        .args(["--quiet", "--return", "--flush", "--command", r#"exec "$GAMAY" sql"#])
        .arg(&screen)
        .envs([("GAMAY", gamay().get_program()), ("HOME", home.path().as_os_str())])
        .envs([("GAMAY_SERVER", &*server.url()), ("TERM", "xterm")])
        .stdin(Stdio::piped())
        .stdout(Stdio::null())
        .spawn()
        .unwrap();
    let mut keys = shell.stdin.take().unwrap();
    let await_prompt_after = |text: &str| {
        eventually(|| match fs::read_to_string(&screen).unwrap_or_default() {
            shown if shown.rsplit_once(text).is_some_and(|(_, rest)| rest.contains("gamay> ")) => Ok(()),
            shown => Err(shown),
        })
    };
    let states = "SELECT state FROM system.queries WHERE sql LIKE '%endless%' AND sql NOT LIKE '%system%'";
    await_prompt_after("Connected");
    write!(keys, "SELECT MAX(a.n * b.n + c.n * d.n) AS endless FROM t a, t b, t c, t d;\r").unwrap();
    server.await_rows(states, json!([["running"]]));
    write!(keys, "\x03").unwrap();
    server.await_rows(states, json!([["cancelled"]]));
    await_prompt_after("cancelled");
    write!(keys, "SELECT 6 * 7007;\r").unwrap();
    await_prompt_after("42042");
    write!(keys, "\\q\r").unwrap();
    assert!(shell.wait().unwrap().success());
}
