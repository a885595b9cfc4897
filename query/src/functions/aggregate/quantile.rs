//! Percentiles, exact and from sketches.

use arrow::datatypes::DataType::{Float64, Int64};
use datafusion::common::{Result, ScalarValue};
use datasketches::common::{NonNanFloat, SearchCriteria};
use datasketches::kll::KllSketch;
use datasketches::tdigest::TDigestMut;

use super::summary::{Item, Summary};
use super::{Aggregate, Setup, aggregate};
use crate::functions::fail;
use crate::functions::parameter::Param::{Double, Setting};

pub(super) fn functions() -> Vec<Aggregate> {
    vec![
        aggregate("percentile", &[Double, Setting], Float64, |setup| Ok(Exact { percent: percent(setup)? }.boxed())),
        aggregate("percentileEst", &[Double, Setting], Int64, |setup| {
            Ok(Kll { rank: percent(setup)? / 100.0, k: 200, whole: true }.boxed())
        }),
        aggregate("percentileKLL", &[Double, Setting], Float64, |setup| {
            Ok(Kll { rank: percent(setup)? / 100.0, k: setup.settings.parse_or(2, 200)?, whole: false }.boxed())
        })
        .optional(&[Setting]),
        aggregate("percentileTDigest", &[Double, Setting], Float64, |setup| {
            Ok(TDigest { rank: percent(setup)? / 100.0, compression: setup.settings.parse_or(2, 100)? }.boxed())
        })
        .optional(&[Setting]),
    ]
}

fn percent(setup: &Setup) -> Result<f64> {
    let percent = setup.settings.parse(1)?;
    (0.0..=100.0).contains(&percent).then_some(percent).ok_or_else(|| fail(format!("{percent} is not from 0 to 100")))
}

/// The sorted element at `floor(n * percent / 100)`, with no interpolation.
struct Exact {
    percent: f64,
}

impl Summary for Exact {
    type State = Vec<f64>;

    fn start(&self) -> Result<Vec<f64>> {
        Ok(Vec::new())
    }

    #[inline]
    fn add(&self, values: &mut Vec<f64>, item: Item) -> Result<()> {
        values.push(item.double());
        Ok(())
    }

    fn save(&self, values: &mut Vec<f64>, out: &mut Vec<u8>) -> Result<()> {
        out.extend(values.iter().flat_map(|value| value.to_le_bytes()));
        Ok(())
    }

    fn merge(&self, values: &mut Vec<f64>, saved: &[u8]) -> Result<()> {
        values.extend(saved.as_chunks().0.iter().copied().map(f64::from_le_bytes));
        Ok(())
    }

    fn finish(&self, values: &mut Vec<f64>) -> Result<ScalarValue> {
        let index = (values.len() as f64 * self.percent / 100.0) as usize;
        let last = values.len().checked_sub(1);
        Ok(last.map(|last| *values.select_nth_unstable_by(index.min(last), f64::total_cmp).1).into())
    }

    fn heap_bytes(values: &Vec<f64>) -> usize {
        values.capacity() * size_of::<f64>()
    }
}

struct Kll {
    rank: f64,
    k: u16,
    /// Gives a LONG, and picks the element as [`Exact`] does.
    whole: bool,
}

impl Summary for Kll {
    type State = KllSketch<NonNanFloat<f64>>;

    fn start(&self) -> Result<Self::State> {
        // With a fixed seed, the same rows in the same order give the same answer.
        Ok(KllSketch::new(self.k).map_err(fail)?.with_random_seed(0))
    }

    #[inline]
    fn add(&self, sketch: &mut Self::State, item: Item) -> Result<()> {
        if let Ok(value) = NonNanFloat::<f64>::new(item.double()) {
            sketch.update(value);
        }
        Ok(())
    }

    fn save(&self, sketch: &mut Self::State, out: &mut Vec<u8>) -> Result<()> {
        out.extend(sketch.serialize());
        Ok(())
    }

    fn merge(&self, sketch: &mut Self::State, saved: &[u8]) -> Result<()> {
        sketch.merge(&KllSketch::deserialize(saved).map_err(fail)?);
        Ok(())
    }

    fn finish(&self, sketch: &mut Self::State) -> Result<ScalarValue> {
        let criteria = if self.whole { SearchCriteria::Exclusive } else { SearchCriteria::Inclusive };
        let value = sketch.quantile(self.rank, criteria).map_err(fail)?.map(NonNanFloat::into_inner);
        if self.whole { ScalarValue::from(value).cast_to(&Int64) } else { Ok(value.into()) }
    }

    fn heap_bytes(sketch: &Self::State) -> usize {
        sketch.estimated_size()
    }
}

struct TDigest {
    rank: f64,
    compression: u16,
}

impl Summary for TDigest {
    type State = TDigestMut;

    fn start(&self) -> Result<TDigestMut> {
        TDigestMut::new(self.compression).map_err(fail)
    }

    #[inline]
    fn add(&self, digest: &mut TDigestMut, item: Item) -> Result<()> {
        digest.update(item.double());
        Ok(())
    }

    fn save(&self, digest: &mut TDigestMut, out: &mut Vec<u8>) -> Result<()> {
        out.extend(digest.serialize());
        Ok(())
    }

    fn merge(&self, digest: &mut TDigestMut, saved: &[u8]) -> Result<()> {
        digest.merge(&TDigestMut::deserialize(saved).map_err(fail)?);
        Ok(())
    }

    fn finish(&self, digest: &mut TDigestMut) -> Result<ScalarValue> {
        Ok(digest.quantile(self.rank).map_err(fail)?.into())
    }

    fn heap_bytes(digest: &TDigestMut) -> usize {
        digest.estimated_size()
    }
}
