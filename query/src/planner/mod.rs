//! From SQL to a plan that can run.
//!
//! [`Planner::plan`] applies the dialect and DataFusion's SQL planner, and then [`analysis`]. [`Planner::draft`] makes
//! that physical: a single-table statement by the few rules of [`short_path`], any other by DataFusion's optimizers.

mod analysis;
mod context;
mod correlation;
mod expression;
mod physical;
mod short_path;
mod subqueries;

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use chrono::Utc;
use datafusion::common::{Column, DataFusionError, ScalarValue, SchemaError};
use datafusion::logical_expr::{Expr, LogicalPlan};
use datafusion::sql::sqlparser::ast;
use gamay_spec::Table;

use self::context::Context;
pub(crate) use self::context::scalar_function;
pub(crate) use self::expression::{Folder, physical_expression};
pub use self::expression::{logical_expression, parse_expression, plan_expression};
pub(crate) use self::physical::{Draft, Executable, Planner, spread_over_threads};
use crate::dialect::names::Names;
use crate::dialect::output_names;
use crate::dialect::parse::{Explain, Statement, parse_statement, with_room_for};
use crate::dialect::rewrite::rewrite;
use crate::dialect::survey::survey;
use crate::dialect::tables::{Tables, declared_type};
use crate::dialect::typed::TypedRules;
use crate::functions::Functions;
use crate::options::Options;
use crate::scan::{ScanStats, SnapshotTable};
use crate::{Catalog, ErrorCode, QueryError, Request, ResultSchema, explain};

/// A statement that has been checked, and has read nothing yet.
pub(crate) struct Planned {
    pub plan: Analyzed,
    pub schema: ResultSchema,
    pub explain: Option<Explain>,
    pub options: Options,
    pub tables: Vec<Arc<Table>>,
    /// All the tables if any is not whole on this node, and else none.
    pub scattered: Vec<Arc<SnapshotTable>>,
    pub scan_stats: Arc<ScanStats>,
    parameters: usize,
}

#[derive(Clone)]
pub(crate) struct Analyzed {
    plan: LogicalPlan,
    folder: Folder,
}

impl Planner {
    /// Without `parameters`, the statement can be described but not run.
    pub fn plan(
        &self,
        catalog: &dyn Catalog,
        request: &Request,
        parameters: Option<&[ScalarValue]>,
    ) -> Result<Planned, QueryError> {
        with_room_for(&request.sql, || {
            let Statement { mut query, explain, options, parameters: wanted } = parse_statement(&request.sql)?;
            if let Some(given) = parameters.map(<[_]>::len).filter(|&given| given != wanted) {
                return Err(QueryError::invalid(format!(
                    "the SQL has {wanted} `?` parameters, and {given} were given"
                )));
            }
            let options = Options::new(request.meanings, &request.options, &options)?;
            let (meanings, scan_stats) = (options.meanings, Arc::<ScanStats>::default());

            let mut tables = Tables::new(catalog, scan_stats.clone(), options.scan);
            survey(&mut query, Some(&mut tables))?;
            let mut names = Names::new(tables.schemas());
            let shown = output_names::shown(&query, &names, meanings);
            names.respell(&mut query)?;
            rewrite(&mut query, Functions::of(meanings), &names, Some(&mut tables))?;
            let renamed: Vec<_> = output_names::planned(&query).into_iter().zip(shown).collect();

            let (folder, scans) = (Folder::new(Some(Utc::now())), tables.scans(&names));
            let (scattered, tables) = (tables.scattered(), tables.specs().cloned().collect::<Vec<_>>());
            let rules =
                TypedRules { meanings, parameters: parameters.map(<[_]>::to_vec), folder, tables: tables.clone() };
            let plan = Context::new(rules, scans)
                .planner()
                .sql_statement_to_plan(ast::Statement::Query(query))
                .map_err(|error| planning_error(&error, &names))?;
            let schema = match explain {
                Some(_) => explain::schema(),
                None => result_schema(&plan, &renamed, &tables),
            };
            let plan = analysis::analyze(plan).map_err(|error| planning_error(&error, &names))?;
            let plan = Analyzed { plan, folder };
            Ok(Planned { plan, schema, explain, options, tables, scattered, scan_stats, parameters: wanted })
        })
    }
}

impl Planned {
    pub fn parameter_schema(&self) -> SchemaRef {
        let inferred = self.plan.plan.get_parameter_types().unwrap_or_default();
        let field = |number: usize| {
            let name = format!("${number}");
            let data_type = inferred.get(&name).cloned().flatten().unwrap_or(DataType::Utf8);
            Field::new(name, data_type, true)
        };
        Arc::new(Schema::new((1..=self.parameters).map(field).collect::<Vec<_>>()))
    }
}

fn planning_error(error: &DataFusionError, names: &Names) -> QueryError {
    match error.find_root() {
        DataFusionError::Collection(errors) if let Some(first) = errors.first() => planning_error(first, names),
        DataFusionError::SchemaError(cause, _) if let SchemaError::FieldNotFound { field, .. } = cause.as_ref() => {
            names.unknown_column(field.relation.as_ref().map(|table| table.table()), &field.name)
        }
        DataFusionError::SchemaError(cause, _) if let SchemaError::AmbiguousReference { field } = cause.as_ref() => {
            QueryError::invalid(format!("column `{}` is ambiguous: put its table before it", field.name))
        }
        _ => QueryError::from_datafusion(error, ErrorCode::Validation),
    }
}

/// `renamed` pairs the plan's names with the client's.
fn result_schema(plan: &LogicalPlan, renamed: &[(String, String)], tables: &[Arc<Table>]) -> ResultSchema {
    ResultSchema::new(plan.schema().fields().iter().enumerate().map(|(at, field)| {
        let name = renamed.iter().find(|(planned, _)| planned == field.name()).map_or(field.name(), |(_, shown)| shown);
        // Only text can be of several declared types.
        let source = field.data_type().is_string().then(|| source_column(plan, at)).flatten();
        let declared = source.and_then(|source| declared_type(tables, source));
        (name.as_str(), field.data_type(), declared)
    }))
}

/// The name of the table column that output `at` of `plan` passes on unchanged.
fn source_column(plan: &LogicalPlan, at: usize) -> Option<&str> {
    let through = |expr: &Expr, input| {
        let column: &Column = match expr {
            Expr::Alias(alias) => alias.expr.try_as_col()?,
            other => other.try_as_col()?,
        };
        source_column(input, LogicalPlan::schema(input).maybe_index_of_column(column)?)
    };
    match plan {
        LogicalPlan::TableScan(scan) => Some(scan.projected_schema.field(at).name()),
        LogicalPlan::Projection(projection) => through(&projection.expr[at], &projection.input),
        LogicalPlan::Aggregate(aggregate) => through(aggregate.group_expr.get(at)?, &aggregate.input),
        LogicalPlan::SubqueryAlias(alias) => source_column(&alias.input, at),
        LogicalPlan::Union(_) => None,
        _ => {
            let column = Expr::Column(plan.schema().qualified_field(at).into());
            plan.inputs().into_iter().find_map(|input| through(&column, input))
        }
    }
}
