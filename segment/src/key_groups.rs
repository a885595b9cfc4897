//! Which of a table's key groups a key or a stream partition belongs to. It is stored, so no answer may ever change.

use gamay_spec::{Decoder, Mode, PartitionFunction, Partitioning, Table};
use serde::{Deserialize, Serialize};
use twox_hash::XxHash64;

use crate::cells::{Cell, Cells};
use crate::key_set::KeySet;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct KeyGroups {
    count: u32,
    rule: Rule,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Rule {
    /// A row stays in the group that it arrives in.
    Arrival,
    /// Equal ranges of the key's hash.
    KeyHash,
    /// The partition that producers choose for the key.
    KeyPartition(Partitioning),
}

impl Default for KeyGroups {
    fn default() -> Self {
        Self { count: 1, rule: Rule::Arrival }
    }
}

impl KeyGroups {
    pub fn of(table: &Table) -> Self {
        let count = table.key_groups;
        // A truncate arrives in one partition and must reach every row, so each group must read them all.
        let is_change_stream = table.streams.iter().any(|stream| matches!(stream.decoder, Decoder::Debezium(_)));
        let is_keyed = (table.mode != Mode::Append && !table.ingestion.aggregates) || table.is_dimension_table;
        let rule = match table.placement.partitioning {
            _ if count == 1 || (is_change_stream && !is_keyed) => return Self::default(),
            _ if !is_keyed => Rule::Arrival,
            // Every multiple of the count gives the same groups, so a topic may grow from one to another.
            Some(declared) if declared.partitions.is_multiple_of(count) => {
                Rule::KeyPartition(Partitioning { partitions: count, ..declared })
            }
            Some(declared) => Rule::KeyPartition(declared),
            None => Rule::KeyHash,
        };
        Self { count, rule }
    }

    pub fn count(&self) -> u32 {
        self.count
    }

    /// Whether a row's key decides its group.
    pub fn go_by_key(&self) -> bool {
        self.rule != Rule::Arrival
    }

    /// Whether any partition may hold keys of any group.
    pub fn share_partitions(&self) -> bool {
        self.rule == Rule::KeyHash
    }

    /// The group that reads a partition or, where all do, the one that keeps its records that have no key.
    pub fn of_partition(&self, number: u32) -> u32 {
        number % self.count
    }

    /// The group of each key. `None` for one with a NULL in it, and where keys do not decide.
    pub fn of_each(&self, keys: &KeySet) -> Vec<Option<u32>> {
        let rows = 0..keys.columns.first().map_or(0, Cells::rows);
        let of_row = |row| match &self.rule {
            Rule::Arrival => None,
            Rule::KeyHash => {
                let mix = |hash, cells: &Cells| Some(cells.get(row)?.with_bytes(|it| XxHash64::oneshot(hash, it)));
                let hash = keys.columns.iter().try_fold(0, mix)?;
                Some((((hash >> 32) * u64::from(self.count)) >> 32) as u32)
            }
            Rule::KeyPartition(declared) => {
                Some(self.of_partition(partition_of(declared, keys.columns.get(declared.key_part)?.get(row)?)))
            }
        };
        rows.map(of_row).collect()
    }

    /// The groups that can hold any of the keys, ascending. `None` if all can.
    pub fn of_keys(&self, keys: &KeySet) -> Option<Vec<u32>> {
        let mut groups = self.of_each(keys).into_iter().collect::<Option<Vec<_>>>()?;
        groups.sort_unstable();
        groups.dedup();
        Some(groups)
    }
}

fn partition_of(&Partitioning { function, partitions, .. }: &Partitioning, value: Cell) -> u32 {
    let mut digits = itoa::Buffer::new();
    let mut text = match value {
        Cell::Word(number) if function == PartitionFunction::Modulo => {
            return number.rem_euclid(partitions.into()) as u32;
        }
        Cell::Word(number) => digits.format(number).as_bytes(),
        Cell::Bytes(text) => text,
    };
    let hash = match function {
        PartitionFunction::Murmur => murmur2::murmur2(text, murmur2::KAFKA_SEED),
        PartitionFunction::Murmur3 => murmur3::murmur3_32(&mut text, 0).unwrap_or_default(),
        PartitionFunction::HashCode => java_hash(0, String::from_utf8_lossy(text).encode_utf16().map(i32::from)),
        PartitionFunction::ByteArray | PartitionFunction::Modulo => {
            java_hash(1, text.iter().map(|byte| byte.cast_signed().into()))
        }
    };
    (hash & i32::MAX.cast_unsigned()) % partitions
}

/// The size of what `hashCode` gives for a string or an array.
fn java_hash(start: i32, items: impl Iterator<Item = i32>) -> u32 {
    items.fold(start, |hash, item| hash.wrapping_mul(31).wrapping_add(item)).unsigned_abs()
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use arrow::array::{Int32Array, Int64Array, StringArray};

    use super::*;

    #[test]
    fn partitions_are_those_that_java_computes() {
        use PartitionFunction::*;
        let cases = [
            (Murmur, Cell::Word(21), -973_932_308 & i32::MAX),
            (Murmur, Cell::Bytes(b"foobar"), -790_332_482 & i32::MAX),
            (Murmur3, Cell::Bytes(b"hello"), 613_153_351),
            (HashCode, Cell::Bytes(b"hello"), 99_162_322),
            (HashCode, Cell::Bytes(b"polygenelubricants"), 0),
            (ByteArray, Cell::Bytes("é".as_bytes()), 1017),
            (Modulo, Cell::Word(-1), 9972),
        ];
        for (function, value, hash) in cases {
            let declared = Partitioning { key_part: 0, function, partitions: 9973 };
            assert_eq!(partition_of(&declared, value), hash as u32 % 9973, "{function:?} of {value:?}");
        }
    }

    #[test]
    fn hash_ranges_are_even_and_outlast_a_wider_type() {
        let groups = KeyGroups { count: 3, rule: Rule::KeyHash };
        let of_ints = groups.of_each(&KeySet::new(&[Arc::new(Int32Array::from_iter_values(0..9000))]).unwrap());
        assert_eq!(of_ints, groups.of_each(&KeySet::new(&[Arc::new(Int64Array::from_iter_values(0..9000))]).unwrap()));
        for group in 0..3 {
            assert!((2850..3150).contains(&of_ints.iter().filter(|&&it| it == Some(group)).count()));
        }
    }

    #[test]
    fn hash_ranges_never_move() {
        // XXH64 of these is 0xEF46DB3751D8E999, 0xD24EC4F1A98C6E5B and 0x44BC2CF5AD770999.
        let keys = KeySet::new(&[Arc::new(StringArray::from(vec![Some(""), Some("a"), Some("abc"), None]))]).unwrap();
        let groups = KeyGroups { count: 256, rule: Rule::KeyHash };
        assert_eq!(groups.of_each(&keys), [Some(0xef), Some(0xd2), Some(0x44), None]);
    }
}
