//! Makes names ignore case, by giving each one spelling throughout a statement.
//!
//! A column is spelt as in the first table that has it, and any other name as it is first written. Tables and their
//! aliases are in lower case.

use std::collections::HashMap;

use arrow::datatypes::SchemaRef;
use datafusion::sql::sqlparser::ast::{
    Expr, FunctionArguments, Ident, JoinConstraint, ObjectName, Query, Select, SelectItem,
    SelectItemQualifiedWildcardKind, TableAlias, TableFactor, TableWithJoins, VisitMut, VisitorMut,
    WildcardAdditionalOptions,
};
use datafusion::sql::sqlparser::tokenizer::Span;
use gamay_spec::split_truncated_name;
use itertools::Itertools;

use super::syntax::{Flow, arguments, call, constraint, is_named, last_part, take, text, visit};
use crate::scan::VIRTUAL_COLUMNS;
use crate::{ErrorCode, QueryError};

pub(crate) struct Names {
    schemas: Vec<SchemaRef>,
    /// By lower-case name: its spelling, and where it is first written.
    mentioned: HashMap<String, (String, Span), foldhash::fast::RandomState>,
}

impl Names {
    pub fn new(schemas: Vec<SchemaRef>) -> Self {
        Self { schemas, mentioned: HashMap::default() }
    }

    pub fn respell(&mut self, tree: &mut impl VisitMut) -> Result<(), QueryError> {
        visit(tree, self)
    }

    fn columns(&self) -> impl Iterator<Item = &str> {
        self.schemas.iter().flat_map(|schema| schema.fields()).map(|field| field.name().as_str())
    }

    /// How the schemas spell the column.
    pub(super) fn column(&self, name: &str) -> Option<&str> {
        let matches = self.columns().filter(|column| column.eq_ignore_ascii_case(name));
        matches.min_by_key(|&column| column != name)
    }

    /// `None` if the statement never mentions the name.
    pub(super) fn spelling(&self, name: &str) -> Option<&str> {
        let mentioned = match name.bytes().any(|letter| letter.is_ascii_uppercase()) {
            true => self.mentioned.get(&name.to_ascii_lowercase()),
            false => self.mentioned.get(name),
        };
        mentioned.map(|(spelling, _)| spelling.as_str())
    }

    /// The virtual columns that the statement mentions.
    pub(super) fn virtual_columns(&self) -> impl Iterator<Item = &str> {
        VIRTUAL_COLUMNS.into_iter().filter_map(|(name, _)| self.spelling(name))
    }

    pub fn unknown_column(&self, qualifier: Option<&str>, name: &str) -> QueryError {
        let error = match qualifier.filter(|_| self.column(name).is_some()) {
            Some(table) => QueryError::new(ErrorCode::UnknownColumn, format!("unknown column `{table}.{name}`")),
            None => {
                let aliases = self.mentioned.values().map(|(spelling, _)| spelling.as_str());
                QueryError::unknown(ErrorCode::UnknownColumn, "column", name, self.columns().chain(aliases))
            }
        };
        error.at(self.mentioned.get(&name.to_ascii_lowercase()).map_or(Span::empty(), |(_, span)| *span))
    }

    fn spell(&mut self, name: &mut Ident) {
        name.quote_style = None;
        match self.spelling(&name.value) {
            Some(spelling) => spelling.clone_into(&mut name.value),
            None => {
                self.column(&name.value).into_iter().for_each(|spelling| spelling.clone_into(&mut name.value));
                self.mentioned.insert(name.value.to_ascii_lowercase(), (name.value.clone(), name.span));
            }
        }
    }

    fn spell_alias(&mut self, alias: &mut TableAlias) {
        alias.name = qualifier(&alias.name);
        alias.columns.iter_mut().for_each(|column| self.spell(&mut column.name));
    }

    fn spell_exceptions(&mut self, wildcard: &mut WildcardAdditionalOptions) {
        if let Some(except) = &mut wildcard.opt_except {
            self.spell(&mut except.first_element);
            except.additional_elements.iter_mut().for_each(|name| self.spell(name));
        }
    }

    fn spell_join_columns(&mut self, from: &mut TableWithJoins) {
        for join in &mut from.joins {
            match constraint(&mut join.join_operator) {
                Some(JoinConstraint::Using(columns)) => {
                    for column in columns {
                        let mut name = last_part(column).clone();
                        self.spell(&mut name);
                        *column = name.into();
                    }
                }
                // It may use any column.
                Some(JoinConstraint::Natural) => {
                    let own = self.columns().filter(|name| !name.starts_with('$')).map(Ident::new).collect_vec();
                    own.into_iter().for_each(|mut name| self.spell(&mut name));
                }
                _ => {}
            }
        }
    }

