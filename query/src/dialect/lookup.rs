//! `lookUp('table', 'column', 'key', value)`, as a left join with the table.

use datafusion::sql::sqlparser::ast::{BinaryOperator, Expr, Ident, Join, JoinConstraint, JoinOperator};
use itertools::Itertools;

use super::syntax::{Step, alias, arguments, binary, is_named, qualified, take, walk};
use super::tables::{Tables, lookup_column};
use crate::{ErrorCode, QueryError};

fn lookup_table(number: usize) -> String {
    format!("$dimension{number}")
}

fn looked_up(number: usize, place: usize) -> Expr {
    qualified(&Ident::new(lookup_table(number)), &Ident::new(lookup_column(place)))
}

/// Replaces a call with the column that its join brings. `calls` holds the arguments of each distinct call, inner calls first.
pub(super) fn extract_lookup(expr: &mut Expr, calls: &mut Vec<Vec<Expr>>) -> Step {
    let Expr::Function(function) = expr else { return Step::Into };
    if !is_named(function, "lookup") {
        return Step::Into;
    }
    let mut args = arguments(function).into_iter().map(take).collect_vec();
    args.iter_mut().for_each(|arg| walk(arg, |arg| extract_lookup(arg, calls)));
    let number = calls.iter().position(|call| *call == args).unwrap_or_else(|| {
        calls.push(args);
        calls.len() - 1
    });
    *expr = looked_up(number, 0);
    Step::Over
}

pub(super) fn lookup_join(args: Vec<Expr>, number: usize, tables: &mut Tables) -> Result<Join, QueryError> {
    let usage = || QueryError::invalid("write lookUp('dimensionTable', 'column', 'keyColumn', key, ...)");
    let text = |arg: &Expr| match arg {
        Expr::Value(literal) => literal.value.clone().into_string().ok_or_else(usage),
        _ => Err(usage()),
    };
    if args.len() < 4 || args.len() % 2 == 1 {
        return Err(usage());
    }
    let table = tables.find(&text(&args[0])?)?;
    let spec = tables.spec(table);
    let column = |arg: &Expr| {
        let (name, known) = (text(arg)?, spec.columns.iter().map(|column| &column.name));
        let found = known.clone().position(|column| column.eq_ignore_ascii_case(&name));
        found.ok_or_else(|| QueryError::unknown(ErrorCode::UnknownColumn, "column", &name, known))
    };
    let columns: Vec<_> = [&args[1]].into_iter().chain(args[2..].iter().step_by(2)).map(column).try_collect()?;
    // Any other join could repeat rows.
    let keys_are_unique = spec.is_dimension_table || matches!(spec.mode, gamay_spec::Mode::Upsert(_));
    if !keys_are_unique || !columns[1..].iter().sorted().eq(spec.primary_key.iter().sorted()) {
        let name = &spec.name;
        return Err(QueryError::invalid(format!(
            "lookUp needs `{name}` to be a dimension or upsert table, and takes its primary key: use a JOIN otherwise"
        )));
    }
    let keys = args.into_iter().skip(3).step_by(2).enumerate();
    let matches = keys.map(|(at, key)| binary(looked_up(number, at + 1), BinaryOperator::Eq, key));
    let on = matches.reduce(|left, right| binary(left, BinaryOperator::And, right)).ok_or_else(usage)?;
    let relation = tables.reference(table, Some(columns), alias(lookup_table(number)));
    Ok(Join { relation, global: false, join_operator: JoinOperator::Left(JoinConstraint::On(on)) })
}
