//! The rules that depend on types, applied as DataFusion plans each expression.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field};
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::utils::normalize_float_zero_scalar;
use datafusion::common::{Column, DFSchema, DataFusionError, Result, ScalarValue, SchemaError, plan_err};
use datafusion::functions_nested::expr_fn::gen_series;
use datafusion::logical_expr::expr::{Placeholder, ScalarFunction};
use datafusion::logical_expr::planner::{ExprPlanner, PlannerResult, RawBinaryExpr};
use datafusion::logical_expr::{
    BinaryExpr, Case, Cast, ColumnarValue, Expr, ExprSchemable, Operator, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl,
    Signature, TryCast, binary_expr, lit,
};
use datafusion::sql::sqlparser::ast::{self, BinaryOperator};
use gamay_spec::Table;
use itertools::Itertools;

use super::arithmetic::without_negative_zero;
use super::compare::common_type;
use super::convert::{convert_value, converted, decimal, tried, unchecked_signature};
use super::syntax::{binary, number, take};
use crate::functions::Meanings;
use crate::planner::Folder;

/// DataFusion shows an [`ExprPlanner`] the schema only for binary operators. So to have a rule applied to any other
/// expression, the syntax tree makes it the left operand of an operator that SQL cannot write.
#[derive(Clone, Copy)]
pub(super) enum Hook {
    /// Whichever rule there is for this kind of expression.
    Typed,
    /// A key of `GROUP BY` or `DISTINCT`, which stands for each element if it is a list.
    Element,
    /// A column of `FROM` that has the name of an output.
    Source,
    /// The digits of an exact number.
    Decimal,
    /// The `MATCH_CONDITION` of an `ASOF JOIN`.
    AsOf,
    /// A length, which stands for the list of places up to it.
    Places,
    /// A `LIMIT` or `OFFSET`.
    RowCount,
}

impl Hook {
    const ALL: [Self; 7] =
        [Self::Typed, Self::Element, Self::Source, Self::Decimal, Self::AsOf, Self::Places, Self::RowCount];

    pub fn wrap(self, expr: &mut ast::Expr) {
        *expr = binary(take(expr), BinaryOperator::Custom(String::new()), number(self as u8));
    }
}

/// A function that only marks its argument for analysis, which removes it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Marker {
    Element,
    AsOf,
}

impl Marker {
    fn call(self, argument: Expr) -> Expr {
        ScalarUDF::from(self).call(vec![argument])
    }

    /// The argument, if `expr` is a call of this marker.
    pub fn argument(self, expr: &Expr) -> Option<&Expr> {
        match expr {
            Expr::ScalarFunction(call) if call.func.inner().downcast_ref() == Some(&self) => call.args.first(),
            _ => None,
        }
    }
}

impl ScalarUDFImpl for Marker {
    fn name(&self) -> &str {
        match self {
            Self::Element => "each_element",
            Self::AsOf => "match_condition",
        }
    }

    fn signature(&self) -> &Signature {
        unchecked_signature()
    }

    fn return_type(&self, arguments: &[DataType]) -> Result<DataType> {
        Ok(element_type(&arguments[0]).unwrap_or(&arguments[0]).clone())
    }

    fn invoke_with_args(&self, _: ScalarFunctionArgs) -> Result<ColumnarValue> {
        plan_err!("{} cannot be used in this place", self.name())
    }
}

pub(super) fn element_type(data_type: &DataType) -> Option<&DataType> {
    match data_type {
        DataType::List(element) => Some(element.data_type()),
        _ => None,
    }
}

/// An expression and its type.
#[derive(Clone)]
pub(super) struct Operand {
    pub expr: Expr,
    pub data_type: DataType,
}

impl Operand {
    pub fn to(self, data_type: &DataType) -> Result<Expr> {
        match self.expr {
            // A parameter that has no value yet takes the type that is asked of it.
            Expr::Placeholder(Placeholder { id, field: None }) if !data_type.is_null() => {
                let field = Arc::new(Field::new("", data_type.clone(), true));
                Ok(Expr::Placeholder(Placeholder::new_with_field(id, Some(field))))
            }
            expr => converted(expr, &self.data_type, data_type),
        }
    }

    pub fn literal(&self) -> Option<&ScalarValue> {
        self.expr.as_literal()
    }
}

#[derive(Debug)]
pub(crate) struct TypedRules {
    pub meanings: Meanings,
    /// `None` while a statement is only described.
    pub parameters: Option<Vec<ScalarValue>>,
    pub folder: Folder,
    pub tables: Vec<Arc<Table>>,
}

/// The rules, at one place in a query.
pub(super) struct Scope<'a> {
    pub rules: &'a TypedRules,
    schema: &'a DFSchema,
}

