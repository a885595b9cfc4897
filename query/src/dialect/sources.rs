//! What a `SELECT` reads from, as far as `*` and `JOIN … USING` need to know.

use std::collections::BTreeSet;
use std::mem;
use std::ops::Range;
use std::sync::Arc;

use datafusion::sql::sqlparser::ast::{
    BinaryOperator, ExceptSelectItem, Expr, Ident, Join, JoinConstraint, JoinOperator, SelectItem,
    SelectItemQualifiedWildcardKind, TableFactor, TableWithJoins, WildcardAdditionalOptions,
};
use gamay_spec::Table;
use itertools::Itertools;

use super::names::{Names, alias_of};
use super::select::OUTPUT_QUOTE;
use super::syntax::{Step, binary, call, constraint, last_part, qualified, walk};
use super::tables::Tables;
use crate::QueryError;

#[derive(Default)]
pub(super) struct Sources {
    sources: Vec<Source>,
    /// The columns that `USING` makes one, each with its value. DataFusion would take that from either side.
    shared: Vec<(Ident, Expr)>,
}

struct Source {
    name: Ident,
    /// `None` for a subquery.
    table: Option<Arc<Table>>,
    /// Its columns that are among the shared ones.
    shared: Vec<Ident>,
}

impl Sources {
    /// Also turns each `USING`, and `NATURAL` between tables, into an `ON`.
    pub fn of(from: &mut [TableWithJoins], tables: &Tables, names: &Names) -> Result<Self, QueryError> {
        let mut sources = Self::default();
        from.iter_mut().try_for_each(|chain| sources.add_chain(chain, tables, names))?;
        Ok(sources)
    }

    fn add_chain(&mut self, chain: &mut TableWithJoins, tables: &Tables, names: &Names) -> Result<(), QueryError> {
        let first = self.sources.len();
        self.add(&mut chain.relation, tables, names)?;
        for Join { relation, join_operator, .. } in &mut chain.joins {
            let right = self.sources.len();
            self.add(relation, tables, names)?;
            let (keeps_left, keeps_right) = match join_operator {
                JoinOperator::Left(_) | JoinOperator::LeftOuter(_) => (true, false),
                JoinOperator::Right(_) | JoinOperator::RightOuter(_) => (false, true),
                JoinOperator::FullOuter(_) => (true, true),
                _ => (false, false),
            };
            let Some(constraint) = constraint(join_operator) else { continue };
            if *constraint == JoinConstraint::Natural
                && let (Some(left), Some(right)) =
                    (self.columns(first..right, names), self.columns(right..self.sources.len(), names))
            {
                let common = left.into_iter().filter(|name| right.contains(name));
                *constraint = JoinConstraint::Using(common.map(|name| Ident::new(name).into()).collect());
            }
            match constraint {
                JoinConstraint::On(condition) => self.resolve_shared_columns(condition),
                JoinConstraint::Natural if keeps_left || keeps_right => {
                    return Err(QueryError::invalid("an outer join of a subquery cannot be NATURAL: write USING"));
                }
                JoinConstraint::Using(columns) => {
                    let mut equalities = Vec::new();
                    for column in columns.iter().map(last_part) {
                        let left = self.claim(column, first..right)?;
                        let right = self.claim(column, right..self.sources.len())?;
                        equalities.push(binary(left.clone(), BinaryOperator::Eq, right.clone()));
                        let value = match (keeps_left, keeps_right) {
                            (true, true) => call("coalesce", [left, right]),
                            (false, true) => right,
                            (_, false) => left,
                        };
                        self.shared.push((column.clone(), value));
                    }
                    let all =
                        equalities.into_iter().tree_reduce(|left, right| binary(left, BinaryOperator::And, right));
                    *constraint = all.map_or(JoinConstraint::None, JoinConstraint::On);
                }
                _ => {}
            }
        }
        Ok(())
    }

