//! Parquet and ORC files. Only the fields that the table reads are decoded, and they become columns whole.

use std::fmt::Display;
use std::fs::File;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, StructArray, new_null_array};
use arrow::buffer::BooleanBuffer;
use arrow::datatypes::Schema;
use arrow::error::ArrowError;
use orc_rust::schema::TimestampPrecision;
use parquet::arrow::arrow_reader::{ArrowReaderOptions, ParquetRecordBatchReaderBuilder};

use super::chunk::{Body, ChunkDecoder, Sink};
use super::{Emit, Fault, Place};
use crate::decode::Rejected;
use crate::decode::arrays::{self, ArrayReader, Source};

const MOST_BATCH_ROWS: usize = 8192;
const BATCH_BYTES: usize = 4 << 20;

pub(super) fn split_parquet(file: File, decoder: Option<&mut ChunkDecoder>, emit: Emit) -> Result<(), Fault> {
    read_as("Parquet", || {
        // Parquet's own types give plain arrays, where the writer's might give dictionaries or views.
        let options = ArrowReaderOptions::new().with_skip_arrow_metadata(true);
        let builder =
            ParquetRecordBatchReaderBuilder::try_new_with_options(file, options).map_err(invalid("Parquet"))?;
        let (read, unread) = choose_fields(builder.schema(), decoder)?;
        let groups = builder.metadata().row_groups().iter();
        let row_bytes = groups.map(|group| group.total_byte_size() / group.num_rows().max(1)).max().unwrap_or(0);
        let projection = parquet::arrow::ProjectionMask::roots(builder.parquet_schema(), read);
        let rows = (BATCH_BYTES / row_bytes.max(1) as usize).clamp(1, MOST_BATCH_ROWS);
        let batches = builder.with_projection(projection).with_batch_size(rows).build().map_err(invalid("Parquet"))?;
        emit_all(batches, &unread, emit).map_err(invalid("Parquet"))
    })
}

pub(super) fn split_orc(file: File, decoder: Option<&mut ChunkDecoder>, emit: Emit) -> Result<(), Fault> {
    read_as("ORC", || {
        let builder = orc_rust::ArrowReaderBuilder::try_new(file).map_err(invalid("ORC"))?;
        let schema = builder.schema();
        let (read, unread) = choose_fields(&schema, decoder)?;
        let names: Vec<_> = read.iter().map(|&field| schema.field(field).name()).collect();
        let projection =
            orc_rust::projection::ProjectionMask::named_roots(builder.file_metadata().root_data_type(), &names);
        // Nanoseconds reach only from 1677 to 2262.
        let builder = builder.with_projection(projection).with_timestamp_precision(TimestampPrecision::Microsecond);
        emit_all(builder.with_batch_size(MOST_BATCH_ROWS).build(), &unread, emit).map_err(invalid("ORC"))
    })
}

/// Both libraries panic on some damaged files.
fn read_as(format: &'static str, read: impl FnOnce() -> Result<(), Fault>) -> Result<(), Fault> {
    catch_unwind(AssertUnwindSafe(read)).unwrap_or_else(|_| Err(invalid(format)("it is damaged")))
}

fn invalid<E: Display>(format: &'static str) -> impl Fn(E) -> Fault {
    move |error| Fault::new(format_args!("it cannot be read as {format}: {error}"))
}

/// The places of the fields to read, and the names of the others.
fn choose_fields(schema: &Schema, decoder: Option<&mut ChunkDecoder>) -> Result<(Vec<usize>, Arc<[String]>), Fault> {
    let Some(decoder) = decoder else { return Ok(((0..schema.fields().len()).collect(), Arc::default())) };
    let names: Vec<_> = schema.fields().iter().map(|field| field.name().clone()).collect();
    let routes = decoder.writer.routes.find_all(&names);
    let (read, unread): (Vec<_>, Vec<_>) =
        (0..names.len()).partition(|&at| routes[at].is_read() || routes[at].is_complex());
    if read.is_empty() {
        return Err(decoder.nothing_matches(&names).into());
    }
    Ok((read, unread.into_iter().map(|at| names[at].clone()).collect()))
}

fn emit_all(
    batches: impl Iterator<Item = Result<RecordBatch, ArrowError>>,
    unread: &Arc<[String]>,
    emit: Emit,
) -> Result<(), ArrowError> {
    let mut first = 1;
    for batch in batches {
        let batch = batch?;
        let rows = batch.num_rows() as u64;
        if !emit(Place::Record(first), Body::Columns { batch, unread: unread.clone() }) {
            break;
        }
        first += rows;
    }
    Ok(())
}

/// Gives the columns and the rows that name each, or `None` if the rows went to the decoder's writer one by one.
pub(super) fn decode(
    decoder: &mut ChunkDecoder,
    batch: &RecordBatch,
    unread: &[String],
) -> Result<Option<(RecordBatch, Vec<BooleanBuffer>)>, Fault> {
    decoder.findings.unread_fields.extend(unread.iter().cloned());
    let (rows, names) = (batch.num_rows(), batch.schema_ref().fields().iter().map(|field| field.name()));
    let routes = decoder.writer.routes.find_all(&names.collect::<Vec<_>>());
    let is_nested = batch.columns().iter().any(|array| array.data_type().is_nested());
    let flattens = (is_nested && decoder.writer.routes.flattens()) || routes.iter().any(|route| route.is_complex());
    if flattens || !decoder.spelling.is_plain() {
        let source = Source::new(&(Arc::new(StructArray::from(batch.clone())) as ArrayRef)).map_err(Fault::new)?;
        (0..rows).try_for_each(|row| decoder.read_record(&mut ArrayReader::default(), (&source, row)))?;
        return Ok(None);
    }
    let schema = decoder.writer.rows.schema().clone();
    let (mut columns, mut present, mut misfits) = (Vec::new(), Vec::new(), Vec::new());
    for (column, field) in schema.fields().iter().enumerate() {
        let Some(given) = routes.iter().rposition(|route| route.column == Some(column)) else {
            columns.push(new_null_array(field.data_type(), rows));
            present.push(BooleanBuffer::new_unset(rows));
            continue;
        };
        let (fitted, faults) = arrays::fit(batch.column(given), decoder.writer.rows.builder(column));
        misfits.extend(faults);
        columns.push(fitted);
        present.push(BooleanBuffer::new_set(rows));
    }
    if let Some(rejects) = &mut decoder.rejects {
        rejects.extend(misfits.into_iter().map(|(row, reason)| Rejected { record: row as u32, reason }));
    } else if let Some((row, reason)) = misfits.into_iter().min() {
        return Err(Fault(Place::Record(row as u64), reason));
    }
    Ok(Some((RecordBatch::try_new(schema, columns).map_err(Fault::new)?, present)))
}
