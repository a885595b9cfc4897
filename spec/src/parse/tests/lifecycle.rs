//! Retention, tiers, tasks and aggregation at ingest.

use std::time::Duration;

use super::*;

fn tasks(tasks: Value) -> Value {
    json!({"task": {"taskTypeConfigsMap": tasks}})
}

#[test]
fn rows_expire_only_where_pinot_would_drop_them() {
    let week = json!({"timeColumnName": "at", "retentionTimeUnit": "DAYS", "retentionTimeValue": "7"});
    let retention =
        |segments, rest| table(with(json!({"segmentsConfig": with(week.clone(), segments)}), rest)).unwrap();
    assert_eq!(retention(json!({}), json!({})).lifecycle.retention, Some(Duration::from_secs(7 * 86_400)));
    let kept = [
        (json!({"retentionTimeValue": "0"}), json!({}), "turned off"),
        (json!({"retentionTimeUnit": ""}), json!({}), "needs both"),
        (json!({"timeColumnName": null}), json!({}), "no age"),
        (json!({"segmentPushType": "REFRESH"}), json!({}), "REFRESH table"),
        (json!({}), tasks(json!({"RealtimeToOfflineSegmentsTask": {}})), "keeps its rows in this table"),
    ];
    for (segments, rest, reason) in kept {
        let table = retention(segments, rest);
        assert_eq!(table.lifecycle.retention, None, "{reason}");
        assert!(table.ignored.iter().any(|ignored| ignored.reason.contains(reason)), "{:?}", table.ignored);
    }
    assert_refused(table(json!({"segmentsConfig": with(week, json!({"timeColumnName": "fare"}))})), "needs a format");
}

#[test]
fn bad_tasks_are_refused() {
    let level = json!({"day.bucketTimePeriod": "1d", "day.bufferTimePeriod": "1d"});
    let cases = [
        (json!({"day.mergeTyp": "rollup"}), "did you mean `mergeType`?"),
        (json!({"mergeType": "rollup"}), "needs a level"),
        (json!({"day.roundBucketTimePeriod": "7h"}), "must divide"),
        (json!({"day.bucketTimePeriod": "0d"}), "longer than zero"),
        (json!({"city.aggregationType": "max"}), "only a metric"),
        (json!({"fare.aggregationType": "avg"}), "must be one of sum"),
        (json!({"odd.bucketTimePeriod": "36h", "odd.bufferTimePeriod": "1d"}), "larger multiple"),
    ];
    for (changes, expected) in cases {
        assert_refused(table(tasks(json!({"MergeRollupTask": with(level.clone(), changes)}))), expected);
    }
}

#[test]
fn an_aggregate_reads_its_argument() {
    let schema = with(schema_json(), json!({"dimensionFieldSpecs": [{"name": "id", "dataType": "STRING"}]}));
    let aggregated = |function: &str| {
        let configs = json!([{"columnName": "fare", "aggregationFunction": function}]);
        parse(&schema, &config(json!({"ingestionConfig": {"aggregationConfigs": configs}})))
    };
    for (function, expected) in [("SUM_PRECISION(p2, 10, 2)", "p2"), ("max(a + 1)", "a + 1"), ("COUNT(*)", "1")] {
        let table = aggregated(function).unwrap();
        assert_eq!((table.ingestion.transforms[0].expression.as_str(), table.primary_key), (expected, vec![0, 2]));
    }
    assert_refused(aggregated("DISTINCTCOUNTHLL(id)"), "use SUM");
}
