//! What a node shows of itself, to a real Prometheus and in its system tables.

use std::fs::{self, File};
use std::net::TcpListener;
use std::process::{Child, Command};

use regex::Regex;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::support::{Server, Table, Topic, eventually, eventually_eq, project_path, run};

struct Prometheus {
    child: Child,
    address: String,
    _home: TempDir,
}

impl Prometheus {
    /// With the configuration and the rules that are shipped.
    fn scraping(server: &Server) -> Self {
        let home = TempDir::new().unwrap();
        let config = shipped("prometheus.yml").replace("127.0.0.1:9000", server.url().trim_start_matches("http://"));
        let config = config.replace("scrape_interval: 15s", "scrape_interval: 2s");
        fs::write(home.path().join("prometheus.yml"), config).unwrap();
        fs::write(home.path().join("alerts.yml"), shipped("alerts.yml")).unwrap();
        let address = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().to_string();
        let child = Command::new("prometheus")
            .args(["--config.file=prometheus.yml", "--storage.tsdb.path=data", "--log.level=error"])
            .arg(format!("--web.listen-address={address}"))
            .current_dir(&home)
            .spawn();
        Self { child: child.expect("scripts/setup installs Prometheus"), address, _home: home }
    }

    /// Waits until the expression gives a series, and returns the value of the first.
    #[track_caller]
    fn value(&self, expression: &str) -> String {
        let agent: ureq::Agent = ureq::Agent::config_builder().proxy(None).build().into();
        eventually(|| {
            let reply = agent.get(format!("http://{}/api/v1/query", self.address)).query("query", expression).call();
            let reply: Value =
                reply.and_then(|mut it| it.body_mut().read_json()).map_err(|error| format!("{expression}: {error}"))?;
            let value = reply["data"]["result"][0]["value"][1].as_str();
            value.map(str::to_owned).ok_or_else(|| format!("{expression}: {reply}"))
        })
    }
}

impl Drop for Prometheus {
    fn drop(&mut self) {
        self.child.kill().and_then(|()| self.child.wait()).unwrap();
    }
}

fn shipped(name: &str) -> String {
    fs::read_to_string(project_path("monitoring").join(name)).unwrap()
}

fn promtool(arguments: &str) -> Command {
    let mut command = Command::new("promtool");
    command.args(arguments.split(' ')).current_dir(project_path("monitoring"));
    command
}

/// The `expr` of everything in a dashboard or a file of rules.
fn expressions(document: &Value) -> Vec<&str> {
    match document {
        Value::Array(items) => items.iter().flat_map(expressions).collect(),
        Value::Object(fields) => {
            document["expr"].as_str().into_iter().chain(fields.values().flat_map(expressions)).collect()
        }
        _ => Vec::new(),
    }
}

#[test]
fn promtool_accepts_the_configuration_and_the_alerts_fire_as_their_tests_say() {
    run(&mut promtool("check config prometheus.yml"));
    run(&mut promtool("test rules alerts.test.yml"));
    let (rules, tests): (Value, _) =
        (serde_norway::from_str(&shipped("alerts.yml")).unwrap(), shipped("alerts.test.yml"));
    for rule in rules["groups"][0]["rules"].as_array().unwrap() {
        assert!(tests.contains(&format!("alertname: {}\n", rule["alert"].as_str().unwrap())), "untested: {rule}");
    }
}

