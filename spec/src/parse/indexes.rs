//! Reads the several spellings of a column's indexes and encoding.

use std::collections::BTreeSet;

use super::Result;
use super::columns::Columns;
use super::keys;
use super::node::Node;
use super::search_settings;
use super::star_tree::holds_millis;
use crate::{Codec, Column, DataType, bucket_width};

#[derive(Clone, Copy)]
enum Kind {
    Inverted,
    Range,
    Bloom,
    Json,
    Text,
    Fst,
    CaseBlindFst,
    H3,
    Vector,
    Sorted,
    Timestamp,
}

/// By their names in `indexTypes` and `indexes`.
const KINDS: [(&str, Kind); 11] = [
    ("inverted", Kind::Inverted),
    ("range", Kind::Range),
    ("bloom", Kind::Bloom),
    ("json", Kind::Json),
    ("sorted", Kind::Sorted),
    ("text", Kind::Text),
    ("fst", Kind::Fst),
    ("ifst", Kind::CaseBlindFst),
    ("h3", Kind::H3),
    ("timestamp", Kind::Timestamp),
    ("vector", Kind::Vector),
];

/// Those without a codec of ours are stored with the default one.
const CODECS: [(&str, Option<Codec>); 12] = [
    ("LZ4", Some(Codec::Lz4)),
    ("SNAPPY", Some(Codec::Snappy)),
    ("ZSTANDARD", Some(Codec::Zstd)),
    ("GZIP", Some(Codec::Zstd)),
    ("PASS_THROUGH", Some(Codec::None)),
    ("CLP", None),
    ("CLPV2", None),
    ("CLPV2_ZSTD", None),
    ("CLPV2_LZ4", None),
    ("DELTA", None),
    ("DELTADELTA", None),
    ("MV_ENTRY_DICT", None),
];

/// Sets each column's indexing.
pub fn read(config: &Node, field_configs: &Node, columns: &mut Columns) -> Result<()> {
    let lists = [
        (config.get("invertedIndexColumns"), Kind::Inverted),
        (config.get("rangeIndexColumns"), Kind::Range),
        (config.get("bloomFilterColumns"), Kind::Bloom),
        (config.get("jsonIndexColumns"), Kind::Json),
        (config.get("sortedColumn"), Kind::Sorted),
        (config.get("multiColumnTextIndexConfig").get("columns"), Kind::Text),
    ];
    for (list, kind) in lists {
        for node in list.one_or_more() {
            let place = columns.at(&node)?;
            switch(&mut columns[place], kind, true, &node)?;
        }
    }
    let shared_text = config.get("multiColumnTextIndexConfig");
    for node in shared_text.get("columns").one_or_more() {
        let place = columns.at(&node)?;
        let own = shared_text.get("perColumnProperties").get(&columns[place].name);
        [shared_text.get("properties"), own]
            .iter()
            .for_each(|settings| search_settings::apply(settings, &mut columns[place]));
    }
    for (key, kind) in [("bloomFilterConfigs", Kind::Bloom), ("jsonIndexConfigs", Kind::Json)] {
        for (name, node) in config.get(key).entries()? {
            let place = columns.named(name, &node)?;
            configure(&mut columns[place], kind, node)?;
        }
    }

    // For each column, the node that last asked for it to be raw.
    let mut raw_requests = vec![None; columns.len()];
    for node in config.get("noDictionaryColumns").one_or_more() {
        let place = columns.at(&node)?;
        columns[place].indexing.raw = Some(Codec::Lz4);
        raw_requests[place] = Some(node);
    }
    for (name, node) in config.get("noDictionaryConfig").entries()? {
        let place = columns.named(name, &node)?;
        columns[place].indexing.raw = Some(read_codec(&node)?.unwrap_or(Codec::Lz4));
        raw_requests[place] = Some(node);
    }
    for field in field_configs.items()? {
        let field = field.section(&keys::FIELD_CONFIG)?;
        let place = columns.at(&field.get("name"))?;
        read_field_indexes(&field, &mut columns[place])?;
        if let Some(request) = read_field_encoding(&field, &mut columns[place])? {
            raw_requests[place] = Some(request);
        }
    }
    for (column, request) in columns.iter_mut().zip(raw_requests) {
        if let Some(request) = request.filter(|_| column.indexing.inverted || column.indexing.fst) {
            request.ignore("the column keeps the dictionary that its inverted or FST index needs");
            column.indexing.raw = None;
        }
    }

    keep_one_sorted(&config.get("sortedColumn"), field_configs, columns)
}

/// The first in `list`, or else the first that a field config marks.
fn keep_one_sorted(list: &Node, field_configs: &Node, columns: &mut Columns) -> Result<()> {
    let listed = list.one_or_more().iter().map(|node| columns.at(node)).collect::<Result<Vec<_>>>()?;
    let first = listed.iter().copied().chain(0..columns.len()).find(|&place| columns[place].indexing.sorted);
    for (place, column) in columns.iter_mut().enumerate().filter(|&(place, _)| Some(place) != first) {
        if std::mem::take(&mut column.indexing.sorted) {
            let reason = format!("rows are sorted by one column only, and so not by `{}`", column.name);
            (if listed.contains(&place) { list } else { field_configs }).ignore(reason);
        }
    }
    Ok(())
}

