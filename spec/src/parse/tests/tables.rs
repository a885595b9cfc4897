//! Names, modes, indexes and ingestion.

use super::*;
use crate::{Codec, Indexing, Mode, Strategy, TableType, Upsert, normalized_config, schema_name_of, split_table_name};

#[test]
fn exported_and_suffixed_configs_name_the_same_table() {
    let suffixed = json!({"tableName": "trips_REALTIME"});
    for config in [config(json!({})), suffixed.clone(), json!({"REALTIME": suffixed})] {
        assert_eq!(parse(&schema_json(), &config).unwrap().name_with_type(), "trips_REALTIME");
        assert_eq!(schema_name_of(&config).unwrap(), "trips");
        let stored = normalized_config(&config).unwrap();
        assert_eq!([&stored["tableName"], &stored["tableType"]], ["trips_REALTIME", "REALTIME"]);
    }
    assert_eq!(split_table_name("a_b_OFFLINE"), ("a_b", Some(TableType::Offline)));
    assert_eq!(split_table_name("aOFFLINE"), ("aOFFLINE", None));
    assert_refused(schema_name_of(&json!({"REALTIME": {}, "OFFLINE": {}})), "send one table at a time");
}

#[test]
fn modes() {
    let by_time = Upsert { comparison_columns: vec![6], ..Upsert::default() };
    let mut strategies = vec![Strategy::Overwrite; 7];
    strategies[1..6].clone_from_slice(&[
        Strategy::Ignore,
        Strategy::Overwrite,
        Strategy::Union,
        Strategy::MergePatch,
        Strategy::Custom("greatest(old.fare, new.fare)".to_owned()),
    ]);
    let partial = json!({
        "mode": "partial",
        "deleteRecordColumn": "gone",
        "deletedKeysTTL": "60",
        "defaultPartialUpsertStrategy": "IGNORE",
        "partialUpsertStrategies": {"stops": "union", "extra": "MERGE_PATCH", "fare": "SQL(greatest(old.fare, new.fare))"},
    });
    let merged =
        Upsert { delete_column: Some(2), deleted_keys_ttl: Some(60.0), partial: Some(strategies), ..by_time.clone() };
    let cases = [
        (json!({}), Mode::Append),
        (json!({"upsertConfig": {"mode": "NONE"}, "dedupConfig": {"dedupEnabled": false}}), Mode::Append),
        (json!({"upsertConfig": {}}), Mode::Upsert(by_time)),
        (json!({"upsertConfig": {}, "segmentsConfig": null}), Mode::Upsert(Upsert::default())),
        (json!({"upsertConfig": partial}), Mode::Upsert(merged)),
        (json!({"dedupConfig": {"metadataTTL": 0}}), Mode::Dedup { ttl: None }),
        (json!({"dedupConfig": {"metadataTTL": 30}}), Mode::Dedup { ttl: Some((6, 30.0)) }),
    ];
    for (changes, expected) in cases {
        assert_eq!(table(changes.clone()).unwrap().mode, expected, "{changes}");
    }
}

