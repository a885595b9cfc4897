//! The flags that say how files are read.

use serde_json::{Map, Value};

#[derive(clap::Args)]
pub struct FileFlags {
    /// csv, tsv, json, parquet, avro, orc, protobuf or thrift [default: by name, else by content]
    #[arg(long)]
    format: Option<String>,
    /// The spelling of TIMESTAMP columns, such as 'MM/dd/yyyy hh:mm:ss a' or 'EPOCH|SECONDS'
    #[arg(long, value_name = "PATTERN")]
    date_format: Option<String>,
    /// `.` or `,`
    #[arg(long, value_name = "CHAR")]
    decimal_separator: Option<String>,
    /// `.`, `,`, `'` or a space
    #[arg(long, value_name = "CHAR")]
    thousands_separator: Option<String>,
    /// [default: whichever of `,` `;` `|` and tab fits the header]
    #[arg(long, value_name = "CHAR", help_heading = "CSV")]
    delimiter: Option<String>,
    /// Between the values of a multi-value column [default: ;]
    #[arg(long, value_name = "CHAR", help_heading = "CSV")]
    multi_value_delimiter: Option<String>,
    /// The text for a missing value, besides an empty field [default: \N]
    #[arg(long, value_name = "TEXT", help_heading = "CSV", allow_hyphen_values = true)]
    null: Option<String>,
    /// The header line, for files that have none
    #[arg(long, value_name = "NAMES", help_heading = "CSV")]
    header: Option<String>,
    /// Pass over this many lines at the top of each file
    #[arg(long, value_name = "N", help_heading = "CSV")]
    skip_lines: Option<String>,
    /// Keep the spaces around unquoted fields
    #[arg(long, help_heading = "CSV")]
    keep_spaces: bool,
    /// A .proto file, a descriptor set or a .thrift file
    #[arg(long = "schema", value_name = "FILE", help_heading = "Protobuf and Thrift")]
    pub record_schema: Option<String>,
    /// The message or struct of each record
    #[arg(long, value_name = "NAME", help_heading = "Protobuf and Thrift")]
    message: Option<String>,
}

impl FileFlags {
    /// By the names that the server takes.
    pub fn settings(&self) -> Map<String, Value> {
        let flags = [
            ("inputFormat", &self.format),
            ("dateFormat", &self.date_format),
            ("decimalSeparator", &self.decimal_separator),
            ("thousandsSeparator", &self.thousands_separator),
            ("delimiter", &self.delimiter),
            ("multiValueDelimiter", &self.multi_value_delimiter),
            ("nullStringValue", &self.null),
            ("header", &self.header),
            ("skipLines", &self.skip_lines),
            ("ignoreSurroundingSpaces", &self.keep_spaces.then(|| "false".to_owned())),
            ("protoClassName", &self.message),
        ];
        flags.into_iter().filter_map(|(key, value)| Some((key.to_owned(), value.as_deref()?.into()))).collect()
    }
}
