//! Reads Pinot's ingestion job spec. Its keys on building and pushing segments have nothing to do here.

use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use glob::Pattern;
use regex::Regex;
use serde::Deserialize;
use serde_json::{Map, Value};

use super::sources::{self, MATCHING, Source};

pub struct Job {
    pub table: String,
    pub files: Vec<Source>,
    pub settings: Map<String, Value>,
    pub schema: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Spec {
    job_type: Option<String>,
    #[serde(rename = "inputDirURI")]
    input_dir: String,
    include_file_name_pattern: Option<String>,
    exclude_file_name_pattern: Option<String>,
    search_recursively: Option<bool>,
    record_reader_spec: Option<ReaderSpec>,
    table_spec: TableSpec,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct ReaderSpec {
    data_format: Option<String>,
    configs: Option<Map<String, Value>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct TableSpec {
    table_name: String,
}

impl Job {
    pub fn read(path: &Path) -> Result<Self> {
        let text = std::fs::read_to_string(path).with_context(|| format!("cannot read `{}`", path.display()))?;
        let spec: Spec =
            serde_norway::from_str(&text).with_context(|| format!("`{}` is no job spec", path.display()))?;
        ensure!(
            spec.job_type.is_none_or(|job_type| job_type.starts_with("SegmentCreation")),
            "the job only pushes Pinot's segments, which Gamay does not read; import the files they were made from"
        );
        let mut files = sources::find(&spec.input_dir)?;
        if let Some(pattern) = &spec.include_file_name_pattern {
            keep(&mut files, pattern, true)?;
        }
        if let Some(pattern) = &spec.exclude_file_name_pattern {
            keep(&mut files, pattern, false)?;
        }
        if spec.search_recursively == Some(false) {
            let folder = Path::new(spec.input_dir.trim_start_matches("file:"));
            files.retain(|file| Path::new(&file.name).parent() == Some(folder));
        }
        ensure!(!files.is_empty(), "no file in `{}` matches the job's patterns", spec.input_dir);
        let ReaderSpec { data_format, configs } = spec.record_reader_spec.unwrap_or_default();
        let mut settings = configs.unwrap_or_default();
        settings.insert("inputFormat".to_owned(), data_format.into());
        let schema = settings.remove("descriptorFile").and_then(|path| Some(path.as_str()?.to_owned()));
        Ok(Self { table: spec.table_spec.table_name, files, settings, schema })
    }
}

/// Keeps the files whose whole path matches a pattern of Java's, or those whose path does not.
fn keep(files: &mut Vec<Source>, pattern: &str, matching: bool) -> Result<()> {
    let invalid = || format!("`{pattern}` is no valid pattern");
    match pattern.split_once(':') {
        Some(("glob", glob)) => {
            let (glob, options) = (
                Pattern::new(glob).with_context(invalid)?,
                glob::MatchOptions { require_literal_leading_dot: false, ..MATCHING },
            );
            files.retain(|file| glob.matches_with(&file.name, options) == matching);
        }
        Some(("regex", regex)) => {
            let regex = Regex::new(&format!("^(?:{regex})$")).with_context(invalid)?;
            files.retain(|file| regex.is_match(&file.name) == matching);
        }
        _ => bail!("`{pattern}` must start with `glob:` or `regex:`"),
    }
    Ok(())
}
