//! Feeds one log to a group and to a model, with cuts, commits, compactions and crashes at random points between.
//! A replica that follows the group must agree too.

use std::sync::Arc;

use itertools::Itertools;
use parking_lot::Mutex;
use rand::prelude::*;
use serde_json::{Value, json};

use super::node::{Event, Node, Record};
use crate::{Group, Journal, Layout, Part, Published, Rewrite};

pub const PARTITIONS: u32 = 3;
const SEEDS: u64 = 8;
const EVENTS: usize = 60;

/// The documented tie-break: the partition's running maximum of record times, then the partition.
pub type Tiebreak = (i64, u32);

pub trait Model: Clone {
    fn apply(&mut self, partition: u32, event: &Event);

    fn cut(&mut self) {}

    /// In any order, with or without their NULLs.
    fn live_rows(&self) -> Vec<Value>;

    fn reject_count(&self) -> usize;
}

/// Makes events whose partitions have clocks that drift apart and often tie.
pub struct Source {
    pub rng: StdRng,
    clocks: [i64; PARTITIONS as usize],
}

impl Source {
    pub fn tick(&mut self, partition: u32) -> i64 {
        self.clocks[partition as usize] += i64::from(self.rng.random_ratio(1, 4));
        self.clocks[partition as usize]
    }

    /// A composite key, of few enough values that keys recur within a batch.
    pub fn key(&mut self) -> Value {
        json!({"region": (["", "a", "ab"].choose(&mut self.rng)), "id": self.rng.random_range(-2..2)})
    }

    /// Up to a dozen records. `fill` gets each with only its key.
    pub fn records(&mut self, partition: u32, mut fill: impl FnMut(&mut StdRng, &mut Record)) -> Event {
        let count = self.rng.random_range(1..=12);
        let record = |_| {
            let mut record = Record { time_us: self.tick(partition), fields: self.key(), erases: false };
            fill(&mut self.rng, &mut record);
            record
        };
        Event::Records((0..count).map(record).collect())
    }
}

pub fn key_text(fields: &Value) -> String {
    format!("{}/{}", fields["region"], fields["id"])
}

/// One text for each row, sorted, so that neither order nor NULLs make a difference.
fn canonical(rows: impl IntoIterator<Item = Value>) -> Vec<String> {
    let text = |mut row: Value| {
        row.as_object_mut().unwrap().retain(|_, value| !value.is_null());
        row.sort_all_objects();
        row.to_string()
    };
    rows.into_iter().map(text).sorted().collect()
}

/// The batches since the last cut, as they would reach a replica.
#[derive(Default)]
struct Sent(Mutex<Vec<Vec<u8>>>);

impl Journal for Sent {
    fn published(&self, batch: &Arc<Published>) {
        self.0.lock().push(batch.encode().unwrap());
    }

    fn cut(&self) {
        self.0.lock().clear();
    }
}

impl Sent {
    fn replica_of(&self, node: &Node) -> Group {
        let replica = Group::restore(node.group.layout().clone(), node.committed.clone()).unwrap();
        self.0.lock().iter().for_each(|bytes| replica.replay(&Published::decode(bytes).unwrap().into()).unwrap());
        replica
    }
}

pub fn simulate<M: Model>(layout: Arc<Layout>, empty: M, mut next_event: impl FnMut(&mut Source, u32) -> Event) {
    (0..SEEDS).for_each(|seed| run(seed, &layout, empty.clone(), &mut next_event));
}

fn run<M: Model>(seed: u64, layout: &Arc<Layout>, mut model: M, next_event: &mut dyn FnMut(&mut Source, u32) -> Event) {
    let mut source = Source { rng: StdRng::seed_from_u64(seed), clocks: Default::default() };
    let (mut node, mut committed_model, mut log) = (Node::new(layout.clone()), model.clone(), Vec::new());
    let (mut cut, mut compaction, mut pinned) = (None, None, (node.snapshot(), Vec::new()));
    let sent = Arc::new(Sent::default());
    node.group.keep_journal(sent.clone());
    while log.len() < EVENTS {
        let rng = &mut source.rng;
        let step = match rng.random_range(0..20) {
            0..6 => match cut.take() {
                Some((cut, model_at_cut)) => {
                    node.commit(cut);
                    committed_model = model_at_cut;
                    "a commit".to_owned()
                }
                None => {
                    let mut new = node.group.cut().unwrap();
                    new.seals.extend(compaction.take().map(|rewrite| (Part::Rows, rewrite)));
                    new.seals.shuffle(rng);
                    model.cut();
                    cut = Some((new, model.clone()));
                    "a cut".to_owned()
                }
            },
            6..9 if cut.is_none() => {
                let mut inputs = node.committed.segments[0].iter().filter(|_| rng.random()).collect_vec();
                inputs.shuffle(rng);
                compaction = (!inputs.is_empty()).then(|| Rewrite::of_winners(layout, &inputs));
                continue;
            }
            9 => {
                (cut, compaction, model) = (None, None, committed_model.clone());
                node.restart(layout.clone());
                sent.cut();
                node.group.keep_journal(sent.clone());
                let applied = node.group.progress().values().map(|progress| progress.records).max().unwrap_or(0);
                for (entry, (partition, event)) in (0..).zip(&log).skip(applied as usize) {
                    node.apply(*partition, entry, event);
                    model.apply(*partition, event);
                }
                "a restart".to_owned()
            }
            _ => {
                let partition = rng.random_range(0..PARTITIONS);
                let event = next_event(&mut source, partition);
                node.apply(partition, log.len() as u64, &event);
                model.apply(partition, &event);
                log.push((partition, event));
                format!("{:?}", log.last())
            }
        };

        let (snapshot, expected) = (node.snapshot(), model.live_rows());
        let rows = canonical(node.read(&snapshot));
        let context = format!("seed {seed}, event {}, after {step}", log.len());
        assert_eq!(rows, canonical(expected.clone()), "{context}");
        assert_eq!(node.reject_count(), model.reject_count(), "rejects at {context}");
        if cut.is_none() && log.len() % 4 == 0 {
            let replica = sent.replica_of(&node);
            assert_eq!(canonical(node.read(&replica.snapshot(Part::Rows).unwrap())), rows, "a replica at {context}");
            assert_eq!(replica.progress(), node.group.progress(), "a replica's positions at {context}");
        }
        let key = source.key();
        let of_key = canonical(expected.into_iter().filter(|row| key_text(row) == key_text(&key)));
        if layout.upsert().is_some() {
            assert_eq!(canonical(node.look_up(&key)), of_key, "the key map at {context}");
        }
        if source.rng.random_ratio(1, 10) {
            assert_eq!(canonical(node.read(&pinned.0)), pinned.1, "an old snapshot changed by {context}");
            pinned = (snapshot, rows);
        }
    }
}
