//! A table's columns.

use std::fmt;
use std::sync::Arc;

use arrow::array::ArrayRef;
use arrow::datatypes::{DataType as ArrowType, Field, TimeUnit};
use serde::{Deserialize, Serialize};

use crate::TextOptions;
use crate::time::DateTimeFormat;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
pub enum DataType {
    Int,
    Long,
    Float,
    Double,
    BigDecimal {
        scale: i8,
    },
    Boolean,
    Timestamp,
    String,
    Json,
    Bytes,
    /// Held as lower-case text with hyphens.
    Uuid,
    /// Held as the text of a JSON object.
    Map,
}

impl DataType {
    pub const DECIMAL_PRECISION: u8 = 76;

    /// As a schema writes it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Int => "INT",
            Self::Long => "LONG",
            Self::Float => "FLOAT",
            Self::Double => "DOUBLE",
            Self::BigDecimal { .. } => "BIG_DECIMAL",
            Self::Boolean => "BOOLEAN",
            Self::Timestamp => "TIMESTAMP",
            Self::String => "STRING",
            Self::Json => "JSON",
            Self::Bytes => "BYTES",
            Self::Uuid => "UUID",
            Self::Map => "MAP",
        }
    }

    pub fn is_numeric(self) -> bool {
        matches!(self, Self::Int | Self::Long | Self::Float | Self::Double | Self::BigDecimal { .. })
    }

    /// Whether `wider` holds this type's values exactly, short of a decimal that is near its limit of digits.
    pub fn widens_to(self, wider: Self) -> bool {
        let holds_digits = |digits, scale: i8| Self::DECIMAL_PRECISION as i8 - scale >= digits;
        match (self, wider) {
            (Self::Int, Self::Long | Self::Double) | (Self::Float, Self::Double) => true,
            (Self::Int, Self::BigDecimal { scale }) => holds_digits(10, scale),
            (Self::Long, Self::BigDecimal { scale }) => holds_digits(19, scale),
            (Self::BigDecimal { scale }, Self::BigDecimal { scale: larger }) => scale < larger,
            _ => false,
        }
    }

    /// JSON or MAP.
    pub fn is_document(self) -> bool {
        matches!(self, Self::Json | Self::Map)
    }

    /// The Arrow type of one value.
    pub fn arrow(self) -> ArrowType {
        match self {
            Self::Int => ArrowType::Int32,
            Self::Long => ArrowType::Int64,
            Self::Float => ArrowType::Float32,
            Self::Double => ArrowType::Float64,
            Self::BigDecimal { scale } => ArrowType::Decimal256(Self::DECIMAL_PRECISION, scale),
            Self::Boolean => ArrowType::Boolean,
            Self::Timestamp => ArrowType::Timestamp(TimeUnit::Millisecond, None),
            Self::String | Self::Json | Self::Uuid | Self::Map => ArrowType::Utf8,
            Self::Bytes => ArrowType::Binary,
        }
    }
}

impl fmt::Display for DataType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Dimension,
    Metric,
    DateTime,
}

#[derive(Clone, Debug)]
pub struct Column {
    pub name: String,
    pub data_type: DataType,
    /// A multi-value column holds NULL or a non-empty list without NULLs.
    pub multi_value: bool,
    pub role: Role,
    /// What a missing value becomes: an array of one row, of this column's [`Column::arrow_type`].
    pub default: Option<ArrayRef>,
    /// A row that is still NULL here once the default is applied is rejected.
    pub not_null: bool,
    pub indexing: Indexing,
    /// Of a dateTime field or a TIMESTAMP.
    pub time_format: Option<DateTimeFormat>,
}

impl Column {
    /// A nullable single-value dimension with no default and no index.
    pub fn new(name: impl Into<String>, data_type: DataType) -> Self {
        Self {
            name: name.into(),
            data_type,
            multi_value: false,
            role: Role::Dimension,
            default: None,
            not_null: false,
            indexing: Indexing::default(),
            time_format: (data_type == DataType::Timestamp).then_some(DateTimeFormat::Timestamp),
        }
    }

    /// Such as `LONG` or `STRING_ARRAY`.
    pub fn type_name(&self) -> String {
        format!("{}{}", self.data_type, if self.multi_value { "_ARRAY" } else { "" })
    }

    pub fn arrow_type(&self) -> ArrowType {
        match self.multi_value {
            true => ArrowType::List(Arc::new(Field::new_list_field(self.data_type.arrow(), true))),
            false => self.data_type.arrow(),
        }
    }
}

/// How a column is stored and indexed.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Indexing {
    /// Stored without a dictionary, with this codec.
    pub raw: Option<Codec>,
    pub inverted: bool,
    pub range: bool,
    pub bloom: bool,
    pub json: bool,
    pub text: Option<TextOptions>,
    /// Its column keeps a dictionary.
    pub fst: bool,
    /// The resolution of an H3 index.
    pub h3: Option<u8>,
    /// Files hold their rows in the order of this column. A table has one such column at most.
    pub sorted: bool,
    /// The widths in milliseconds of the timestamp index's buckets, ascending.
    pub time_buckets: Vec<i64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Codec {
    None,
    Lz4,
    Zstd,
    Snappy,
}
