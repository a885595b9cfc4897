//! `ST_Union`: one shape that holds the points of all the others.

use arrow::datatypes::DataType::Binary;
use datafusion::common::{Result, ScalarValue};
use geo::{Geometry, GeometryCollection, Intersects, MultiLineString, MultiPoint, unary_union};
use itertools::Itertools;

use super::summary::{Item, Summary};
use super::{Aggregate, aggregate};
use crate::functions::fail;
use crate::functions::geo::{Shape, members, of_valid_shapes};
use crate::functions::parameter::Param::Bytes;

pub(super) fn function() -> Aggregate {
    aggregate("stUnion", &[Bytes], Binary, |_| Ok(Union.boxed()))
}

struct Union;

impl Summary for Union {
    /// The shapes' bytes, each after its length.
    type State = Vec<u8>;

    fn start(&self) -> Result<Self::State> {
        Ok(Vec::new())
    }

    fn add(&self, state: &mut Self::State, item: Item) -> Result<()> {
        state.extend((item.bytes().len() as u32).to_le_bytes());
        self.merge(state, item.bytes())
    }

    fn save(&self, state: &mut Self::State, out: &mut Vec<u8>) -> Result<()> {
        self.merge(out, state)
    }

    fn merge(&self, state: &mut Self::State, saved: &[u8]) -> Result<()> {
        state.extend_from_slice(saved);
        Ok(())
    }

    fn finish(&self, state: &mut Self::State) -> Result<ScalarValue> {
        let mut rest = &state[..];
        let each = std::iter::from_fn(|| {
            let len = u32::from_le_bytes(rest.split_off(..size_of::<u32>())?.try_into().ok()?);
            rest.split_off(..len as usize)
        });
        // Sorted, so that the result does not depend on the order of the rows.
        let shapes: Vec<_> = each.sorted_unstable().dedup().map(Shape::decode).try_collect()?;
        let Some(is_geography) = shapes.first().map(|shape| shape.is_geography) else { return Ok(ScalarValue::Null) };
        if shapes.iter().any(|shape| shape.is_geography != is_geography) {
            return Err(fail("some shapes are geometry and some geography; use toGeometry or toSphericalGeography"));
        }
        let parts = shapes.into_iter().filter(|shape| !shape.is_empty()).flat_map(|shape| members(shape.geometry));
        let geometry = of_valid_shapes(|| united(parts))?;
        Ok(ScalarValue::Binary(Some(Shape { geometry, is_geography }.encode())))
    }

    fn heap_bytes(state: &Self::State) -> usize {
        state.capacity()
    }
}

/// Polygons are merged, and points on other shapes are left out. Lines stay as they are.
fn united(parts: impl Iterator<Item = Geometry>) -> Geometry {
    let (mut points, mut lines, mut polygons) = (Vec::new(), Vec::new(), Vec::new());
    for part in parts {
        match part {
            Geometry::Point(point) => points.push(point),
            Geometry::MultiPoint(all) => points.extend(all),
            Geometry::LineString(line) => lines.push(line),
            Geometry::MultiLineString(all) => lines.extend(all),
            Geometry::Polygon(polygon) => polygons.push(polygon),
            Geometry::MultiPolygon(all) => polygons.extend(all),
            _ => {}
        }
    }
    let (polygons, lines) = (unary_union(&polygons), MultiLineString(lines));
    points.retain(|point| !polygons.intersects(point) && !lines.intersects(point));
    points.sort_unstable_by(|a, b| a.x().total_cmp(&b.x()).then(a.y().total_cmp(&b.y())));
    points.dedup();
    let kinds = [
        one_or_many(points, MultiPoint),
        one_or_many(lines.0, MultiLineString),
        one_or_many(polygons.0, geo::MultiPolygon),
    ];
    let several = |kinds: Vec<_>| Geometry::GeometryCollection(GeometryCollection(kinds));
    kinds.into_iter().flatten().exactly_one().unwrap_or_else(|kinds| several(kinds.collect()))
}

fn one_or_many<T: Into<Geometry>, M: Into<Geometry>>(mut all: Vec<T>, many: fn(Vec<T>) -> M) -> Option<Geometry> {
    if all.len() > 1 { Some(many(all).into()) } else { all.pop().map(Into::into) }
}
