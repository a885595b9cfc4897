//! What drivers may ask about Gamay's SQL and its types.

use std::collections::BTreeMap;

use arrow::array::RecordBatch;
use arrow_flight::error::FlightError;
use arrow_flight::sql::metadata::{SqlInfoDataBuilder, XdbcTypeInfo, XdbcTypeInfoDataBuilder};
use arrow_flight::sql::{
    CommandGetSqlInfo, CommandGetXdbcTypeInfo, Nullable, Searchable, SqlInfo, SqlNullOrdering,
    SqlSupportedCaseSensitivity, SqlSupportedTransaction, XdbcDataType,
};
use gamay_query::MAX_SQL_BYTES;
use gamay_spec::DataType;

pub fn sql_info(command: CommandGetSqlInfo) -> Result<RecordBatch, FlightError> {
    use SqlInfo::*;

    let texts = [
        (FlightSqlServerName, "Gamay"),
        (FlightSqlServerVersion, env!("CARGO_PKG_VERSION")),
        (FlightSqlServerArrowVersion, arrow::ARROW_VERSION),
        (SqlIdentifierQuoteChar, "\""),
        (SqlSearchStringEscape, "\\"),
        (SqlExtraNameCharacters, "$"),
        (SqlCatalogTerm, "catalog"),
        (SqlSchemaTerm, "schema"),
        (SqlProcedureTerm, "procedure"),
    ];
    let yes = [
        FlightSqlServerReadOnly,
        FlightSqlServerSql,
        SqlAllTablesAreSelectable,
        SqlSupportsColumnAliasing,
        SqlNullPlusNullIsNull,
        SqlSupportsTableCorrelationNames,
        SqlSupportsExpressionsInOrderBy,
        SqlSupportsOrderByUnrelated,
        SqlSupportsNonNullableColumns,
        SqlCorrelatedSubqueriesSupported,
        SqlSupportsLikeEscapeClause,
    ];
    let no = [
        FlightSqlServerSubstrait,
        FlightSqlServerCancel,
        FlightSqlServerBulkIngestion,
        SqlDdlCatalog,
        SqlDdlSchema,
        SqlDdlTable,
        SqlCatalogAtStart,
        SqlSupportsDifferentTableCorrelationNames,
        SqlSelectForUpdateSupported,
        SqlStoredProceduresSupported,
        SqlTransactionsSupported,
        SqlBatchUpdatesSupported,
        SqlSavepointsSupported,
        SqlNamedParametersSupported,
        SqlDataDefinitionCausesTransactionCommit,
        SqlDataDefinitionsInTransactionsIgnored,
        SqlLocatorsUpdateCopy,
        SqlMaxRowSizeIncludesBlobs,
        SqlStoredFunctionsUsingCallSyntaxSupported,
        SqlSupportsIntegrityEnhancementFacility,
    ];
    let any_case = SqlSupportedCaseSensitivity::SqlCaseSensitivityCaseInsensitive as i32;
    let numbers = [
        (FlightSqlServerTransaction, SqlSupportedTransaction::None as i32),
        (SqlIdentifierCase, any_case),
        (SqlQuotedIdentifierCase, any_case),
        (SqlNullOrdering, self::SqlNullOrdering::SqlNullsSortedHigh as i32),
    ];
    // Bit n says that value n of the entry's enum is supported.
    let bit_sets = [
        (SqlSupportedGroupBy, 0b11),
        (SqlSupportedSubqueries, 0b111),
        (SqlSupportedUnions, 0b11),
        (SqlOuterJoinsSupportLevel, 0b110),
        (SqlSupportedResultSetTypes, 0b10),
        (SqlSupportedGrammar, 0),
        (SqlAnsi92SupportedLevel, 0),
        (SqlSupportedPositionedCommands, 0),
        (SqlSupportedTransactionsIsolationLevels, 0),
        (SqlCatalogsSupportedActions, 0),
        (SqlSchemasSupportedActions, 0),
    ];

    // The JDBC driver throws on any entry that it looks for and does not find, so the empty ones are given too.
    let mut info = SqlInfoDataBuilder::new();
    // Zero stands for no limit or an unknown one. Later entries replace these.
    (SqlMaxBinaryLiteralLength as u32..=SqlMaxUsernameLength as u32).for_each(|limit| info.append(limit, 0_i64));
    info.append(SqlMaxStatementLength, MAX_SQL_BYTES as i64);
    info.append(SqlDefaultTransactionIsolation, 0_i64);
    info.append(SqlSupportsConvert, BTreeMap::new());
    texts.into_iter().for_each(|(name, text)| info.append(name, text));
    yes.into_iter().for_each(|name| info.append(name, true));
    no.into_iter().for_each(|name| info.append(name, false));
    numbers.into_iter().chain(bit_sets).for_each(|(name, number)| info.append(name, number));
    for name in [SqlKeywords, SqlNumericFunctions, SqlStringFunctions, SqlSystemFunctions, SqlDatetimeFunctions] {
        info.append(name, Vec::<String>::new());
    }
    command.into_builder(&info.build()?).build()
}

pub fn type_info(command: CommandGetXdbcTypeInfo) -> Result<RecordBatch, FlightError> {
    use XdbcDataType::*;

    // Each type with its size in digits or characters, and what opens its literals.
    let types = [
        (DataType::Boolean, XdbcBit, Some(1), None),
        (DataType::Int, XdbcInteger, Some(10), None),
        (DataType::Long, XdbcBigint, Some(19), None),
        (DataType::Float, XdbcFloat, Some(7), None),
        (DataType::Double, XdbcDouble, Some(15), None),
        (DataType::BigDecimal { scale: 0 }, XdbcDecimal, Some(DataType::DECIMAL_PRECISION.into()), None),
        (DataType::Timestamp, XdbcTimestamp, Some(23), Some("TIMESTAMP '")),
        (DataType::String, XdbcVarchar, None, Some("'")),
        (DataType::Json, XdbcVarchar, None, Some("'")),
        (DataType::Map, XdbcVarchar, None, Some("'")),
        (DataType::Uuid, XdbcVarchar, Some(36), Some("'")),
        (DataType::Bytes, XdbcVarbinary, None, Some("X'")),
    ];
    let mut info = XdbcTypeInfoDataBuilder::new();
    for (ours, data_type, column_size, prefix) in types {
        let is_text = data_type == XdbcVarchar;
        info.append(XdbcTypeInfo {
            type_name: ours.name().to_owned(),
            data_type,
            sql_data_type: data_type,
            column_size,
            literal_prefix: prefix.map(str::to_owned),
            literal_suffix: prefix.map(|_| "'".to_owned()),
            nullable: Nullable::NullabilityNullable,
            case_sensitive: is_text,
            searchable: if is_text { Searchable::Full } else { Searchable::Basic },
            unsigned_attribute: ours.is_numeric().then_some(false),
            num_prec_radix: ours.is_numeric().then_some(10),
            ..Default::default()
        });
    }
    command.into_builder(&info.build()?).build()
}
