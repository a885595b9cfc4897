//! Query options, from `queryOptions`, a trailing `OPTION(..)` and leading `SET`s.

use std::num::{NonZeroU64, NonZeroUsize};
use std::str::FromStr;
use std::time::Duration;

use crate::QueryError;
use crate::functions::Meanings;
use crate::scan::ScanOptions;

/// Below this, setting up stages on every node costs more than sending the rows to one.
const MIN_ROWS_TO_SHUFFLE: usize = 100_000;

#[derive(Debug)]
pub(crate) struct Options {
    pub meanings: Meanings,
    pub timeout: Option<Duration>,
    pub max_threads: Option<NonZeroUsize>,
    pub min_rows_to_shuffle: usize,
    pub scan: ScanOptions,
}

impl Options {
    /// `listed` looks like `a=1;b=2`. Each of `in_sql` beats it, and the ones before. Unknown keys are ignored.
    pub fn new(meanings: Meanings, listed: &str, in_sql: &[(String, String)]) -> Result<Self, QueryError> {
        let mut options = Self {
            meanings,
            timeout: None,
            max_threads: None,
            min_rows_to_shuffle: MIN_ROWS_TO_SHUFFLE,
            scan: ScanOptions::default(),
        };
        let listed = listed.split(';').filter_map(|pair| pair.split_once('='));
        for (key, value) in listed.chain(in_sql.iter().map(|(key, value)| (key.as_str(), value.as_str()))) {
            let key = key.trim();
            let flag = || parse::<bool>(key, value, "true or false");
            match key.to_ascii_lowercase().as_str() {
                "usemultistageengine" => options.meanings = if flag()? { Meanings::MultiStage } else { meanings },
                "skipupsert" => options.scan.skip_upsert = flag()?,
                "maxexecutionthreads" => options.max_threads = Some(parse(key, value, "a positive whole number")?),
                "minrowstoshuffle" => options.min_rows_to_shuffle = parse(key, value, "a whole number")?,
                "timeoutms" => {
                    let millis: NonZeroU64 = parse(key, value, "a positive whole number")?;
                    options.timeout = Some(Duration::from_millis(millis.get()));
                }
                _ => {}
            }
        }
        Ok(options)
    }
}

fn parse<T: FromStr>(key: &str, value: &str, expected: &str) -> Result<T, QueryError> {
    let parsed = value.trim().to_ascii_lowercase().parse();
    parsed.map_err(|_| QueryError::invalid(format!("option `{key}` must be {expected}, not `{value}`")))
}
