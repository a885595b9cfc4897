//! Distinct counts by HyperLogLog.

use arrow::datatypes::DataType::{Int64, Utf8};
use datafusion::common::{Result, ScalarValue};
use datasketches::hll::{HllSketch, HllType, HllUnion};

use super::summary::{Groups, Item, Summary};
use super::theta::SketchKey;
use super::{Aggregate, Setup, aggregate};
use crate::functions::fail;
use crate::functions::parameter::Param::{Any, Setting};

const MAX_LOG2M: u32 = 20;
const MOST_BYTES_PER_VALUE: usize = 256;
const REGISTERS_PER_WORD: usize = 6;
const REGISTER_BITS: usize = 5;
const MURMUR_MULTIPLIER: u32 = 0x5bd1_e995;

pub(super) fn functions() -> Vec<Aggregate> {
    vec![
        aggregate("distinctCountHLL", &[Any], Int64, |setup| classic(setup, false)).optional(&[Setting]).counts(),
        aggregate("distinctCountRawHLL", &[Any], Utf8, |setup| classic(setup, true)).optional(&[Setting]),
        aggregate("distinctCountHLLPlus", &[Any], Int64, |setup| {
            Ok(Plus { precision: setup.settings.parse_or(1, 14)? }.boxed())
        })
        .optional(&[Setting, Setting])
        .counts(),
    ]
}

/// Pinot's own sketch, with its hash and its bytes: a moved dashboard keeps its numbers, and stored sketches merge.
struct Classic {
    log2m: u32,
    raw: bool,
}

fn classic(setup: &Setup, raw: bool) -> Result<Box<dyn Groups>> {
    match setup.settings.parse_or(1, 8)? {
        log2m @ 1..=MAX_LOG2M => Ok(Classic { log2m, raw }.boxed()),
        other => Err(fail(format!("log2m is {other}, but must be from 1 to {MAX_LOG2M}"))),
    }
}

/// One byte for each register, or none yet. A small group keeps its hashes instead, so that memory follows the rows.
#[derive(Clone, Default)]
struct Sketch {
    registers: Vec<u8>,
    hashes: Vec<u32>,
}

impl Classic {
    #[inline]
    fn add_hash(&self, sketch: &mut Sketch, hash: u32) {
        if !sketch.registers.is_empty() {
            return self.raise(&mut sketch.registers, hash);
        }
        sketch.hashes.push(hash);
        if sketch.hashes.len() * MOST_BYTES_PER_VALUE >= 1 << self.log2m {
            self.fill_registers(sketch);
        }
    }

    #[inline]
    fn raise(&self, registers: &mut [u8], hash: u32) {
        let rank = ((hash << self.log2m) | ((1 << (self.log2m - 1)) + 1)).leading_zeros() as u8 + 1;
        let register = &mut registers[(hash >> (32 - self.log2m)) as usize];
        *register = rank.max(*register);
    }

    fn fill_registers(&self, sketch: &mut Sketch) {
        if !sketch.hashes.is_empty() {
            sketch.registers = vec![0; 1 << self.log2m];
            std::mem::take(&mut sketch.hashes).into_iter().for_each(|hash| self.raise(&mut sketch.registers, hash));
        }
    }

    fn add_registers(&self, sketch: &mut Sketch, other: &[u8]) -> Result<()> {
        self.fill_registers(sketch);
        if sketch.registers.is_empty() {
            other.clone_into(&mut sketch.registers);
        } else if other.len() != sketch.registers.len() {
            return Err(fail("sketches with different values of log2m cannot be merged"));
        }
        sketch.registers.iter_mut().zip(other).for_each(|(register, &rank)| *register = rank.max(*register));
        Ok(())
    }

    fn serialize(&self, registers: &[u8]) -> Vec<u8> {
        let pack = |six: &[u8]| six.iter().rev().fold(0, |word, &rank| word << REGISTER_BITS | u32::from(rank));
        let mut words: Vec<u32> = registers.chunks(REGISTERS_PER_WORD).map(pack).collect();
        let log2m = registers.len().checked_ilog2().unwrap_or(self.log2m);
        words.resize((1_usize << log2m).div_ceil(REGISTERS_PER_WORD), 0);
        [log2m, words.len() as u32 * 4].into_iter().chain(words).flat_map(u32::to_be_bytes).collect()
    }

    fn deserialize(bytes: &[u8]) -> Option<Vec<u8>> {
        let mut words = bytes.as_chunks().0.iter().copied().map(u32::from_be_bytes);
        let count = 1 << words.next().filter(|log2m| (1..=MAX_LOG2M).contains(log2m))?;
        let unpack = |word: u32| (0..REGISTERS_PER_WORD).map(move |at| (word >> (at * REGISTER_BITS)) as u8 & 31);
        Some(words.skip(1).flat_map(unpack).take(count).collect::<Vec<_>>()).filter(|ranks| ranks.len() == count)
    }
}

impl Summary for Classic {
    type State = Sketch;

    fn start(&self) -> Result<Sketch> {
        Ok(Sketch::default())
    }