    /// What a name such as `$ts$DAY` stands for, unless a column is called that.
    fn truncation(&self, expr: &Expr) -> Option<Expr> {
        let (name, table) = match expr {
            Expr::Identifier(name) => (name, &[][..]),
            Expr::CompoundIdentifier(parts) => parts.split_last()?,
            _ => return None,
        };
        let (time, unit) = split_truncated_name(&name.value).filter(|_| self.column(&name.value).is_none())?;
        let time = Ident::with_span(name.span, self.column(time)?);
        let time = match table {
            [] => Expr::Identifier(time),
            table => Expr::CompoundIdentifier([table, &[time]].concat()),
        };
        Some(call("timestamptrunc", [text(unit.to_ascii_lowercase()), time]))
    }

    /// `a.b` is the column of that name if there is one, and otherwise column `b` of table `a`.
    fn spell_compound(&mut self, parts: &[Ident]) -> Expr {
        let mut whole = Ident::with_span(parts[0].span, parts.iter().map(|part| &part.value).join("."));
        match parts {
            [.., table, column] if self.column(&whole.value).is_none() => {
                let mut column = column.clone();
                self.spell(&mut column);
                Expr::CompoundIdentifier(vec![qualifier(table), column])
            }
            _ => {
                self.spell(&mut whole);
                Expr::Identifier(whole)
            }
        }
    }
}

/// `arrayToMV` asks for what multi-value columns do here anyway.
fn redundant_wrapper(expr: &mut Expr) -> Option<&mut Expr> {
    match expr {
        Expr::Nested(inner) => Some(inner),
        Expr::Function(function) if is_named(function, "arraytomv") => {
            arguments(function).into_iter().exactly_one().ok()
        }
        _ => None,
    }
}

fn qualifier(name: &Ident) -> Ident {
    Ident::with_span(name.span, name.value.to_ascii_lowercase())
}

impl VisitorMut for Names {
    type Break = QueryError;

    fn pre_visit_query(&mut self, query: &mut Query) -> Flow {
        query.with.iter_mut().flat_map(|with| &mut with.cte_tables).for_each(|cte| self.spell_alias(&mut cte.alias));
        Flow::Continue(())
    }

    fn pre_visit_select(&mut self, select: &mut Select) -> Flow {
        for item in &mut select.projection {
            match item {
                SelectItem::ExprWithAlias { alias, .. } => self.spell(alias),
                SelectItem::Wildcard(options) => self.spell_exceptions(options),
                SelectItem::QualifiedWildcard(SelectItemQualifiedWildcardKind::ObjectName(table), options) => {
                    *table = ObjectName::from(qualifier(last_part(table)));
                    self.spell_exceptions(options);
                }
                _ => {}
            }
        }
        select.from.iter_mut().for_each(|from| self.spell_join_columns(from));
        Flow::Continue(())
    }

    fn pre_visit_table_factor(&mut self, factor: &mut TableFactor) -> Flow {
        if let TableFactor::NestedJoin { table_with_joins, .. } = factor {
            self.spell_join_columns(table_with_joins);
        }
        if let Some(alias) = alias_of(factor) {
            self.spell_alias(alias);
        }
        Flow::Continue(())
    }

    /// Also drops what makes equal expressions look different: brackets, `arrayToMV` and the case of function names.
    fn pre_visit_expr(&mut self, expr: &mut Expr) -> Flow {
        while let Some(inner) = redundant_wrapper(expr) {
            *expr = take(inner);
        }
        if let Some(truncation) = self.truncation(expr) {
            *expr = truncation;
        }
        match expr {
            Expr::Identifier(name) => self.spell(name),
            Expr::CompoundIdentifier(parts) => *expr = self.spell_compound(parts),
            Expr::Function(function) => {
                function.name = qualifier(last_part(&function.name)).into();
                if is_named(function, "count")
                    && let [Expr::Function(inner)] = &arguments(function)[..]
                    && is_named(inner, "arraytomv")
                    && matches!(&function.args, FunctionArguments::List(list) if list.duplicate_treatment.is_none())
                {
                    function.name = Ident::new("countmv").into();
                }
                // `timestampAdd(DAY, ..)` names a unit, not a column.
                if ["timestampadd", "timestampdiff", "dateadd", "datediff"].iter().any(|name| is_named(function, name))
                    && let [unit, _, _] = &mut arguments(function)[..]
                    && let Expr::Identifier(Ident { value, quote_style: None, .. }) = unit
                {
                    **unit = text(value.clone());
                }
            }
            _ => {}
        }
        Flow::Continue(())
    }
}

pub(super) fn alias_of(factor: &mut TableFactor) -> Option<&mut TableAlias> {
    match factor {
        TableFactor::Table { alias, .. }
        | TableFactor::Derived { alias, .. }
        | TableFactor::NestedJoin { alias, .. }
        | TableFactor::UNNEST { alias, .. } => alias.as_mut(),
        _ => None,
    }
}
