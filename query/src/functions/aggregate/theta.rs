//! Theta sketches: distinct counts that can also be intersected and subtracted. Their bytes are Java's.

use std::hash::{Hash, Hasher};

use arrow::datatypes::DataType::{Binary, Int64, Utf8};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use datafusion::common::{Result, ScalarValue};
use datasketches::hash::value::canonical_float;
use datasketches::theta::{
    CompactThetaSketch, ThetaANotB, ThetaIntersection, ThetaSketch, ThetaSketchBuilder, ThetaUnion, ThetaUnionBuilder,
};

use super::summary::{Groups, Item, Summary};
use super::{Aggregate, Setup, aggregate};
use crate::functions::call::{Call, Row};
use crate::functions::fail;
use crate::functions::parameter::Param::{Any, Setting};
use crate::functions::scalar::{Scalar, scalar};

const DEFAULT_LG_K: u8 = 14;

pub(super) fn functions() -> Vec<Aggregate> {
    vec![
        aggregate("distinctCountThetaSketch", &[Any], Int64, |setup| theta(setup, false)).optional(&[Setting]).counts(),
        aggregate("distinctCountRawThetaSketch", &[Any], Utf8, |setup| theta(setup, true)).optional(&[Setting]),
    ]
}

/// The functions over finished sketches.
pub(in crate::functions) fn scalars() -> Vec<Scalar> {
    let combine = |name, combine: fn(Vec<CompactThetaSketch>) -> Result<Option<CompactThetaSketch>>| {
        scalar(name, &[Any, Any], Binary, move |call| {
            call.rows(|row| {
                let sketches = (0..call.operands.len()).map(|argument| read(call, row, argument));
                Ok(combine(sketches.collect::<Result<_>>()?)?.map(|sketch| sketch.serialize()))
            })
        })
    };
    vec![
        scalar("getThetaSketchEstimate", &[Any], Int64, |call| {
            call.rows(|row| Ok(read(call, row, 0)?.estimate().round() as i64))
        }),
        combine("thetaSketchUnion", |sketches| {
            let mut union = new_union(DEFAULT_LG_K)?;
            sketches.iter().try_for_each(|sketch| union.update(sketch)).map_err(fail)?;
            Ok(Some(union.to_sketch(true)))
        })
        .variadic(),
        combine("thetaSketchIntersect", |sketches| {
            let mut intersection = ThetaIntersection::new();
            sketches.iter().try_for_each(|sketch| intersection.update(sketch)).map_err(fail)?;
            Ok(intersection.to_sketch(true))
        })
        .variadic(),
        combine("thetaSketchDiff", |pair| ThetaANotB::new().compute(&pair[0], &pair[1], true).map(Some).map_err(fail)),
    ]
}

/// A sketch from BYTES, or from the base64 text that the raw aggregate gives.
fn read(call: &Call, row: Row, argument: usize) -> Result<CompactThetaSketch> {
    match call.operands[argument].values.data_type() {
        Binary => deserialize(row.bytes(argument)),
        Utf8 => deserialize(&BASE64_STANDARD.decode(row.text(argument)).map_err(fail)?),
        _ => Err(fail("a sketch must be BYTES or base64 text")),
    }
}

fn deserialize(bytes: &[u8]) -> Result<CompactThetaSketch> {
    CompactThetaSketch::deserialize(bytes).map_err(|error| fail(format!("a value is no theta sketch: {error}")))
}

fn new_union(lg_k: u8) -> Result<ThetaUnion> {
    ThetaUnionBuilder::default().lg_k(lg_k).build().map_err(fail)
}

/// Hashes a value as DataSketches does in every language.
pub(super) struct SketchKey<'a>(pub Item<'a>);

impl Hash for SketchKey<'_> {
    #[inline]
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        match self.0 {
            Item::Long(number) => hasher.write(&number.to_le_bytes()),
            Item::Float(number) => canonical_float::from_f64(number.into()).hash(hasher),
            Item::Double(number) => canonical_float::from_f64(number).hash(hasher),
            Item::Decimal(number) => hasher.write(&number.to_le_bytes()),
            Item::Text(text) => hasher.write(text.as_bytes()),
            Item::Bytes(bytes) => hasher.write(bytes),
        }
    }
}

struct Theta {
    lg_k: u8,
    raw: bool,
}

fn theta(setup: &Setup, raw: bool) -> Result<Box<dyn Groups>> {
    let entries = setup.settings.option::<u32>(1, "nominalEntries")?;
    let lg_k = entries.map_or(DEFAULT_LG_K, |entries| entries.clamp(32, 1 << 26).next_power_of_two().ilog2() as u8);
    Ok(Theta { lg_k, raw }.boxed())
}

impl Theta {
    fn united(&self, (values, sketches): &mut (ThetaSketch, ThetaUnion)) -> Result<CompactThetaSketch> {
        sketches.update(&*values).map_err(fail)?;
        Ok(sketches.to_sketch(true))
    }
}

impl Summary for Theta {
    /// A union takes only sketches, so values go into one of their own.
    type State = (ThetaSketch, ThetaUnion);

    fn start(&self) -> Result<Self::State> {
        Ok((ThetaSketchBuilder::default().lg_k(self.lg_k).build().map_err(fail)?, new_union(self.lg_k)?))
    }

    #[inline]
    fn add(&self, state: &mut Self::State, item: Item) -> Result<()> {
        match item {
            Item::Bytes(sketch) => return self.merge(state, sketch),
            value => state.0.update(SketchKey(value)),
        }
        Ok(())
    }

    fn save(&self, state: &mut Self::State, out: &mut Vec<u8>) -> Result<()> {
        out.extend(self.united(state)?.serialize());
        Ok(())
    }

    fn merge(&self, (_, sketches): &mut Self::State, saved: &[u8]) -> Result<()> {
        sketches.update(&deserialize(saved)?).map_err(fail)
    }

    fn finish(&self, state: &mut Self::State) -> Result<ScalarValue> {
        let sketch = self.united(state)?;
        Ok(if self.raw {
            BASE64_STANDARD.encode(sketch.serialize()).into()
        } else {
            (sketch.estimate().round() as i64).into()
        })
    }

    fn heap_bytes((values, sketches): &Self::State) -> usize {
        values.estimated_size() + sketches.estimated_size()
    }
}
