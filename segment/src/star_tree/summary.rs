//! Answers a query from a segment's tree, and decides when a tree that has fallen behind is worth building again.
//!
//! Queries note what they spend on the rows that a tree lacks or has lost. Once that adds up to the cost of a new
//! tree, one is built in memory. So a table that nobody asks pays nothing, and a busy one twice the least at most.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use arrow::array::{ArrayRef, Float64Array};
use arrow::buffer::NullBuffer;
use gamay_spec::{Dimension, StarTree, Table};
use hashbrown::HashMap;
use itertools::Itertools;
use parking_lot::Mutex;

use super::cuboid::{Cuboid, as_totals};
use super::total::{Scale, Total};
use super::{Home, Tree, columns_of, section_name};
use crate::cells::Flat;
use crate::encoding::SectionReader;
use crate::error::Result;
use crate::row_set::RowSet;
use crate::segment::Segment;
use crate::snapshot::SegmentView;

// Costs count in rows scanned.
const COST_OF_SUBTRACTING: usize = 8;
const COST_OF_BUILDING: usize = 16;
/// Fewer rows than this are scanned in no time.
const LEAST_REBUILT_ROWS: usize = 4096;

/// What a query needs of a tree.
#[derive(Clone, Debug, Default)]
pub struct Question {
    /// All that its filter and its groups depend on.
    pub dimensions: Vec<Dimension>,
    pub measures: Vec<usize>,
    /// The measures whose least or greatest value it reads.
    pub extremes: Vec<usize>,
}

impl Question {
    pub fn fits(&self, tree: &StarTree) -> bool {
        self.is_answered_by(&tree.dimensions) && self.measures.iter().all(|column| tree.measures.contains(column))
    }

    fn is_answered_by<'a>(&self, dimensions: impl IntoIterator<Item = &'a Dimension> + Clone) -> bool {
        self.dimensions.iter().all(|&wanted| dimensions.clone().into_iter().any(|had| had.determines(wanted)))
    }
}

/// One of the table's trees in one segment. The snapshots of a consuming segment share it.
#[derive(Default)]
pub(crate) struct TreeSlot {
    stored: OnceLock<Option<Arc<Tree>>>,
    rebuilt: Mutex<Option<Arc<Tree>>>,
    wasted: AtomicUsize,
}

impl TreeSlot {
    pub fn for_table(table: &Table) -> Arc<[Self]> {
        table.star_trees.iter().map(|_| Self::default()).collect()
    }
}

impl Segment {
    /// Whether its file has other trees than the table now asks for.
    pub(crate) fn has_other_star_trees(&self) -> bool {
        let table = &self.layout().table;
        let wanted = table.star_trees.iter().map(|spec| section_name(spec, table));
        self.file().is_some_and(|file| !wanted.sorted().eq(file.shared.iter().map(|had| had.name.clone()).sorted()))
    }

    fn stored_tree(&self, slot: &TreeSlot, spec: &StarTree) -> Result<Option<Arc<Tree>>> {
        let (Some(file), table) = (self.file(), &self.layout().table) else { return Ok(None) };
        if let Some(stored) = slot.stored.get() {
            return Ok(stored.clone());
        }
        let read = |from: &mut SectionReader| Tree::read(spec, table, self.rows(), from);
        let tree = file.shared_section(self.name(), &section_name(spec, table), read)?;
        Ok(slot.stored.get_or_init(|| tree.map(Arc::new)).clone())
    }

    fn tree_slots(&self) -> impl Iterator<Item = (&TreeSlot, &StarTree)> {
        self.trees.iter().zip(&self.layout().table.star_trees)
    }
}

/// A way to answer a question for a segment's live rows.
pub struct StarTreeRead<'a> {
    view: &'a SegmentView,
    question: &'a Question,
    slot: &'a TreeSlot,
    spec: &'a StarTree,
    tree: Arc<Tree>,
    cuboid: usize,
    /// Summed, and no longer live.
    gone: RowSet,
    /// Live, and not summed.
    rest: RowSet,
    /// In rows scanned, for all but the rows that it leaves to a scan.
    pub cost: usize,
}

