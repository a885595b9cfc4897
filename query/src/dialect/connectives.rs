//! `AND` and `OR` between two lists of values for one subject.
//!
//! DataFusion merges such lists as sets. That forgets that a NULL subject gives NULL where no value is left, and it
//! takes a NULL or a column in a list for a value unlike any other. Those cases become calls, which it leaves alone.

use std::collections::HashSet;

use datafusion::logical_expr::expr::InList;
use datafusion::logical_expr::{BinaryExpr, Expr, Operator, binary_expr};

use super::typed::Scope;
use crate::functions::Functions;

impl Scope<'_> {
    pub fn connective(&self, left: Expr, op: Operator, right: Expr) -> Expr {
        let merges_wrongly = || {
            let is_comparison = |side: &Expr| matches!(side, Expr::BinaryExpr(side) if !side.op.is_logic_operator());
            (!is_comparison(&left) && !is_comparison(&right)).then_some(())?;
            Some(Membership::joined(&left, op, &right)?.is_wrong)
        };
        match merges_wrongly()
            .filter(|&wrongly| wrongly)
            .and_then(|_| Functions::of(self.rules.meanings).scalar(&op.to_string()))
        {
            Some(function) => function.call(vec![left, right]),
            None => binary_expr(left, op, right),
        }
    }
}

/// A condition that DataFusion can reduce to `subject [NOT] IN (items)`.
struct Membership<'a> {
    subject: &'a Expr,
    negated: bool,
    items: HashSet<&'a Expr>,
    /// Whether that would change its meaning.
    is_wrong: bool,
}

impl<'a> Membership<'a> {
    fn of(condition: &'a Expr) -> Option<Self> {
        let listed = |subject, negated, items| Some(Self { subject, negated, items, is_wrong: false });
        match condition {
            Expr::InList(InList { expr, list, negated }) => listed(expr, *negated, list.iter().collect()),
            Expr::Not(inner) => Some(Self::of(inner)?.negated_if(true)),
            Expr::BinaryExpr(BinaryExpr { left, op, right }) => match op {
                Operator::And | Operator::Or => Self::joined(left, *op, right),
                Operator::Eq | Operator::NotEq if right.as_literal().is_some() => {
                    listed(left, *op == Operator::NotEq, HashSet::from([&**right]))
                }
                _ => None,
            },
            _ => None,
        }
    }

    fn joined(left: &'a Expr, op: Operator, right: &'a Expr) -> Option<Self> {
        // `a OR b` is `NOT (NOT a AND NOT b)`.
        let is_or = op == Operator::Or;
        let (left, right) = (Self::of(left)?.negated_if(is_or), Self::of(right)?.negated_if(is_or));
        if left.subject != right.subject {
            return None;
        }
        let (mut kept, other) = if left.negated && !right.negated { (right, left) } else { (left, right) };
        if kept.negated {
            kept.items.extend(other.items);
        } else {
            let is_value = |item: &&Expr| item.as_literal().is_some_and(|value| !value.is_null());
            let are_values = kept.items.iter().chain(&other.items).all(is_value);
            kept.items.retain(|item| other.items.contains(item) != other.negated);
            kept.is_wrong = !are_values || kept.items.is_empty();
        }
        Some(kept.negated_if(is_or))
    }

    fn negated_if(self, negate: bool) -> Self {
        Self { negated: self.negated != negate, ..self }
    }
}
