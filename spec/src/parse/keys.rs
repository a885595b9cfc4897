//! Every key of each object in a schema or table config, and what becomes of it. Stream settings have their own.

use Verdict::{Honoured, Ignored, Refused};

#[derive(Clone, Copy)]
pub enum Verdict {
    Honoured,
    /// With the reason.
    Ignored(&'static str),
    /// With the remedy.
    Refused(&'static str),
}

pub struct Section {
    /// Given for the parts of a table config among which keys tend to get misplaced.
    name: Option<&'static str>,
    /// Keys are separated by white space.
    groups: &'static [(Verdict, &'static str)],
}

impl Section {
    const fn named(name: &'static str, groups: &'static [(Verdict, &'static str)]) -> Self {
        Self { name: Some(name), groups }
    }

    pub const fn new(groups: &'static [(Verdict, &'static str)]) -> Self {
        Self { name: None, groups }
    }

    pub fn verdict(&self, key: &str) -> Option<Verdict> {
        let group = self.groups.iter().find(|(_, keys)| keys.split_whitespace().any(|known| known == key));
        group.map(|&(verdict, _)| verdict)
    }

    pub fn keys(&self) -> impl Iterator<Item = &'static str> {
        self.groups.iter().flat_map(|(_, keys)| keys.split_whitespace())
    }

    pub fn is_of_table_config(&self) -> bool {
        self.name.is_some()
    }
}

/// The part of a table config in which Pinot reads `key`.
pub fn home_of(key: &str) -> Option<&'static str> {
    let sections = [&TABLE, &SEGMENTS, &INDEXING, &PARTITIONING, &INGESTION, &STREAM_INGESTION, &UPSERT, &DEDUP];
    sections.iter().find(|section| section.verdict(key).is_some())?.name
}

pub const TUNING: Verdict = Ignored("it tunes Pinot's own storage or JVM");
pub const PLACEMENT: Verdict = Ignored("it places or routes segments in a Pinot cluster");
pub const BAD_RECORDS: Verdict = Ignored("a bad record always goes to system.rejects, and consumption goes on");
const TIER_LAYOUT: Verdict = Ignored("a segment has the same indexes and codecs in every tier");
const SCHEDULING: Verdict = Ignored("the work is done in the background as soon as it is due");
const LABEL: Verdict = Ignored("it is only a label");
const IMPORTS: Verdict = Ignored("nothing is loaded on a schedule; run `gamay import`");

pub const SCHEMA: Section = Section::new(&[
    (
        Honoured,
        "schemaName dimensionFieldSpecs metricFieldSpecs dateTimeFieldSpecs complexFieldSpecs primaryKeyColumns
         enableColumnBasedNullHandling",
    ),
    (LABEL, "description tags"),
    (Refused("declare the column in dateTimeFieldSpecs"), "timeFieldSpec"),
]);

pub const FIELD: Section = Section::new(&[
    (
        Honoured,
        "name dataType fieldType singleValueField defaultNullValue notNull scale transformFunction format granularity
         maxLengthExceedStrategy",
    ),
    (Ignored("values are never cut short"), "maxLength"),
    (Ignored("decimals are shown without trailing zeros"), "allowTrailingZeros"),
    (Ignored("a MAP is held as a JSON object, with values of any type"), "childFieldSpecs"),
    (Ignored("it repeats defaultNullValue"), "defaultNullValueString"),
    (LABEL, "description tags sampleValue"),
    (Refused("compute the column with a transform"), "virtualColumnProvider"),
]);

pub const TABLE: Section = Section::named(
    "the top level",
    &[
        (
            Honoured,
            "tableName tableType segmentsConfig tableIndexConfig fieldConfigList ingestionConfig upsertConfig
             dedupConfig quota query task isDimTable dimensionTableConfig tierConfigs tenants",
        ),
        (PLACEMENT, "routing instanceAssignmentConfigMap instancePartitionsMap segmentAssignmentConfigMap"),
        (LABEL, "metadata description tags"),
        (TUNING, "tunerConfigs tunerConfig tableSamplers"),
    ],
);

pub const SEGMENTS: Section = Section::named(
    "segmentsConfig",
    &[
        (Honoured, "timeColumnName schemaName keyGroups retentionTimeUnit retentionTimeValue"),
        (Honoured, "replication replicasPerPartition"),
        (
            Ignored("a file is removed 30 seconds after its last use"),
            "deletedSegmentsRetentionPeriod untrackedSegmentsDeletionBatchSize
             untrackedSegmentsRetentionTimeUnit untrackedSegmentsRetentionTimeValue",
        ),
        (
            PLACEMENT,
            "minimizeDataMovement segmentAssignmentStrategy completionConfig
             replicaGroupStrategyConfig peerSegmentDownloadScheme",
        ),
        (Ignored("the schema gives the time column's unit"), "timeType"),
        (Ignored("any time value is accepted"), "allowNullTimeValue"),
        (Honoured, "segmentPushType segmentPushFrequency"),
        (Refused("encrypt the deep store instead"), "crypterClassName"),
    ],
);

