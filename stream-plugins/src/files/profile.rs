//! Profiles a file's chunks, with the readers that an import would use.

use std::sync::Arc;

use arrow::array::{ArrayRef, StructArray};

use super::chunk::{Body, Chunk, Sink};
use super::{Fault, FileError, FileOptions, avro, csv, json, protobuf};
use crate::decode::BadRecord;
use crate::decode::arrays::{ArrayReader, Source};
use crate::decode::reader::Reader;
use crate::decode::spelling::Spelling;
use crate::infer::Profile;

struct Profiler<'a>(&'a mut Profile, &'a Spelling);

impl Sink for Profiler<'_> {
    fn read_record<R: Reader>(&mut self, reader: &mut R, node: R::Node) -> Result<(), BadRecord> {
        let Self(profile, spelling) = self;
        profile.read(reader, node, |_, shape, value| shape.observe(value, spelling))
    }
}

/// Adds a chunk's records. Like an import, it fails at the first that cannot be read.
pub fn profile(chunk: &Chunk, options: &FileOptions, profile: &mut Profile) -> Result<(), FileError> {
    let before = profile.records;
    let sink = &mut Profiler(profile, &options.spelling);
    let read = match &chunk.body {
        Body::Csv(text, header) => csv::profile(sink.0, text, header, chunk.start),
        Body::Json(text, framing) => json::decode(sink, text, *framing, chunk.start),
        Body::Avro { datums, count, schema } => avro::decode(sink, datums, *count, schema),
        Body::Protobuf(messages, descriptor) => protobuf::decode(sink, messages, descriptor),
        Body::Columns { batch, .. } => {
            let rows = Source::new(&(Arc::new(StructArray::from(batch.clone())) as ArrayRef)).map_err(Fault::new);
            rows.and_then(|rows| {
                (0..batch.num_rows())
                    .try_for_each(|row| Ok(sink.read_record(&mut ArrayReader::default(), (&rows, row))?))
            })
        }
    };
    read.map_err(|fault| chunk.placed(fault, profile.records - before))
}
