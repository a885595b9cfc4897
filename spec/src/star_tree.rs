//! Pre-aggregation: which columns' totals are kept, by which dimensions.

use crate::Column;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct StarTree {
    /// In Pinot's split order: those that queries use most come first.
    pub dimensions: Vec<Dimension>,
    /// The columns whose count, sum and extremes are kept.
    pub measures: Vec<usize>,
}

/// A column, as far as it tells rows apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Dimension {
    pub column: usize,
    /// For a time, the milliseconds in each bucket that counts as one value. Otherwise 1.
    pub width: i64,
}

impl Dimension {
    pub fn exact(column: usize) -> Self {
        Self { column, width: 1 }
    }

    /// Whether rows that agree in this dimension also agree in `other`.
    pub fn determines(self, other: Self) -> bool {
        self.column == other.column && other.width % self.width == 0
    }

    /// Such as `city` or `$ts$DAY`.
    pub fn name(self, columns: &[Column]) -> String {
        let name = &columns[self.column].name;
        match TIME_BUCKETS.iter().find(|(_, width)| *width == self.width && self.width > 1) {
            Some((unit, _)) => format!("${name}${unit}"),
            None => name.clone(),
        }
    }
}

pub const DAY_MS: i64 = 86_400_000;

/// The units of `dateTrunc`, each with the width of the widest fixed buckets that it never splits in UTC.
pub const TIME_BUCKETS: [(&str, i64); 9] = [
    ("MILLISECOND", 1),
    ("SECOND", 1000),
    ("MINUTE", 60_000),
    ("HOUR", 3_600_000),
    ("DAY", DAY_MS),
    ("WEEK", DAY_MS),
    ("MONTH", DAY_MS),
    ("QUARTER", DAY_MS),
    ("YEAR", DAY_MS),
];

/// The width that [`TIME_BUCKETS`] gives `unit`, in any case, singular or plural.
pub fn bucket_width(unit: &str) -> Option<i64> {
    let unit = unit.strip_suffix(['s', 'S']).unwrap_or(unit);
    TIME_BUCKETS.iter().find(|(name, _)| name.eq_ignore_ascii_case(unit)).map(|&(_, width)| width)
}

/// The column and the unit in a name such as `$ts$DAY`.
pub fn split_truncated_name(name: &str) -> Option<(&str, &str)> {
    name.strip_prefix('$')?.rsplit_once('$').filter(|(_, unit)| bucket_width(unit).is_some())
}