#[test]
fn every_spelling_of_an_index() {
    let none = Indexing::default;
    let raw = |codec| Indexing { raw: Some(codec), ..none() };
    let inverted = Indexing { inverted: true, ..none() };
    let cases = [
        (json!({"invertedIndexColumns": ["city"]}), json!({}), inverted.clone()),
        (json!({}), json!({"indexType": "INVERTED"}), inverted.clone()),
        (json!({}), json!({"indexes": {"inverted": {}}, "encodingType": "RAW"}), inverted),
        (json!({"invertedIndexColumns": ["city"]}), json!({"indexes": {"inverted": {"disabled": true}}}), none()),
        (json!({"bloomFilterConfigs": {"city": {"fpp": 0.01}}}), json!({}), Indexing { bloom: true, ..none() }),
        (json!({"jsonIndexConfigs": {"city": {"maxLevels": 2}}}), json!({}), Indexing { json: true, ..none() }),
        (json!({}), json!({"indexTypes": ["range"]}), Indexing { range: true, ..none() }),
        (json!({"noDictionaryColumns": ["city"]}), json!({}), raw(Codec::Lz4)),
        (json!({"noDictionaryConfig": {"city": "GZIP"}}), json!({"encodingType": "RAW"}), raw(Codec::Zstd)),
        (json!({"noDictionaryColumns": ["city"]}), json!({"compressionCodec": "ZSTANDARD"}), raw(Codec::Zstd)),
        (json!({}), json!({"encodingType": "RAW", "compressionCodec": "SNAPPY"}), raw(Codec::Snappy)),
        (json!({}), json!({"compressionCodec": "ZSTANDARD"}), none()),
        (
            json!({}),
            json!({"indexes": {"dictionary": {"disabled": true}, "forward": {"compressionCodec": "PASS_THROUGH"}}}),
            raw(Codec::None),
        ),
        (
            json!({"sortedColumn": ["city"]}),
            json!({"indexTypes": ["TEXT"], "indexes": {"text": {}, "fst": {"disabled": true}}}),
            Indexing { sorted: true, text: Some(Default::default()), ..none() },
        ),
        (json!({}), json!({"indexType": "FST", "encodingType": "RAW"}), Indexing { fst: true, ..none() }),
        (json!({}), json!({"indexTypes": ["H3", "VECTOR"], "properties": "5"}), none()),
        (
            json!({"multiColumnTextIndexConfig": {"columns": ["city"], "properties": {"caseSensitive": "true"}}}),
            json!({
                "properties": {"stopWordInclude": "Saint, san", "useANDForMultiTermTextIndexQueries": "maybe"},
                "indexes": {"text": {"stopWordsExclude": ["the"], "luceneUseCompoundFile": true}},
            }),
            Indexing {
                text: "caseSensitive=true,stopWordInclude=saint san,stopWordExclude=the".parse().ok(),
                ..none()
            },
        ),
    ];
    for (indexing, field, expected) in cases {
        let changes = json!({"tableIndexConfig": indexing, "fieldConfigList": [with(json!({"name": "city"}), field)]});
        assert_eq!(column(&table(changes.clone()).unwrap(), "city").indexing, expected, "{changes}");
    }
}

#[test]
fn transforms_come_from_three_places() {
    let mut schema = schema_json();
    schema["metricFieldSpecs"][0]["transformFunction"] = "cents / 100".into();
    schema["dimensionFieldSpecs"][1]["transformFunction"] = "overridden".into();
    let ingestion = json!({
        "enrichmentConfigs": [{"enricherType": "generateColumn", "properties": {"fieldToFunctionMap": {"cents": "a + b"}}}],
        "transformConfigs": [{"columnName": "CITY", "transformFunction": "concat(town, 'groovy(')"}],
        "filterConfig": {"filterFunction": "a < 0"},
        "complexTypeConfig": {"fieldsToUnnest": ["legs.stops", "legs"], "prefixesToRename": {"trip.": ""}},
    });
    let ingestion = parse(&schema, &config(json!({"ingestionConfig": ingestion}))).unwrap().ingestion;
    let transforms: Vec<_> =
        ingestion.transforms.iter().map(|it| format!("{} = {}", it.column, it.expression)).collect();
    assert_eq!(transforms, ["cents = a + b", "city = concat(town, 'groovy(')", "fare = cents / 100"]);
    assert_eq!(ingestion.filter.unwrap(), "a < 0");
    let complex = ingestion.complex_types.unwrap();
    assert_eq!(complex.fields_to_unnest, ["legs", "legs.stops"]);
    assert_eq!(complex.prefixes_to_rename, [("trip.".to_owned(), String::new())]);
}

