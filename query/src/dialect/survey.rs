//! The first pass over a syntax tree: enforces the limits, balances `AND` and `OR`, and finds the tables.

use datafusion::sql::sqlparser::ast::{
    BinaryOperator, Expr, FunctionArg, FunctionArgExpr, Ident, Query, Select, SelectItem, SetExpr, TableAlias,
    TableFactor, VisitMut, VisitorMut, With,
};
use itertools::Itertools;

use super::parse::{MAX_DEPTH, too_deep};
use super::syntax::{self, Flow, binary, column_name, flow, last_part, take, visit};
use super::tables::Tables;
use crate::{ErrorCode, QueryError};

/// `SELECT`s and tables in one statement. A `WITH` query counts each time that it is used, and an `IN` subquery
/// three times.
const MAX_RELATIONS: usize = 1000;

/// Tables in one `FROM`.
const MAX_JOINED: usize = 64;

/// `tables` is `None` for a lone expression, which can read none.
pub(crate) fn survey(tree: &mut impl VisitMut, tables: Option<&mut Tables>) -> Result<(), QueryError> {
    let (common_tables, set_aside) = Default::default();
    visit(tree, &mut Survey { tables, depth: 0, relations: 0, enclosing: Vec::new(), common_tables, set_aside })
}

struct Survey<'a, 'c> {
    tables: Option<&'a mut Tables<'c>>,
    depth: usize,
    relations: usize,
    /// For each enclosing expression: its operator if it is a link of a balanced chain, and the relations before it.
    enclosing: Vec<(Option<BinaryOperator>, usize)>,
    /// The `WITH` queries in scope, and the relations that each stands for.
    common_tables: Vec<(String, usize)>,
    /// Each enclosing query's `WITH`, taken out once visited.
    set_aside: Vec<Option<With>>,
}

impl Survey<'_, '_> {
    fn descend(&mut self) -> Flow {
        self.depth += 1;
        if self.depth > MAX_DEPTH { Flow::Break(too_deep()) } else { Flow::Continue(()) }
    }

    fn count(&mut self, relations: usize) -> Result<(), QueryError> {
        self.relations += relations;
        if self.relations > MAX_RELATIONS {
            let message = format!("the SQL has more than {MAX_RELATIONS} SELECTs and tables: split it");
            return Err(QueryError::new(ErrorCode::Parse, message));
        }
        Ok(())
    }

    fn resolve(&mut self, factor: &mut TableFactor) -> Result<(), QueryError> {
        let (name, alias) = match factor {
            TableFactor::Table { name, alias, args: None, sample: None, .. } => (name, alias),
            TableFactor::Derived { alias, .. } => {
                alias.get_or_insert_with(|| syntax::alias(format!("$subquery{}", self.relations)));
                return Ok(());
            }
            TableFactor::NestedJoin { .. } => return Ok(()),
            TableFactor::Table { name, alias, args: Some(args), with_ordinality, .. }
                if last_part(name).value.eq_ignore_ascii_case("unnest") =>
            {
                let alias = alias.take().unwrap_or_else(|| syntax::alias(format!("$unnest{}", self.relations)));
                *factor = unnest(std::mem::take(&mut args.args), alias, *with_ordinality)?;
                return self.count(1);
            }
            _ => return Err(QueryError::invalid("FROM takes only tables, subqueries and UNNEST")),
        };
        let last = last_part(name).clone();
        let alias = alias.get_or_insert_with(|| syntax::alias(&last.value)).clone();
        let common = self.common_tables.iter().rfind(|(common, _)| common.eq_ignore_ascii_case(&last.value));
        if let Some((common, relations)) = common.filter(|_| name.0.len() == 1) {
            *name = Ident::new(common).into();
            return self.count(*relations);
        }
        let parts = name.0.iter().filter_map(|part| part.as_ident()).map(|part| &part.value).join(".");
        let tables = self.tables.as_mut().expect("a lone expression has no FROM");
        let table =
            tables.find(parts.strip_prefix("default.").unwrap_or(&parts)).map_err(|error| error.at(last.span))?;
        tables.needs_all_columns |= !alias.columns.is_empty();
        *factor = tables.reference(table, None, alias);
        self.count(1)
    }
}

impl VisitorMut for Survey<'_, '_> {
    type Break = QueryError;

    fn pre_visit_query(&mut self, query: &mut Query) -> Flow {
        if self.tables.is_none() {
            return Flow::Break(QueryError::invalid("an expression cannot have a subquery"));
        }
        self.descend()?;
        flow(only_reads(&query.body))?;
        // Each WITH query sees only the ones before it.
        let mut with = query.with.take();
        for common in with.iter_mut().flat_map(|with| &mut with.cte_tables) {
            let before = self.relations;
            common.query.visit(self)?;
            common.alias.name.value.make_ascii_lowercase();
            self.common_tables.push((common.alias.name.value.clone(), self.relations - before));
        }
        self.set_aside.push(with);
        Flow::Continue(())
    }

    fn post_visit_query(&mut self, query: &mut Query) -> Flow {
        self.depth -= 1;
        query.with = self.set_aside.pop().flatten();
        let defined = query.with.as_ref().map_or(0, |with| with.cte_tables.len());
        self.common_tables.truncate(self.common_tables.len() - defined);
        Flow::Continue(())
    }

