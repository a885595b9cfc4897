//! Turns SQL conditions into a segment filter. What has no special form there is evaluated by DataFusion.

use std::ops::Bound::{Excluded, Included, Unbounded};
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, BooleanArray};
use arrow::compute::cast;
use arrow::datatypes::{DataType, SchemaRef, TimeUnit};
use datafusion::common::{DFSchema, Result, ScalarValue};
use datafusion::logical_expr::execution_props::ExecutionProps;
use datafusion::logical_expr::expr::{InList, ScalarFunction};
use datafusion::logical_expr::expr_rewriter::unnormalize_col;
use datafusion::logical_expr::physical_planning_context::PhysicalPlanningContext;
use datafusion::logical_expr::utils::split_binary;
use datafusion::logical_expr::{Between, BinaryExpr, Expr, Operator};
use datafusion::physical_expr::create_physical_expr;
use gamay_segment::{Expression, Filter, JsonCondition, JsonFilter, ValueTest};
use gamay_spec::Table;
use itertools::Itertools;

use super::reader::Projected;
use super::search::Recognized;
use super::{from_segment, json_match};

pub(super) struct Translator<'a> {
    pub table: &'a Table,
    pub schema: &'a SchemaRef,
    pub properties: &'a ExecutionProps,
}

impl Translator<'_> {
    pub fn all(&self, conditions: &[Expr]) -> Result<Filter> {
        let parts = conditions.iter().map(|condition| self.filter(condition, false)).try_collect()?;
        Ok(Filter::all(parts, &self.table.columns))
    }

    /// The rows for which `expr` is true or, if `negated`, false.
    fn filter(&self, expr: &Expr, negated: bool) -> Result<Filter> {
        match expr {
            Expr::Alias(alias) => return self.filter(&alias.expr, negated),
            Expr::Not(inner) => return self.filter(inner, !negated),
            Expr::BinaryExpr(BinaryExpr { op: op @ (Operator::And | Operator::Or), .. }) => {
                let parts = split_binary(expr, *op).into_iter().map(|part| self.filter(part, negated)).try_collect()?;
                let join = if (*op == Operator::And) != negated { Filter::all } else { Filter::any };
                return Ok(join(parts, &self.table.columns));
            }
            Expr::ScalarFunction(ScalarFunction { func, args }) if func.name() == json_match::NAME => {
                if let [document, Expr::Literal(text, _)] = &args[..]
                    && let (Some(column), Some(Some(text))) = (self.column(document), text.try_as_str())
                {
                    let mut filter = json_match::parse(text)?;
                    if negated {
                        filter = JsonFilter::new(JsonCondition::Not(filter)).map_err(from_segment)?;
                    }
                    return Ok(Filter::Json { column, filter });
                }
            }
            _ => {}
        }
        if let Some(filter) = self.on_one_column(expr, negated) {
            return Ok(filter);
        }
        Ok(match self.search(expr)? {
            Some(Recognized { column, search, inverts }) => {
                Filter::Search { column, search, negated: negated != inverts, scan: self.expression(expr, negated)? }
            }
            None => Filter::Expression(self.expression(expr, negated)?),
        })
    }

    fn expression(&self, expr: &Expr, negated: bool) -> Result<Arc<dyn Expression>> {
        let expr = unnormalize_col(if negated { !expr.clone() } else { expr.clone() });
        let schema = DFSchema::try_from(self.schema.clone())?;
        let physical = create_physical_expr(&expr, &schema, self.properties, &PhysicalPlanningContext::default())?;
        Ok(Arc::new(Projected::new(&[physical], self.schema, |column| column)?))
    }

    fn on_one_column(&self, expr: &Expr, negated: bool) -> Option<Filter> {
        let (subject, op, operands, inverts): (_, _, Vec<&Expr>, _) = match expr {
            Expr::IsNull(inner) => return Some(Filter::Null { column: self.column(inner)?, negated }),
            Expr::IsNotNull(inner) => return Some(Filter::Null { column: self.column(inner)?, negated: !negated }),
            Expr::Column(_) => {
                let test = ValueTest::one_of(&BooleanArray::from(vec![!negated])).ok()?;
                return Some(Filter::Values { column: self.column(expr)?, test, negated: false });
            }
            Expr::BinaryExpr(BinaryExpr { left, op, right }) => {
                let is_swapped = matches!(**left, Expr::Literal(..));
                let (subject, op, operand) = if is_swapped { (right, op.swap()?, left) } else { (left, *op, right) };
                let name = match op {
                    Operator::Eq | Operator::NotEq => "=",
                    Operator::Lt => "<",
                    Operator::LtEq => "<=",
                    Operator::Gt => ">",
                    Operator::GtEq => ">=",
                    _ => return None,
                };
                (&**subject, name, vec![operand], op == Operator::NotEq)
            }
            Expr::Between(Between { expr, negated, low, high }) => (expr, "between", vec![low, high], *negated),
            Expr::InList(InList { expr, list, negated }) => (expr, "in", list.iter().collect(), *negated),
            Expr::ScalarFunction(ScalarFunction { func, args }) if func.name() == "any_element" => {
                let [list, Expr::Literal(op, _), operands @ ..] = &args[..] else { return None };
                (list, op.try_as_str()??, operands.iter().collect(), false)
            }
            _ => return None,
        };
        let column = self.column(subject)?;
        let values = exactly_as(&operands, &self.table.columns[column].data_type.arrow())?;
        let (first, last) = (values.slice(0, 1), values.slice(values.len() - 1, 1));
        let test = match op {
            "=" | "in" => ValueTest::one_of(&values).ok()?,
            "<" => ValueTest::between(Unbounded, Excluded(&first))?,
            "<=" => ValueTest::between(Unbounded, Included(&first))?,
            ">" => ValueTest::between(Excluded(&first), Unbounded)?,
            ">=" => ValueTest::between(Included(&first), Unbounded)?,
            "between" => ValueTest::between(Included(&first), Included(&last))?,
            _ => return None,
        };
        // Only a sorted column gains from it, and an expression is as quick on any other.
        if matches!(test, ValueTest::Within(..)) && !self.table.columns[column].indexing.sorted {
            return None;
        }
        Some(Filter::Values { column, test, negated: negated != inverts })
    }

    /// The column that `expr` is, perhaps under a cast that keeps its order.
    pub fn column(&self, expr: &Expr) -> Option<usize> {
        match expr {
            Expr::Column(column) => self.schema.index_of(&column.name).ok(),
            Expr::Cast(cast) if matches!(*cast.expr, Expr::Column(_)) => self
                .column(&cast.expr)
                .filter(|&column| keeps_order(self.schema.field(column).data_type(), cast.field.data_type())),
            _ => None,
        }
    }
}