impl SegmentView {
    /// The cheapest read of a tree that answers `question`, if there is one that beats a scan.
    pub fn read_star_tree<'a>(&'a self, question: &'a Question) -> Result<Option<StarTreeRead<'a>>> {
        let (segment, live, mut reads) = (&self.segment, self.live.count(), Vec::new());
        for (slot, spec) in segment.tree_slots().filter(|(_, spec)| question.fits(spec)) {
            let trees = [slot.rebuilt.lock().clone(), segment.stored_tree(slot, spec)?];
            let mut wasted = if segment.is_sealed() { 0 } else { live };
            for (age, tree) in trees.into_iter().flatten().enumerate() {
                // It may have been built from a later snapshot.
                if tree.summed.capacity() > segment.rows() {
                    wasted = 0;
                    continue;
                }
                let (gone, rest) = self.differences_from(&tree);
                let (subtracted, added) = (gone.count(), rest.count().saturating_sub(tree.skipped));
                let drift = (subtracted * COST_OF_SUBTRACTING + added).min(live);
                wasted = if age == 0 { drift } else { wasted };
                let answers = |cuboid: &Cuboid| {
                    question.is_answered_by(cuboid.dimensions.iter().map(|&place| &spec.dimensions[place]))
                };
                let cuboids = tree.cuboids.iter().positions(answers);
                let Some(cuboid) = cuboids.min_by_key(|&at| tree.cuboids[at].len()) else { continue };
                let cost = tree.cuboids[cuboid].len() + subtracted * COST_OF_SUBTRACTING;
                if cost * 2 <= tree.summed_count - subtracted {
                    reads.push(StarTreeRead { view: self, question, slot, spec, tree, cuboid, gone, rest, cost });
                    break;
                }
            }
            slot.wasted.fetch_add(wasted, Relaxed);
        }
        Ok(reads.into_iter().min_by_key(|read| read.cost + read.rest.count()))
    }

    fn differences_from(&self, tree: &Tree) -> (RowSet, RowSet) {
        if [tree.summed_count, self.live.count()] == [self.segment.rows(); 2] {
            return (RowSet::empty(0), RowSet::empty(0));
        }
        let (mut gone, mut rest) = (tree.summed.clone(), self.live_rows());
        gone.subtract(&rest);
        rest.subtract(&tree.summed);
        (gone, rest)
    }

    fn is_due(&self, slot: &TreeSlot) -> bool {
        self.live.count() >= LEAST_REBUILT_ROWS && slot.wasted.load(Relaxed) >= self.live.count() * COST_OF_BUILDING
    }

    /// Whether [`SegmentView::rebuild_star_trees`] has work to do.
    pub fn has_stale_star_tree(&self) -> bool {
        self.segment.trees.iter().any(|slot| self.is_due(slot))
    }

    /// Sums the live rows again for each tree that has cost queries as much. This takes a while.
    pub fn rebuild_star_trees(&self) -> Result<()> {
        for (slot, spec) in self.segment.tree_slots().filter(|(slot, _)| self.is_due(slot)) {
            let columns = columns_of(spec).map(|at| self.segment.column(at).map(|column| (at, column)));
            let columns: HashMap<_, _> = columns.try_collect()?;
            let table = &self.segment.layout().table;
            let tree = Tree::build(spec, table, |at| &*columns[&at], self.live_rows(), Home::Memory);
            *slot.rebuilt.lock() = Some(Arc::new(tree));
            slot.wasted.store(0, Relaxed);
        }
        Ok(())
    }
}

