//! Reads what happens to a record between decoding and storing.

use std::collections::HashSet;

use super::columns::Columns;
use super::node::Node;
use super::{MAX_COLUMNS, Result, Schema, keys};
use crate::{CollectionsToJson, ComplexTypes, Ingestion, Strategy, Transform};

/// The aggregates whose results can be aggregated again.
pub const AGGREGATES: [(&str, Strategy); 4] = [
    ("sum", Strategy::Increment),
    ("sumPrecision", Strategy::Increment),
    ("min", Strategy::Min),
    ("max", Strategy::Max),
];

pub fn read(config: &Node, segments: &Node, schema: &Schema) -> Result<Ingestion> {
    let filter = config.get("filterConfig").section(&keys::FILTER)?.get("filterFunction").optional(expression)?;
    let mut complex_types =
        config.get("complexTypeConfig").section(&keys::COMPLEX_TYPES)?.optional(read_complex_types)?;
    let mut listed = read_enrichments(&config.get("enrichmentConfigs"), &schema.columns, complex_types.as_mut())?;
    listed.extend(read_transforms(&config.get("transformConfigs"), &schema.columns)?);
    config.require(listed.len() <= MAX_COLUMNS, format_args!("a table has at most {MAX_COLUMNS} transforms"))?;

    let mut targets = HashSet::new();
    for (node, Transform { column, .. }) in &listed {
        node.require(targets.insert(column), format_args!("`{column}` already has a transform; keep one"))?;
    }
    let from_schema = schema.transforms.iter().filter(|transform| !targets.contains(&transform.column));
    let transforms: Vec<_> = listed.iter().map(|(_, transform)| transform).chain(from_schema).cloned().collect();

    // A result that is neither stored nor read is a misspelt column.
    let readers = transforms.iter().map(|transform| &transform.expression).chain(&filter);
    let aggregates = config.get("aggregationConfigs").value.to_string();
    let all_sql = readers.chain([&aggregates]).map(|sql| sql.to_lowercase()).collect::<Vec<_>>().join("\n");
    for (node, Transform { column, .. }) in &listed {
        if schema.columns.find(column).is_none() && !all_sql.contains(&column.to_lowercase()) {
            schema.columns.named(column, node)?;
        }
    }
    let push_type = config.get("batchIngestionConfig").section(&keys::BATCH_INGESTION)?.get("segmentIngestionType");
    let push_type = push_type.or(segments.get("segmentPushType"));
    let is_refresh = push_type.optional(|node| node.choice(&[("APPEND", false), ("REFRESH", true)]))?;
    Ok(Ingestion {
        transforms,
        filter,
        complex_types,
        is_refresh: is_refresh.unwrap_or_default(),
        ..Ingestion::default()
    })
}

/// SQL text, which the query layer compiles.
pub fn expression(node: &Node) -> Result<String> {
    let sql = node.filled_text()?;
    let outside_strings = sql.split('\'').step_by(2).flat_map(str::chars);
    let code: String = outside_strings.filter(|char| !char.is_whitespace()).collect();
    if code.to_ascii_lowercase().contains("groovy(") {
        return Err(node.unsupported("Groovy does not run here; write the function as a SQL expression"));
    }
    Ok(sql)
}

/// Each transform comes with the node that names its column.
pub fn read_transforms<'a>(list: &Node<'a>, columns: &Columns) -> Result<Vec<(Node<'a>, Transform)>> {
    let read = |item: Node<'a>| {
        let item = item.section(&keys::TRANSFORM)?;
        let target = item.get("columnName");
        let transform = transform(&target.filled_text()?, &item.get("transformFunction"), columns)?;
        Ok((target, transform))
    };
    list.items()?.into_iter().map(read).collect()
}

fn transform(target: &str, function: &Node, columns: &Columns) -> Result<Transform> {
    let column = columns.find(target).map_or(target, |place| &columns[place].name);
    Ok(Transform { column: column.to_owned(), expression: expression(function)? })
}

fn read_enrichments<'a>(
    list: &Node<'a>,
    columns: &Columns,
    mut complex_types: Option<&mut ComplexTypes>,
) -> Result<Vec<(Node<'a>, Transform)>> {
    let mut transforms = Vec::new();
    for item in list.items()? {
        let item = item.section(&keys::ENRICHMENT)?;
        let (kind, early) = (item.get("enricherType"), item.get("preComplexTypeTransform"));
        if !kind.text()?.eq_ignore_ascii_case("generateColumn") {
            return Err(kind.unsupported("use `generateColumn`, with SQL expressions"));
        }
        let is_early = early.flag_or(false)?;
        let functions = item.get("properties").section(&keys::ENRICHMENT_PROPERTIES)?.get("fieldToFunctionMap");
        for (target, function) in functions.entries()? {
            match complex_types.as_mut().filter(|_| is_early) {
                Some(complex_types) => complex_types.json_fields.push((parsed_field(&function)?, target.to_owned())),
                None => {
                    let transform = transform(target, &function, columns)?;
                    transforms.push((function, transform));
                }
            }
        }
    }
    Ok(transforms)
}

/// The field in `jsonStringToListOrMap(field)`. The decoder does that itself, as SQL runs only after unnesting.
fn parsed_field(function: &Node) -> Result<String> {
    const PARSERS: [&str; 3] = ["jsonStringToListOrMap", "jsonStringToArray", "jsonStringToMap"];
    let sql = function.filled_text()?;
    let call = sql.trim().strip_suffix(')').and_then(|call| call.split_once('('));
    let call = call.filter(|(name, _)| PARSERS.iter().any(|parser| parser.eq_ignore_ascii_case(name.trim())));
    let field = call.map(|(_, field)| field.trim()).and_then(|field| {
        let is_bare = !field.is_empty() && field.chars().all(|char| char.is_alphanumeric() || char == '_');
        if is_bare {
            Some(field)
        } else {
            field.strip_prefix('"')?.strip_suffix('"').filter(|name| !name.contains('"'))
        }
    });
    let remedy = "only `jsonStringToListOrMap(field)` runs before unnesting; move other functions to transformConfigs";
    field.map(str::to_owned).ok_or_else(|| function.unsupported(remedy))
}

fn read_complex_types(config: &Node) -> Result<ComplexTypes> {
    let fields = config.get("fieldsToUnnest").one_or_more();
    let mut fields_to_unnest = fields.iter().map(Node::filled_text).collect::<Result<Vec<_>>>()?;
    // A parent's name is a prefix of its children's, so it sorts first.
    fields_to_unnest.sort();
    fields_to_unnest.dedup();
    let delimiter = config.get("delimiter").optional(Node::text)?.unwrap_or_else(|| ".".to_owned());
    config.get("delimiter").require(!delimiter.is_empty(), "must not be empty")?;
    let modes = [
        ("NON_PRIMITIVE", CollectionsToJson::NonPrimitive),
        ("ALL", CollectionsToJson::All),
        ("NONE", CollectionsToJson::None),
    ];
    let collections_to_json = config.get("collectionNotUnnestedToJson").optional(|node| node.choice(&modes))?;
    let renames = config.get("prefixesToRename").entries()?;
    let renames = renames.iter().map(|(prefix, node)| Ok(((*prefix).to_owned(), node.text()?)));
    Ok(ComplexTypes {
        fields_to_unnest,
        delimiter,
        collections_to_json: collections_to_json.unwrap_or_default(),
        prefixes_to_rename: renames.collect::<Result<_>>()?,
        json_fields: Vec::new(),
    })
}