    fn add(&mut self, factor: &mut TableFactor, tables: &Tables, names: &Names) -> Result<(), QueryError> {
        let table = tables.referenced(factor);
        if let TableFactor::NestedJoin { table_with_joins, alias: None } = factor {
            return self.add_chain(table_with_joins, tables, names);
        }
        self.sources.extend(alias_of(factor).map(|alias| Source {
            name: alias.name.clone(),
            table,
            shared: Vec::new(),
        }));
        Ok(())
    }

    /// The columns of some sources in order of name, unless one is a subquery.
    fn columns<'a>(&self, side: Range<usize>, names: &'a Names) -> Option<BTreeSet<&'a str>> {
        let tables: Vec<_> = self.sources[side].iter().map(|source| source.table.as_ref()).collect::<Option<_>>()?;
        tables.into_iter().flat_map(|table| &table.columns).map(|column| names.spelling(&column.name)).collect()
    }

    /// The value of `column` on one side of a `USING` join.
    fn claim(&mut self, column: &Ident, side: Range<usize>) -> Result<Expr, QueryError> {
        let side = &mut self.sources[side];
        if side.iter().any(|source| source.shared.contains(column))
            && let Some(earlier) = self.shared.iter().rposition(|(name, _)| name == column)
        {
            return Ok(self.shared.remove(earlier).1);
        }
        let has_it = |table: &Arc<Table>| table.columns.iter().any(|own| own.name.eq_ignore_ascii_case(&column.value));
        let in_table = side.iter().any(|source| source.table.as_ref().is_some_and(has_it));
        let owners = side.iter_mut().filter(|source| source.table.as_ref().map_or(!in_table, has_it));
        let Ok(owner) = owners.exactly_one() else {
            let message = format!("USING needs `{column}` in just one table on each side: join with ON instead");
            return Err(QueryError::invalid(message).at(column.span));
        };
        owner.shared.push(column.clone());
        Ok(qualified(&owner.name, column))
    }

    pub fn share_columns(&self) -> bool {
        !self.shared.is_empty()
    }

    pub fn resolve_shared_columns(&self, expr: &mut Expr) {
        if self.share_columns() {
            walk(expr, |expr| {
                let Expr::Identifier(name) = expr else { return Step::Into };
                if let Some((_, value)) = self.shared.iter().find(|(shared, _)| shared == name) {
                    *expr = value.clone();
                }
                Step::Over
            });
        }
    }

    /// Makes `*` give the shared columns first and once, and leave out virtual and looked-up ones.
    pub fn expand_wildcards(&self, items: &mut Vec<SelectItem>, names: &Names) {
        let all_of = |source: &Source, options: &WildcardAdditionalOptions, shared: &[Ident]| {
            let (mut options, virtuals) = (options.clone(), names.virtual_columns().filter(|_| source.table.is_some()));
            for column in virtuals.map(Ident::new).chain(shared.iter().cloned()) {
                match &mut options.opt_except {
                    Some(except) => except.additional_elements.push(column),
                    none => *none = Some(ExceptSelectItem { first_element: column, additional_elements: Vec::new() }),
                }
            }
            SelectItem::QualifiedWildcard(
                SelectItemQualifiedWildcardKind::ObjectName(source.name.clone().into()),
                options,
            )
        };
        for item in mem::take(items) {
            match &item {
                SelectItem::Wildcard(options) if !self.sources.is_empty() => {
                    items.extend(self.shared.iter().map(|(name, value)| SelectItem::ExprWithAlias {
                        expr: value.clone(),
                        alias: Ident::with_quote(OUTPUT_QUOTE, &name.value),
                    }));
                    items.extend(self.sources.iter().map(|source| all_of(source, options, &source.shared)));
                }
                SelectItem::QualifiedWildcard(SelectItemQualifiedWildcardKind::ObjectName(table), options)
                    if let Some(source) = self.sources.iter().find(|source| source.name == *last_part(table)) =>
                {
                    items.push(all_of(source, options, &[]));
                }
                _ => items.push(item),
            }
        }
    }
}