impl StarTreeRead<'_> {
    /// `None` if a row that has gone may have been the least or greatest of its cell, and the question needs those.
    pub fn summarise(self) -> Result<Option<Summary>> {
        let Self { view, question, slot, spec, tree, gone, rest, .. } = self;
        let places = question.measures.iter().flat_map(|column| spec.measures.iter().position(|had| had == column));
        let (whole, places) = (&tree.cuboids[self.cuboid], places.collect_vec());
        let scales = places.iter().map(|&place| tree.scales[place]).collect_vec();
        let totals = places.iter().map(|&place| whole.totals[place].clone()).collect();
        let mut cuboid = Cuboid { totals, ..whole.clone() };
        if !gone.is_empty() {
            let dimensions = whole.dimensions.iter().map(|&place| spec.dimensions[place]);
            let open = |at| view.segment.column(at);
            let keys: Vec<_> = dimensions.clone().map(|dimension| open(dimension.column)).try_collect()?;
            let values: Vec<_> = question.measures.iter().map(|&at| open(at)).try_collect()?;
            let axes = keys.iter().zip(dimensions).map(|(key, dimension)| (&**key, dimension.width)).collect_vec();
            let measures = values.iter().map(|column| &**column).zip(scales.iter().copied()).collect_vec();
            let is_exact = cuboid.subtract(&axes, &gone.batches().flatten().collect_vec(), &measures).is_some()
                && (question.measures.iter().zip(&cuboid.totals))
                    .filter(|(column, _)| question.extremes.contains(column))
                    .all(|(_, totals)| as_totals(totals).iter().all(Total::knows_extremes));
            if !is_exact {
                slot.wasted.fetch_add(view.live.count(), Relaxed);
                return Ok(None);
            }
        }
        Ok(Some(Summary { cuboid, scales, rest }))
    }
}

/// The totals of most of a segment's live rows, in cells. Each cell is known by one row, which has its dimensions.
pub struct Summary {
    cuboid: Cuboid,
    scales: Vec<Scale>,
    /// The live rows that are in no cell.
    pub rest: RowSet,
}

impl Summary {
    /// The rows of the cells that are not empty. The set ends with the last of them.
    pub fn rows(&self) -> RowSet {
        let Cuboid { rows, counts, .. } = &self.cuboid;
        let filled = rows.iter().zip(counts).filter(|(_, count)| **count > 0).map(|(&row, _)| row);
        RowSet::of(rows.last().map_or(0, |&last| last as usize + 1), filled)
    }

    /// The cells of some of [`Summary::rows`], which ascend.
    pub fn cells_of(&self, rows: &[u32]) -> Vec<usize> {
        let all = &self.cuboid.rows;
        let mut cells = all.partition_point(|row| Some(row) < rows.first())..all.len();
        rows.iter().filter_map(|&row| cells.find(|&cell| all[cell] == row)).collect()
    }

    /// How many rows are in a cell.
    pub fn count(&self, cell: usize) -> i64 {
        self.cuboid.counts[cell]
    }

    /// Of the measure at that place in the question. A cell for which `is_wanted` says no counts as empty.
    pub fn totals(&self, measure: usize, cells: &[usize], is_wanted: impl Fn(usize) -> bool) -> Totals {
        let all = as_totals(&self.cuboid.totals[measure]);
        let total = |(at, &cell): (usize, &usize)| if is_wanted(at) { all[cell] } else { Total::EMPTY };
        Totals { totals: cells.iter().enumerate().map(total).collect(), scale: self.scales[measure] }
    }
}

/// One measure in some cells. All but its counts are NULL where a cell has no value.
pub struct Totals {
    totals: Vec<Total>,
    scale: Scale,
}

impl Totals {
    pub fn counts(&self) -> impl Iterator<Item = i64> {
        self.totals.iter().map(|total| total.count)
    }

    /// For a column of integers.
    pub fn exact_sums(&self) -> impl Iterator<Item = Option<i128>> {
        self.totals.iter().map(|total| (total.count > 0).then(|| total.sum()))
    }

    pub fn double_sums(&self) -> Float64Array {
        Float64Array::new(self.totals.iter().map(|total| self.scale.double(total.sum())).collect(), self.nulls())
    }

    /// In the column's type.
    pub fn extremes(&self, greatest: bool) -> Result<ArrayRef> {
        let words = self.totals.iter().map(|total| if greatest { total.max } else { total.min });
        Ok(Flat::Words(words.collect()).into_arrow(self.scale.data_type, self.nulls())?)
    }

    pub fn nulls(&self) -> Option<NullBuffer> {
        self.counts().any(|count| count == 0).then(|| self.counts().map(|count| count > 0).collect())
    }
}
