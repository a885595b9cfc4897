//! Shapes in Pinot's bytes: a kind, whose highest bit marks geography, then big-endian counts and coordinates.

use datafusion::common::Result;
use gamay_segment::{GEOGRAPHY, decode_point};
use geo::orient::Direction;
use geo::{
    Coord, CoordsIter, Geometry, GeometryCollection, HasDimensions, LineString, MultiLineString, MultiPoint,
    MultiPolygon, Orient, Point, Polygon, Winding,
};
use itertools::Itertools;

use super::reader::Reader;
use crate::functions::fail;

/// The names of the kinds, by their numbers.
const KINDS: [&str; 7] =
    ["Point", "MultiPoint", "LineString", "MultiLineString", "Polygon", "MultiPolygon", "GeometryCollection"];
const COLLECTION: u8 = 6;

/// All its coordinates are finite, but for those of an empty point. A collection holds no other.
#[derive(Clone)]
pub(crate) struct Shape {
    pub geometry: Geometry,
    pub is_geography: bool,
}

impl Shape {
    pub fn new(geometry: Geometry, is_geography: bool) -> Result<Self> {
        let geometry = match geometry {
            Geometry::Point(_) => return Ok(Self { geometry, is_geography }),
            Geometry::GeometryCollection(_) => {
                Geometry::GeometryCollection(members(geometry).into_iter().filter(|it| !is_empty(it)).collect())
            }
            other => other,
        };
        if !geometry.coords_iter().all(is_finite) {
            return Err(fail("a shape has a coordinate that is not a finite number"));
        }
        Ok(Self { geometry, is_geography })
    }

    #[inline]
    pub fn decode(bytes: &[u8]) -> Result<Self> {
        match decode_point(bytes) {
            Some((point, is_geography)) => Ok(Self { geometry: Point(point).into(), is_geography }),
            None => {
                let geometry = read_whole(&mut Reader::new(bytes)).ok_or_else(|| {
                    fail("the value is not a shape; make one with ST_Point, ST_GeomFromText or ST_GeomFromWKB")
                })?;
                Self::new(geometry, bytes[0] & GEOGRAPHY != 0)
            }
        }
    }

    pub fn encode(&self) -> Vec<u8> {
        let mut bytes = Vec::with_capacity(17);
        write(&self.geometry, if self.is_geography { GEOGRAPHY } else { 0 }, &mut bytes);
        bytes
    }

    pub fn is_empty(&self) -> bool {
        is_empty(&self.geometry)
    }

    pub fn kind(&self) -> &'static str {
        KINDS[usize::from(kind_of(&self.geometry))]
    }

    pub fn point(&self) -> Result<Coord> {
        match self.geometry {
            Geometry::Point(Point(point)) => Ok(point),
            _ => Err(fail(format!("the value is a {}, not a point", self.kind()))),
        }
    }
}

fn is_finite(Coord { x, y }: Coord) -> bool {
    x.is_finite() && y.is_finite()
}

fn is_empty(geometry: &Geometry) -> bool {
    if let Geometry::Point(point) = geometry { !is_finite(point.0) } else { geometry.is_empty() }
}

/// Those of a collection, however deep they lie. Any other shape is its own only member.
pub(crate) fn members(geometry: Geometry) -> Vec<Geometry> {
    match geometry {
        Geometry::GeometryCollection(all) => all.into_iter().flat_map(members).collect(),
        other => vec![other],
    }
}

fn kind_of(geometry: &Geometry) -> u8 {
    match geometry {
        Geometry::Point(_) => 0,
        Geometry::MultiPoint(_) => 1,
        Geometry::LineString(_) => 2,
        Geometry::MultiLineString(_) => 3,
        Geometry::Polygon(_) => 4,
        Geometry::MultiPolygon(_) => 5,
        _ => COLLECTION,
    }
}

/// A collection's members take the rest of the bytes.
fn read_whole(from: &mut Reader) -> Option<Geometry> {
    let kind = from.byte()? & !GEOGRAPHY;
    if kind != COLLECTION {
        return read(kind, from).filter(|_| from.is_at_end());
    }
    let mut all = Vec::new();
    while let Some(kind) = from.byte().map(|kind| kind & !GEOGRAPHY) {
        if kind != COLLECTION {
            all.push(read(kind, from)?);
        }
    }
    Some(Geometry::GeometryCollection(GeometryCollection(all)))
}

