//! Shapes to and from well-known text, well-known binary and GeoJSON. Only two dimensions are kept.

use datafusion::common::Result;
use geo::orient::Direction;
use geo::{
    Coord, Geometry, GeometryCollection, LineString, MultiLineString, MultiPoint, MultiPolygon, Orient, Point, Polygon,
};
use serde::{Deserialize, Serialize};
use wkt::{ToWkt, TryFromWkt};

use super::reader::Reader;
use super::shape::{Shape, polygon_of, rings_of, write_coordinate};
use crate::functions::fail;

const MAX_DEPTH: usize = 32;
const EMPTY_POINT: Point = Point(Coord { x: f64::NAN, y: f64::NAN });

pub(super) fn from_text(text: &str) -> Result<Geometry> {
    let depth = text.bytes().try_fold(0usize, |depth, byte| match byte {
        b'(' => (depth < MAX_DEPTH).then_some(depth + 1),
        b')' => Some(depth.saturating_sub(1)),
        _ => Some(depth),
    });
    depth.ok_or_else(|| fail(format!("the shape is nested more than {MAX_DEPTH} deep")))?;
    let geometry = Geometry::try_from_wkt_str(text).map_err(|error| fail(format!("the text is no shape: {error}")))?;
    // The library has no empty point.
    let is_point = text.trim_start().starts_with(['p', 'P']) && matches!(geometry, Geometry::MultiPoint(_));
    Ok(if is_point { EMPTY_POINT.into() } else { geometry })
}

/// Spaced as Pinot writes it.
pub(super) fn to_text(shape: &Shape) -> String {
    if shape.is_empty() {
        return format!("{} EMPTY", shape.kind().to_uppercase());
    }
    let mut spaced = String::new();
    for letter in shape.geometry.wkt_string().chars() {
        if spaced.ends_with(|last: char| last == ',' || (letter == '(' && last.is_ascii_uppercase())) {
            spaced.push(' ');
        }
        spaced.push(letter);
    }
    spaced
}

pub(super) fn from_binary(bytes: &[u8]) -> Result<Geometry> {
    let mut from = Reader::new(bytes);
    read_binary(&mut from, 0).filter(|_| from.is_at_end()).ok_or_else(|| fail("the value is not well-known binary"))
}

/// Takes ISO's forms for more dimensions, and PostGIS's flags for them and for a reference system.
fn read_binary(from: &mut Reader, depth: usize) -> Option<Geometry> {
    from.is_little_endian = from.byte().filter(|&order| order <= 1 && depth < MAX_DEPTH)? == 1;
    let header = from.count()?;
    let (flags, kind) = (header >> 29, header & 0xffff);
    if flags & 1 != 0 {
        from.count()?;
    }
    let more_dimensions = (flags >> 1).count_ones() + (kind / 1000).count_ones();
    let coordinate = |from: &mut Reader| {
        let coordinate = from.coordinate()?;
        (0..more_dimensions).try_for_each(|_| from.double().map(drop)).map(|()| coordinate)
    };
    let line = |from: &mut Reader| from.counted(coordinate).map(LineString);
    let member = |from: &mut Reader| read_binary(from, depth + 1);
    Some(match kind % 1000 {
        1 => Point(coordinate(from)?).into(),
        2 => line(from)?.into(),
        3 => polygon_of(from.counted(line)?).into(),
        4 => MultiPoint(from.counted(|from| member(from)?.try_into().ok())?).into(),
        5 => MultiLineString(from.counted(|from| member(from)?.try_into().ok())?).into(),
        6 => MultiPolygon(from.counted(|from| member(from)?.try_into().ok())?).into(),
        7 => Geometry::GeometryCollection(GeometryCollection(from.counted(member)?)),
        _ => return None,
    })
}

/// Big-endian, as Pinot writes it.
pub(super) fn write_binary(geometry: &Geometry, out: &mut Vec<u8>) {
    fn header(kind: u8, count: Option<usize>, out: &mut Vec<u8>) {
        out.extend([0, 0, 0, 0, kind]);
        out.extend(count.into_iter().flat_map(|count| (count as u32).to_be_bytes()));
    }
    fn members<T: Clone + Into<Geometry>>(kind: u8, all: &[T], out: &mut Vec<u8>) {
        header(kind, Some(all.len()), out);
        all.iter().for_each(|member| write_binary(&member.clone().into(), out));
    }
    let write_line = |line: &LineString, out: &mut Vec<u8>| {
        out.extend((line.0.len() as u32).to_be_bytes());
        line.0.iter().for_each(|&point| write_coordinate(point, out));
    };
    match geometry {
        Geometry::Point(point) => {
            header(1, None, out);
            write_coordinate(point.0, out);
        }
        Geometry::LineString(line) => {
            header(2, None, out);
            write_line(line, out);
        }
        Geometry::Polygon(polygon) => {
            header(3, Some(rings_of(polygon).count()), out);
            rings_of(polygon).for_each(|ring| write_line(ring, out));
        }
        Geometry::MultiPoint(all) => members(4, &all.0, out),
        Geometry::MultiLineString(all) => members(5, &all.0, out),
        Geometry::MultiPolygon(all) => members(6, &all.0, out),
        Geometry::GeometryCollection(all) => members(7, &all.0, out),
        Geometry::Line(_) | Geometry::Rect(_) | Geometry::Triangle(_) => unreachable!("no format has such a shape"),
    }
}

