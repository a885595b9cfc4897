//! What DataFusion's SQL planner asks for as it plans one statement.

use std::sync::{Arc, LazyLock};

use arrow::datatypes::DataType;
use datafusion::common::{Result, TableReference, plan_err};
use datafusion::config::ConfigOptions;
use datafusion::functions::core::planner::CoreFunctionPlanner;
use datafusion::functions::unicode::planner::UnicodeFunctionPlanner;
use datafusion::functions_nested::planner::{FieldAccessPlanner, NestedFunctionPlanner};
use datafusion::logical_expr::planner::{ContextProvider, ExprPlanner, RelationPlanner, TypePlanner};
use datafusion::logical_expr::{AggregateUDF, HigherOrderUDF, ScalarUDF, TableSource, WindowUDF};
use datafusion::sql::planner::SqlToRel;

use crate::dialect::TypeNames;
use crate::dialect::set_operations::SetOperations;
use crate::dialect::tables::Scans;
use crate::dialect::typed::TypedRules;
use crate::functions::Functions;
use crate::scan::json_match_udf;

/// DataFusion's settings, but for those that depend on the engine's limits.
pub(super) static SETTINGS: LazyLock<Arc<ConfigOptions>> = LazyLock::new(|| {
    let mut settings = ConfigOptions::default();
    settings.sql_parser.enable_ident_normalization = false;
    settings.sql_parser.map_string_types_to_utf8view = false;
    settings.execution.enable_recursive_ctes = false;
    Arc::new(settings)
});

/// A function that SQL can call on each row.
pub(crate) fn scalar_function(functions: &Functions, name: &str) -> Option<Arc<ScalarUDF>> {
    let is_json_match = name.eq_ignore_ascii_case("json_match") || name.eq_ignore_ascii_case("jsonmatch");
    if is_json_match { Some(json_match_udf()) } else { functions.scalar(name) }
}

pub(super) struct Context {
    functions: &'static Functions,
    expressions: [Arc<dyn ExprPlanner>; 5],
    relations: [Arc<dyn RelationPlanner>; 2],
}

impl Context {
    pub fn new(rules: TypedRules, scans: Scans) -> Self {
        Self {
            functions: Functions::of(rules.meanings),
            expressions: [
                Arc::new(rules),
                Arc::new(CoreFunctionPlanner::default()),
                Arc::new(NestedFunctionPlanner),
                Arc::new(FieldAccessPlanner),
                Arc::new(UnicodeFunctionPlanner),
            ],
            relations: [Arc::new(scans), Arc::new(SetOperations)],
        }
    }

    pub fn planner(&self) -> SqlToRel<'_, Self> {
        SqlToRel::new(self)
    }
}

impl ContextProvider for Context {
    /// Tables are planned by [`Scans`]. This is asked only about `WITH` queries, and the answer is ignored.
    fn get_table_source(&self, name: TableReference) -> Result<Arc<dyn TableSource>> {
        plan_err!("unknown table `{name}`")
    }

    fn get_expr_planners(&self) -> &[Arc<dyn ExprPlanner>] {
        &self.expressions
    }

    fn get_relation_planners(&self) -> &[Arc<dyn RelationPlanner>] {
        &self.relations
    }

    fn get_type_planner(&self) -> Option<Arc<dyn TypePlanner>> {
        Some(Arc::new(TypeNames))
    }

    fn get_function_meta(&self, name: &str) -> Option<Arc<ScalarUDF>> {
        scalar_function(self.functions, name)
    }

    fn get_higher_order_meta(&self, _: &str) -> Option<Arc<HigherOrderUDF>> {
        None
    }

    fn get_aggregate_meta(&self, name: &str) -> Option<Arc<AggregateUDF>> {
        self.functions.aggregate(name)
    }

    fn get_window_meta(&self, name: &str) -> Option<Arc<WindowUDF>> {
        self.functions.window(name)
    }

    fn get_variable_type(&self, _: &[String]) -> Option<DataType> {
        None
    }

    fn options(&self) -> &ConfigOptions {
        &SETTINGS
    }

    // Only for suggestions, which the dialect has made by now.

    fn udf_names(&self) -> Vec<String> {
        Vec::new()
    }

    fn higher_order_function_names(&self) -> Vec<String> {
        Vec::new()
    }

    fn udaf_names(&self) -> Vec<String> {
        Vec::new()
    }

    fn udwf_names(&self) -> Vec<String> {
        Vec::new()
    }
}
