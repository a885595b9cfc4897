//! Pre-aggregation. Where Pinot has a tree with star nodes, a segment here has a few flat [`Cuboid`]s: the totals by all
//! of the dimensions, and by those subsets of them that are much smaller. A query reads the smallest that will do.
//!
//! A tree knows which rows it has summed, so it serves any set of live rows: those that have gone since are
//! subtracted, and those that it lacks are scanned.

mod cuboid;
mod summary;
mod total;

use std::io;

use gamay_spec::{StarTree, Table};
use itertools::Itertools;
pub(crate) use summary::TreeSlot;
pub use summary::{Question, StarTreeRead, Summary, Totals};

use self::cuboid::{Axis, Cuboid, Numbering, words_of};
use self::total::Scale;
use crate::column::Column;
use crate::encoding::{SectionReader, SectionWriter};
use crate::error::Malformed;
use crate::row_set::RowSet;

/// A cuboid is kept only if it is this many times smaller than what it is made from.
const LEAST_GAIN: usize = 4;
/// As [`LEAST_GAIN`], from rows, for all but the finest cuboid in a file. It bounds a tree's size and memory.
const LEAST_GAIN_OVER_ROWS: usize = 32;
/// A cuboid this small is read in no time, and needs no smaller ones.
const FEW_CELLS: usize = 64;
/// Every pair of this many first dimensions is tried.
const PAIRED_DIMENSIONS: usize = 6;

/// Where a tree is kept, which decides how large it may get.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Home {
    File,
    Memory,
}

pub(crate) struct Tree {
    summed: RowSet,
    summed_count: usize,
    /// How many live rows it left out for a float that has no integer.
    skipped: usize,
    scales: Vec<Scale>,
    cuboids: Vec<Cuboid>,
}

/// The name of a tree's section in a file. It holds all that the tree's content depends on.
pub(crate) fn section_name(spec: &StarTree, table: &Table) -> String {
    let dimensions = spec.dimensions.iter().map(|dimension| dimension.name(&table.columns));
    let measures = spec.measures.iter().map(|&at| (&table.columns[at].name, table.columns[at].data_type.name()));
    format!("star-tree {}", serde_json::json!([dimensions.collect_vec(), measures.collect_vec()]))
}

pub(crate) fn columns_of(spec: &StarTree) -> impl Iterator<Item = usize> {
    spec.dimensions.iter().map(|dimension| dimension.column).chain(spec.measures.iter().copied())
}

impl Tree {
    pub fn build<'a>(
        spec: &StarTree,
        table: &Table,
        column: impl Fn(usize) -> &'a Column,
        mut live: RowSet,
        home: Home,
    ) -> Self {
        let (listed, mut measures) = (live.batches().flatten().collect_vec(), Vec::new());
        for &at in &spec.measures {
            let words = || words_of(column(at), &listed);
            let scale = Scale::fitting(table.columns[at].data_type, words().map(|(_, word)| word));
            if !scale.is_exact() {
                let odd = words().filter(|&(_, word)| scale.integer(word).is_none());
                live.subtract(&RowSet::of(live.capacity(), odd.map(|(place, _)| listed[place])));
            }
            measures.push((column(at), scale));
        }
        let rows = live.batches().flatten().collect_vec();
        let axes = spec.dimensions.iter().map(|dimension| (column(dimension.column), dimension.width)).collect_vec();
        Self {
            cuboids: build_cuboids(&axes, &rows, &measures, home),
            scales: measures.iter().map(|&(_, scale)| scale).collect(),
            summed: live,
            summed_count: rows.len(),
            skipped: listed.len() - rows.len(),
        }
    }

    pub fn write(&self, out: &mut SectionWriter) -> io::Result<()> {
        let mut others = RowSet::full(self.summed.capacity());
        others.subtract(&self.summed);
        out.slice(&others.iter().collect_vec())?;
        out.number(self.skipped)?;
        self.scales.iter().try_for_each(|scale| out.number(scale.least_exponent))?;
        out.number(self.cuboids.len())?;
        self.cuboids.iter().try_for_each(|cuboid| cuboid.write(out))
    }

    fn read(spec: &StarTree, table: &Table, rows: usize, from: &mut SectionReader) -> Result<Self, Malformed> {
        let mut summed = RowSet::full(rows);
        summed.subtract(&RowSet::of(rows, from.slice::<u32>()?.iter().copied()));
        let skipped = from.number()?;
        let scale = |&at: &usize| Ok(Scale { data_type: table.columns[at].data_type, least_exponent: from.number()? });
        let scales = spec.measures.iter().map(scale).collect::<Result<Vec<_>, Malformed>>()?;
        let cuboids = (0..from.number()?).map(|_| Cuboid::read(from, scales.len())).try_collect()?;
        Ok(Self { summed_count: summed.count(), summed, skipped, scales, cuboids })
    }
}

/// What a tree may take, however many measures it has.
const MOST_BYTES_PER_ROW: usize = 48;
const LEAST_BYTES: usize = 16 << 20;

fn build_cuboids(axes: &[Axis], rows: &[u32], measures: &[(&Column, Scale)], home: Home) -> Vec<Cuboid> {
    let cells_left =
        std::cell::Cell::new((rows.len() * MOST_BYTES_PER_ROW).max(LEAST_BYTES) / (12 + 40 * measures.len()));
    let number = |dimensions: &[usize], rows: &[u32], gain: usize| {
        let most = (rows.len() / gain).min(cells_left.get());
        Numbering::new(&dimensions.iter().map(|&place| axes[place]).collect_vec(), &[rows], most)
    };
    let finest_gain = if home == Home::File { LEAST_GAIN } else { LEAST_GAIN_OVER_ROWS };
    // A dimension with too many values would spoil every cuboid that had it.
    let all = (0..axes.len()).filter(|&place| number(&[place], rows, finest_gain).is_some()).collect_vec();
    let prefixes = (0..=all.len()).map(|count| all[..count].to_vec());
    let pairs = all.iter().copied().take(PAIRED_DIMENSIONS).combinations(2);
    let subsets = prefixes.chain(pairs).chain(all.iter().map(|&place| vec![place])).unique();
    let mut cuboids: Vec<Cuboid> = Vec::new();
    for subset in subsets.sorted_by_key(|subset| std::cmp::Reverse(subset.len())) {
        let finer = cuboids.iter().filter(|cuboid| subset.iter().all(|place| cuboid.dimensions.contains(place)));
        let cuboid = match finer.min_by_key(|cuboid| cuboid.len()) {
            Some(finer) if finer.len() <= FEW_CELLS => None,
            Some(finer) => number(&subset, &finer.rows, LEAST_GAIN)
                .filter(|cells| cells.count <= rows.len() / LEAST_GAIN_OVER_ROWS)
                .map(|cells| finer.rolled_up(subset, &cells)),
            None => number(&subset, rows, if subset == all { finest_gain } else { LEAST_GAIN_OVER_ROWS })
                .map(|cells| Cuboid::of_rows(subset, &cells, rows, measures)),
        };
        cells_left.set(cells_left.get().saturating_sub(cuboid.as_ref().map_or(0, Cuboid::len)));
        cuboids.extend(cuboid);
    }
    cuboids
}
