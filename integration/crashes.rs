//! Kills the server, or fills its disk, at each step that changes what is stored, and checks the table against a model.
//!
//! `GAMAY_SEEDS=0..1000` runs more of the random scenarios, and `GAMAY_SEEDS=17..18` replays one.

use std::collections::BTreeMap;
use std::ops::Range;

use rand::prelude::*;
use serde_json::{Value, json};

use crate::support::{Server, Table, Topic, eventually};

const STEPS: [&str; 14] = [
    "recovery.taken_over",
    "recovery.log_fenced",
    "write.appended",
    "commit.cut",
    "segment.write",
    "segment.upload",
    "commit.winners",
    "commit.manifest",
    "commit.made",
    "commit.installed",
    "rewrite.stored",
    "import.staged",
    "import.committed",
    "redefine.schema_stored",
];
const KEYS: u32 = 40;

#[derive(Clone, Debug)]
enum Action {
    Send(Range<u32>),
    Write(Range<u32>),
    Import(Range<u32>),
    Commit,
    /// Adds a column and an index, and rewrites the segments for them.
    Reload,
    Restart,
}

/// A table of counters, and what they should be.
struct Scenario {
    server: Server,
    topic: Topic,
    table: Table,
    model: BTreeMap<u32, u64>,
    done: u32,
}

impl Scenario {
    fn new() -> Self {
        let (server, topic) = (Server::start(), Topic::new(2));
        let upsert = json!({"mode": "PARTIAL", "partialUpsertStrategies": {"n": "INCREMENT"}});
        let table = Table::new("t", "id LONG, n LONG").upsert(upsert).reading(&topic).sealing_every(60);
        table.create(&server);
        Self { server, topic, table, model: BTreeMap::new(), done: 0 }
    }

    /// They hold until the server has crashed once.
    fn arm(&mut self, faults: &str) {
        self.server.set_env("FAILPOINTS", faults);
        self.server.try_restart();
    }

    /// Tries until it works, and brings the server back whenever it has died.
    #[track_caller]
    fn persist<T>(&mut self, mut attempt: impl FnMut(&Server) -> Result<T, String>) -> T {
        eventually(|| {
            if !self.server.is_running() {
                self.server.set_env("FAILPOINTS", "");
                self.server.restart();
            }
            attempt(&self.server)
        })
    }

    fn act(&mut self, action: &Action) {
        self.done += 1;
        let rows = |ids: &Range<u32>| ids.clone().map(|id| json!({"id": id, "n": 1}));
        match action {
            Action::Send(ids) => self.topic.send(self.done as i32 % 2, rows(ids)),
            Action::Write(ids) => {
                let (key, body) = (self.done.to_string(), Value::from_iter(rows(ids)).to_string());
                self.persist(|server| call(server, "POST", "/tables/t/rows", &[("Idempotency-Key", &key)], &body));
            }
            Action::Import(ids) => self.import(ids),
            Action::Commit => self.persist(|server| {
                let job = call(server, "POST", "/tables/t/forceCommit", &[], "")?["forceCommitJobId"].take();
                await_job(server, "/tables/forceCommitStatus", &job, |it| it["numberOfSegmentsYetToBeCommitted"] == 0)
            }),
            Action::Reload => self.reload(),
            Action::Restart => self.server.try_restart(),
        }
        if let Action::Send(ids) | Action::Write(ids) | Action::Import(ids) = action {
            ids.clone().for_each(|id| *self.model.entry(id).or_default() += 1);
        }
    }

    /// An import is all or nothing, so a key of its own tells whether one that failed has landed.
    fn import(&mut self, ids: &Range<u32>) {
        let marker = KEYS + self.done;
        let lines: String = ids.clone().chain([marker]).map(|id| format!("{id},1\n")).collect();
        let form = format!(
            "--b\r\nContent-Disposition: form-data; name=file; filename=a.csv\r\n\r\nid,n\n{lines}\r\n--b--\r\n"
        );
        self.persist(|server| {
            let state = call(server, "GET", "/tables/t/status", &[], "")?["state"].take();
            if state != "HEALTHY" {
                return Err(format!("the table is {state}"));
            } else if select(server, &format!("SELECT n FROM t WHERE id = {marker}"))? == json!([]) {
                let kind = [("content-type", "multipart/form-data; boundary=b")];
                call(server, "POST", "/ingestFromFile?tableNameWithType=t", &kind, &form)?;
            }
            Ok(())
        });
        self.model.insert(marker, 1);
    }

    fn reload(&mut self) {
        let column = json!({"name": format!("c{}", self.done), "dataType": "STRING"});
        self.table.schema["dimensionFieldSpecs"].as_array_mut().unwrap().push(column);
        let is_indexed = self.table.config["tableIndexConfig"].is_object();
        self.table.config["tableIndexConfig"] =
            if is_indexed { json!(null) } else { json!({"invertedIndexColumns": ["n"]}) };
        let (schema, config) = (self.table.schema.to_string(), self.table.config.to_string());
        self.persist(|server| {
            call(server, "PUT", "/schemas/t", &[], &schema)?;
            call(server, "PUT", "/tables/t", &[], &config)?;
            let jobs = call(server, "POST", "/segments/t/reload", &[], "")?;
            let jobs: Value = serde_json::from_str(jobs["status"].as_str().unwrap()).unwrap();
            let job = &jobs["t_REALTIME"]["reloadJobId"];
            await_job(server, "/segments/segmentReloadStatus", job, |it| it["status"] == "COMPLETED")
        });
    }

