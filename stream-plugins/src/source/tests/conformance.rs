//! What every source promises.

use super::*;

/// A new stream of one partition.
pub trait Fixture {
    async fn create() -> Self;

    /// As after a restart: nothing is shared with sources connected before.
    async fn connect(&self) -> Arc<dyn Source>;

    /// Writes the values as one batch, where the service has batches.
    async fn write(&self, partition: u32, values: &[String]);
}

/// A stream that another process writes to.
pub trait Broker: Fixture {
    /// Cuts off the sources, but not `write`.
    fn set_down(&self, down: bool);

    /// Returns the partition that it adds.
    async fn grow(&self) -> Partition;
}

macro_rules! conformance {
    (broker $fixture:ty) => {
        conformance!($fixture);
        conformance!($fixture: survives_an_outage, reads_a_new_partition_from_its_head);
    };
    ($fixture:ty) => {
        conformance!($fixture: keeps_order, resumes_anywhere, starts_where_asked, measures_lag);
    };
    ($fixture:ty: $($test:ident),+) => {
        $(#[tokio::test]
        async fn $test() {
            super::conformance::$test(<$fixture as Fixture>::create().await).await
        })+
    };
}
pub(super) use conformance;

pub async fn keeps_order(fixture: impl Fixture) {
    let source = fixture.connect().await;
    let mut cursor = Cursor::start(&*source, 0, Start::Earliest).await;
    let write = async {
        for batch in numbers(0..600).chunks(150) {
            fixture.write(0, batch).await;
        }
    };
    let (read, ()) = tokio::join!(cursor.read(600, FetchLimit { records: 170, bytes: 400 }), write);
    assert_eq!(read, numbers(0..600));
}

pub async fn resumes_anywhere(fixture: impl Fixture) {
    for batch in [0..1, 1..5, 5..7] {
        fixture.write(0, &numbers(batch)).await;
    }
    let source = fixture.connect().await;
    let mut cursor = Cursor::start(&*source, 0, Start::Earliest).await;
    let mut saved = vec![(0, cursor.position.clone())];
    while let Some(&(read @ ..7, _)) = saved.last() {
        saved.push((read + cursor.read(1, ONE).await.len(), cursor.position.clone()));
    }
    drop((cursor, source));

    fixture.write(0, &numbers(7..8)).await;
    let source = fixture.connect().await;
    for (read, position) in &saved {
        let typed = source.parse_position(0, &position.to_string()).await.unwrap();
        for position in [position, &typed] {
            let rest = Cursor::open(&*source, 0, position).await.unwrap().read(8 - read, LIMIT).await;
            assert_eq!(rest, numbers(*read..8), "from {position}");
        }
    }
    assert!(saved.windows(2).all(|pair| pair[0].1.is_before(&pair[1].1) == Some(true)), "{saved:?}");
    let error = source.parse_position(0, "soon").await.unwrap_err();
    assert!(matches!(error, SourceError::BadPosition { .. }), "{error}");
}

pub async fn starts_where_asked(fixture: impl Fixture) {
    let source = fixture.connect().await;
    let latest = async || {
        // The Kinesis emulator keeps times in whole seconds.
        tokio::time::sleep(Duration::from_millis(1001 - now_ms() as u64 % 1000)).await;
        (now_ms() / 1000 * 1000, source.position_at(0, Start::Latest).await.unwrap())
    };
    let while_empty = source.position_at(0, Start::Latest).await.unwrap();
    fixture.write(0, &numbers(0..2)).await;
    let (between, after_two) = latest().await;
    fixture.write(0, &numbers(2..4)).await;
    let at = async |start| source.position_at(0, start).await.unwrap();
    let cases = [
        (while_empty, 0),
        (after_two, 2),
        (at(Start::Earliest).await, 0),
        (at(Start::AtMillis(0)).await, 0),
        (at(Start::Ago(Duration::from_secs(3600))).await, 0),
        (at(Start::AtMillis(between)).await, 2),
        (latest().await.1, 4),
        (at(Start::AtMillis(now_ms() + 3_600_000)).await, 4),
    ];
    fixture.write(0, &numbers(4..5)).await;
    for (position, first) in cases {
        let read = Cursor::open(&*source, 0, &position).await.unwrap().read(5 - first, LIMIT).await;
        assert_eq!(read, numbers(first..5), "from {position}");
    }
}

pub async fn measures_lag(fixture: impl Fixture) {
    let source = fixture.connect().await;
    let mut cursor = Cursor::start(&*source, 0, Start::Earliest).await;
    for batch in [0..3, 3..6] {
        let Lag { records, time_ms, .. } = lag(&*source, 0, &cursor.position).await;
        assert_eq!((records, time_ms), (Some(0), Some(0)));

        let before = now_ms() / 1000 * 1000;
        fixture.write(0, &numbers(batch.clone())).await;
        tokio::time::sleep(Duration::from_millis(20)).await;
        let Lag { records, time_ms, .. } = lag(&*source, 0, &cursor.position).await;
        assert!(matches!(records, None | Some(3)), "{records:?}");
        assert!((20..=age_ms(before)).contains(&time_ms.unwrap()), "{time_ms:?}");
        assert_eq!(cursor.read(3, LIMIT).await, numbers(batch));
    }
}

pub async fn survives_an_outage(fixture: impl Broker) {
    fixture.write(0, &numbers(0..3)).await;
    let source = fixture.connect().await;
    let mut cursor = Cursor::start(&*source, 0, Start::Earliest).await;
    assert_eq!(cursor.read(3, LIMIT).await, numbers(0..3));
    let position = cursor.position.clone();

    fixture.set_down(true);
    let error = cursor.failure().await;
    assert!(error.is_transient(), "{error}");
    drop(cursor);
    fixture.write(0, &numbers(3..6)).await;
    fixture.set_down(false);
    assert_eq!(read_through_outage(&*source, &position, 3).await, numbers(3..6));
}

pub async fn reads_a_new_partition_from_its_head(fixture: impl Broker) {
    let source = fixture.connect().await;
    let mut first = Cursor::start(&*source, 0, Start::Earliest).await;
    fixture.write(0, &numbers(0..1)).await;
    assert_eq!(first.read(1, LIMIT).await, numbers(0..1));
    assert_eq!(source.partitions().await.unwrap(), Partition::numbered(1));

    let added = fixture.grow().await;
    fixture.write(added.number, &numbers(1..6)).await;
    eventually(async || source.partitions().await.unwrap().contains(&added).then_some(())).await;
    assert_eq!(Cursor::start(&*source, added.number, Start::Earliest).await.read(5, LIMIT).await, numbers(1..6));
}
