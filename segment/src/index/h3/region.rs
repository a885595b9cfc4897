//! Covers an area with H3 cells, from the coarsest down, and finds the rows in them.
//!
//! H3's children do not tile their parent, and its hexagons are no rectangles in degrees. So a cell is only ever
//! treated as a disc on the sphere that holds all its descendants, which is as true at a pole or the date line as
//! anywhere else.

use std::ops::RangeInclusive;
use std::sync::OnceLock;

use gamay_spec::Indexing;
use geo::{BoundingRect, Contains, Coord, Intersects, LinesIter, MultiPolygon, Rect};
use h3o::{CellIndex, LatLng, Resolution};
use itertools::Itertools;

use super::{CELL_BITS, H3Index, key_of};
use crate::column::Column;
use crate::filter::Access;
use crate::index::{Found, Search};
use crate::row_set::RowSet;

/// Covering an area costs about as much as testing this many rows.
const FEWEST_CANDIDATES: usize = 2048;
/// Once an area's edge crosses more cells than this, they are not split further.
const MOST_EDGE_CELLS: usize = 128;

/// In radians, between two points in degrees. Vincenty's form is accurate for near and opposite points alike.
#[inline]
pub fn angle_between(a: Coord, b: Coord) -> f64 {
    let ((sin_a, cos_a), (sin_b, cos_b)) = (a.y.to_radians().sin_cos(), b.y.to_radians().sin_cos());
    let (sin_apart, cos_apart) = (a.x.to_radians() - b.x.to_radians()).sin_cos();
    let (east, north) = (cos_b * sin_apart, cos_a * sin_b - sin_a * cos_b * cos_apart);
    (east * east + north * north).sqrt().atan2(sin_a * sin_b + cos_a * cos_b * cos_apart)
}

/// In radians, how far from a cell's center a point of one of its descendants can lie.
///
/// Centers at resolution 0 are at most 0.382 apart, and that shrinks by √7 at each one. The steps from a cell's center
/// to a child's, a grandchild's and so on add up to 0.382 / (√7 - 1) = 0.232. The rest is room for rounding.
fn reach(resolution: Resolution) -> f64 {
    0.25 / 7f64.sqrt().powi(u8::from(resolution).into()) + 1e-7
}

fn center_of(cell: CellIndex) -> Coord {
    let center = LatLng::from(cell);
    Coord { x: center.lng(), y: center.lat() }
}

/// Where the points that match are.
pub enum Area {
    /// Exactly those within an angle of `center`, in radians.
    Disc { center: Coord, angle: f64 },
    /// Exactly those inside, on the plane of degrees.
    Polygons(MultiPolygon),
    /// Some of those in a rectangle of degrees.
    Around(Rect),
}

#[derive(Clone, Copy, PartialEq)]
enum Place {
    Inside,
    Edge,
    Outside,
}

impl Area {
    fn place_of_disc(&self, disc: Coord, reach: f64) -> Place {
        let of_boxes =
            |place: &dyn Fn(Rect) -> Place| boxes(disc, reach).map(place).all_equal_value().unwrap_or(Place::Edge);
        match self {
            Self::Disc { center, angle } => match angle_between(*center, disc) {
                apart if apart - reach > *angle => Place::Outside,
                apart if apart + reach < *angle => Place::Inside,
                _ => Place::Edge,
            },
            Self::Polygons(polygons) => of_boxes(&|rect| {
                if polygons.lines_iter().any(|line| line.bounding_rect().intersects(&rect) && rect.intersects(&line)) {
                    Place::Edge
                } else if polygons.contains(&rect.center()) {
                    Place::Inside
                } else {
                    Place::Outside
                }
            }),
            Self::Around(area) => of_boxes(&|rect| if rect.intersects(area) { Place::Edge } else { Place::Outside }),
        }
    }
}

/// Rectangles of degrees that hold a disc: one, or two where it crosses the date line.
fn boxes(center: Coord, reach: f64) -> impl Iterator<Item = Rect> {
    let height = reach.to_degrees();
    let (x, width) = match center.y.abs() + height >= 90.0 {
        true => (0.0, 180.0),
        false => (center.x, (reach.sin() / center.y.to_radians().cos()).min(1.0).asin().to_degrees()),
    };
    let wrapped = (x.abs() + width > 180.0).then(|| x - 360f64.copysign(x));
    [x].into_iter()
        .chain(wrapped)
        .map(move |x| Rect::new((x - width, center.y - height), (x + width, center.y + height)))
}

/// Disjoint ranges of keys, ascending. None is outside the area.
type Covering = Vec<(RangeInclusive<u64>, Place)>;

