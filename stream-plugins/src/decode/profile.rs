//! Profiles a stream's records, with the formats that its decoder would use.

use gamay_spec as spec;

use super::csv::{Lines, Syntax};
use super::debezium::Profiler;
use super::format::{Format, with_reader};
use super::json::Scratch;
use super::reader::Reader;
use super::spelling::Spelling;
use super::{BadRecord, DecodeError, Rejected};
use crate::infer::Profile;
use crate::source::{Record, Records};

/// Also gives the records that cannot be read.
pub async fn profile(settings: &spec::Decoder, records: &Records) -> Result<(Profile, Vec<Rejected>), DecodeError> {
    let (mut format, mut profile, mut scratch) = (Format::new(settings)?, Profile::default(), Scratch::default());
    format.prepare(records, false).await?;
    let mut debezium = None;
    if let spec::Decoder::Debezium(settings) = settings {
        let mut keys = Records::default();
        for record in records.iter() {
            let mut key = keys.push(record.key, None, 0);
            record.headers().for_each(|(name, value)| _ = key.header(name, value));
        }
        // A key's schema is fetched only for a tombstone.
        format.prepare(&keys, true).await?;
        debezium = Some(Profiler::new(settings));
    }
    let mut read = |record: Record| match (record.value, settings, &mut debezium) {
        (None, ..) => Ok(()),
        (Some(bytes), _, Some(debezium)) => debezium.read(&mut profile, &format, &record, bytes),
        (Some(bytes), spec::Decoder::Csv(csv), _) => read_csv(&mut profile, csv, bytes),
        (Some(bytes), ..) => with_reader!(format.value(&record, bytes)?, &mut scratch, |reader, node| {
            profile.read(reader, node, |_, shape, value| shape.observe(value, &Spelling::default()))?;
            reader.finish()
        }),
    };
    let rejects = (0..).zip(records.iter()).filter_map(|(at, record)| {
        read(record).err().map(|BadRecord(reason)| Rejected { record: at, reason: *reason })
    });
    let rejects = rejects.collect();
    Ok((profile, rejects))
}

fn read_csv(profile: &mut Profile, csv: &spec::Csv, bytes: &[u8]) -> Result<(), BadRecord> {
    let text = str::from_utf8(bytes).map_err(BadRecord::new)?;
    let mut lines = Lines::new(text.trim_start_matches('\u{feff}'), Syntax { delimiter: csv.delimiter, trims: false });
    let (names, mut fields) = (csv.header.as_deref().unwrap_or_default(), Vec::new());
    while lines.read(&mut fields).map_err(BadRecord::new)? {
        super::csv::profile_line(profile, names, &fields, csv.null_string.as_deref(), &Spelling::default())?;
    }
    Ok(())
}
