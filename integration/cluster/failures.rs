//! Under a load of increments, no failure loses or doubles one, and no answer is partial.

use std::net::TcpListener;
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{RwLock, RwLockReadGuard};
use std::thread;
use std::time::Duration;

use serde_json::{Value, json};
use tempfile::TempDir;

use super::counters;
use crate::proxy::Proxy;
use crate::support::{Cluster, ETCD_PORT, Record, Server, Topic, eventually, project_path, run};

const KEYS: usize = 90;
const PARTITIONS: i32 = 4;
const COPIES: usize = 6;
/// A key that has lost or doubled an increment differs from the rest.
const TOTALS: &str = "SELECT COUNT(*), MIN(n), MAX(n) FROM t";

fn increments() -> impl Iterator<Item = Value> {
    (0..KEYS).map(|id| json!({"id": id, "n": 1}))
}

/// A table of three key groups with two copies each, which gets rounds of one increment for every key.
struct Load {
    cluster: RwLock<Cluster>,
    topic: Topic,
    rounds: usize,
}

impl Load {
    fn on(cluster: Cluster) -> Self {
        let topic = Topic::new(PARTITIONS);
        counters("t", 3, 2).reading(&topic).sealing_every(400).create(&cluster[0]);
        cluster.await_settled(0, cluster.len(), COPIES);
        let mut load = Self { cluster: RwLock::new(cluster), topic, rounds: 0 };
        load.through("nothing", 0, |_| ());
        load
    }

    fn cluster(&self) -> RwLockReadGuard<'_, Cluster> {
        self.cluster.read().unwrap()
    }

    /// Runs `fault` while rounds come by Kafka and through node `steady`, which also answers queries.
    #[track_caller]
    fn through(&mut self, what: &str, steady: usize, fault: impl FnOnce(&RwLock<Cluster>)) {
        let (is_over, url, first) = (AtomicBool::new(false), self.cluster()[steady].url(), self.rounds);
        let (topic, is_over) = (&self.topic, &is_over);
        let post = |path: &str, key: &str, body: String| {
            let request = ureq::post(format!("{url}{path}")).header("Idempotency-Key", key);
            let reply = request.config().proxy(None).build().send(body).map_err(|error| error.to_string())?;
            reply.into_body().read_json::<Value>().map_err(|error| error.to_string())
        };
        let rounds = thread::scope(|scope| {
            let stream = scope.spawn(|| {
                repeat(is_over, |round| {
                    // Keys wander over the partitions.
                    let partition = |id: usize| (id + round) as i32 % PARTITIONS;
                    topic.produce(increments().enumerate().map(|(id, row)| Record::new(partition(id), row)));
                })
            });
            let writes = scope.spawn(|| {
                repeat(is_over, |round| {
                    let (key, rows) = (format!("{first}-{round}"), Value::from_iter(increments()).to_string());
                    eventually(|| post("/tables/t/rows", &key, rows.clone()));
                })
            });
            scope.spawn(|| {
                repeat(is_over, |_| {
                    let reply = post("/query/sql", "none", json!({"sql": TOTALS}).to_string()).unwrap();
                    let is_refused = reply["exceptions"][0].is_object();
                    assert!(first == 0 || is_refused || reply["resultTable"]["rows"][0][0] == KEYS, "{what}: {reply}");
                })
            });
            let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| fault(&self.cluster)));
            is_over.store(true, Relaxed);
            outcome.unwrap_or_else(|panic| std::panic::resume_unwind(panic));
            stream.join().unwrap() + writes.join().unwrap()
        });
        self.rounds += rounds;
        self.cluster()[steady].await_rows(TOTALS, json!([[KEYS, self.rounds, self.rounds]]));
    }
}

/// Returns how often it ran, which is at least once.
fn repeat(is_over: &AtomicBool, step: impl Fn(usize)) -> usize {
    for round in 0.. {
        step(round);
        if is_over.load(Relaxed) {
            return round + 1;
        }
        thread::sleep(Duration::from_millis(100));
    }
    unreachable!()
}

#[test]
fn owners_die_freeze_and_lose_etcd() {
    let (mut cluster, to_etcd) = (Cluster::start(2), Proxy::start(ETCD_PORT));
    cluster.add(to_etcd.port, &[]);
    let mut load = Load::on(cluster);
    let settle = |cluster: &RwLock<Cluster>, asked, nodes| cluster.read().unwrap().await_settled(asked, nodes, COPIES);
    let await_share = |cluster: &RwLock<Cluster>, asked: usize| {
        let shares = "SELECT MIN(groups_owned), COUNT(*) FROM system.nodes";
        cluster.read().unwrap()[asked].await_rows(shares, json!([[1, 3]]));
        settle(cluster, asked, 3);
    };

    // The first node is also the one that plans.
    load.through("kill -9", 1, |cluster| {
        cluster.write().unwrap()[0].kill();
        settle(cluster, 1, 2);
        cluster.write().unwrap()[0].restart();
        await_share(cluster, 1);
    });
    load.through("a freeze", 0, |cluster| {
        cluster.read().unwrap()[1].signal("STOP");
        settle(cluster, 0, 2);
        cluster.read().unwrap()[1].signal("CONT");
        await_share(cluster, 0);
    });
    load.through("a node cut off from etcd", 0, |cluster| {
        to_etcd.cut();
        settle(cluster, 0, 2);
        to_etcd.heal();
        await_share(cluster, 0);
    });
    for node in load.cluster().iter() {
        assert_eq!(node.rows(TOTALS), json!([[KEYS, load.rounds, load.rounds]]));
    }
}