impl ExprPlanner for TypedRules {
    fn plan_binary_op(&self, raw: RawBinaryExpr, schema: &DFSchema) -> Result<PlannerResult<RawBinaryExpr>> {
        let scope = Scope { rules: self, schema };
        let op = match raw.op {
            BinaryOperator::Custom(ref name) if name.is_empty() => {
                let Some(ScalarValue::Int64(Some(hook))) = raw.right.as_literal() else {
                    unreachable!("a hook's number")
                };
                return scope.apply(Hook::ALL[*hook as usize], raw.left).map(PlannerResult::Planned);
            }
            BinaryOperator::Plus => Operator::Plus,
            BinaryOperator::Minus => Operator::Minus,
            BinaryOperator::Multiply => Operator::Multiply,
            BinaryOperator::Divide => Operator::Divide,
            BinaryOperator::Modulo => Operator::Modulo,
            BinaryOperator::Eq => Operator::Eq,
            BinaryOperator::NotEq => Operator::NotEq,
            BinaryOperator::Lt => Operator::Lt,
            BinaryOperator::LtEq => Operator::LtEq,
            BinaryOperator::Gt => Operator::Gt,
            BinaryOperator::GtEq => Operator::GtEq,
            BinaryOperator::And => Operator::And,
            BinaryOperator::Or => Operator::Or,
            BinaryOperator::StringConcat => Operator::StringConcat,
            _ => return Ok(PlannerResult::Original(raw)),
        };
        Ok(PlannerResult::Planned(match op {
            Operator::StringConcat => binary_expr(scope.text(raw.left)?, op, scope.text(raw.right)?),
            Operator::And | Operator::Or => scope.connective(raw.left, op, raw.right),
            _ if op.is_numerical_operators() => scope.arithmetic(raw.left, op, raw.right)?,
            _ => scope.compare(raw.left, op, raw.right)?,
        }))
    }
}

