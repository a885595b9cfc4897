//! Orders a table's transforms, types their source fields, and compiles them.

use std::sync::Arc;

use arrow::datatypes::{Field, Schema};
use gamay_spec::{Column, Table, Transform};
use itertools::Itertools;

use super::uses::{Wanted, uses};
use super::{Filter, Step, TransformError, Transforms, compile};
use crate::QueryError;
use crate::planner::parse_expression;

impl Transforms {
    pub fn plan(table: &Table) -> Result<Self, TransformError> {
        let (transforms, columns) = (&table.ingestion.transforms, &table.columns);
        if let Some(column) = transforms.iter().map(|transform| &transform.column).duplicates().next() {
            return Err(TransformError::Duplicate(column.clone()));
        }
        let mut reader = Reader { columns, transforms, source_fields: Vec::new() };
        let mut reads = Vec::new();
        for (index, transform) in transforms.iter().enumerate() {
            let wanted = reader.column(&transform.column).map_or(Wanted::TEXT, |column| (&columns[column]).into());
            reads.push(reader.read(&transform.expression, wanted, Some(index)).map_err(invalid(transform))?);
        }
        let filter = table.ingestion.filter.as_ref();
        let filter_reads = filter.map(|sql| reader.read(sql, Wanted::BOOLEAN, None));
        let filter_reads = filter_reads.transpose().map_err(TransformError::Filter)?;

        let inputs = columns.iter().chain(&reader.source_fields);
        let mut fields = inputs.map(|column| Field::new(&column.name, column.arrow_type(), true)).collect_vec();
        let mut steps = Vec::new();
        for index in in_dependency_order(transforms, &reads)? {
            let (transform, input) = (&transforms[index], Arc::new(Schema::new(fields.clone())));
            let expression = compile(&transform.expression, &input).map_err(invalid(transform))?;
            let target = reader.column(&transform.column).map(|column| (column, columns[column].clone()));
            if target.is_none() {
                // The result hides a source field of the same name.
                let hidden = fields.iter_mut().filter(|field| *field.name() == transform.column);
                hidden.for_each(|field| field.set_name(format!("{} as it came", transform.column)));
                fields.push(Field::new(&transform.column, expression.data_type().clone(), true));
            }
            let name = transform.column.clone();
            let reads_itself = reads[index].contains(&index) || table.ingestion.overriding.contains(&name);
            steps.push(Step { name, expression, input, target, reads_itself });
        }
        let input = Arc::new(Schema::new(fields));
        let reads_results = filter_reads.is_some_and(|reads| !reads.is_empty());
        let expression = filter.map(|sql| compile(sql, &input)).transpose().map_err(TransformError::Filter)?;
        let filter = expression.map(|expression| Filter { expression, input, reads_results });
        Ok(Self { column_count: columns.len(), source_fields: reader.source_fields, steps, filter })
    }
}

fn invalid(transform: &Transform) -> impl Fn(QueryError) -> TransformError {
    |cause| TransformError::Transform { column: transform.column.clone(), cause }
}

/// Sorts the names in expressions into columns, results of transforms and source fields.
struct Reader<'a> {
    columns: &'a [Column],
    transforms: &'a [Transform],
    source_fields: Vec<Column>,
}

/// The place of the name that is `wanted`, exactly or else ignoring case.
fn find<'a>(names: impl Iterator<Item = &'a String> + Clone, wanted: &str) -> Option<usize> {
    (names.clone().position(|name| name == wanted))
        .or_else(|| { names }.position(|name| name.eq_ignore_ascii_case(wanted)))
}

impl Reader<'_> {
    fn column(&self, name: &str) -> Option<usize> {
        find(self.columns.iter().map(|column| &column.name), name)
    }

    /// Notes the source fields that `sql` reads, and gives the transforms whose targets it reads.
    fn read(&mut self, sql: &str, result: Wanted, own: Option<usize>) -> Result<Vec<usize>, QueryError> {
        let mut targets = Vec::new();
        for (name, wanted) in uses(&parse_expression(sql)?, result) {
            let target = find(self.transforms.iter().map(|transform| &transform.column), &name);
            targets.extend(target);
            if self.column(&name).is_some() || target.is_some_and(|target| Some(target) != own) {
                continue;
            }
            let known = self.source_fields.iter().position(|field| field.name == name);
            let Wanted { data_type, multi_value } =
                known.map_or(wanted, |at| wanted.and((&self.source_fields[at]).into()));
            let field = Column { multi_value, ..Column::new(name, data_type) };
            match known {
                Some(known) => self.source_fields[known] = field,
                None => self.source_fields.push(field),
            }
        }
        Ok(targets)
    }
}

fn in_dependency_order(transforms: &[Transform], reads: &[Vec<usize>]) -> Result<Vec<usize>, TransformError> {
    let (mut order, mut waiting) = (Vec::new(), (0..transforms.len()).collect_vec());
    let mut is_done = vec![false; transforms.len()];
    while !waiting.is_empty() {
        let is_ready = |&index: &usize| reads[index].iter().all(|&other| other == index || is_done[other]);
        let Some(ready) = waiting.iter().position(is_ready) else {
            let names = waiting.iter().map(|&index| format!("`{}`", transforms[index].column)).join(", ");
            return Err(TransformError::Cycle(names));
        };
        is_done[waiting[ready]] = true;
        order.push(waiting.remove(ready));
    }
    Ok(order)
}