pub const INDEXING: Section = Section::named(
    "tableIndexConfig",
    &[
        (
            Honoured,
            "invertedIndexColumns rangeIndexColumns bloomFilterColumns bloomFilterConfigs jsonIndexColumns
             jsonIndexConfigs noDictionaryColumns noDictionaryConfig sortedColumn starTreeIndexConfigs
             enableDefaultStarTree multiColumnTextIndexConfig nullHandlingEnabled streamConfigs aggregateMetrics",
        ),
        (
            TUNING,
            "loadMode segmentFormatVersion onHeapDictionaryColumns varLengthDictionaryColumns optimizeDictionary
             optimizeDictionaryForMetrics optimizeDictionaryType optimizeNoDictStatsCollection
             noDictionarySizeRatioThreshold noDictionaryCardinalityRatioThreshold rangeIndexVersion
             autoGeneratedInvertedIndex createInvertedIndexDuringSegmentGeneration columnMajorSegmentBuilderEnabled
             enableDynamicStarTreeCreation skipSegmentPreprocess segmentNameGeneratorType
             columnMinMaxValueGeneratorMode fstIndexType FSTIndexType fstindexType compressionStatsEnabled",
        ),
        (Honoured, "segmentPartitionConfig"),
        (TIER_LAYOUT, "tierOverwrites"),
    ],
);

const PARTITIONING: Section =
    Section::named("tableIndexConfig.segmentPartitionConfig", &[(PLACEMENT, "columnPartitionMap")]);

pub const FIELD_CONFIG: Section = Section::new(&[
    (Honoured, "name encodingType indexType indexTypes indexes compressionCodec timestampConfig properties"),
    (TIER_LAYOUT, "tierOverwrites"),
]);

pub const INDEXES: Section = Section::new(&[
    (Honoured, "inverted range bloom json text fst ifst h3 vector timestamp forward dictionary"),
    (Ignored("NULLs are always recorded"), "null"),
]);

/// The settings of an inverted, range or bloom index.
pub const PLAIN_INDEX: Section =
    Section::new(&[(Honoured, "disabled"), (TUNING, "version fpp maxSizeInBytes loadOnHeap")]);

pub const JSON_INDEX: Section = Section::new(&[
    (Honoured, "disabled"),
    (
        Ignored("the whole document is indexed, as answers never depend on an index"),
        "maxLevels excludeArray disableCrossArrayUnnest includePaths excludePaths excludeFields indexPaths
         maxValueLength maxBytesSize skipInvalidJson",
    ),
]);

pub const FORWARD_INDEX: Section = Section::new(&[
    (Honoured, "compressionCodec chunkCompressionType encodingType"),
    (Ignored("a column's values are always stored"), "disabled"),
    (
        TUNING,
        "deriveNumDocsPerChunk rawIndexWriterVersion targetMaxChunkSize targetDocsPerChunk dictIdCompressionType
         configs",
    ),
]);

pub const DICTIONARY: Section =
    Section::new(&[(Honoured, "disabled"), (TUNING, "onHeap useVarLengthDictionary intern")]);

pub const INGESTION: Section = Section::named(
    "ingestionConfig",
    &[
        (
            Honoured,
            "streamIngestionConfig transformConfigs enrichmentConfigs filterConfig complexTypeConfig aggregationConfigs",
        ),
        (Honoured, "batchIngestionConfig"),
        (BAD_RECORDS, "continueOnError ingestionExceptionLogRateLimitPerMin maxConsecutiveRecordFetchFailuresAllowed"),
        (Ignored("any time value is accepted"), "rowTimeValueCheck segmentTimeValueCheck"),
        (TUNING, "retryOnSegmentBuildPrecheckFailure"),
        (
            Refused("keep the record in a JSON column, and pick fields with transformConfigs"),
            "schemaConformingTransformerConfig schemaConformingTransformerV2Config",
        ),
        (Refused("cast the field in a transform"), "sourceFieldConfigs"),
    ],
);

pub const STREAM_INGESTION: Section = Section::named(
    "ingestionConfig.streamIngestionConfig",
    &[
        (Honoured, "streamConfigMaps"),
        (
            TUNING,
            "columnMajorSegmentBuilderEnabled trackFilteredMessageOffsets pauselessConsumptionEnabled oomProtection
             enforceConsumptionInOrder useIdealStateToCalculatePreviousSegment disasterRecoveryMode
             parallelSegmentConsumptionPolicy realtimeOffsetAutoResetHandlerClass",
        ),
    ],
);