    fn pre_visit_select(&mut self, select: &mut Select) -> Flow {
        let joins = || select.from.iter().flat_map(|from| &from.joins);
        if select.from.len() + joins().count() > MAX_JOINED {
            return Flow::Break(QueryError::invalid(format!("one FROM can join at most {MAX_JOINED} tables")));
        }
        if let Some(tables) = &mut self.tables {
            let wildcard = |item| matches!(item, &SelectItem::Wildcard(_) | &SelectItem::QualifiedWildcard(..));
            tables.needs_all_columns |= select.projection.iter().any(wildcard);
        }
        flow(self.count(1))
    }

    fn pre_visit_table_factor(&mut self, factor: &mut TableFactor) -> Flow {
        self.descend()?;
        flow(self.resolve(factor))
    }

    fn post_visit_table_factor(&mut self, _: &mut TableFactor) -> Flow {
        self.depth -= 1;
        Flow::Continue(())
    }

    fn pre_visit_expr(&mut self, expr: &mut Expr) -> Flow {
        let chain = match expr {
            Expr::BinaryOp { op: op @ (BinaryOperator::And | BinaryOperator::Or), .. } => Some(op.clone()),
            _ => None,
        };
        if let Some(op) = &chain
            && self.enclosing.last().is_none_or(|(outer, _)| *outer != chain)
        {
            *expr = balanced(links(take(expr), op), op);
        }
        self.enclosing.push((chain, self.relations));
        self.descend()
    }

    fn post_visit_expr(&mut self, expr: &mut Expr) -> Flow {
        self.depth -= 1;
        match (self.enclosing.pop(), expr) {
            (_, Expr::InSubquery { expr, .. }) if matches!(**expr, Expr::Tuple(_)) => {
                let message =
                    "not supported: `(a, b) IN (SELECT …)`; write `EXISTS (SELECT 1 … WHERE x = a AND y = b)`";
                flow(Err(QueryError::new(ErrorCode::Planning, message)))
            }
            // Getting NULLs right can take three copies of the subquery.
            (Some((_, before)), Expr::InSubquery { .. }) => flow(self.count(2 * (self.relations - before))),
            _ => Flow::Continue(()),
        }
    }
}

fn unnest(args: Vec<FunctionArg>, alias: TableAlias, with_ordinality: bool) -> Result<TableFactor, QueryError> {
    let array = |arg| match arg {
        FunctionArg::Unnamed(FunctionArgExpr::Expr(array)) => Ok(array),
        _ => Err(QueryError::invalid("UNNEST takes arrays")),
    };
    let array_exprs = args.into_iter().map(array).try_collect()?;
    Ok(TableFactor::UNNEST {
        alias: Some(alias),
        array_exprs,
        with_offset: false,
        with_offset_alias: None,
        with_ordinality,
    })
}

fn only_reads(body: &SetExpr) -> Result<(), QueryError> {
    let mut pending = vec![body];
    while let Some(body) = pending.pop() {
        match body {
            SetExpr::SetOperation { left, right, .. } => pending.extend([&**right, &**left]),
            SetExpr::Select(select) if select.into.is_none() => {}
            SetExpr::Query(_) | SetExpr::Values(_) => {}
            _ => return Err(QueryError::new(ErrorCode::Parse, "only SELECT can run here, and it cannot write")),
        }
    }
    Ok(())
}

/// The operands of a chain, in order. Runs of `x = 1 OR x = 2` become one `IN`.
fn links(chain: Expr, op: &BinaryOperator) -> Vec<Expr> {
    let (mut pending, mut links) = (vec![chain], Vec::new());
    while let Some(expr) = pending.pop() {
        match expr {
            Expr::BinaryOp { left, op: inner, right } if inner == *op => pending.extend([*right, *left]),
            Expr::Nested(inner) if matches!(*inner, Expr::Nested(_)) || is_link(&inner, op) => pending.push(*inner),
            other => links.push(other),
        }
    }
    if *op == BinaryOperator::And { links } else { links.into_iter().coalesce(merge_alternatives).collect() }
}

fn is_link(expr: &Expr, chain: &BinaryOperator) -> bool {
    matches!(expr, Expr::BinaryOp { op, .. } if op == chain || *op == BinaryOperator::Eq)
}

#[allow(clippy::result_large_err, reason = "the shape that `coalesce` takes")]
fn merge_alternatives(mut first: Expr, mut second: Expr) -> Result<Expr, (Expr, Expr)> {
    if let Expr::BinaryOp { left: column, op: BinaryOperator::Eq, right: value } = &mut second
        && column_name(column).is_some()
        && matches!(**value, Expr::Value(_))
    {
        match &mut first {
            Expr::InList { expr, list, negated: false } if expr == column => {
                list.push(take(value));
                return Ok(first);
            }
            Expr::BinaryOp { left, op: BinaryOperator::Eq, right }
                if left == column && matches!(**right, Expr::Value(_)) =>
            {
                return Ok(Expr::InList { expr: left.clone(), list: vec![take(right), take(value)], negated: false });
            }
            _ => {}
        }
    }
    Err((first, second))
}

fn balanced(links: Vec<Expr>, op: &BinaryOperator) -> Expr {
    links.into_iter().tree_reduce(|left, right| binary(left, op.clone(), right)).expect("a chain has operands")
}
