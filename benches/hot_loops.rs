//! The loops that ingest and scans spend their time in, on `orders` events, with no Kafka and no SQL around them.

use std::ops::Bound::Included;
use std::sync::Arc;

use arrow::array::{Float64Array, Int32Array, StringArray};
use criterion::{BatchSize, Criterion, Throughput, criterion_group, criterion_main};
use gamay_segment::{
    Batch, Change, Checkpoint, Filter, Group, JsonCondition, JsonFilter, JsonStep, JsonTest, Layout, MergeFunctions,
    Rows, Segment, ValueTest,
};
use gamay_spec::{Decoder, PartitionId, Position, Progress, Schema, Table};
use gamay_stream_plugins::decode::decoder;
use gamay_stream_plugins::source::Records;
use rand::prelude::*;
use serde_json::json;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const BATCH: usize = 2048;
const EVENTS: usize = 200 * BATCH;

fn orders() -> Arc<Table> {
    let parse = |text| serde_json::from_str(text).unwrap();
    let schema = Schema::parse(&parse(include_str!("workloads/orders/schema.json"))).unwrap();
    Arc::new(Table::parse(&schema, &parse(include_str!("workloads/orders/table.json")), &|_| None).unwrap())
}

/// Two events in five bring a new order, and the others update a recent one.
fn events() -> Vec<Records> {
    let (mut rng, mut batches) = (StdRng::seed_from_u64(1), vec![Records::default(); EVENTS / BATCH]);
    for event in 0..EVENTS {
        let order = (event * 2 / 5).saturating_sub(if event % 5 < 2 { 0 } else { rng.random_range(0..5000) });
        let mut pick = |count: u32| rng.random_range(0..count);
        let lines = [(); 2].map(|()| json!({"sku": format!("s{}", pick(5000)), "qty": 1 + pick(4)}));
        let value = json!({
            "order_id": format!("{:036x}", (order as u128).wrapping_mul(0x9e37_79b9_7f4a_7c15_f39c_c060_5ced_c835)),
            "customer_id": pick(1_000_000), "merchant_id": pick(50_000), "city": format!("city-{}", pick(200)),
            "status": format!("status-{}", pick(6)), "express": pick(5) == 0,
            "tags": [format!("tag-{}", pick(20)), format!("tag-{}", 20 + pick(30))],
            "attrs": {"device": {"os": format!("os-{}", pick(3)), "build": pick(40)}, "promo": format!("P{}", pick(500)), "lines": lines},
            "amount": f64::from(pick(20_000)) / 100.0, "tip": f64::from(pick(1000)) / 100.0, "items": 1 + pick(9),
            "updated_at": 1_767_225_600_000 + event * 10,
        });
        batches[event / BATCH].push(None, Some(value.to_string().as_bytes()), 0);
    }
    batches
}

fn decode(table: &Table, events: &[Records]) -> Vec<Rows> {
    let mut decoder = decoder(&Decoder::Json, table, &[]).unwrap();
    let rows = |records| {
        let decoded = futures::executor::block_on(decoder.decode(0, records)).unwrap();
        let (columns, times_us) = (decoded.rows.columns().to_vec(), vec![0; decoded.records.len()]);
        Rows { columns, present: decoded.present, times_us, records: decoded.records, ..Rows::default() }
    };
    events.iter().map(rows).collect()
}

fn upsert(layout: &Arc<Layout>, batches: &[Rows]) -> Group {
    let group = Group::restore(layout.clone(), Checkpoint::default()).unwrap();
    let position = Position::Push { next_entry: 0 };
    let progress = Progress { position, records: 0, max_time_us: 0, depth: 0, finished: false };
    for rows in batches {
        let (change, progress, describe) = (Change::Rows(rows.clone()), progress.clone(), &|_| Default::default());
        group
            .apply(Batch { partition: &PartitionId::push(), change, rejected: Vec::new(), describe, progress })
            .unwrap();
    }
    group
}

fn seal(group: Group) -> Vec<u8> {
    let mut file = Vec::new();
    group.cut().unwrap().seals[0].1.write(&mut file).unwrap();
    file
}

fn ingest(criterion: &mut Criterion) {
    let (table, events) = (orders(), events());
    let (layout, rows) =
        (Arc::new(Layout::new(table.clone(), Vec::new(), MergeFunctions::default())), decode(&table, &events));
    let mut group = criterion.benchmark_group("ingest");
    group.throughput(Throughput::Elements(EVENTS as u64)).sample_size(10);
    group.bench_function("decode JSON", |bench| bench.iter(|| decode(&table, &events)));
    group.bench_function("append, index and upsert", |bench| bench.iter(|| upsert(&layout, &rows)));
    group.bench_function("seal", |bench| bench.iter_batched(|| upsert(&layout, &rows), seal, BatchSize::PerIteration));
}

fn scan(criterion: &mut Criterion) {
    let table = orders();
    let layout = Arc::new(Layout::new(table.clone(), Vec::new(), MergeFunctions::default()));
    let file = bytes::Bytes::from(seal(upsert(&layout, &decode(&table, &events()))));
    let segment = Segment::open(layout, "orders", file).unwrap();
    let place = |name: &str| table.columns.iter().position(|column| column.name == name).unwrap();
    let values = |name, test| Filter::Values { column: place(name), test, negated: false };
    let between = |name, low, high| values(name, ValueTest::between(Included(low), Included(high)).unwrap());
    let text = |name, text| values(name, ValueTest::one_of(&StringArray::from(vec![text])).unwrap());
    let in_line = |key: &str, text: &str| {
        let path = vec![JsonStep::Key("lines".into()), JsonStep::Element(None), JsonStep::Key(key.into())];
        JsonCondition::Value(path, JsonTest::OneOf(vec![text.into()]))
    };
    let same_line = JsonFilter::new(JsonCondition::All(vec![in_line("sku", "s7"), in_line("qty", "2")])).unwrap();
    let (low, high) = (Float64Array::from(vec![3.0]), Float64Array::from(vec![5.0]));
    let (few, many) = (Int32Array::from(vec![2]), Int32Array::from(vec![5]));
    let filters = [
        ("inverted index", text("status", "status-1")),
        ("range index", between("amount", &low, &high)),
        ("packed doubles", between("tip", &low, &high)),
        ("packed integers", between("items", &few, &many)),
        ("multi-value", text("tags", "tag-25")),
        ("JSON element", Filter::Json { column: place("attrs"), filter: same_line }),
    ];
    let (all, mut group) = (gamay_segment::RowSet::full(segment.rows()), criterion.benchmark_group("scan"));
    group.throughput(Throughput::Elements(segment.rows() as u64));
    for (name, filter) in filters {
        group.bench_function(name, |bench| bench.iter(|| filter.narrow(&segment, &mut all.clone()).unwrap()));
    }
    for column in ["amount", "city", "attrs"] {
        let read = || all.batches().map(|rows| segment.read(&[place(column)], &rows).unwrap().len()).sum::<usize>();
        group.bench_function(format!("read {column}"), |bench| bench.iter(read));
    }
}

criterion_group!(hot_loops, ingest, scan);
criterion_main!(hot_loops);
