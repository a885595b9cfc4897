//! Pinot's geospatial functions. A shape is BYTES, and is either geometry, on a plane, or geography, on the globe.

mod formats;
mod measure;
mod reader;
mod shape;

use std::borrow::Cow;

use arrow::array::{ArrayRef, Int64Builder, ListBuilder};
use arrow::datatypes::DataType::{self, Binary, Float64, Int32, Int64, Utf8};
use datafusion::common::Result;
use geo::{Coord, Geometry, Point};
use h3o::{CellIndex, LatLng, Resolution};

pub(crate) use self::measure::{EARTH_RADIUS_M, of_valid_shapes};
pub(crate) use self::shape::{Shape, members};
use super::call::{Call, Output, Row};
use super::fail;
use super::parameter::Param::{Any, Boolean, Bytes, Double, Long, Text};
use super::scalar::{Scalar, scalar};

pub(crate) const DISTANCE: &str = "stDistance";
pub(crate) const CONTAINS: &str = "stContains";
pub(crate) const WITHIN: &str = "stWithin";

/// Its disk has about 750,000 cells.
const MAX_DISK_RADIUS: i64 = 500;

pub(super) fn functions() -> Vec<Scalar> {
    let mut all = vec![
        scalar("stPoint", &[Double, Double], Binary, |call| {
            call.rows(|row| {
                let geometry = Point::new(row.double(0), row.double(1)).into();
                Ok(Shape { geometry, is_geography: row.has(2) && row.boolean(2) }.encode())
            })
        })
        .optional(&[Boolean]),
        constructor("stPolygon", Text, false, |row| match formats::from_text(row.text(0))? {
            polygon @ Geometry::Polygon(_) => Ok(polygon),
            _ => Err(fail("the text is not that of a polygon; use ST_GeomFromText")),
        }),
        of_one("toSphericalGeography", Binary, |shape| Ok(Shape { is_geography: true, ..shape }.encode())),
        of_one("toGeometry", Binary, |shape| Ok(Shape { is_geography: false, ..shape }.encode())),
        of_one("stX", Float64, |shape| Ok(shape.point()?.x)),
        of_one("stY", Float64, |shape| Ok(shape.point()?.y)),
        of_one("stAsText", Utf8, |shape| Ok(formats::to_text(&shape))),
        of_one("stAsGeoJson", Utf8, |shape| formats::to_json(&shape)),
        of_one("stAsBinary", Binary, |shape| {
            let mut bytes = Vec::new();
            formats::write_binary(&shape.geometry, &mut bytes);
            Ok(bytes)
        }),
        of_one("stGeometryType", Utf8, |shape| Ok(shape.kind())),
        of_one("stArea", Float64, |shape| Ok(measure::area(&shape))),
        of_two(DISTANCE, Float64, measure::distance),
        of_two(CONTAINS, Int32, |outer, inner| measure::contains(outer, inner).map(i64::from)),
        of_two(WITHIN, Int32, |inner, outer| measure::contains(outer, inner).map(i64::from)),
        of_two("stEquals", Int32, |a, b| measure::equals(a, b).map(i64::from)),
        scalar("geoToH3", &[Any, Double], Int64, geo_to_h3).optional(&[Double]),
        scalar("gridDistance", &[Long, Long], Int64, |call| {
            call.rows(|row| cell(row.long(0))?.grid_distance(cell(row.long(1))?).map(i64::from).map_err(fail))
        }),
        scalar("gridDisk", &[Long, Long], DataType::new_list(Int64, true), |call| {
            call.rows(|row| match row.long(1) {
                radius @ 0..=MAX_DISK_RADIUS => Ok(Cells(cell(row.long(0))?.grid_disk(radius as u32))),
                other => Err(fail(format!("the radius must be from 0 to {MAX_DISK_RADIUS}, not {other}"))),
            })
        }),
    ];
    for (kind, is_geography) in [("stGeom", false), ("stGeog", true)] {
        all.extend([
            constructor(&format!("{kind}FromText"), Text, is_geography, |row| formats::from_text(row.text(0))),
            constructor(&format!("{kind}FromWKB"), Bytes, is_geography, |row| formats::from_binary(row.bytes(0))),
            constructor(&format!("{kind}FromGeoJson"), Text, is_geography, |row| formats::from_json(row.text(0))),
        ]);
    }
    all
}

fn constructor(name: &str, from: super::Param, is_geography: bool, read: fn(Row) -> Result<Geometry>) -> Scalar {
    scalar(name, &[from], Binary, move |call| call.rows(|row| Ok(Shape::new(read(row)?, is_geography)?.encode())))
}

fn of_one<O: Output>(
    name: &str,
    returns: DataType,
    map: impl Fn(Shape) -> Result<O> + Send + Sync + 'static,
) -> Scalar {
    scalar(name, &[Bytes], returns, move |call| call.rows(|row| map(Shape::decode(row.bytes(0))?)))
}

fn of_two<O: Output>(
    name: &str,
    returns: DataType,
    map: impl Fn(&Shape, &Shape) -> Result<O> + Send + Sync + 'static,
) -> Scalar {
    scalar(name, &[Bytes, Bytes], returns, move |call| {
        let mut constants = [None, None];
        call.rows(|row| {
            for (at, constant) in constants.iter_mut().enumerate() {
                if call.operands[at].constant && constant.is_none() {
                    *constant = Some(Shape::decode(row.bytes(at))?);
                }
            }
            let shape = |at: usize| match &constants[at] {
                Some(constant) => Ok(Cow::Borrowed(constant)),
                None => Shape::decode(row.bytes(at)).map(Cow::Owned),
            };
            let (a, b) = (shape(0)?, shape(1)?);
            if a.is_geography != b.is_geography {
                return Err(fail("one shape is geometry and one geography; use toGeometry or toSphericalGeography"));
            }
            map(&a, &b)
        })
    })
}

/// Takes a longitude, a latitude and a resolution, or a point and a resolution.
fn geo_to_h3(call: &Call) -> Result<ArrayRef> {
    let cell_of = |point: Coord, resolution: f64| {
        let known =
            Resolution::try_from(resolution as u8).ok().filter(|&known| f64::from(u8::from(known)) == resolution);
        let resolution = known.ok_or_else(|| fail(format!("the resolution must be from 0 to 15, not {resolution}")))?;
        let Coord { x, y } = measure::on_globe(point)?;
        Ok(u64::from(LatLng::new(y, x).map_err(fail)?.to_cell(resolution)) as i64)
    };
    if let [point, resolution] = &call.operands[..] {
        let operands = vec![point.converted(&Binary)?, resolution.clone()];
        let call = Call { operands, settings: call.settings.clone(), ..*call };
        return call.rows(|row| cell_of(Shape::decode(row.bytes(0))?.point()?, row.double(1)));
    }
    call.converted(&Float64)?.rows(|row| cell_of(Coord { x: row.double(0), y: row.double(1) }, row.double(2)))
}

fn cell(number: i64) -> Result<CellIndex> {
    CellIndex::try_from(number as u64).map_err(|_| fail(format!("{number} is no H3 cell; make one with geoToH3")))
}

struct Cells(Vec<CellIndex>);

impl Output for Cells {
    type Builder = ListBuilder<Int64Builder>;

    fn append(value: Option<Self>, builder: &mut Self::Builder) -> usize {
        builder.append_option(value.map(|cells| cells.0.into_iter().map(|cell| Some(u64::from(cell) as i64))));
        size_of_val(builder.values_ref().values_slice())
    }
}
