//! Rewrites one `SELECT`: above all, how its clauses refer to each other.

use std::collections::HashSet;
use std::mem;

use datafusion::sql::sqlparser::ast::{
    BinaryOperator, Distinct, Expr, GroupByExpr, Ident, Join, OrderByExpr, Select, SelectItem, Value,
};

use super::lookup::{extract_lookup, lookup_join};
use super::names::Names;
use super::sources::Sources;
use super::syntax::{Step, binary, call, column_name, last_part, number, take, walk};
use super::tables::Tables;
use super::typed::Hook;
use crate::functions::Functions;
use crate::{ErrorCode, QueryError};

/// A quote that SQL cannot have. It marks a name as that of an output, not of a column in `FROM`.
pub(super) const OUTPUT_QUOTE: char = '[';

/// The expression nodes that replacing aliases may add to one `SELECT`.
const MAX_EXPANSION: usize = 200_000;

/// A select item that is no wildcard.
struct Item {
    expr: Expr,
    /// What other clauses may call it.
    name: Option<String>,
    /// What the plan calls it. No two are the same.
    output: String,
    /// From 1. Unknown after a wildcard.
    position: Option<usize>,
}

pub(super) struct SelectRewrite<'a> {
    pub select: &'a mut Select,
    pub order_by: &'a mut [OrderByExpr],
    pub functions: &'static Functions,
    pub names: &'a Names,
}