pub const BATCH_INGESTION: Section = Section::new(&[
    (Honoured, "segmentIngestionType segmentIngestionFrequency"),
    (IMPORTS, "batchConfigMaps"),
    (Ignored("an import always becomes visible at once"), "consistentDataPush"),
]);
pub const TRANSFORM: Section = Section::new(&[(Honoured, "columnName transformFunction")]);
pub const AGGREGATION: Section = Section::new(&[(Honoured, "columnName aggregationFunction")]);
pub const FILTER: Section = Section::new(&[(Honoured, "filterFunction")]);
pub const ENRICHMENT: Section = Section::new(&[(Honoured, "enricherType properties preComplexTypeTransform")]);
pub const ENRICHMENT_PROPERTIES: Section = Section::new(&[(Honoured, "fieldToFunctionMap")]);
pub const COMPLEX_TYPES: Section =
    Section::new(&[(Honoured, "fieldsToUnnest delimiter collectionNotUnnestedToJson prefixesToRename")]);

pub const UPSERT: Section = Section::named(
    "upsertConfig",
    &[
        (
            Honoured,
            "mode comparisonColumn comparisonColumns deleteRecordColumn partialUpsertStrategies
             defaultPartialUpsertStrategy dropOutOfOrderRecord outOfOrderRecordColumn deletedKeysTTL
             postPartialUpsertTransformConfigs",
        ),
        (Ignored("live keys are never forgotten, as that would make duplicates"), "metadataTTL"),
        (
            Ignored("every query reads one consistent snapshot"),
            "consistencyMode upsertViewRefreshIntervalMs newSegmentTrackingTimeMs",
        ),
        (
            TUNING,
            "hashFunction snapshot preload enableSnapshot enablePreload metadataManagerClass metadataManagerConfigs
             enableDeletedKeysCompactionConsistency enableCommitTimeCompaction
             allowPartialUpsertConsumptionDuringCommit",
        ),
        (Refused("write the merge as `SQL(expression)` in partialUpsertStrategies"), "partialUpsertMergerClass"),
    ],
);

pub const DEDUP: Section = Section::named(
    "dedupConfig",
    &[
        (Honoured, "dedupEnabled metadataTTL dedupTimeColumn"),
        (
            TUNING,
            "hashFunction preload enablePreload metadataManagerClass metadataManagerConfigs
             allowDedupConsumptionDuringCommit",
        ),
    ],
);

pub const QUOTA: Section =
    Section::new(&[(Honoured, "maxQueriesPerSecond"), (Ignored("a table's size is not capped"), "storage")]);

pub const QUERY: Section = Section::new(&[
    (Honoured, "timeoutMs"),
    (Ignored("queries run as they are written"), "useApproximateFunction expressionOverrideMap"),
    (TUNING, "disableGroovy maxQueryResponseSizeBytes maxServerResponseSizeBytes"),
]);

pub const DIMENSION_TABLE: Section = Section::new(&[
    (TUNING, "disablePreload"),
    (Refused("use upsertConfig or dedupConfig to keep one row for each key"), "errorOnDuplicatePrimaryKey"),
]);

pub const TASK: Section = Section::new(&[(Honoured, "taskTypeConfigsMap")]);

pub const TASK_TYPES: Section = Section::new(&[
    (Honoured, "MergeRollupTask RealtimeToOfflineSegmentsTask PurgeTask"),
    (Ignored("compaction is automatic"), "UpsertCompactionTask UpsertCompactMergeTask"),
    (IMPORTS, "SegmentGenerationAndPushTask"),
    (TUNING, "RefreshSegmentTask"),
]);

/// After the level's name and a dot.
pub const MERGE_LEVEL: Section = Section::new(&[
    (
        Honoured,
        "mergeType collectorType bucketTimePeriod bufferTimePeriod roundBucketTimePeriod maxNumRecordsPerSegment",
    ),
    (SCHEDULING, "schedule tableMaxNumTasks maxNumRecordsPerTask maxNumParallelBuckets mode"),
    (PLACEMENT, "minionInstanceTag"),
    (TUNING, "maxAttemptsPerTask segmentMapperFileSizeThresholdInBytes maxDiskUsagePercentage"),
    (Refused("dimensions keep their values; remove this key"), "eraseDimensionValues"),
]);

pub const PURGE: Section = Section::new(&[
    (Honoured, "predicate lastPurgeTimeThresholdPeriod"),
    (SCHEDULING, "schedule tableMaxNumTasks"),
    (PLACEMENT, "minionInstanceTag"),
]);

pub const TIER: Section = Section::new(&[
    (Honoured, "name segmentSelectorType segmentAge segmentList"),
    (
        Ignored("the one tier below the local disk is the deep store"),
        "storageType serverTag tierBackend tierBackendProperties",
    ),
]);
