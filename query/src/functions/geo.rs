//! Points, in Pinot's bytes: the kind of shape, whose highest bit marks geography, then two big-endian doubles.

use arrow::datatypes::DataType::{Binary, Float64};
use datafusion::common::Result;

use super::fail;
use super::parameter::Param::{Boolean, Bytes, Double};
use super::scalar::{Scalar, scalar};

const POINT: u8 = 0;
const GEOGRAPHY: u8 = 0x80;

pub(super) fn functions() -> Vec<Scalar> {
    vec![
        scalar("stPoint", &[Double, Double], Binary, |call| {
            call.rows(|row| Ok(encode((row.double(0), row.double(1)), row.has(2) && row.boolean(2))))
        })
        .optional(&[Boolean]),
        scalar("toSphericalGeography", &[Bytes], Binary, |call| {
            call.rows(|row| Ok(encode(decode(row.bytes(0))?, true)))
        }),
        scalar("toGeometry", &[Bytes], Binary, |call| call.rows(|row| Ok(encode(decode(row.bytes(0))?, false)))),
        scalar("stX", &[Bytes], Float64, |call| call.rows(|row| Ok(decode(row.bytes(0))?.0))),
        scalar("stY", &[Bytes], Float64, |call| call.rows(|row| Ok(decode(row.bytes(0))?.1))),
    ]
}

fn encode((x, y): (f64, f64), is_geography: bool) -> Vec<u8> {
    [&[if is_geography { POINT | GEOGRAPHY } else { POINT }][..], &x.to_be_bytes(), &y.to_be_bytes()].concat()
}

fn decode(bytes: &[u8]) -> Result<(f64, f64)> {
    match bytes.split_first().map(|(kind, coordinates)| (kind & !GEOGRAPHY, coordinates.as_chunks())) {
        Some((POINT, (&[x, y], []))) => Ok((f64::from_be_bytes(x), f64::from_be_bytes(y))),
        _ => Err(fail("the value is not a point, which is the only shape that is supported")),
    }
}