#[test]
fn etcd_restarts_a_node_joins_and_all_restart_in_turn() {
    let (mut cluster, mut etcd) = (Cluster::start(0), OwnEtcd::new());
    (0..2).for_each(|_| cluster.add(etcd.port, &[]));
    let mut load = Load::on(cluster);

    load.through("an etcd restart", 0, |cluster| {
        etcd.stop();
        let cluster = cluster.read().unwrap();
        // Changes are refused once the lease may have run out, and from then on only the deep store vouches for owners.
        let refusal = || cluster[0].post("/schemas", counters("other", 1, 1).schema).text;
        eventually(|| Some(refusal()).filter(|text| text.contains("cannot reach it")).ok_or("no refusal".to_owned()));
        eventually(|| cluster[1].try_rows(TOTALS));
        // An import restarts its key groups.
        assert!(super::import(&cluster[1], "t", &["id,n\n0,0\n".to_owned()]).status.success());
        eventually(|| cluster[0].try_rows(TOTALS));
        etcd.start();
        eventually(|| Some(refusal()).filter(|text| text.contains("success")).ok_or("still refused".to_owned()));
        cluster.await_settled(0, 2, COPIES);
    });
    load.through("an etcd that has lost all", 0, |cluster| {
        etcd.stop();
        etcd.folder = TempDir::new().unwrap();
        etcd.start();
        let hold = |method| cluster.read().unwrap()[0].request(method, "/cluster/hold", &[], "").status;
        crate::support::eventually_eq(|| hold("DELETE"), 200);
        cluster.read().unwrap().await_settled(0, 2, COPIES);
    });
    load.through("a new node", 0, |cluster| {
        cluster.write().unwrap().add(etcd.port, &[]);
        let loads = "SELECT groups_owned, groups_replicated, COUNT(*) FROM system.nodes GROUP BY 1, 2";
        cluster.read().unwrap()[0].await_rows(loads, json!([[1, 1, 3]]));
    });
    load.cluster()[0].request("PUT", "/cluster/hold", &[], "").ok();
    for node in 0..3 {
        let steady = (node + 1) % 3;
        load.through("a rolling restart", steady, |cluster| {
            assert!(cluster.write().unwrap()[node].terminate().success());
            cluster.write().unwrap()[node].restart();
            cluster.read().unwrap().await_settled(steady, 3, COPIES);
        });
    }
    let keys = load.cluster()[0].rows("SELECT keys FROM system.placement WHERE role = 'owner'");
    assert!(keys.as_array().unwrap().iter().all(|row| (20..=40).contains(&row[0].as_u64().unwrap())), "{keys}");
}

/// Lists grow and counters add up across seals and compactions, with every version equal.
#[test]
fn a_replica_has_what_its_owner_had() {
    let cluster = Cluster::start(2);
    counters("t", 1, 2).create(&cluster[0]);
    cluster.await_settled(0, 2, 2);
    let (owner, mut seen) = (cluster.owner(0, "t", 0), Vec::new());
    let (owner, replica): (&Server, &Server) = (&cluster[owner], &cluster[1 - owner]);
    for step in 0..30 {
        seen.push(step.to_string());
        replica.push("t", json!([{"id": 1, "n": 1, "seen": [seen[step]]}, {"id": step + 2, "n": 1}]));
        if step % 3 == 1 {
            owner.post("/tables/t/forceCommit", "").ok();
        }
    }
    replica.await_rows("SELECT MIN(\"rows\") FROM system.placement", json!([[31]]));
    owner.signal("STOP");
    replica.await_rows("SELECT n, seen FROM t WHERE id = 1", json!([[30, seen]]));
    assert_eq!(replica.rows("SELECT COUNT(*), SUM(n) FROM t"), json!([[31, 60]]));

    // The woken owner must not answer from before the write that it missed.
    eventually(|| match replica.request("POST", "/tables/t/rows", &[("Idempotency-Key", "a")], r#"{"id":1,"n":1}"#) {
        reply if reply.status == 200 => Ok(()),
        reply => Err(reply.text),
    });
    owner.signal("CONT");
    assert_eq!(eventually(|| owner.try_rows("SELECT n FROM t WHERE id = 1")), json!([[31]]));
}

/// An etcd that one test may stop.
struct OwnEtcd {
    port: u16,
    peer_port: u16,
    folder: TempDir,
    child: Option<Child>,
}

impl OwnEtcd {
    fn new() -> Self {
        let listeners = [(); 2].map(|()| TcpListener::bind("127.0.0.1:0").unwrap());
        let [port, peer_port] = listeners.map(|listener| listener.local_addr().unwrap().port());
        let mut etcd = Self { port, peer_port, folder: TempDir::new().unwrap(), child: None };
        etcd.start();
        etcd
    }

    fn start(&mut self) {
        let home = run(Command::new(project_path("scripts/service")).arg("home"));
        let [clients, peers] = [self.port, self.peer_port].map(|port| format!("http://127.0.0.1:{port}"));
        let mut etcd = Command::new(format!("{}/etcd/bin/etcd", home.trim()));
        etcd.args(["--listen-client-urls", &clients, "--advertise-client-urls", &clients])
            .args(["--listen-peer-urls", &peers, "--initial-advertise-peer-urls", &peers])
            .args(["--initial-cluster", &format!("default={peers}"), "--data-dir", "data"]);
        self.child = Some(etcd.current_dir(&self.folder).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap());
        let health = || ureq::get(format!("{clients}/health")).config().proxy(None).build().call();
        eventually(|| health().map_err(|error| error.to_string()));
    }

    fn stop(&mut self) {
        if let Some(mut child) = self.child.take() {
            child.kill().and_then(|()| child.wait()).unwrap();
        }
    }
}

impl Drop for OwnEtcd {
    fn drop(&mut self) {
        self.stop();
    }
}
