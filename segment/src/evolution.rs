//! Reads a file that was written under an earlier schema: its columns may be missing, narrower or indexed otherwise.

use arrow::array::{ArrayRef, Scalar, new_null_array};
use arrow::compute::kernels::zip::zip;
use arrow::compute::{CastOptions, cast_with_options, is_null, take};
use arrow::datatypes::DataType as ArrowType;
use arrow::error::ArrowError;
use gamay_spec::DataType;

use crate::cells::Cells;
use crate::column::{Column, ColumnBuilder};
use crate::error::Result;
use crate::file::SegmentFile;
use crate::row_set::RowSet;
use crate::segment::{Segment, SegmentBatches};

impl Segment {
    /// Whether a rewrite would change any column's type, codec or indexes, or add one.
    pub fn is_outdated(&self) -> bool {
        self.file().is_some_and(|file| self.layout().columns.iter().any(|stored| !file.matches(stored)))
            || self.has_other_star_trees()
    }

    /// Whether reading it computes a column's values, which then take memory.
    pub(crate) fn computes_columns(&self) -> bool {
        let (Some(file), layout) = (self.file(), self.layout()) else { return false };
        layout.columns.iter().enumerate().any(|(at, stored)| match file.type_of(&stored.spec.name) {
            Some(written) => !is_stored_alike(written, stored.spec.data_type),
            None => layout.derivation(at).is_some(),
        })
    }

    pub(crate) fn load_column(&self, file: &SegmentFile, at: usize) -> Result<Column> {
        let (stored, all) = (&self.layout().columns[at], RowSet::full(self.rows()));
        let (spec, written) = (&stored.spec, file.type_of(&stored.spec.name));
        let narrower =
            written.filter(|&written| written.widens_to(spec.data_type) && !is_stored_alike(written, spec.data_type));
        if written.is_some() && narrower.is_none() {
            return file.column(self.name(), spec, spec.data_type);
        }
        let mut builder = ColumnBuilder::new(stored);
        let mut append = |values: ArrayRef| Cells::from_arrow(&values).map(|cells| builder.append(&cells));
        if let Some(narrower) = narrower {
            let column = file.column(self.name(), spec, narrower)?;
            column.for_each_batch(&all, |_, cells| {
                Ok(append(checked_cast(&cells.into_arrow(narrower)?, &spec.arrow_type(), &CastOptions::default())?)?)
            })?;
        } else {
            let default = spec.default.clone().unwrap_or_else(|| new_null_array(&spec.arrow_type(), 1));
            let derivation = self.layout().derivation(at);
            let (inputs, mut batches) = (derivation.map_or(&[][..], |it| it.inputs()), SegmentBatches::new(all));
            while let Some(rows) = batches.next(self, inputs)? {
                append(match derivation {
                    Some(expression) => {
                        let values = expression.evaluate(self.read(inputs, &rows)?, rows.len())?;
                        zip(&is_null(&values)?, &Scalar::new(&default), &values)?
                    }
                    None => take(&default, &arrow::array::UInt32Array::from_value(0, rows.len()), None)?,
                })?;
            }
        }
        Ok(builder.freeze())
    }
}

/// Arrow adds a decimal's gain in scale to its precision in an `i8`, and skips its checks if that wraps.
const MOST_GAIN: i8 = i8::MAX - DataType::DECIMAL_PRECISION as i8;

/// The type at which a cast of decimals, or of lists of them, has to stop first for Arrow to notice an overflow.
pub fn halfway_type(from: &ArrowType, to: &ArrowType) -> Option<ArrowType> {
    match (from, to) {
        (ArrowType::List(from), ArrowType::List(to)) => {
            halfway_type(from.data_type(), to.data_type()).map(|element| ArrowType::new_list(element, true))
        }
        (&ArrowType::Decimal256(_, scale), &ArrowType::Decimal256(_, larger)) if larger - scale > MOST_GAIN => {
            Some(DataType::BigDecimal { scale: scale + MOST_GAIN }.arrow())
        }
        _ => None,
    }
}

/// Arrow's cast, by way of [`halfway_type`].
pub fn checked_cast(values: &ArrayRef, to: &ArrowType, options: &CastOptions) -> Result<ArrayRef, ArrowError> {
    match halfway_type(values.data_type(), to) {
        Some(halfway) => cast_with_options(&cast_with_options(values, &halfway, options)?, to, options),
        None => cast_with_options(values, to, options),
    }
}

/// Whether values that were written as one type, and their indexes, read as the other unchanged.
pub(crate) fn is_stored_alike(written: DataType, wanted: DataType) -> bool {
    written == wanted || (written, wanted) == (DataType::Int, DataType::Long)
}