/// A LONG loses digits as a DOUBLE, but only beyond the literals that [`exactly_as`] accepts.
pub(super) fn keeps_order(from: &DataType, to: &DataType) -> bool {
    use DataType::*;
    match (from, to) {
        (List(from), List(to)) => keeps_order(from.data_type(), to.data_type()),
        (Int32, Int64 | Float64) | (Float32 | Int64, Float64) | (Utf8, Utf8View) => true,
        (Timestamp(TimeUnit::Millisecond, None), Int64) | (Int64, Timestamp(TimeUnit::Millisecond, None)) => true,
        _ => from == to,
    }
}

/// The literals in the column's type, if none is NULL and all stay what they were.
fn exactly_as(operands: &[&Expr], column_type: &DataType) -> Option<ArrayRef> {
    let literal = |operand: &&Expr| match operand.as_literal()? {
        ScalarValue::Float64(Some(number)) if *column_type == DataType::Int64 && number.abs() >= 9e15 => None,
        value => (!value.is_null()).then(|| value.clone()),
    };
    let values = ScalarValue::iter_to_array(operands.iter().map(literal).collect::<Option<Vec<_>>>()?).ok()?;
    if values.data_type() == column_type {
        return Some(values);
    }
    let converted = keeps_order(column_type, values.data_type()).then(|| cast(&values, column_type).ok())??;
    (*cast(&converted, values.data_type()).ok()? == *values).then_some(converted)
}