#[test]
fn keys_without_effect_are_listed_with_a_reason() {
    let cases = [
        (json!({"tableIndexConfig": {"loadMode": "MMAP"}}), "tableIndexConfig.loadMode: it tunes"),
        (
            json!({"ingestionConfig": {"sourceFieldConfigs": []}}),
            "ingestionConfig.sourceFieldConfigs: it is turned off",
        ),
        (
            json!({"segmentsConfig": {"retentionTimeValue": "7"}}),
            "segmentsConfig.retentionTimeValue: retention needs both",
        ),
        (
            json!({"nullHandlingEnabled": true}),
            "nullHandlingEnabled: it has no effect here; it belongs in tableIndexConfig",
        ),
        (json!({"segmentsConfig": {"replication": "0"}}), "segmentsConfig.replication: must be a whole number"),
        (json!({"tenants": {"broker": "web", "server": "hot"}}), "tenants.broker: every node answers queries"),
        (
            json!({"tableIndexConfig": {"segmentPartitionConfig": {}}}),
            "tableIndexConfig.segmentPartitionConfig: it matters only to",
        ),
        (json!({"upsertConfig": {"metadataTTL": 5}}), "upsertConfig.metadataTTL: live keys are never forgotten"),
        (
            json!({"task": {"taskTypeConfigsMap": {"UpsertCompactionTask": {}}}}),
            "task.taskTypeConfigsMap.UpsertCompactionTask: compaction is automatic",
        ),
    ];
    for (changes, expected) in cases {
        let ignored = table(changes).unwrap().ignored;
        assert!(matches!(&ignored[..], [one] if one.to_string().starts_with(expected)), "{ignored:?}");
    }
}

#[test]
fn bad_configs_are_refused_by_path() {
    let partial = |strategies| json!({"upsertConfig": {"mode": "PARTIAL", "partialUpsertStrategies": strategies}});
    let ingestion = |config| json!({"ingestionConfig": config});
    let cases = [
        (json!({"tableName": "a/b"}), "tableName: must be 1 to 128"),
        (json!({"tableName": "rides"}), "needs the schema `rides`"),
        (json!({"tableName": "trips_OFFLINE"}), "tableType: differs"),
        (json!({"tableType": null}), "tableType: is missing; set it to one of OFFLINE, REALTIME"),
        (json!({"upsertConfg": {}}), "upsertConfg: unknown key; did you mean `upsertConfig`?"),
        (json!({"tableIndexConfig": []}), "tableIndexConfig: must be a JSON object"),
        (json!({"tableIndexConfig": {"rangeIndexColumns": ["far"]}}), "no column `far`; did you mean `fare`?"),
        (json!({"tableIndexConfig": {"jsonIndexColumns": ["fare"]}}), "jsonIndexColumns[0]: a JSON index needs"),
        (
            json!({"tableIndexConfig": {"aggregateMetrics": true}}),
            "aggregateMetrics: cannot group by the multi-value column `stops`",
        ),
        (json!({"segmentsConfig": {"keyGroups": 0}}), "keyGroups: must be a whole number from 1 to 1024"),
        (json!({"isDimTable": true}), "must be OFFLINE"),
        (json!({"upsertConfig": {}, "dedupConfig": {}}), "cannot also dedup"),
        (json!({"upsertConfig": {"deleteRecordColumn": "id"}}), "is already a key"),
        (json!({"upsertConfig": {"comparisonColumn": "city", "deletedKeysTTL": 1}}), "needs one numeric"),
        (json!({"upsertConfig": {"partialUpsertMergerClass": "a.B"}}), "SQL(expression)"),
        (json!({"upsertConfig": {"outOfOrderRecordColumn": "gone", "dropOutOfOrderRecord": true}}), "either dropped"),
        (partial(json!({"city": "INCREMENT"})), "partialUpsertStrategies.city: this strategy needs"),
        (partial(json!({"fare": "UNION"})), "to be multi-value"),
        (partial(json!({"at": "MAX"})), "are not merged"),
        (partial(json!({"fare": "SQL()"})), "not empty"),
        (ingestion(json!({"filterConfig": {"filterFunction": "Groovy({a}, a)"}})), "Groovy does not run"),
        (ingestion(json!({"transformConfigs": [{"columnName": "cty", "transformFunction": "a"}]})), "mean `city`?"),
        (ingestion(json!({"enrichmentConfigs": [{"enricherType": "clpEnricher"}]})), "enricherType: not supported"),
        (
            json!({"task": {"taskTypeConfigsMap": {"MergeRollupTask": {"1day.mergeType": "rollup"}}}}),
            r#"MergeRollupTask["1day.bucketTimePeriod"]: is missing"#,
        ),
    ];
    for (changes, expected) in cases {
        assert_refused(table(changes), expected);
    }
}