fn read_field_indexes(field: &Node, column: &mut Column) -> Result<()> {
    for node in [field.get("indexType"), field.get("indexTypes")].iter().flat_map(Node::one_or_more) {
        switch(column, node.choice(&KINDS)?, true, &node)?;
    }
    if let Some(node) = field.get("timestampConfig").if_set() {
        configure(column, Kind::Timestamp, node)?;
    }
    let properties = field.get("properties");
    check_analyzer(&properties)?;
    search_settings::apply(&properties, column);
    let indexes = field.get("indexes").section(&keys::INDEXES)?;
    for (name, kind) in KINDS {
        if let Some(node) = indexes.get(name).if_set() {
            configure(column, kind, node)?;
        }
    }
    Ok(())
}

/// Gives the node that asks for the column to be raw, if there is one.
fn read_field_encoding<'a>(field: &Node<'a>, column: &mut Column) -> Result<Option<Node<'a>>> {
    let forward = field.get("indexes").get("forward").section(&keys::FORWARD_INDEX)?;
    let no_dictionary = field.get("indexes").get("dictionary").section(&keys::DICTIONARY)?.get("disabled");
    let encoding = forward.get("encodingType").or(field.get("encodingType"));
    let is_raw = encoding.optional(|node| node.choice(&[("DICTIONARY", false), ("RAW", true)]))? == Some(true);
    let request = if no_dictionary.flag_or(false)? { Some(no_dictionary) } else { is_raw.then_some(encoding) };
    let raw = &mut column.indexing.raw;
    if request.is_some() {
        raw.get_or_insert(Codec::Lz4);
    }
    let codec =
        forward.get("compressionCodec").or(forward.get("chunkCompressionType")).or(field.get("compressionCodec"));
    match (codec.optional(read_codec)?.flatten(), raw) {
        (Some(chosen), Some(raw)) => *raw = chosen,
        (Some(_), None) => codec.ignore("only a RAW column is compressed"),
        (None, _) => {}
    }
    Ok(request)
}

fn read_codec(node: &Node) -> Result<Option<Codec>> {
    let codec = node.choice(&CODECS)?;
    if codec.is_none() {
        node.ignore("raw columns are compressed with LZ4 unless ZSTANDARD, SNAPPY or PASS_THROUGH is chosen");
    }
    Ok(codec)
}

/// Applies an index's object of settings.
fn configure(column: &mut Column, kind: Kind, settings: Node) -> Result<()> {
    let settings = match kind {
        Kind::Inverted | Kind::Range | Kind::Bloom => settings.section(&keys::PLAIN_INDEX)?,
        Kind::Json => settings.section(&keys::JSON_INDEX)?,
        Kind::Timestamp => {
            column.indexing.time_buckets = read_granularities(&settings.get("granularities"));
            settings
        }
        _ => check_analyzer(&settings).map(|()| settings)?,
    };
    let on = !settings.get("disabled").flag_or(false)?;
    switch(column, kind, on, &settings)?;
    if on && matches!(kind, Kind::Text | Kind::H3) {
        search_settings::apply(&settings, column);
    }
    Ok(())
}

fn read_granularities(list: &Node) -> Vec<i64> {
    let width = |node: Node| {
        let width = node.text().ok().and_then(|unit| bucket_width(unit.trim()));
        if width.is_none() {
            node.ignore("it is none of the units of dateTrunc, from MILLISECOND to YEAR");
        }
        width.filter(|&width| width > 1)
    };
    list.one_or_more().into_iter().filter_map(width).collect::<BTreeSet<_>>().into_iter().collect()
}

fn check_analyzer(settings: &Node) -> Result<()> {
    let analyzer = settings.get("luceneAnalyzerClass");
    match analyzer.optional(Node::text)? {
        Some(class) if !class.ends_with(".StandardAnalyzer") => {
            Err(analyzer.unsupported("Lucene classes do not run here; remove this key"))
        }
        _ => Ok(()),
    }
}

fn switch(column: &mut Column, kind: Kind, on: bool, node: &Node) -> Result<()> {
    let is_time = holds_millis(column);
    let Column { name, data_type, multi_value, indexing, .. } = column;
    match kind {
        Kind::Sorted if *multi_value => node.ignore("rows cannot be sorted by a multi-value column"),
        Kind::Sorted => indexing.sorted = on,
        // A filter on a truncated time becomes a range of the time itself.
        Kind::Timestamp if on && is_time => indexing.range = true,
        Kind::Timestamp => {
            indexing.time_buckets.clear();
            node.ignore(if on {
                "a timestamp index needs a single-value TIMESTAMP or LONG"
            } else {
                "it is turned off"
            });
        }
        Kind::Inverted => indexing.inverted = on,
        Kind::Range => indexing.range = on,
        Kind::Bloom => indexing.bloom = on,
        Kind::Json => {
            let holds_json = !*multi_value && (data_type.is_document() || *data_type == DataType::String);
            let problem = format_args!("a JSON index needs `{name}` to be a single-value JSON, MAP or STRING column");
            node.require(holds_json || !on, problem)?;
            indexing.json = on;
        }
        Kind::Text | Kind::Fst | Kind::CaseBlindFst if on && !data_type.arrow().is_string() => {
            node.ignore(format!("`{name}` holds no text"))
        }
        Kind::Text => indexing.text = on.then(|| indexing.text.take().unwrap_or_default()),
        Kind::Fst => indexing.fst = on,
        // One index does the work of both kinds, so turning this one off leaves the other on.
        Kind::CaseBlindFst => indexing.fst |= on,
        Kind::H3 if on && (*multi_value || *data_type != DataType::Bytes) => {
            node.ignore(format!("an H3 index needs `{name}` to be a single-value BYTES column"));
        }
        Kind::H3 => indexing.h3 = on.then(|| indexing.h3.unwrap_or(search_settings::DEFAULT_RESOLUTION)),
        Kind::Vector => node.ignore("there are no vector functions for it to serve"),
    }
    Ok(())
}
