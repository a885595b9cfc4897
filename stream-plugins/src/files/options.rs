//! How files are to be read, from the keys of Pinot's batch config map.

use gamay_spec::time::DateTimeFormat;
use serde_json::{Map, Value};

use crate::decode::spelling::Spelling;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Format {
    Csv,
    Tsv,
    Json,
    Parquet,
    Avro,
    Orc,
    Protobuf,
    Thrift,
}

impl Format {
    fn of_word(word: &str) -> Option<Self> {
        Some(match word.to_ascii_lowercase().as_str() {
            "csv" => Self::Csv,
            "tsv" | "tab" => Self::Tsv,
            "json" | "jsonl" | "ndjson" => Self::Json,
            "parquet" => Self::Parquet,
            "avro" | "gzipped_avro" => Self::Avro,
            "orc" => Self::Orc,
            "proto" | "protobuf" | "pb" => Self::Protobuf,
            "thrift" => Self::Thrift,
            _ => return None,
        })
    }

    /// By the last extension, or the one before it, as in `rows.csv.gz`.
    pub fn of_name(name: &str) -> Option<Self> {
        let (_, extensions) = name.rsplit('/').next()?.split_once('.')?;
        extensions.rsplit('.').take(2).find_map(Self::of_word)
    }
}

#[derive(Clone, Debug)]
pub struct FileOptions {
    pub(super) format: Option<Format>,
    pub(super) delimiter: Option<u8>,
    pub(super) multi_value_delimiter: u8,
    pub(super) null_string: String,
    /// In place of a line of the file.
    pub(super) header: Option<String>,
    pub(super) skip_lines: usize,
    pub(super) trims: bool,
    pub(super) spelling: Spelling,
    /// The Protobuf message or Thrift struct.
    pub(super) message: Option<String>,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("the import option `{key}` {problem}")]
pub struct OptionError {
    key: String,
    problem: String,
}

const PREFIX: &str = "recordReader.prop.";

impl FileOptions {
    pub fn parse(settings: &Map<String, Value>) -> Result<Self, OptionError> {
        let mut options = Self {
            format: None,
            delimiter: None,
            multi_value_delimiter: b';',
            null_string: r"\N".to_owned(),
            header: None,
            skip_lines: 0,
            trims: true,
            spelling: Spelling::default(),
            message: None,
        };
        let mut skips_header = false;
        for (key, value) in settings.iter().filter(|(_, value)| !value.is_null()) {
            let text = value.as_str().map_or_else(|| value.to_string(), str::to_owned);
            let set = options.set(key.strip_prefix(PREFIX).unwrap_or(key), text, &mut skips_header);
            set.map_err(|problem| OptionError { key: key.clone(), problem })?;
        }
        options.skip_lines += usize::from(skips_header && options.header.is_some());
        let Spelling { decimal_mark, thousands_mark, .. } = &mut options.spelling;
        if let Some(thousands) = *thousands_mark
            && *decimal_mark.get_or_insert(if thousands == '.' { ',' } else { '.' }) == thousands
        {
            let problem = "must differ from the decimal separator".to_owned();
            return Err(OptionError { key: "thousandsSeparator".to_owned(), problem });
        }
        Ok(options)
    }

    fn set(&mut self, key: &str, text: String, skips_header: &mut bool) -> Result<(), String> {
        let must_be = |what: &str| format!("must be {what}, not `{text}`");
        let flag = || text.to_ascii_lowercase().parse::<bool>().map_err(|_| must_be("true or false"));
        let separator = || match text.as_bytes() {
            br"\t" => Ok(b'\t'),
            [byte] if !b"\"\r\n".contains(byte) => Ok(*byte),
            _ => Err(must_be("one ASCII character, other than a quote or a line break")),
        };
        let mark = |marks: &str| text.parse().ok().filter(|&mark| marks.contains(mark));
        match key {
            "inputFormat" => {
                let formats = "csv, tsv, json, parquet, avro, orc, protobuf or thrift";
                self.format = Some(Format::of_word(&text).ok_or_else(|| must_be(formats))?);
            }
            "fileFormat" => match text.to_ascii_uppercase().as_str() {
                "DEFAULT" | "EXCEL" | "RFC4180" | "TDF" => {}
                _ => return Err(must_be("DEFAULT, EXCEL, RFC4180 or TDF")),
            },
            "delimiter" => self.delimiter = Some(separator()?),
            "multiValueDelimiter" => self.multi_value_delimiter = separator()?,
            "nullStringValue" => self.null_string = text,
            "header" => self.header = Some(text),
            "skipHeader" => *skips_header = flag()?,
            "skipLines" => self.skip_lines = text.parse::<u16>().map_err(|_| must_be("a number of lines"))?.into(),
            "ignoreSurroundingSpaces" => self.trims = flag()?,
            "dateFormat" => {
                let format = text.parse().or_else(|_| format!("SIMPLE_DATE_FORMAT|{text}").parse::<DateTimeFormat>());
                self.spelling.date_format = Some(format.map_err(|error| format!("is invalid: {error}"))?);
            }
            "decimalSeparator" => self.spelling.decimal_mark = Some(mark(".,").ok_or_else(|| must_be("`.` or `,`"))?),
            "thousandsSeparator" => {
                let thousands = mark(".,' ’\u{a0}\u{202f}").ok_or_else(|| must_be("`.`, `,`, `'` or a space"))?;
                self.spelling.thousands_mark = Some(thousands);
            }
            "protoClassName" | "thriftClass" => self.message = Some(text),
            "descriptorFile" => {
                return Err("names a path, which the server never reads; send the file as the part `schema`".to_owned());
            }
            _ => return Err("is not known; docs/files.md lists the options".to_owned()),
        }
        Ok(())
    }
}
