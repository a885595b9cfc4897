//! Finds the fields that an expression reads, and the type that each use asks for.

use std::collections::HashMap;
use std::ops::ControlFlow;

use datafusion::logical_expr::ScalarUDF;
use datafusion::sql::sqlparser::ast::{
    BinaryOperator, Expr, Function, FunctionArg, FunctionArgExpr, FunctionArguments, UnaryOperator, Value,
    visit_expressions,
};
use gamay_spec::{Column, DataType};
use itertools::Itertools;

use crate::functions::{self, Functions, Meanings, Param};

const EXACT: DataType = DataType::BigDecimal { scale: crate::dialect::DEFAULT_SCALE };

/// What a field should be decoded as.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Wanted {
    pub data_type: DataType,
    pub multi_value: bool,
}

impl Wanted {
    /// JSON text holds anything.
    pub const ANYTHING: Self = Self::one(DataType::Json);
    pub const TEXT: Self = Self::one(DataType::String);
    pub const BOOLEAN: Self = Self::one(DataType::Boolean);

    const fn one(data_type: DataType) -> Self {
        Self { data_type, multi_value: false }
    }

    /// What serves two uses. Text converts to any type without loss.
    pub fn and(self, other: Self) -> Self {
        match (self, other) {
            (Self::ANYTHING, only) | (only, Self::ANYTHING) => only,
            _ => Self {
                data_type: if self.data_type == other.data_type { self.data_type } else { DataType::String },
                multi_value: self.multi_value || other.multi_value,
            },
        }
    }

    fn is_whole(self) -> bool {
        matches!(self.data_type, DataType::Int | DataType::Long | DataType::Timestamp)
    }

    /// An operand of arithmetic that gives this. An integer result needs exact operands, which may have fractions.
    fn operand(self) -> Self {
        match self.data_type {
            DataType::Float | DataType::Double | DataType::Boolean => Self::one(DataType::Double),
            _ => Self::one(EXACT),
        }
    }
}

impl From<&Column> for Wanted {
    fn from(column: &Column) -> Self {
        Self { data_type: column.data_type, multi_value: column.multi_value }
    }
}

/// Each mention of a field in `root`, whose own result is wanted as `result`.
pub(super) fn uses(root: &Expr, result: Wanted) -> Vec<(String, Wanted)> {
    // A node is visited before its children, and leaves word of what it wants of them.
    let mut asked: HashMap<*const Expr, Option<Wanted>> = HashMap::from([(root as _, Some(result))]);
    let mut found = Vec::new();
    let _: ControlFlow<()> = visit_expressions(root, |expr| {
        if let Some(wanted) = asked.remove(&(expr as _)).unwrap_or(Some(Wanted::TEXT)) {
            match expr {
                Expr::Identifier(name) => found.push((name.value.clone(), wanted)),
                Expr::CompoundIdentifier(parts) => found.push((parts.iter().map(|part| &part.value).join("."), wanted)),
                Expr::Function(call) => asked.extend(arguments(call, wanted).map(|(child, wish)| (child as _, wish))),
                _ => asked.extend(operands(expr, wanted).into_iter().map(|(child, wish)| (child as _, Some(wish)))),
            }
        }
        ControlFlow::Continue(())
    });
    found
}

/// The operands that are wanted as something other than text.
fn operands(expr: &Expr, result: Wanted) -> Vec<(&Expr, Wanted)> {
    use BinaryOperator::*;
    match expr {
        Expr::Nested(inner) => vec![(inner, result)],
        Expr::IsNull(inner) | Expr::IsNotNull(inner) => vec![(inner, Wanted::ANYTHING)],
        Expr::IsTrue(inner) | Expr::IsNotTrue(inner) | Expr::IsFalse(inner) | Expr::IsNotFalse(inner) => {
            vec![(inner, Wanted::BOOLEAN)]
        }
        Expr::UnaryOp { op: UnaryOperator::Not, expr } => vec![(expr, Wanted::BOOLEAN)],
        Expr::UnaryOp { expr, .. } | Expr::Floor { expr, .. } | Expr::Ceil { expr, .. } => {
            vec![(expr, result.operand())]
        }
        Expr::BinaryOp { left, op, right } => match op {
            And | Or => vec![(left, Wanted::BOOLEAN), (right, Wanted::BOOLEAN)],
            Plus | Minus | Multiply | Divide | Modulo => vec![(left, result.operand()), (right, result.operand())],
            Lt | LtEq | Gt | GtEq => compared(vec![left, right], Wanted::one(EXACT)),
            Eq | NotEq => compared(vec![left, right], Wanted::TEXT),
            _ => Vec::new(),
        },
        Expr::Between { expr, low, high, .. } => compared(vec![expr, low, high], Wanted::one(EXACT)),
        Expr::InList { expr, list, .. } => compared([&**expr].into_iter().chain(list).collect(), Wanted::TEXT),
        Expr::Case { operand, conditions, else_result, .. } => {
            let tests = conditions.iter().map(|branch| &branch.condition);
            let mut wishes = match operand {
                Some(operand) => compared(tests.chain([&**operand]).collect(), Wanted::TEXT),
                None => tests.map(|test| (test, Wanted::BOOLEAN)).collect(),
            };
            let results = conditions.iter().map(|branch| &branch.result).chain(else_result.as_deref());
            wishes.extend(results.map(|branch| (branch, result)));
            wishes
        }
        _ => Vec::new(),
    }
}

