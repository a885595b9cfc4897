//! The scalars at a path, from just those array elements for which a filter holds.

use arrow::array::Array;
use itertools::Itertools;

use super::JsonIndexBuilder;
use super::filter::{JsonFilter, JsonStep, Part, Search, intersected, is_element, scope_of, united};
use crate::cells::Cells;
use crate::error::Result;
use crate::index::IndexBuilder;
use crate::row_set::RowSet;

/// The texts of each document's scalars, in their order. One counts if the filter holds with its elements picked.
pub fn extract_json(filter: &JsonFilter, path: &[JsonStep], documents: &dyn Array) -> Result<Vec<Vec<String>>> {
    let mut builder = JsonIndexBuilder::default();
    builder.extend(0, &Cells::from_arrow(documents)?);
    let (index, rows, scope) = (&builder.index(), documents.len(), scope_of(path));
    let (search, mut values) = (Search { index, rows }, vec![Vec::new(); rows]);
    let picked = filter.0.iter().map(|parts| search.picked(&scope, parts.iter().map(|part| &**part).collect()));
    let (Some(picked), Some(prefix)) = (picked.reduce(united), search.prefix_of(path)) else { return Ok(values) };
    let terms = index.terms.starting_with(&prefix).into_iter();
    let leaves = terms.flat_map(|term| builder.owners_of(term).into_iter().map(move |owner| (owner, term)));
    for (owner, term) in leaves.filter(|&(owner, _)| picked.contains(owner) && search.is_placed(owner, path)).sorted() {
        let arrays = scope.iter().filter(|step| is_element(step));
        let row = arrays.fold(owner as usize, |element, _| index.parents.get(element) as usize);
        values[row].push(String::from_utf8_lossy(&index.terms.values.get(term as usize)[prefix.len()..]).into_owned());
    }
    Ok(values)
}

impl Search<'_> {
    /// The owners in `scope` with which all the parts hold. The set may also have elements of other arrays.
    fn picked(&self, scope: &[JsonStep], mut parts: Vec<&Part>) -> RowSet {
        let (mut depth, mut allowed) = (0, RowSet::full(self.rows));
        for end in scope.iter().positions(is_element).map(|at| at + 1) {
            let beside = parts.extract_if(.., |part| !part.0.starts_with(&scope[..end])).collect();
            let (parents, count) = (intersected(allowed, self.all_below(depth, beside)), self.index.parents.len());
            let is_allowed = |&element: &u32| parents.contains(self.index.parents.get(element as usize) as u32);
            (depth, allowed) = (end, RowSet::of(count, (0..count as u32).filter(is_allowed)));
        }
        intersected(allowed, self.all_below(depth, parts))
    }
}
