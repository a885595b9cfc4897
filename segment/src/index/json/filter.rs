//! Conditions on JSON documents. A row matches if one element can be picked from each array so that the whole
//! condition holds, which is Pinot's meaning.

use std::sync::Arc;

use itertools::Itertools;

use super::{JsonIndex, ROOT, path_entry, push_path};
use crate::error::{Result, SegmentError};
use crate::row_set::RowSet;

const MAX_ALTERNATIVES: usize = 1024;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum JsonStep {
    Key(String),
    /// One position, or any.
    Element(Option<u32>),
}

/// A test of a scalar's text.
#[derive(Clone)]
pub enum JsonTest {
    OneOf(Vec<String>),
    Where(Arc<dyn Fn(&str) -> bool + Send + Sync>),
}

#[derive(Clone)]
pub enum JsonCondition {
    Value(Vec<JsonStep>, JsonTest),
    All(Vec<JsonCondition>),
    Any(Vec<JsonCondition>),
    /// Holds for the rows that the filter does not match.
    Not(JsonFilter),
}

/// A path up to its last array, without positions.
type Scope = Vec<JsonStep>;
pub(super) type Part = (Scope, JsonCondition);

/// A condition as alternatives, each a list of parts that lie within one scope.
#[derive(Clone)]
pub struct JsonFilter(pub(super) Vec<Vec<Arc<Part>>>);

impl JsonFilter {
    pub fn new(condition: JsonCondition) -> Result<Self> {
        let alternatives = match (condition.scope(), condition) {
            (None, JsonCondition::Any(parts)) => {
                parts.into_iter().map(|part| Ok(Self::new(part)?.0)).flatten_ok().try_collect::<_, _, SegmentError>()?
            }
            (None, JsonCondition::All(parts)) => parts.into_iter().try_fold(vec![vec![]], |so_far, part| {
                let pairs = so_far.into_iter().cartesian_product(Self::new(part)?.0);
                Self::bounded(pairs.map(|(a, b)| [a, b].concat()).take(MAX_ALTERNATIVES + 1).collect()).map(|all| all.0)
            })?,
            (scope, condition) => vec![vec![Arc::new((scope.unwrap_or_default(), condition))]],
        };
        Self::bounded(alternatives)
    }

    fn bounded(alternatives: Vec<Vec<Arc<Part>>>) -> Result<Self> {
        match alternatives.len() {
            ..=MAX_ALTERNATIVES => Ok(Self(alternatives)),
            _ => Err(SegmentError::JsonFilterTooWide(MAX_ALTERNATIVES)),
        }
    }

    /// Which of the index's first `rows` documents match.
    pub(crate) fn matching(&self, index: &JsonIndex, rows: usize) -> RowSet {
        let search = Search { index, rows };
        let each = self.0.iter().map(|parts| search.all_below(0, parts.iter().map(|part| &**part).collect()));
        each.reduce(united).unwrap_or_else(|| RowSet::empty(rows))
    }
}

impl JsonCondition {
    /// The scope that all its paths share, if they do.
    fn scope(&self) -> Option<Scope> {
        match self {
            Self::Value(path, _) => Some(scope_of(path)),
            Self::All(parts) | Self::Any(parts) => parts.iter().map(Self::scope).all_equal_value().ok()?,
            Self::Not(_) => Some(Scope::new()),
        }
    }
}

pub(super) fn scope_of(path: &[JsonStep]) -> Scope {
    let end = path.iter().rposition(is_element).map_or(0, |last| last + 1);
    let erased = |step: &JsonStep| if is_element(step) { JsonStep::Element(None) } else { step.clone() };
    path[..end].iter().map(erased).collect()
}

pub(super) fn is_element(step: &JsonStep) -> bool {
    matches!(step, JsonStep::Element(_))
}

pub(super) fn united(mut a: RowSet, b: RowSet) -> RowSet {
    a.unite(&b);
    a
}

pub(super) fn intersected(mut a: RowSet, b: RowSet) -> RowSet {
    a.intersect(&b);
    a
}

pub(super) struct Search<'a> {
    pub index: &'a JsonIndex,
    pub rows: usize,
}

