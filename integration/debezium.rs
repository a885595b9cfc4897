//! A table that reads real Debezium equals its source database, whatever happens on the way.

use std::fs;
use std::process::Command;

use rand::prelude::*;
use serde_json::{Value, json};

use crate::support::{
    BROKERS, Record, Server, Table, Topic, eventually, eventually_eq, project_path, run, service, unique_name,
};

const IDS: u32 = 40;

struct Column {
    name: &'static str,
    source_type: &'static str,
    gamay_type: &'static str,
    /// SQL for a value, in which `#` is a random number.
    value: &'static str,
    /// The source's SQL for the value `#`, as Gamay renders it.
    rendered: &'static str,
}

const fn column([name, source_type, gamay_type, value, rendered]: [&'static str; 5]) -> Column {
    Column { name, source_type, gamay_type, value, rendered }
}

const POSTGRES_MS: &str = "(extract(epoch FROM #) * 1000)::bigint";

/// The last four are long enough to be TOASTed.
const POSTGRES_COLUMNS: &[Column] = &[
    column(["title", "text", "STRING", r#"'é"\ ' || #"#, "#"]),
    column(["big", "bigint", "LONG", "9007199254740993 + #", "#"]),
    column(["price", "numeric(12, 2)", "BIG_DECIMAL", "(# - 500) / 100.0", "trim_scale(#)::text"]),
    column(["exact", "numeric", "BIG_DECIMAL", "round(# / 7.0, # % 15)", "trim_scale(#)::text"]),
    column(["ratio", "float8", "DOUBLE", "# + 0.1", "#"]),
    column(["active", "boolean", "BOOLEAN", "# % 2 = 0", "#"]),
    column(["born", "date", "TIMESTAMP", "date '1969-01-01' + #", POSTGRES_MS]),
    column(["seen", "timestamp", "TIMESTAMP", "timestamp '1970-01-02' + # * interval '1.001 s'", POSTGRES_MS]),
    column([
        "paid",
        "timestamptz",
        "TIMESTAMP",
        "timestamptz '2024-03-31 01:00+02' + # * interval '1 min'",
        POSTGRES_MS,
    ]),
    column(["token", "uuid", "UUID", "md5('#')::uuid", "#"]),
    column(["body", "text", "STRING", "repeat(md5('#'), 100)", "#"]),
    column(["doc", "jsonb", "JSON", "jsonb_build_object('text', repeat(md5('#'), 100))", "#::text"]),
    column(["image", "bytea", "BYTES", "decode(repeat(md5('#'), 200), 'hex')", "encode(#, 'hex')"]),
    column(["tags", "text[]", "STRING[]", "ARRAY['t#', repeat(md5('#'), 100)]", "#"]),
];

const MYSQL_MS: &str = "TIMESTAMPDIFF(MICROSECOND, '1970-01-01', #) DIV 1000";

const MYSQL_COLUMNS: &[Column] = &[
    column(["title", "varchar(40)", "STRING", "CONCAT('é ', #)", "#"]),
    column(["big", "bigint", "LONG", "9007199254740993 + #", "#"]),
    column(["price", "decimal(12, 2)", "BIG_DECIMAL", "(# - 500) / 10 + 0.01", "CAST(# AS CHAR)"]),
    column(["size", "enum('s', 'm', 'l')", "STRING", "ELT(1 + # % 3, 's', 'm', 'l')", "#"]),
    column(["born", "date", "TIMESTAMP", "DATE '1969-01-01' + INTERVAL # DAY", MYSQL_MS]),
    column(["seen", "datetime(6)", "TIMESTAMP", "TIMESTAMP '1970-01-02 00:00:00.125' + INTERVAL # SECOND", MYSQL_MS]),
    column(["image", "blob", "BYTES", "UNHEX(HEX('image #'))", "LOWER(HEX(#))"]),
];

/// A database with one table, `items`, and the connector that follows it. Both go on drop.
struct Source {
    /// Of the database, the connector, its slot and its topics' prefix.
    name: String,
    columns: &'static [Column],
    client: fn(database: Option<&str>, sql: &str) -> Command,
    json_array: &'static str,
    drop_sql: Vec<String>,
    rng: StdRng,
}

fn psql(database: Option<&str>, sql: &str) -> Command {
    let mut command = Command::new("psql");
    command.args(["-XAtq", "-h", "127.0.0.1", "-p", "15432", "-U", "postgres", "-v", "ON_ERROR_STOP=1"]);
    command.args(["-d", database.unwrap_or("postgres")]).env("PGCLIENTENCODING", "UTF8");
    // One transaction each.
    command.args(sql.lines().flat_map(|statement| ["-c", statement]));
    command
}

fn mysql(database: Option<&str>, sql: &str) -> Command {
    let home = run(Command::new(project_path("scripts/service")).arg("home"));
    let mut command = Command::new(format!("{}/mysql-client/bin/mysql", home.trim()));
    command.args(["--no-defaults", "-h127.0.0.1", "-P13306", "-uroot", "--default-character-set=utf8mb4", "-NBr"]);
    command.args(["-e", sql]).args(database);
    command
}

fn connect(method: &str, path: &str, body: &Value) -> Result<Value, String> {
    let request =
        ureq::http::Request::builder().method(method).uri(format!("http://127.0.0.1:18083/connectors/{path}"));
    let request = request.header("content-type", "application/json").body(body.to_string()).unwrap();
    let agent = ureq::Agent::from(ureq::Agent::config_builder().proxy(None).http_status_as_error(false).build());
    let mut response = agent.run(request).map_err(|error| error.to_string())?;
    let text = response.body_mut().read_to_string().map_err(|error| error.to_string())?;
    if response.status().is_success() { Ok(serde_json::from_str(&text).unwrap_or_default()) } else { Err(text) }
}

impl Source {
    fn in_postgres() -> Self {
        service("postgres");
        let name = unique_name("gamay");
        let slots = format!("FROM pg_replication_slots WHERE slot_name = '{name}'");
        Self {
            columns: POSTGRES_COLUMNS,
            client: psql,
            json_array: "json_build_array",
            drop_sql: vec![
                format!("SELECT pg_terminate_backend(active_pid, 5000) {slots}"),
                format!("DROP DATABASE {name} WITH (FORCE)"),
            ],
            rng: StdRng::seed_from_u64(1),
            name,
        }
    }

    fn sql(&self, sql: &str) -> String {
        run(&mut (self.client)(Some(&self.name), sql))
    }

    fn create(&self) {
        run(&mut (self.client)(None, &format!("CREATE DATABASE {}", self.name)));
        let columns: String = self.columns.iter().map(|c| format!(", {} {}", c.name, c.source_type)).collect();
        self.sql(&format!("CREATE TABLE items (id int PRIMARY KEY{columns})"));
    }

    /// Inserts, updates of one column, deletes and key changes, over few enough keys that they are used again.
    fn change(&mut self, count: usize) {
        self.change_some(count, true);
    }

    fn change_some(&mut self, count: usize, moves_keys: bool) {
        let (rng, columns) = (&mut self.rng, self.columns);
        let value = |rng: &mut StdRng, column: &Column| match rng.random_range(0..1100) {
            1000.. => "NULL".to_owned(),
            number => column.value.replace('#', &number.to_string()),
        };
        let is_free = |id| {
            format!(
                "NOT EXISTS (SELECT 1 FROM (SELECT MAX(id) AS id FROM items WHERE id = {id}) AS found WHERE found.id = {id})"
            )
        };
        let statement = |_| {
            let (id, other, column) =
                (rng.random_range(0..IDS), rng.random_range(0..IDS), columns.choose(rng).unwrap());
            match rng.random_range(0..if moves_keys { 10 } else { 8 }) {
                0..3 => {
                    let values: String = columns.iter().map(|column| format!(", {}", value(rng, column))).collect();
                    format!("INSERT INTO items SELECT {id}{values} WHERE {};\n", is_free(id))
                }
                3..7 => {
                    format!("UPDATE items SET {} = {} WHERE id IN ({id}, {other});\n", column.name, value(rng, column))
                }
                7 => format!("DELETE FROM items WHERE id = {id};\n"),
                _ => format!("UPDATE items SET id = {other} WHERE id = {id} AND {};\n", is_free(other)),
            }
        };
        let script: String = (0..count).map(statement).collect();
        self.sql(&script);
    }

    #[track_caller]
    fn await_copy_in(&self, server: &Server) {
        let rendered: String = self.columns.iter().map(|c| format!(", {}", c.rendered.replace('#', c.name))).collect();
        let lines = self.sql(&format!("SELECT {}(id{rendered}) FROM items ORDER BY id", self.json_array));
        let expected: Vec<Vec<Value>> = lines.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
        assert!(expected.len() > 3, "too few rows to prove anything");
        let select = |column: &Column| match column.gamay_type {
            "TIMESTAMP" => format!(", CAST({} AS LONG)", column.name),
            _ => format!(", \"{}\"", column.name),
        };
        let sql = format!("SELECT id{} FROM items ORDER BY id", self.columns.iter().map(select).collect::<String>());
        eventually(|| {
            let rows: Vec<Vec<Value>> = serde_json::from_value(server.try_rows(&sql)?).unwrap();
            let cells =
                rows.iter().zip(&expected).flat_map(|(row, wanted)| (0..row.len()).map(move |at| (row, wanted, at)));
            let difference =
                cells.into_iter().find(|&(row, wanted, at)| row[at] != wanted[at]).map(|(row, wanted, at)| {
                    format!(
                        "id {}, column {at}: {:.80} for {:.80}",
                        row[0],
                        row[at].to_string(),
                        wanted[at].to_string()
                    )
                });
            if rows == expected {
                return Ok(());
            }
            let rejects = server.rows("SELECT position, reason FROM system.rejects LIMIT 3");
            let connector = connect("GET", &format!("{}/status", self.name), &json!({}));
            Err(format!("{} rows for {}; {difference:?}\n{rejects}\n{connector:?}", rows.len(), expected.len()))
        });
    }

    /// The topic alone gives the key, and the types that this test has chosen.
    fn check_inference(&self, server: &Server, topic: &Topic) {
        let stream =
            json!({"streamType": "kafka", "stream.kafka.topic.name": topic.name, "stream.kafka.broker.list": BROKERS});
        let inferred = server.post("/tables/infer", json!({"tableName": "inferred", "streamConfigs": stream})).ok();
        let column = |field: &Value| {
            let suffix = if field["singleValueField"] == false { "[]" } else { "" };
            format!("{} {}{suffix}", field["name"].as_str().unwrap(), field["dataType"].as_str().unwrap())
        };
        let found = inferred["schema"]["dimensionFieldSpecs"].as_array().unwrap().iter().skip(1).map(column);
        let chosen = self.columns.iter().map(|column| format!("{} {}", column.name, column.gamay_type));
        assert_eq!(Vec::from_iter(found), Vec::from_iter(chosen), "{inferred}");
        assert_eq!(inferred["schema"]["primaryKeyColumns"], json!(["id"]));
    }

    /// Runs `work` on the connector's offsets, which a stop makes it save.
    fn while_stopped(&self, work: impl FnOnce(&str) -> Result<Value, String>) -> Value {
        let send = |method, route: &str| connect(method, &format!("{}/{route}", self.name), &json!({}));
        send("PUT", "stop").unwrap();
        eventually_eq(|| send("GET", "status").map(|status| status["tasks"] == json!([])), Ok(true));
        let result = work(&format!("{}/offsets", self.name)).unwrap();
        send("PUT", "resume").unwrap();
        result
    }

    /// Makes the connector send `changes` twice, as after a crash, with new processing times.
    fn send_twice(&mut self, server: &Server, changes: impl FnOnce(&mut Self)) {
        let records = || server.rows("SELECT SUM(records) FROM system.partitions")[0][0].as_u64().unwrap();
        let (offsets, before) = (self.while_stopped(|route| connect("GET", route, &json!({}))), records());
        changes(self);
        self.await_copy_in(server);
        let once = records();
        self.while_stopped(|route| connect("PATCH", route, &offsets));
        eventually(|| (records() - once > (once - before) / 2).then_some(()).ok_or("nothing is sent again".to_owned()));
        // These are in the table only once the replay is over.
        self.change(20);
        self.await_copy_in(server);
    }

    fn check(&mut self, topic: &Topic, mut connector: Value, changes: usize) {
        service("connect");
        let mut server = Server::start();
        let columns: String = self.columns.iter().map(|c| format!(", {} {}", c.name, c.gamay_type)).collect();
        Table::new("items", &format!("id INT{columns}"))
            .upsert(Value::Null)
            .reading(topic)
            .stream_setting("stream.kafka.decoder.class.name", "debezium")
            .sealing_every(25)
            .create(&server);

        // These arrive as a snapshot.
        self.change(40);
        let common = json!({
            "database.hostname": "127.0.0.1",
            "topic.prefix": self.name,
            "skipped.operations": "none",
            "poll.interval.ms": "20",
        });
        connector.as_object_mut().unwrap().extend(common.as_object().unwrap().clone());
        connect("PUT", &format!("{}/config", self.name), &connector).unwrap();
        self.await_copy_in(&server);

        self.change(changes);
        self.await_copy_in(&server);
        self.check_inference(&server, topic);

        // While it is down, its partitions fill, and they are then read at different paces.
        self.change(changes);
        server.kill();
        self.change(changes);
        server.restart();
        self.await_copy_in(&server);
        assert_eq!(server.rows("SELECT reason FROM system.rejects"), json!([]));

        // Without key changes: if the old key has been used again, a replayed one hands on the wrong TOASTed values.
        self.send_twice(&server, |source| source.change_some(changes, false));
        self.send_twice(&server, |source| {
            source.change(changes);
            source.sql("TRUNCATE TABLE items");
            source.change(changes);
        });
        // A replayed update may meet a key that a later event had deleted, and is then noted.
        assert_eq!(server.rows("SELECT reason FROM system.rejects WHERE reason NOT LIKE '%placeholder%'"), json!([]));
    }
}

impl Drop for Source {
    fn drop(&mut self) {
        if let Err(error) = connect("DELETE", &self.name, &json!({})) {
            eprintln!("cannot delete connector {}: {error}", self.name);
        }
        for sql in &self.drop_sql {
            _ = (self.client)(None, sql).output();
        }
    }
}

#[test]
fn a_table_equals_its_postgres_source() {
    let mut source = Source::in_postgres();
    let name = source.name.clone();
    let topic = Topic::named(format!("{name}.public.items"), 3);
    source.create();
    for column in &POSTGRES_COLUMNS[POSTGRES_COLUMNS.len() - 4..] {
        source.sql(&format!("ALTER TABLE items ALTER {} SET STORAGE EXTERNAL", column.name));
    }
    let connector = json!({
        "connector.class": "io.debezium.connector.postgresql.PostgresConnector",
        "database.port": "15432",
        "database.user": "postgres",
        "database.dbname": name,
        "plugin.name": "pgoutput",
        "slot.name": name,
        // The slot keeps what was sent, so that the connector can go back.
        "lsn.flush.mode": "manual",
    });
    source.check(&topic, connector, 150);
}

/// The Compose example's own files, with only the addresses and shared names changed.
#[test]
fn the_postgres_example_follows_its_database() {
    let file = |name| fs::read_to_string(project_path("examples/postgres").join(name)).unwrap();
    let source = Source::in_postgres();
    let name = &source.name;
    let _topic = Topic::named(format!("{name}.public.orders"), 1);
    run(&mut psql(None, &format!("CREATE DATABASE {name}")));
    source.sql(&file("shop.sql").replace('\n', " "));

    service("connect");
    let connector = file("connector.json").replace(r#""shop""#, &format!(r#""{name}""#));
    let mut connector: Value = serde_json::from_str(&connector).unwrap();
    (connector["database.hostname"], connector["database.port"]) = (json!("127.0.0.1"), json!("15432"));
    connect("PUT", &format!("{name}/config"), &connector).unwrap();
    let server = Server::start_with(&[], &[("KAFKA_BROKERS", BROKERS)]);
    server.post("/schemas", file("schema.json")).ok();
    server.post("/tables", file("table.json").replace("shop.", &format!("{name}."))).ok();

    let sql = "SELECT status, COUNT(*), COUNT(placed_at), MAX(amount) FROM orders GROUP BY status ORDER BY status";
    server.await_rows(sql, json!([["placed", 1000, 1000, "54.88"]]));
    source.sql("UPDATE orders SET status = 'delivered' WHERE city = 'Lyon'\nDELETE FROM orders WHERE city = 'Osaka'");
    server.await_rows(sql, json!([["delivered", 250, 250, "54.63"], ["placed", 500, 500, "54.75"]]));
}

#[test]
fn a_table_equals_its_mysql_source() {
    service("mysql");
    let name = unique_name("gamay");
    let (topic, history) = (Topic::named(format!("{name}.{name}.items"), 3), Topic::new(1));
    let mut source = Source {
        name: name.clone(),
        columns: MYSQL_COLUMNS,
        client: mysql,
        json_array: "JSON_ARRAY",
        drop_sql: vec![format!("DROP DATABASE {name}")],
        rng: StdRng::seed_from_u64(2),
    };
    source.create();
    let connector = json!({
        "connector.class": "io.debezium.connector.mysql.MySqlConnector",
        "database.port": "13306",
        "database.user": "root",
        "database.server.id": rand::random_range(1000..1_000_000).to_string(),
        "database.include.list": name,
        "database.connectionTimeZone": "UTC",
        "include.schema.changes": "false",
        "schema.history.internal.kafka.bootstrap.servers": BROKERS,
        "schema.history.internal.kafka.topic": history.name,
    });
    source.check(&topic, connector, 50);
}

#[test]
fn stream_order_decides_and_a_tombstone_alone_deletes() {
    let (server, topic) = (Server::start(), Topic::new(1));
    let table = Table::new("t", "id INT, n INT, at LONG").upsert(Value::Null).reading(&topic);
    table.stream_setting("stream.kafka.decoder.class.name", "debezium").create(&server);
    let event = |op: &str, id: u32, n: u32, time: u32| {
        let (row, source) = (json!({"id": id, "n": n, "at": time}), json!({"ts_ms": time, "lsn": time}));
        let side = if op == "d" { "before" } else { "after" };
        Record::new(0, json!({"op": op, side: row, "source": source, "ts_ms": time}))
    };
    let tombstone = |id: u32| Record { partition: 0, key: Some(json!({"id": id}).to_string()), value: None };
    topic.produce([
        // A long transaction commits last, with an older time.
        event("c", 1, 1, 50),
        event("u", 1, 2, 10),
        // A delete that is sent again has a newer time than the insert after it.
        event("d", 2, 0, 90),
        tombstone(2),
        event("c", 2, 3, 20),
        // Log compaction has left only the tombstone of this delete.
        event("c", 3, 4, 99),
        tombstone(3),
        event("c", 4, 5, 30),
    ]);
    server.await_rows("SELECT id, n FROM t ORDER BY id", json!([[1, 2], [2, 3], [4, 5]]));
}