#[test]
fn prometheus_scrapes_all_that_the_dashboard_and_the_alerts_ask_for() {
    let (server, topic) = (Server::start(), Topic::new(2));
    let prometheus = Prometheus::scraping(&server);
    Table::new("t", "id INT, v INT").upsert(json!({"comparisonColumns": ["v"]})).reading(&topic).create(&server);
    topic.send(1, [r#"{"id":1,"v":2}"#, r#"{"id":1,"v":1}"#, r#"{"id":2,"v":1}"#, "bad"]);
    server.await_records("t", 4);
    server.post("/tables/t/pauseConsumption", "").ok();
    topic.send(0, ["{}"]);

    let mut metrics = tempfile::NamedTempFile::new().unwrap();
    let text = server.get("/metrics").text;
    std::io::Write::write_all(&mut metrics, text.as_bytes()).unwrap();
    run(promtool("check metrics").stdin(File::open(&metrics).unwrap()));
    let documented = fs::read_to_string(project_path("docs/monitoring.md")).unwrap();
    for name in text.lines().filter_map(|line| line.strip_prefix("# TYPE ")?.split(' ').next()) {
        assert!(documented.contains(&format!("`{}`", name.trim_start_matches("gamay_"))), "{name} is not documented");
    }

    for (expression, expected) in [
        ("gamay_table_lag_records", "1"),
        ("gamay_table_lag_seconds > bool 0", "1"),
        ("gamay_table_paused", "1"),
        ("gamay_table_keys", "2"),
        ("gamay_late_rows_total", "1"),
        ("gamay_rejected_records_total", "1"),
        ("gamay_freshness_seconds_count > bool 0", "1"),
        ("gamay_commit_duration_seconds_count > bool 0", "1"),
        ("gamay_mailbox_messages{actor='committer'} < bool 64", "1"),
    ] {
        eventually_eq(|| (expression, prometheus.value(expression)), (expression, expected.to_owned()));
    }

    let dashboard: Value = serde_json::from_str(&shipped("dashboard.json")).unwrap();
    let rules: Value = serde_norway::from_str(&shipped("alerts.yml")).unwrap();
    let (panels, alerts) = (expressions(&dashboard), expressions(&rules));
    assert!(panels.len() > 20 && alerts.len() > 5);
    for name in Regex::new(r"\b(gamay|process)_\w+").unwrap().find_iter(&[&panels[..], &alerts].concat().join(" ")) {
        prometheus.value(name.as_str());
    }
    for panel in panels {
        prometheus.value(&panel.replace("$__rate_interval", "5m").replace("$instance", ".+").replace("$table", "t"));
    }
    for alert in alerts {
        prometheus.value(&format!("({alert}) or vector(0)"));
    }

    server.request("DELETE", "/tables/t", &[], "").ok();
    assert!(!server.get("/metrics").text.contains("table=\"t\""));
}

#[test]
fn a_status_names_a_bounded_number_of_unread_fields_until_they_are_read() {
    let (server, topic) = (Server::start(), Topic::new(1));
    let mut table = Table::new("t", "id INT, double_n LONG").reading(&topic);
    table.config["ingestionConfig"]["transformConfigs"] =
        json!([{"columnName": "double_n", "transformFunction": "n * 2"}]);
    table.create(&server);
    topic.send(0, [json!({"ID": 1, "n": 1, "tip": 2}), json!({"id": 2, "doc": {"a": 1}})]);
    eventually_eq(|| server.status("t")["unreadFields"].take(), json!(["doc", "tip"]));

    server.post("/schemas", Table::new("t", "id INT, double_n LONG, tip INT").schema).ok();
    topic.send(0, (0..500).map(|at| json!({"tip": 1, format!("name{at}"): 1})));
    server.await_records("t", 502);
    let unread = server.status("t")["unreadFields"].take();
    assert!(unread.as_array().unwrap().len() == 100 && !unread.to_string().contains("tip"), "{unread}");
}

#[test]
fn columns_show_their_bytes_by_index() {
    let server = Server::start();
    let indexes = json!({"invertedIndexColumns": ["city"], "jsonIndexColumns": ["doc"]});
    Table::new("t", "city STRING, doc JSON").with("tableIndexConfig", indexes).create(&server);
    server.push("t", Value::from_iter((0..500).map(|at| json!({"city": format!("c{at}"), "doc": {"n": at}}))));
    let parts = "SELECT column_name, part FROM system.columns WHERE table_name = 't' AND bytes > 0 ORDER BY 1, 2";
    assert_eq!(server.rows(parts), json!([["city", "consuming"], ["doc", "consuming"]]));

    server.commit("t");
    assert_eq!(
        server.rows(parts),
        json!([["city", "inverted"], ["city", "values"], ["doc", "json"], ["doc", "values"]])
    );
    let [columns, files] = ["columns", "segments"]
        .map(|table| server.rows(&format!("SELECT SUM(bytes) FROM system.{table}"))[0][0].as_f64().unwrap());
    assert!(files * 0.8 < columns && columns < files, "{columns} of {files}");
}