impl Search<'_> {
    /// How many owners there are in a scope of that many steps.
    fn owners(&self, depth: usize) -> usize {
        if depth == 0 { self.rows } else { self.index.parents.len() }
    }

    /// The owners, in the scope made of the first `depth` steps of every part, under which all the parts hold.
    pub(super) fn all_below(&self, depth: usize, parts: Vec<&Part>) -> RowSet {
        let next_array = |scope: &Scope| scope[depth..].iter().position(is_element).map(|at| depth + at + 1);
        let by_array = parts.into_iter().map(|part| (next_array(&part.0).map(|end| &part.0[..end]), part));
        let by_array = by_array.sorted_by_key(|(array, _)| *array).chunk_by(|(array, _)| *array);
        let mut sets = Vec::new();
        for (array, parts) in &by_array {
            let parts = parts.map(|(_, part)| part);
            let Some(array) = array else {
                sets.extend(parts.map(|(_, condition)| self.within_scope(depth, condition)));
                continue;
            };
            let elements = self.all_below(array.len(), parts.collect());
            let parents = elements.batches().flat_map(|elements| self.index.parents.gather(&elements));
            sets.push(RowSet::of(self.owners(depth), parents.map(|parent| parent as u32)));
        }
        sets.into_iter().reduce(intersected).unwrap_or_else(|| RowSet::full(self.owners(depth)))
    }

    fn within_scope(&self, depth: usize, condition: &JsonCondition) -> RowSet {
        let each = |parts: &[JsonCondition], combine: fn(RowSet, RowSet) -> RowSet| {
            parts.iter().map(|part| self.within_scope(depth, part)).reduce(combine)
        };
        let found = match condition {
            JsonCondition::Value(path, test) => self.values(self.owners(depth), path, test),
            JsonCondition::All(parts) => each(parts, intersected),
            JsonCondition::Any(parts) => each(parts, united),
            JsonCondition::Not(filter) => {
                let mut others = RowSet::full(self.rows);
                others.subtract(&filter.matching(self.index, self.rows));
                Some(others)
            }
        };
        found.unwrap_or_else(|| RowSet::empty(self.owners(depth)))
    }

    /// What the terms at a path start with, if any document has the path.
    pub(super) fn prefix_of(&self, path: &[JsonStep]) -> Option<Vec<u8>> {
        let number = path.iter().try_fold(ROOT, |parent, step| {
            let key = if let JsonStep::Key(key) = step { Some(key.as_bytes()) } else { None };
            Some(self.index.paths.find(&path_entry(parent, key))? + 1)
        })?;
        let mut prefix = Vec::new();
        push_path(number, &mut prefix);
        Some(prefix)
    }

    fn values(&self, owners: usize, path: &[JsonStep], test: &JsonTest) -> Option<RowSet> {
        let (JsonIndex { terms, postings, .. }, prefix) = (self.index, self.prefix_of(path)?);
        let ids: Vec<_> = match test {
            JsonTest::OneOf(texts) => {
                texts.iter().filter_map(|text| terms.find(&[&prefix, text.as_bytes()].concat())).collect()
            }
            JsonTest::Where(holds) => {
                let text = |id: u32| str::from_utf8(&terms.values.get(id as usize)[prefix.len()..]);
                terms.starting_with(&prefix).into_iter().filter(|&id| text(id).is_ok_and(&**holds)).collect()
            }
        };
        let found = postings.rows(&ids, owners);
        Some(match path.iter().any(|step| matches!(step, JsonStep::Element(Some(_)))) {
            true => RowSet::of(owners, found.iter().filter(|&element| self.is_placed(element, path))),
            false => found,
        })
    }

    /// Whether an element and its ancestors are at the positions that `path` names.
    pub(super) fn is_placed(&self, element: u32, path: &[JsonStep]) -> bool {
        let mut at = element as usize;
        path.iter().rev().all(|step| {
            let JsonStep::Element(wanted) = step else { return true };
            let placed = wanted.is_none_or(|wanted| self.index.positions.get(at) == i64::from(wanted));
            at = self.index.parents.get(at) as usize;
            placed
        })
    }
}
