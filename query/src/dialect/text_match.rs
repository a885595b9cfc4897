//! Writes a column's text options into each `TEXT_MATCH` on it, so that the call alone says what it means.

use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion::common::{Column, Result, ScalarValue, plan_err};
use datafusion::logical_expr::{Expr, ScalarUDF, lit};
use gamay_spec::Table;
use itertools::Itertools;

use super::typed::Scope;

impl Scope<'_> {
    pub fn text_match(&self, function: Arc<ScalarUDF>, mut args: Vec<Expr>) -> Result<Expr> {
        if !(2..=3).contains(&args.len()) {
            return plan_err!("TEXT_MATCH takes a column, a query, and optionally options");
        }
        let configured = args[0].try_as_col().map_or(Ok(String::new()), |column| self.text_options(column))?;
        let query = self.folded(args.remove(1))?.to(&DataType::Utf8)?;
        let given = if args.len() > 1 { self.folded(args.remove(1))?.to(&DataType::Utf8)? } else { lit("") };
        let Some(given) = given.as_literal().and_then(ScalarValue::try_as_str).flatten() else {
            return plan_err!("TEXT_MATCH takes its options as a literal");
        };
        // Of two values for one key, the later counts.
        let options = [configured.as_str(), given].iter().filter(|options| !options.is_empty()).join(",");
        let options = (!options.is_empty()).then(|| lit(options));
        Ok(function.call([self.text_subject(args.remove(0))?.0, query].into_iter().chain(options).collect()))
    }

    fn text_options(&self, column: &Column) -> Result<String> {
        let options_in = |table: &Arc<Table>| {
            let indexing = &table.columns.iter().find(|known| known.name == column.name)?.indexing;
            Some(indexing.text.as_ref().map(ToString::to_string).unwrap_or_default())
        };
        let (tables, relation) = (&self.rules.tables, column.relation.as_ref());
        let named = tables.iter().find(|table| relation.is_some_and(|it| it.table().eq_ignore_ascii_case(&table.name)));
        match named.map_or(&tables[..], std::slice::from_ref).iter().filter_map(options_in).dedup().at_most_one() {
            Ok(options) => Ok(options.unwrap_or_default()),
            Err(_) => plan_err!(
                "the tables have different text options for `{0}`; write it as `table.{0}`, with no alias for the table",
                column.name
            ),
        }
    }
}