fn read(kind: u8, from: &mut Reader) -> Option<Geometry> {
    Some(match kind {
        0 => Point(from.coordinate()?).into(),
        1 => MultiPoint(from.counted(|from| from.coordinate().map(Point))?).into(),
        2 => read_parts(from)?.into_iter().at_most_one().ok()?.unwrap_or(LineString(Vec::new())).into(),
        3 => MultiLineString(read_parts(from)?).into(),
        4 => polygon_of(read_parts(from)?).into(),
        5 => {
            // An outer ring is clockwise, and its holes follow it.
            let rings = read_parts(from)?;
            MultiPolygon(rings.chunk_by(|_, next| !next.is_cw()).map(|rings| polygon_of(rings.to_vec())).collect())
                .into()
        }
        _ => return None,
    })
}

/// The first ring is the outer one.
pub(super) fn polygon_of(rings: Vec<LineString>) -> Polygon {
    let mut rings = rings.into_iter();
    Polygon::new(rings.next().unwrap_or(LineString(Vec::new())), rings.collect())
}

pub(super) fn rings_of(polygon: &Polygon) -> impl Iterator<Item = &LineString> {
    [polygon.exterior()].into_iter().chain(polygon.interiors()).filter(|ring| !ring.0.is_empty())
}

/// The number of parts and of points, where each part starts, and the points.
fn read_parts(from: &mut Reader) -> Option<Vec<LineString>> {
    let (parts, points) = (from.count()?, from.count()?);
    let starts: Vec<_> = (0..parts).map(|_| from.count()).collect::<Option<_>>()?;
    let part = |(start, end): (u32, u32)| (0..end.checked_sub(start)?).map(|_| from.coordinate()).collect();
    starts.into_iter().chain([points]).tuple_windows().map(part).collect()
}

fn write(geometry: &Geometry, flag: u8, out: &mut Vec<u8>) {
    let write_polygons = |polygons: &[Polygon], out: &mut Vec<u8>| {
        let oriented = polygons.iter().map(|polygon| polygon.orient(Direction::Reversed)).collect_vec();
        write_parts(oriented.iter().flat_map(rings_of), out)
    };
    out.push(kind_of(geometry) | flag);
    match geometry {
        Geometry::Point(point) => write_coordinate(point.0, out),
        Geometry::MultiPoint(points) => {
            out.extend((points.len() as u32).to_be_bytes());
            points.iter().for_each(|point| write_coordinate(point.0, out));
        }
        Geometry::LineString(line) => write_parts([line].into_iter(), out),
        Geometry::MultiLineString(lines) => write_parts(lines.iter(), out),
        Geometry::Polygon(polygon) => write_polygons(std::slice::from_ref(polygon), out),
        Geometry::MultiPolygon(polygons) => write_polygons(&polygons.0, out),
        Geometry::GeometryCollection(all) => all.iter().for_each(|member| write(member, flag, out)),
        Geometry::Line(_) | Geometry::Rect(_) | Geometry::Triangle(_) => unreachable!("no format has such a shape"),
    }
}

fn write_parts<'a>(parts: impl Iterator<Item = &'a LineString>, out: &mut Vec<u8>) {
    let parts = parts.filter(|part| !part.0.is_empty()).collect_vec();
    let starts = parts.iter().scan(0, |next, part| Some(std::mem::replace(next, *next + part.0.len())));
    let counts = [parts.len(), parts.iter().map(|part| part.0.len()).sum()];
    out.extend(counts.into_iter().chain(starts).flat_map(|count| (count as u32).to_be_bytes()));
    parts.iter().flat_map(|part| &part.0).for_each(|&point| write_coordinate(point, out));
}

pub(super) fn write_coordinate(Coord { x, y }: Coord, out: &mut Vec<u8>) {
    out.extend(x.to_be_bytes());
    out.extend(y.to_be_bytes());
}