/// Values that are compared take the type of a literal among them.
fn compared(exprs: Vec<&Expr>, otherwise: Wanted) -> Vec<(&Expr, Wanted)> {
    let wanted = exprs.iter().copied().find_map(literal_type).map_or(otherwise, Wanted::one);
    exprs.into_iter().map(|expr| (expr, wanted)).collect()
}

fn literal_type(expr: &Expr) -> Option<DataType> {
    match expr {
        Expr::UnaryOp { op: UnaryOperator::Minus, expr } => literal_type(expr),
        Expr::Value(literal) => match &literal.value {
            // A DOUBLE tells apart all numbers of fewer digits.
            Value::Number(digits, _) => Some(if digits.len() > 15 { EXACT } else { DataType::Double }),
            Value::Boolean(_) => Some(DataType::Boolean),
            Value::SingleQuotedString(_) => Some(DataType::String),
            _ => None,
        },
        _ => None,
    }
}

/// What a call wants of each argument. `None` marks the bare unit of `timestampAdd(DAY, ..)`, which is no field.
fn arguments(call: &Function, result: Wanted) -> impl Iterator<Item = (&Expr, Option<Wanted>)> {
    let arguments = match &call.args {
        FunctionArguments::List(list) => list.args.as_slice(),
        _ => &[],
    };
    let arguments: Vec<&Expr> = (arguments.iter())
        .filter_map(|argument| match argument {
            FunctionArg::Unnamed(FunctionArgExpr::Expr(expr)) => Some(expr),
            _ => None,
        })
        .collect();
    let function = Functions::of(Meanings::SingleStage).scalar(&call.name.to_string());
    let first_literal = arguments.iter().copied().find_map(literal_type);
    arguments.into_iter().enumerate().map(move |(index, argument)| {
        let is_unit = |function: &ScalarUDF| index == 0 && function.name().starts_with("timestamp");
        let wanted = match function.as_deref() {
            Some(function) if is_unit(function) => None,
            Some(function) => Some(argument_type(function, index, result, first_literal)),
            None => Some(Wanted::TEXT),
        };
        (argument, wanted)
    })
}

fn argument_type(function: &ScalarUDF, index: usize, result: Wanted, literal: Option<DataType>) -> Wanted {
    let element = if result.data_type == DataType::Json { DataType::String } else { result.data_type };
    let Some(param) = functions::parameter(function, index) else {
        return match function.name() {
            "coalesce" | "nullif" | "nvl" | "greatest" | "least" => result,
            "abs" | "signum" => result.operand(),
            "make_array" => Wanted::one(element),
            name if name.starts_with("array_") => Wanted { data_type: element, multi_value: true },
            _ => {
                let examples = function.signature().type_signature.get_example_types();
                let types = examples.iter().filter_map(|example| example.get(index)).collect_vec();
                match types.iter().all(|data_type| data_type.is_numeric()) && !types.is_empty() {
                    true if types.iter().all(|data_type| data_type.is_integer()) => Wanted::one(DataType::Long),
                    true => Wanted::one(DataType::Double),
                    false => Wanted::TEXT,
                }
            }
        };
    };
    Wanted::one(match param {
        Param::Long => DataType::Long,
        Param::Double => DataType::Double,
        // It cuts only an integer to a multiple.
        Param::Number if function.name() == "round" && result.is_whole() => DataType::Long,
        Param::Number | Param::Decimal => return result.operand(),
        Param::Time => DataType::Timestamp,
        Param::Text | Param::Setting => DataType::String,
        Param::Bytes => DataType::Bytes,
        Param::Boolean => DataType::Boolean,
        Param::Json => DataType::Json,
        Param::Array => {
            return Wanted {
                data_type: if result.multi_value { element } else { DataType::String },
                multi_value: true,
            };
        }
        Param::Any => literal.unwrap_or(DataType::String),
    })
}