impl SelectRewrite<'_> {
    /// The outputs of the `outermost` select are named apart from the plan, so the plan may call them anything.
    pub fn run(mut self, outermost: bool, tables: &mut Tables) -> Result<(), QueryError> {
        let sources = Sources::of(&mut self.select.from, tables, self.names)?;
        let lookups = self.extract_lookups(tables)?;
        let hides_columns = !lookups.is_empty() || self.names.virtual_columns().next().is_some();
        match self.select.from.last_mut() {
            Some(from) => from.joins.extend(lookups),
            None if lookups.is_empty() => {}
            None => return Err(QueryError::invalid("lookUp needs a query with a FROM")),
        }
        self.normalize_grouping();
        let items = self.name_items(outermost);
        self.resolve_aliases(&items)?;
        self.each_expression(|expr| sources.resolve_shared_columns(expr));
        self.mark_keys();
        self.mark_shadowed_columns(&items);
        if hides_columns || sources.share_columns() {
            sources.expand_wildcards(&mut self.select.projection, self.names);
        }
        Ok(())
    }

    /// `GROUP BY (a, b)` is `GROUP BY a, b`, and `HAVING` alone makes one group of all rows.
    fn normalize_grouping(&mut self) {
        let GroupByExpr::Expressions(keys, _) = &mut self.select.group_by else { return };
        let flat = |key| if let Expr::Tuple(keys) = key { keys } else { vec![key] };
        *keys = mem::take(keys).into_iter().flat_map(flat).collect();
        if let Some(having) = self.select.having.as_mut().filter(|_| keys.is_empty()) {
            let aggregates = binary(call("count", [number(1)]), BinaryOperator::GtEq, number(0));
            *having = binary(take(having), BinaryOperator::And, aggregates);
        }
    }

    /// Gives every item an alias of its own. The items are returned only if another clause could refer to them.
    fn name_items(&mut self, outermost: bool) -> Vec<Item> {
        let referred_to = self.later_clauses().next().is_some();
        let projection = &mut self.select.projection;
        let first_wildcard = projection.iter_mut().position(|item| item_expr(item).is_none());
        let (mut items, mut taken) = (Vec::new(), HashSet::new());
        for (at, item) in projection.iter_mut().enumerate() {
            let written = match item {
                SelectItem::ExprWithAlias { alias, .. } => Some(mem::take(&mut alias.value)),
                _ => None,
            };
            let Some(expr) = item_expr(item).map(take) else { continue };
            let may_clash = outermost && (written.is_some() || first_wildcard.is_some());
            let name = written.or_else(|| column_name(&expr).map(|column| column.value.clone()));
            let output = name.clone().filter(|name| !may_clash && taken.insert(name.clone()));
            let output = output.unwrap_or_else(|| format!("EXPR${at}"));
            if referred_to {
                let position = first_wildcard.is_none_or(|wildcard| at < wildcard).then_some(at + 1);
                items.push(Item { expr: expr.clone(), name, output: output.clone(), position });
            }
            *item = SelectItem::ExprWithAlias { expr, alias: Ident::new(output) };
        }
        items
    }

    /// Leaves `GROUP BY` and `HAVING` in terms of the columns in `FROM`, and `ORDER BY` in terms of outputs if it can.
    fn resolve_aliases(&mut self, items: &[Item]) -> Result<(), QueryError> {
        let mut aliases = Aliases { items, functions: self.functions, names: self.names, expansion: 0 };
        for key in group_keys(&mut self.select.group_by) {
            aliases.resolve_group_key(key);
        }
        for condition in self.select.having.iter_mut().chain(&mut self.select.qualify) {
            aliases.expand(condition, false);
        }
        for key in self.order_by.iter_mut() {
            aliases.resolve_sort_key(&mut key.expr);
        }
        if aliases.expansion > MAX_EXPANSION {
            return Err(QueryError::new(ErrorCode::Parse, "the SQL repeats too many large aliases: use a subquery"));
        }
        Ok(())
    }

    /// Grouping by a multi-value expression goes by element, and so does `DISTINCT`.
    fn mark_keys(&mut self) {
        let functions = self.functions;
        let mut keys = Vec::new();
        for key in group_keys(&mut self.select.group_by) {
            each_key(key, &mut |key| {
                if !matches!(key, Expr::Value(_)) {
                    keys.push(key.clone());
                    Hook::Element.wrap(key);
                }
            });
        }
        let Select { projection, having, qualify, distinct, .. } = self.select;
        if !keys.is_empty() {
            let sort_keys = self.order_by.iter_mut().map(|key| &mut key.expr);
            for expr in projection.iter_mut().filter_map(item_expr).chain(having).chain(qualify).chain(sort_keys) {
                walk(expr, |expr| {
                    if keys.iter().any(|key| same(key, expr)) {
                        Hook::Element.wrap(expr);
                        return Step::Over;
                    }
                    if is_aggregate(expr, functions) { Step::Over } else { Step::Into }
                });
            }
        }
        if *distinct == Some(Distinct::Distinct) {
            projection.iter_mut().filter_map(item_expr).for_each(|expr| Hook::Element.wrap(expr));
        }
    }

    /// In `SUM(n) AS n … HAVING SUM(n) > 1`, DataFusion would take the last `n` for the alias.
    fn mark_shadowed_columns(&mut self, items: &[Item]) {
        for clause in self.later_clauses() {
            walk(clause, |expr| match expr {
                Expr::Identifier(name) if name.quote_style.is_none() => {
                    if items.iter().any(|item| item.output == name.value) {
                        Hook::Source.wrap(expr);
                    }
                    Step::Over
                }
                _ => Step::Into,
            });
        }
    }

    /// The clauses that can refer to select items.
    fn later_clauses(&mut self) -> impl Iterator<Item = &mut Expr> {
        let Select { group_by, having, qualify, .. } = self.select;
        group_keys(group_by)
            .iter_mut()
            .chain(having)
            .chain(qualify)
            .chain(self.order_by.iter_mut().map(|key| &mut key.expr))
    }

    fn each_expression(&mut self, mut action: impl FnMut(&mut Expr)) {
        let Select { projection, selection, .. } = self.select;
        projection.iter_mut().filter_map(item_expr).chain(selection).for_each(&mut action);
        self.later_clauses().for_each(action);
    }

    /// Replaces each `lookUp` with a column, and returns the joins that bring those columns.
    fn extract_lookups(&mut self, tables: &mut Tables) -> Result<Vec<Join>, QueryError> {
        let mut calls = Vec::new();
        self.each_expression(|expr| walk(expr, |expr| extract_lookup(expr, &mut calls)));
        calls.into_iter().enumerate().map(|(number, call)| lookup_join(call, number, tables)).collect()
    }
}

struct Aliases<'a> {
    items: &'a [Item],
    functions: &'static Functions,
    names: &'a Names,
    /// Expression nodes added so far. Nothing more is added past [`MAX_EXPANSION`].
    expansion: usize,
}