/// The points of one kind that lie in an area.
pub struct Region {
    area: Area,
    is_geography: bool,
    /// By resolution, as segments may differ in it.
    coverings: [OnceLock<Covering>; 16],
}

impl Region {
    pub fn new(area: Area, is_geography: bool) -> Self {
        Self { area, is_geography, coverings: Default::default() }
    }

    fn cover(&self, finest: Resolution) -> Covering {
        let (mut covering, mut cells) = (Covering::new(), CellIndex::base_cells().collect_vec());
        let keys = |cell: CellIndex| {
            let (last, unused_bits) = (key_of(cell, self.is_geography), 3 * (15 - u8::from(cell.resolution())));
            last >> unused_bits << unused_bits..=last
        };
        for resolution in Resolution::range(Resolution::Zero, finest) {
            let reach = reach(resolution);
            cells.retain(|&cell| {
                let place = self.area.place_of_disc(center_of(cell), reach);
                covering.extend((place == Place::Inside).then(|| (keys(cell), place)));
                place == Place::Edge
            });
            match resolution.succ().filter(|_| resolution < finest && cells.len() <= MOST_EDGE_CELLS) {
                Some(next) => cells = cells.iter().flat_map(|cell| cell.children(next)).collect(),
                None => break,
            }
        }
        covering.extend(cells.into_iter().map(|cell| (keys(cell), Place::Edge)));
        // Values of any other kind are tested, so that they give the result or the error that a scan would.
        let own = u64::from(self.is_geography) << CELL_BITS;
        covering.extend(own.checked_sub(1).map(|before| (0..=before, Place::Edge)));
        covering.push((own + (1 << CELL_BITS)..=u64::MAX, Place::Edge));
        covering.sort_unstable_by_key(|(keys, _)| *keys.start());
        covering
    }
}

impl Search for Region {
    fn access(&self, indexing: &Indexing) -> Option<Access> {
        indexing.h3.map(|_| Access::H3Index)
    }

    fn look_up(&self, column: &Column, candidates: &RowSet) -> Option<Found> {
        let H3Index { resolution, keys, postings } = column.index()?;
        let (rows, count) = (candidates.capacity(), candidates.count());
        (count >= FEWEST_CANDIDATES.max(rows / 64)).then_some(())?;
        let covering = self.coverings[usize::from(u8::from(*resolution))].get_or_init(|| self.cover(*resolution));
        let number = |key: &[u8]| key.first_chunk().map_or(u64::MAX, |key| u64::from_be_bytes(*key));
        // Reading a cell's rows costs about as much as testing one.
        let most_cells = count / 2;
        let (mut inside, mut edge) = (Vec::new(), Vec::new());
        let mut add = |id, place| if place == Place::Inside { inside.push(id) } else { edge.push(id) };
        if let Some(sorted) = keys.sorted() {
            let mut end = 0;
            let run = |(range, place): &(RangeInclusive<u64>, Place)| {
                let start = sorted.end_of_run(end, |key| number(key) < *range.start());
                end = sorted.end_of_run(start, |key| number(key) <= *range.end());
                (start..end, *place)
            };
            let runs = covering.iter().map(run).collect_vec();
            (runs.iter().map(|(ranks, _)| ranks.len()).sum::<usize>() <= most_cells).then_some(())?;
            runs.into_iter().for_each(|(ranks, place)| ranks.for_each(|rank| add(sorted.id(rank), place)));
        } else {
            (keys.len() <= count * 2).then_some(())?;
            for id in 0..keys.len() {
                let key = number(keys.values.get(id));
                let (range, place) = &covering[covering.partition_point(|(range, _)| *range.end() < key)];
                if range.contains(&key) {
                    add(id as u32, *place);
                }
            }
        }
        Some(Found { matching: postings.rows(&inside, rows), doubtful: Some(postings.rows(&edge, rows)) })
    }
}

#[cfg(test)]
mod tests {
    use rand::prelude::*;

    use super::*;

    #[test]
    fn every_ancestor_of_a_cell_reaches_its_points() {
        let mut rng = StdRng::seed_from_u64(1);
        for _ in 0..20_000 {
            let point = Coord { x: rng.random_range(-180.0..=180.0), y: rng.random_range(-90.0..=90.0) };
            let finest = Resolution::try_from(rng.random_range(0..=15u8)).unwrap();
            let cell = LatLng::new(point.y, point.x).unwrap().to_cell(finest);
            for resolution in Resolution::range(Resolution::Zero, finest) {
                let (center, reach) = (center_of(cell.parent(resolution).unwrap()), reach(resolution));
                assert!(angle_between(center, point) < 0.95 * reach, "{point:?} at {resolution} of {finest}");
                assert!(boxes(center, reach).any(|rect| rect.intersects(&point)), "{point:?} at {resolution}");
            }
        }
    }
}