type Position = Vec<f64>;

#[derive(Serialize, Deserialize)]
#[serde(tag = "type")]
enum GeoJson {
    Point { coordinates: Position },
    MultiPoint { coordinates: Vec<Position> },
    LineString { coordinates: Vec<Position> },
    MultiLineString { coordinates: Vec<Vec<Position>> },
    Polygon { coordinates: Vec<Vec<Position>> },
    MultiPolygon { coordinates: Vec<Vec<Vec<Position>>> },
    GeometryCollection { geometries: Vec<GeoJson> },
    Feature { geometry: Box<GeoJson> },
    FeatureCollection { features: Vec<GeoJson> },
}

pub(super) fn from_json(text: &str) -> Result<Geometry> {
    let json: GeoJson = serde_json::from_str(text).map_err(|error| fail(format!("the text is no GeoJSON: {error}")))?;
    Ok(json.into())
}

pub(super) fn to_json(shape: &Shape) -> Result<String> {
    serde_json::to_string(&GeoJson::from(&shape.geometry)).map_err(fail)
}

/// A position with fewer than two numbers is an empty point.
impl From<GeoJson> for Geometry {
    fn from(json: GeoJson) -> Self {
        let point = |position: Position| if let [x, y, ..] = position[..] { Point::new(x, y) } else { EMPTY_POINT };
        let line = |positions: Vec<Position>| positions.into_iter().map(point).collect::<LineString>();
        let polygon = |rings: Vec<Vec<Position>>| polygon_of(rings.into_iter().map(line).collect());
        match json {
            GeoJson::Point { coordinates } => point(coordinates).into(),
            GeoJson::MultiPoint { coordinates } => MultiPoint(coordinates.into_iter().map(point).collect()).into(),
            GeoJson::LineString { coordinates } => line(coordinates).into(),
            GeoJson::MultiLineString { coordinates } => {
                MultiLineString(coordinates.into_iter().map(line).collect()).into()
            }
            GeoJson::Polygon { coordinates } => polygon(coordinates).into(),
            GeoJson::MultiPolygon { coordinates } => {
                MultiPolygon(coordinates.into_iter().map(polygon).collect()).into()
            }
            GeoJson::GeometryCollection { geometries: all } | GeoJson::FeatureCollection { features: all } => {
                Self::GeometryCollection(GeometryCollection(all.into_iter().map(Self::from).collect()))
            }
            GeoJson::Feature { geometry } => Self::from(*geometry),
        }
    }
}

/// Outer rings go counter-clockwise, as RFC 7946 asks.
impl From<&Geometry> for GeoJson {
    fn from(geometry: &Geometry) -> Self {
        let position = |&Coord { x, y }: &Coord| if (x + y).is_finite() { vec![x, y] } else { Vec::new() };
        let line = |line: &LineString| line.0.iter().map(position).collect::<Vec<_>>();
        let polygon = |polygon: &Polygon| rings_of(&polygon.orient(Direction::Default)).map(line).collect::<Vec<_>>();
        match geometry {
            Geometry::Point(point) => Self::Point { coordinates: position(&point.0) },
            Geometry::MultiPoint(all) => {
                Self::MultiPoint { coordinates: all.iter().map(|it| position(&it.0)).collect() }
            }
            Geometry::LineString(only) => Self::LineString { coordinates: line(only) },
            Geometry::MultiLineString(all) => Self::MultiLineString { coordinates: all.iter().map(line).collect() },
            Geometry::Polygon(only) => Self::Polygon { coordinates: polygon(only) },
            Geometry::MultiPolygon(all) => Self::MultiPolygon { coordinates: all.iter().map(polygon).collect() },
            Geometry::GeometryCollection(all) => {
                Self::GeometryCollection { geometries: all.iter().map(Self::from).collect() }
            }
            Geometry::Line(_) | Geometry::Rect(_) | Geometry::Triangle(_) => unreachable!("no format has such a shape"),
        }
    }
}