impl<'a> Aliases<'a> {
    fn named(&self, expr: &Expr) -> Option<&'a Item> {
        let Expr::Identifier(name) = expr else { return None };
        self.items.iter().find(|item| item.name.as_ref() == Some(&name.value))
    }

    fn repeated(&self, expr: &Expr) -> Option<&'a Item> {
        self.items.iter().find(|item| !matches!(expr, Expr::Value(_)) && item.expr == *expr)
    }

    fn substitute(&mut self, expr: &mut Expr, item: &Item) {
        if self.expansion <= MAX_EXPANSION {
            *expr = item.expr.clone();
            self.expansion += count(expr, |_| true);
        }
    }

    fn resolve_group_key(&mut self, key: &mut Expr) {
        let numbered = match key {
            Expr::Value(literal) if let Value::Number(digits, _) = &literal.value => {
                self.items.iter().find(|item| item.position.is_some() && item.position == digits.parse().ok())
            }
            _ => None,
        };
        match numbered.or_else(|| self.named(key)) {
            // A whole number in its place would be read as a position.
            Some(Item { expr: Expr::Value(_) | Expr::UnaryOp { .. }, position: Some(position), .. })
                if count(&mut self.items[position - 1].expr.clone(), |expr| column_name(expr).is_some()) == 0 =>
            {
                *key = number(position);
            }
            Some(item) if count(&mut item.expr.clone(), |expr| is_aggregate(expr, self.functions)) == 0 => {
                self.substitute(key, item);
            }
            _ => self.expand(key, true),
        }
    }

    /// Replaces aliases with what they stand for. With `columns_first`, a table's column hides an alias of its name.
    fn expand(&mut self, expr: &mut Expr, columns_first: bool) {
        walk(expr, |expr| {
            if let Some(item) = self.named(expr) {
                if !(columns_first && item.name.as_ref().is_some_and(|name| self.names.column(name).is_some())) {
                    self.substitute(expr, item);
                }
                return Step::Over;
            }
            if self.repeated(expr).is_some() || is_aggregate(expr, self.functions) { Step::Over } else { Step::Into }
        });
    }

    fn resolve_sort_key(&mut self, key: &mut Expr) {
        if let Some(position) = self.named(key).or_else(|| self.repeated(key)).and_then(|item| item.position) {
            *key = number(position);
            return;
        }
        walk(key, |expr| {
            match self.named(expr).or_else(|| self.repeated(expr)) {
                Some(item) if column_name(&item.expr).is_some_and(|column| column.value == item.output) => {
                    self.substitute(expr, item);
                }
                Some(item) => *expr = Expr::Identifier(Ident::with_quote(OUTPUT_QUOTE, &item.output)),
                None if is_aggregate(expr, self.functions) => {}
                None => return Step::Into,
            }
            Step::Over
        });
    }
}

fn item_expr(item: &mut SelectItem) -> Option<&mut Expr> {
    match item {
        SelectItem::UnnamedExpr(expr) | SelectItem::ExprWithAlias { expr, .. } => Some(expr),
        _ => None,
    }
}

fn group_keys(group_by: &mut GroupByExpr) -> &mut [Expr] {
    match group_by {
        GroupByExpr::Expressions(keys, _) => keys,
        GroupByExpr::All(_) => &mut [],
    }
}

fn each_key(key: &mut Expr, action: &mut impl FnMut(&mut Expr)) {
    match key {
        Expr::Rollup(sets) | Expr::Cube(sets) | Expr::GroupingSets(sets) => sets.iter_mut().flatten().for_each(action),
        key => action(key),
    }
}

fn count(expr: &mut Expr, counts: impl Fn(&Expr) -> bool) -> usize {
    let mut total = 0;
    walk(expr, |expr| {
        total += usize::from(counts(expr));
        Step::Into
    });
    total
}

/// Equality that takes `t.a` for `a`.
fn same(left: &Expr, right: &Expr) -> bool {
    match (left, right) {
        (Expr::Identifier(name), Expr::CompoundIdentifier(parts))
        | (Expr::CompoundIdentifier(parts), Expr::Identifier(name)) => parts.last() == Some(name),
        _ => left == right,
    }
}

fn is_aggregate(expr: &Expr, functions: &Functions) -> bool {
    matches!(expr, Expr::Function(call) if call.over.is_none() && functions.aggregate(&last_part(&call.name).value).is_some())
}