impl Scope<'_> {
    fn apply(&self, hook: Hook, expr: Expr) -> Result<Expr> {
        match (hook, expr) {
            (Hook::Typed, expr) => self.apply_typed(expr),
            (Hook::Element, expr) => {
                let Operand { expr, data_type } = self.operand(expr)?;
                Ok(if element_type(&data_type).is_some() { Marker::Element.call(expr) } else { expr })
            }
            (Hook::Source, Expr::Column(column)) if column.relation.is_none() => {
                let mut sources =
                    self.schema.iter().filter(|(table, field)| table.is_some() && *field.name() == column.name);
                Ok(Expr::Column(sources.next().map_or(column.clone(), Column::from)))
            }
            (Hook::Source, expr) => Ok(expr),
            (Hook::Decimal, expr) => {
                let digits = expr.as_literal().and_then(ScalarValue::try_as_str).flatten().unwrap_or_default();
                let scale = digits.split_once('.').map_or(0, |(_, fraction)| fraction.len());
                Ok(Expr::Literal(convert_value(&digits.into(), &decimal(scale as i8))?, None))
            }
            (Hook::Places, length) => {
                Ok(gen_series(lit(1_i64), self.operand(length)?.to(&DataType::Int64)?, lit(1_i64)))
            }
            (Hook::RowCount, count) => self.folded(count)?.to(&DataType::Int64),
            (Hook::AsOf, expr) => Ok(Marker::AsOf.call(expr)),
        }
    }

    fn apply_typed(&self, expr: Expr) -> Result<Expr> {
        match expr {
            // DataFusion puts this around a function that is called by another of its names.
            Expr::Alias(alias) => self.apply_typed(*alias.expr),
            Expr::Placeholder(placeholder) => self.parameter(placeholder),
            Expr::InList(list) => self.in_list(list),
            Expr::InSubquery(test) => self.in_subquery(test),
            Expr::Between(between) => self.between(between),
            Expr::Like(like) => self.like(like),
            Expr::BinaryExpr(BinaryExpr { left, op, right }) => self.compare(*left, op, *right),
            Expr::Negative(operand) => self.negative(*operand),
            Expr::Cast(Cast { expr, field }) => self.cast(*expr, field.data_type(), Operand::to),
            Expr::TryCast(TryCast { expr, field }) => {
                self.cast(*expr, field.data_type(), |operand, to| tried(operand.expr, &operand.data_type, to))
            }
            Expr::Case(case) => self.case(case),
            Expr::ScalarFunction(call) => self.scalar_call(call),
            Expr::AggregateFunction(call) => self.aggregate_call(call),
            Expr::WindowFunction(call) => self.window_call(call),
            other => Ok(other),
        }
    }

    pub fn operand(&self, expr: Expr) -> Result<Operand> {
        let data_type = match expr.get_type(self.schema) {
            // Both sides of a `USING` join have the column. DataFusion picks one later, or reports the ambiguity.
            Err(error) if is_ambiguity(&error) => {
                let first_match = |expr| match expr {
                    Expr::Column(Column { relation: None, ref name, .. })
                        if let Some(column) = self.schema.columns_with_unqualified_name(name).into_iter().next() =>
                    {
                        Ok(Transformed::yes(Expr::Column(column)))
                    }
                    other => Ok(Transformed::no(other)),
                };
                expr.clone().transform_up(first_match)?.data.get_type(self.schema)?
            }
            other => other?,
        };
        Ok(Operand { expr, data_type })
    }

    /// Like [`Scope::operand`], but a constant becomes a literal.
    pub fn folded(&self, expr: Expr) -> Result<Operand> {
        self.operand(self.rules.folder.fold_constant(expr)?)
    }

    pub fn text(&self, expr: Expr) -> Result<Expr> {
        self.operand(expr)?.to(&DataType::Utf8)
    }

    fn parameter(&self, placeholder: Placeholder) -> Result<Expr> {
        let Some(values) = &self.rules.parameters else { return Ok(Expr::Placeholder(placeholder)) };
        let value = placeholder.id[1..].parse().ok().and_then(|number: usize| values.get(number.checked_sub(1)?));
        let Some(value) = value else { return plan_err!("parameter {} has no value", placeholder.id) };
        let value = convert_value(value, &crate::result_schema::result_type(&value.data_type()))?;
        Ok(Expr::Literal(normalize_float_zero_scalar(value), None))
    }

    fn cast(&self, expr: Expr, to: &DataType, convert: fn(Operand, &DataType) -> Result<Expr>) -> Result<Expr> {
        let operand = self.operand(expr)?;
        // A multi-value column is cast element by element.
        match element_type(&operand.data_type).is_some() && element_type(to).is_none() && !to.is_string() {
            true => convert(operand, &DataType::new_list(to.clone(), true)),
            false => convert(operand, to),
        }
    }

    fn case(&self, Case { expr: subject, when_then_expr, else_expr }: Case) -> Result<Expr> {
        let (tests, results): (Vec<_>, Vec<_>) = when_then_expr.into_iter().map(|(when, then)| (*when, *then)).unzip();
        let (subject, tests) = match subject {
            None => (None, tests),
            Some(subject) => {
                let mut all = self.unified([*subject].into_iter().chain(tests), common_type)?;
                (Some(Box::new(all.remove(0))), all)
            }
        };
        let has_else = else_expr.is_some();
        let mut results = self.unified(results.into_iter().chain(else_expr.map(|result| *result)), result_type)?;
        let otherwise = results.pop_if(|_| has_else).map(Box::new);
        let branches = tests.into_iter().zip(results).map(|(when, then)| (Box::new(when), Box::new(then))).collect();
        Ok(Expr::Case(Case::new(subject, branches, otherwise)))
    }

    fn scalar_call(&self, ScalarFunction { func, args }: ScalarFunction) -> Result<Expr> {
        let args = match func.name() {
            "coalesce" | "nullif" => self.unified(args, result_type)?,
            // The least INT has no opposite among INTs.
            "abs"
                if let [number] = &args[..]
                    && self.operand(number.clone())?.data_type == DataType::Int32 =>
            {
                vec![converted(number.clone(), &DataType::Int32, &DataType::Int64)?]
            }
            "ceil" | "trunc" | "atan2" => return Ok(without_negative_zero(func.call(args))),
            crate::functions::text_match::NAME => return self.text_match(func, args),
            name if crate::functions::canonical(name) == "regexplike" => return self.regexp_like(func, args),
            _ => args,
        };
        Ok(Expr::ScalarFunction(ScalarFunction { func, args }))
    }

    /// Converts all to one type. Where `common` knows none, DataFusion finds one or reports the mismatch.
    pub fn unified(
        &self,
        exprs: impl IntoIterator<Item = Expr>,
        common: fn(&DataType, &DataType) -> Option<DataType>,
    ) -> Result<Vec<Expr>> {
        let operands: Vec<_> = exprs.into_iter().map(|expr| self.operand(expr)).try_collect()?;
        match operands.iter().try_fold(DataType::Null, |so_far, operand| common(&so_far, &operand.data_type)) {
            Some(data_type) => operands.into_iter().map(|operand| operand.to(&data_type)).collect(),
            None => Ok(operands.into_iter().map(|operand| operand.expr).collect()),
        }
    }
}

/// The type that holds the values of two branches. Text holds any number, whereas it is compared as one.
pub(super) fn result_type(left: &DataType, right: &DataType) -> Option<DataType> {
    let prints = |data_type: &DataType| data_type.is_numeric() || *data_type == DataType::Boolean;
    match (left.is_string() && prints(right)) || (right.is_string() && prints(left)) {
        true => Some(DataType::Utf8),
        false => common_type(left, right),
    }
}

fn is_ambiguity(error: &DataFusionError) -> bool {
    matches!(error.find_root(), DataFusionError::SchemaError(cause, _) if matches!(**cause, SchemaError::AmbiguousReference { .. }))
}
