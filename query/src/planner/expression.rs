//! Single expressions: type coercion, constant folding, and planning one outside any query.

use std::sync::Arc;

use chrono::{DateTime, Utc};
use datafusion::common::tree_node::TreeNode;
use datafusion::common::{DFSchema, DFSchemaRef, Result};
use datafusion::execution::context::ExecutionProps;
use datafusion::logical_expr::Expr;
use datafusion::logical_expr::physical_planning_context::PhysicalPlanningContext;
use datafusion::logical_expr::simplify::SimplifyContext;
use datafusion::optimizer::OptimizerContext;
use datafusion::optimizer::simplify_expressions::ExprSimplifier;
use datafusion::physical_expr::{PhysicalExpr, create_physical_expr};
use datafusion::sql::planner::PlannerContext;
use datafusion::sql::sqlparser::ast;

use super::context::{Context, SETTINGS};
use super::planning_error;
use crate::QueryError;
use crate::dialect::names::Names;
use crate::dialect::parse::{self, with_room_for};
use crate::dialect::rewrite::rewrite;
use crate::dialect::survey::survey;
use crate::dialect::typed::TypedRules;
use crate::dialect::with_checked_casts;
use crate::functions::{Functions, Meanings};

/// The syntax tree of one SQL expression, within the limits on size and depth.
pub fn parse_expression(sql: &str) -> Result<ast::Expr, QueryError> {
    with_room_for(sql, || {
        let mut expr = parse::parse_expression(sql)?;
        survey(&mut expr, None).map(|()| expr)
    })
}

/// One SQL expression over `schema`, with single-stage meanings, coerced and folded.
///
/// Column names ignore case. Qualifiers must be in lower case in `schema`.
pub fn logical_expression(sql: &str, schema: &DFSchema) -> Result<Expr, QueryError> {
    with_room_for(sql, || {
        let (mut expr, mut names) = (parse_expression(sql)?, Names::new(vec![schema.inner().clone()]));
        let (meanings, folder) = (Meanings::SingleStage, Folder::new(None));
        names.respell(&mut expr)?;
        rewrite(&mut expr, Functions::of(meanings), &names, None)?;
        Context::new(
            TypedRules { meanings, parameters: Some(Vec::new()), folder, tables: Vec::new() },
            Default::default(),
        )
        .planner()
        .sql_to_expr(expr, schema, &mut PlannerContext::new())
        .and_then(|expr| folder.prepare(expr, &Arc::new(schema.clone())))
        .map_err(|error| planning_error(&error, &names))
    })
}

/// A [`logical_expression`], ready to evaluate on batches with `schema`.
pub fn plan_expression(sql: &str, schema: &DFSchema) -> Result<Arc<dyn PhysicalExpr>, QueryError> {
    let expr = logical_expression(sql, schema)?;
    physical_expression(&expr, schema)
        .map_err(|error| QueryError::from_datafusion(&error, crate::ErrorCode::Validation))
}

pub(crate) fn physical_expression(expr: &Expr, schema: &DFSchema) -> Result<Arc<dyn PhysicalExpr>> {
    create_physical_expr(expr, schema, &execution_props(), &PhysicalPlanningContext::default())
}

pub(super) fn execution_props() -> ExecutionProps {
    ExecutionProps { config_options: Some(SETTINGS.clone()), ..ExecutionProps::new() }
}

/// Coerces and folds the expressions of one statement, in all of which `now()` is the same instant.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Folder {
    now: Option<DateTime<Utc>>,
}

impl Folder {
    pub(super) fn new(now: Option<DateTime<Utc>>) -> Self {
        Self { now }
    }

    pub(super) fn simplifier(self, schema: &DFSchemaRef) -> ExprSimplifier {
        let context = SimplifyContext::builder().with_schema(schema.clone()).with_config_options(SETTINGS.clone());
        ExprSimplifier::new(context.with_query_execution_start_time(self.now).build())
    }

    pub(super) fn optimizer_context(self) -> OptimizerContext {
        let context = OptimizerContext::new_with_config_options(SETTINGS.clone());
        context.with_query_execution_start_time(self.now.unwrap_or_else(Utc::now))
    }

    pub(super) fn prepare(self, expr: Expr, schema: &DFSchemaRef) -> Result<Expr> {
        let simplifier = self.simplifier(schema);
        simplifier.simplify(with_checked_casts(simplifier.coerce(expr, schema)?, schema)?.data)
    }

    /// The value of `expr` if it is constant, and otherwise `expr`.
    pub fn fold_constant(self, expr: Expr) -> Result<Expr> {
        use Expr::{BinaryExpr, Cast, Literal, Negative, ScalarFunction};
        let varies =
            |expr: &Expr| Ok(!matches!(expr, Literal(..) | BinaryExpr(_) | Cast(_) | Negative(_) | ScalarFunction(_)));
        if matches!(expr, Expr::Literal(..)) || expr.exists(varies)? {
            return Ok(expr);
        }
        self.prepare(expr, &Arc::new(DFSchema::empty()))
    }
}