    /// A counter may lag behind the model, and never pass it.
    #[track_caller]
    fn check(&mut self, context: &str) {
        let (model, expected) = (self.model.clone(), json!(Vec::from_iter(&self.model)));
        self.persist(|server| {
            let rows = select(server, "SELECT id, n FROM t ORDER BY id")?;
            for row in rows.as_array().unwrap() {
                let most = model.get(&(row[0].as_u64().unwrap() as u32));
                assert!(row[1].as_u64().as_ref() <= most, "{context}: {row} has passed {most:?}");
            }
            if rows == expected { Ok(()) } else { Err(format!("{context}\nexpected {expected}\n but saw {rows}")) }
        });
    }

    /// What was committed must open again, and hold nothing twice.
    #[track_caller]
    fn finish(&mut self, context: &str) {
        self.check(context);
        self.act(&Action::Commit);
        self.arm("");
        self.act(&Action::Send(0..KEYS));
        self.check(context);
    }
}

fn call(server: &Server, method: &str, path: &str, headers: &[(&str, &str)], body: &str) -> Result<Value, String> {
    let reply = server.try_request(method, path, headers, body).map_err(|error| format!("{path}: {error}"))?;
    if reply.status == 200 { Ok(reply.json) } else { Err(format!("{path}: {}", reply.text)) }
}

fn select(server: &Server, sql: &str) -> Result<Value, String> {
    let mut reply = call(server, "POST", "/query/sql", &[], &json!({"sql": sql}).to_string())?;
    Some(reply["resultTable"]["rows"].take()).filter(Value::is_array).ok_or_else(|| reply.to_string())
}

fn await_job(server: &Server, path: &str, job: &Value, is_done: impl Fn(&Value) -> bool) -> Result<(), String> {
    eventually(|| match call(server, "GET", &format!("{path}/{}", job.as_str().unwrap()), &[], "") {
        Ok(status) if !is_done(&status) => Err(format!("the job stays {status}")),
        ended => Ok(ended.map(drop)),
    })
}

fn at_every_step(fault: &str, trace: &str) {
    use Action::*;
    let mut scenario = Scenario::new();
    for step in STEPS {
        scenario.act(&Send(0..30));
        // Recovery makes a manifest too.
        let skipped = u8::from(step == "commit.manifest");
        scenario.arm(&format!("{step}={skipped}*off->{fault}"));
        let actions = match step.split_once('.').unwrap().0 {
            "import" => vec![Write(5..25), Import(10..40)],
            "rewrite" | "redefine" => vec![Write(5..25), Commit, Reload],
            _ => vec![Write(5..25), Send(20..40), Commit],
        };
        actions.iter().for_each(|action| scenario.act(action));
        scenario.check(step);
        assert!(scenario.server.log().contains(&format!("{trace} {step}")), "nothing reached {step}");
    }
    scenario.finish("at the end");
}

#[test]
fn a_crash_at_any_step_loses_and_doubles_nothing() {
    at_every_step("return(crash)", "crashing at");
}

#[test]
fn a_full_disk_at_any_step_heals_alone() {
    at_every_step("2*return", "failing at");
}

#[test]
fn a_crash_during_clean_up_leaves_the_table_whole() {
    let mut scenario = Scenario::new();
    scenario.arm("cleanup.delete=return(crash)");
    for _ in 0..2 {
        [Action::Write(0..KEYS), Action::Commit].iter().for_each(|action| scenario.act(action));
    }
    eventually(|| if scenario.server.is_running() { Err("nothing is cleaned up".to_owned()) } else { Ok(()) });
    scenario.finish("after clean-up");
}

#[test]
fn random_faults_under_random_work() {
    let seeds = std::env::var("GAMAY_SEEDS").unwrap_or_else(|_| "0..2".to_owned());
    let (first, end) = seeds.split_once("..").expect("GAMAY_SEEDS is a range such as 0..1000");
    for seed in first.parse::<u64>().unwrap()..end.parse().unwrap() {
        let (mut scenario, mut rng) = (Scenario::new(), StdRng::seed_from_u64(seed));
        println!("replay this with GAMAY_SEEDS={seed}..{}", seed + 1);
        let mut fault = |step: &&str| {
            let kinds = ["1*return(crash)", "2*return", "3*sleep(100)", "1*panic"];
            format!("{step}={}*off->{}", rng.random_range(0..3), kinds.choose(&mut rng).unwrap())
        };
        let steps = STEPS.choose_multiple(&mut StdRng::seed_from_u64(!seed), 3);
        let faults = steps.map(&mut fault).collect::<Vec<_>>().join(";");
        scenario.arm(&faults);
        for _ in 0..12 {
            let first = rng.random_range(0..KEYS);
            let ids = first..rng.random_range(first + 1..=KEYS);
            scenario.act(&match rng.random_range(0..12) {
                0..4 => Action::Send(ids),
                4..7 => Action::Write(ids),
                7..9 => Action::Commit,
                9 => Action::Import(ids),
                10 => Action::Reload,
                _ => Action::Restart,
            });
        }
        scenario.finish(&format!("seed {seed}, with {faults}"));
    }
}