#[test]
fn an_update_keeps_what_decides_winners() {
    let old = table(json!({"upsertConfig": {}})).unwrap();
    let check = |changes| Table::check_update(&old, &table(changes).unwrap());
    check(json!({"upsertConfig": {"comparisonColumn": "at"}, "query": {"timeoutMs": 5}})).unwrap();
    assert_refused(check(json!({})), "mode cannot change");
    assert_refused(check(json!({"upsertConfig": {"mode": "PARTIAL"}})), "mode cannot change");
    assert_refused(check(json!({"upsertConfig": {"comparisonColumn": "fare"}})), "comparisonColumns cannot change");
    assert_refused(check(json!({"upsertConfig": {"deleteRecordColumn": "gone"}})), "deleteRecordColumn cannot change");
}

#[test]
fn one_column_is_sorted_and_times_get_buckets() {
    let fields = json!([
        {"name": "id", "indexType": "SORTED"},
        {"name": "at", "timestampConfig": {"granularities": ["MONTH", "hour", "DAY", "FORTNIGHT"]}},
        {"name": "city", "timestampConfig": {"granularities": ["DAY"]}},
    ]);
    let sorted = json!({"sortedColumn": ["stops", "city", "fare"]});
    let table = table(json!({"tableIndexConfig": sorted, "fieldConfigList": fields})).unwrap();
    assert_eq!(column(&table, "city").indexing, Indexing { sorted: true, ..Indexing::default() });
    assert_eq!(table.columns.iter().filter(|column| column.indexing.sorted).count(), 1);
    let time_buckets = vec![3_600_000, 86_400_000];
    assert_eq!(column(&table, "at").indexing, Indexing { range: true, time_buckets, ..Indexing::default() });
    assert_eq!(table.ignored.len(), 5, "{:?}", table.ignored);
}

#[test]
fn star_trees_keep_what_can_be_pre_aggregated() {
    let tree = json!({
        "dimensionsSplitOrder": ["city", "stops", "$at$WEEK", "city"],
        "functionColumnPairs": ["COUNT__*", "SUM__fare", "max__fare", "DISTINCT_COUNT_HLL__id", "SUM__none", "MIN__id"],
        "aggregationConfigs": [{"columnName": "at", "aggregationFunction": "MIN_MAX_RANGE"}],
        "maxLeafRecords": 1,
    });
    let indexing = json!({"starTreeIndexConfigs": [tree, tree], "enableDefaultStarTree": true});
    let table = table(json!({"tableIndexConfig": indexing})).unwrap();
    let describe = |tree: &crate::StarTree| {
        let dimensions: Vec<_> = tree.dimensions.iter().map(|dimension| dimension.name(&table.columns)).collect();
        let measures: Vec<_> = tree.measures.iter().map(|&at| table.columns[at].name.as_str()).collect();
        format!("{}: {}", dimensions.join(" "), measures.join(" "))
    };
    let trees: Vec<_> = table.star_trees.iter().map(describe).collect();
    assert_eq!(trees, ["city $at$DAY: fare at", "id city gone at: fare"]);
    assert_eq!(table.ignored.len(), 2 * 5, "{:?}", table.ignored);
}