    #[inline]
    fn add(&self, sketch: &mut Sketch, item: Item) -> Result<()> {
        let hash = match item {
            Item::Long(number) => murmur2(&number.to_le_bytes(), 8),
            Item::Float(number) => murmur2(&i64::from(number.to_bits().cast_signed()).to_le_bytes(), 8),
            Item::Double(number) => murmur2(&number.to_le_bytes(), 8),
            Item::Decimal(number) => murmur2(&number.to_le_bytes(), 8),
            Item::Text(text) => murmur2(text.as_bytes(), u32::MAX),
            Item::Bytes(stored) => {
                let other = Self::deserialize(stored).ok_or_else(|| fail("a BYTES value is no HyperLogLog sketch"))?;
                return self.add_registers(sketch, &other);
            }
        };
        self.add_hash(sketch, hash);
        Ok(())
    }

    /// The first byte says whether registers or hashes follow.
    fn save(&self, sketch: &mut Sketch, out: &mut Vec<u8>) -> Result<()> {
        out.push(u8::from(!sketch.registers.is_empty()));
        out.append(&mut sketch.registers);
        out.extend(sketch.hashes.drain(..).flat_map(u32::to_le_bytes));
        Ok(())
    }

    fn merge(&self, sketch: &mut Sketch, saved: &[u8]) -> Result<()> {
        match saved {
            [1, registers @ ..] => self.add_registers(sketch, registers)?,
            [_, hashes @ ..] => {
                hashes.as_chunks().0.iter().for_each(|&hash| self.add_hash(sketch, u32::from_le_bytes(hash)));
            }
            [] => {}
        }
        Ok(())
    }

    fn finish(&self, sketch: &mut Sketch) -> Result<ScalarValue> {
        // On a copy, so that only one small group at a time has registers.
        let mut filled = sketch.clone();
        self.fill_registers(&mut filled);
        let registers = &filled.registers;
        if self.raw {
            return Ok(hex::encode(self.serialize(registers)).into());
        }
        if registers.is_empty() {
            return Ok(0_i64.into());
        }
        let count = registers.len() as f64;
        let alpha = match registers.len() {
            16 => 0.673,
            32 => 0.697,
            64 => 0.709,
            _ => 0.7213 / (1.0 + 1.079 / count),
        };
        let estimate = alpha * count * count / registers.iter().map(|&rank| 0.5_f64.powi(rank.into())).sum::<f64>();
        let zeros = registers.iter().filter(|&&rank| rank == 0).count() as f64;
        let estimate = if estimate <= 2.5 * count && zeros > 0.0 { count * (count / zeros).ln() } else { estimate };
        Ok((estimate.round() as i64).into())
    }

    fn heap_bytes(sketch: &Sketch) -> usize {
        sketch.registers.capacity() + sketch.hashes.capacity() * size_of::<u32>()
    }
}

/// MurmurHash2 as Java's stream-lib has it, where the last bytes are signed.
#[inline]
fn murmur2(bytes: &[u8], seed: u32) -> u32 {
    let (words, tail) = bytes.as_chunks();
    let mut hash = seed ^ bytes.len() as u32;
    for &word in words {
        let word = u32::from_le_bytes(word).wrapping_mul(MURMUR_MULTIPLIER);
        hash = hash.wrapping_mul(MURMUR_MULTIPLIER) ^ (word ^ (word >> 24)).wrapping_mul(MURMUR_MULTIPLIER);
    }
    if !tail.is_empty() {
        let mix = |hash, (at, &byte): (usize, &u8)| hash ^ (i32::from(byte.cast_signed()) << (8 * at)).cast_unsigned();
        hash = tail.iter().rev().enumerate().fold(hash, mix).wrapping_mul(MURMUR_MULTIPLIER);
    }
    hash = (hash ^ (hash >> 13)).wrapping_mul(MURMUR_MULTIPLIER);
    hash ^ (hash >> 15)
}

/// Apache DataSketches' HLL, which is nearly exact for small counts.
struct Plus {
    precision: u8,
}

impl Summary for Plus {
    type State = HllUnion;

    fn start(&self) -> Result<HllUnion> {
        HllUnion::new(self.precision).map_err(fail)
    }

    #[inline]
    fn add(&self, union: &mut HllUnion, item: Item) -> Result<()> {
        union.update_value(SketchKey(item));
        Ok(())
    }

    fn save(&self, union: &mut HllUnion, out: &mut Vec<u8>) -> Result<()> {
        out.extend(union.serialize(HllType::Hll8));
        Ok(())
    }

    fn merge(&self, union: &mut HllUnion, saved: &[u8]) -> Result<()> {
        union.update(&HllSketch::deserialize(saved).map_err(fail)?);
        Ok(())
    }

    /// The composite estimate does not depend on the order of the rows, or on how they were split.
    fn finish(&self, union: &mut HllUnion) -> Result<ScalarValue> {
        Ok((union.composite_estimate().round() as i64).into())
    }

    fn heap_bytes(union: &HllUnion) -> usize {
        union.estimated_size()
    }
}
