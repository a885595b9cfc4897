//! Distances, areas and relations of shapes. As in Pinot, only distance and area treat geography as on a sphere.

use std::f64::consts::{PI, TAU};
use std::panic::{AssertUnwindSafe, catch_unwind};

use datafusion::common::Result;
use gamay_segment::{angle_between, is_on_globe};
use geo::relate::IntersectionMatrix;
use geo::{
    Area, BoundingRect, Contains, Coord, Distance, Euclidean, Geometry, Intersects, LineString, Polygon, Relate,
};

use super::shape::Shape;
use crate::functions::fail;

/// Pinot's.
pub(crate) const EARTH_RADIUS_M: f64 = 6_371_010.0;

pub(super) fn on_globe(point: Coord) -> Result<Coord> {
    match is_on_globe(point) {
        true => Ok(point),
        false => Err(fail(format!(
            "({} {}) is not on the globe: the longitude comes first and is within ±180, and the latitude within ±90",
            point.x, point.y
        ))),
    }
}

/// NULL if either is empty.
#[inline]
pub(super) fn distance(a: &Shape, b: &Shape) -> Result<Option<f64>> {
    Ok(match a.is_geography {
        _ if a.is_empty() || b.is_empty() => None,
        true => Some(angle_between(on_globe(a.point()?)?, on_globe(b.point()?)?) * EARTH_RADIUS_M),
        false => Some(of_valid_shapes(|| Euclidean.distance(&a.geometry, &b.geometry))?),
    })
}

#[inline]
pub(super) fn contains(outer: &Shape, inner: &Shape) -> Result<bool> {
    match (&outer.geometry, &inner.geometry) {
        _ if outer.is_empty() || inner.is_empty() => Ok(false),
        (outer, Geometry::Point(point)) => Ok(outer.contains(point)),
        _ => relates(outer, inner, IntersectionMatrix::is_contains),
    }
}

pub(super) fn equals(a: &Shape, b: &Shape) -> Result<bool> {
    match a.is_empty() || b.is_empty() {
        true => Ok(a.is_empty() && b.is_empty()),
        false => relates(a, b, IntersectionMatrix::is_equal_topo),
    }
}

fn relates(a: &Shape, b: &Shape, holds: fn(&IntersectionMatrix) -> bool) -> Result<bool> {
    let may_meet = a.geometry.bounding_rect().zip(b.geometry.bounding_rect()).is_some_and(|(a, b)| a.intersects(&b));
    of_valid_shapes(|| may_meet && holds(&a.geometry.relate(&b.geometry)))
}

/// The library asserts that shapes are valid, which takes far longer to check than to rely on.
#[inline]
pub(crate) fn of_valid_shapes<T>(compute: impl FnOnce() -> T) -> Result<T> {
    catch_unwind(AssertUnwindSafe(compute))
        .map_err(|_| fail("a shape is not valid: it crosses itself or has too few points"))
}

/// In square metres for geography.
pub(super) fn area(shape: &Shape) -> f64 {
    if shape.is_geography {
        spherical_area(&shape.geometry) * EARTH_RADIUS_M.powi(2)
    } else {
        shape.geometry.unsigned_area()
    }
}

fn spherical_area(geometry: &Geometry) -> f64 {
    let of_polygon =
        |polygon: &Polygon| excess(polygon.exterior()) - polygon.interiors().iter().map(excess).sum::<f64>();
    match geometry {
        Geometry::Polygon(polygon) => of_polygon(polygon),
        Geometry::MultiPolygon(all) => all.iter().map(of_polygon).fold(0.0, |sum, area| sum + area),
        Geometry::GeometryCollection(all) => all.iter().map(spherical_area).fold(0.0, |sum, area| sum + area),
        _ => 0.0,
    }
}

/// Of a ring of great-circle arcs on the unit sphere: the sum of the signed areas between each arc and the equator.
fn excess(ring: &LineString) -> f64 {
    let (mut area, mut turned) = (0.0, 0.0);
    for arc in ring.lines() {
        let east = (arc.dx().to_radians() + PI).rem_euclid(TAU) - PI;
        let [from, to] = [arc.start.y, arc.end.y].map(|latitude| (latitude.to_radians() / 2.0).tan());
        area += 2.0 * ((east / 2.0).tan() * (from + to)).atan2(1.0 + from * to);
        turned += east;
    }
    // A ring around a pole has measured the rest of its hemisphere.
    if f64::abs(turned) > PI { TAU - f64::abs(area) } else { f64::abs(area) }
}
