//! Reads star-tree configs. What cannot be pre-aggregated is listed as ignored, since a scan still answers it.

use super::Result;
use super::columns::Columns;
use super::keys::Verdict::Honoured;
use super::keys::{Section, TUNING};
use super::node::Node;
use crate::{Column, DAY_MS, DataType, Dimension, Role, StarTree, bucket_width, split_truncated_name};

/// Of dimensions, and of measures, in the default tree.
const MOST_DEFAULT_COLUMNS: usize = 32;
const FUNCTIONS: [&str; 6] = ["COUNT", "SUM", "MIN", "MAX", "AVG", "MINMAXRANGE"];

const TREE: Section = Section::new(&[
    (Honoured, "dimensionsSplitOrder functionColumnPairs aggregationConfigs"),
    (TUNING, "skipStarNodeCreationForDimensions maxLeafRecords"),
]);

/// `config` is the `tableIndexConfig`.
pub fn read(config: &Node, columns: &Columns) -> Result<Vec<StarTree>> {
    let listed = config.get("starTreeIndexConfigs").items()?.into_iter().map(|tree| read_tree(&tree, columns));
    let default = config.get("enableDefaultStarTree").flag_or(false)?.then(|| default_tree(columns));
    Ok(distinct(listed.collect::<Result<Vec<_>>>()?.into_iter().chain(default)))
}

fn read_tree(tree: &Node, columns: &Columns) -> Result<StarTree> {
    for (key, node) in tree.entries().unwrap_or_default() {
        if node.settle(key, &TREE).is_err() {
            node.ignore("a star-tree has no such setting");
        }
    }
    let mut dimensions = Vec::new();
    for node in tree.get("dimensionsSplitOrder").one_or_more() {
        dimensions.extend(read_dimension(&node, columns)?);
    }
    let pairs = tree.get("functionColumnPairs").one_or_more().into_iter().filter_map(|node| {
        let pair = node.text().unwrap_or_default();
        let (function, column) = pair.split_once("__").unwrap_or((&pair, ""));
        read_measure(&node, function, column, columns)
    });
    let configs = tree.get("aggregationConfigs").one_or_more().into_iter().filter_map(|node| {
        let [function, column] = ["aggregationFunction", "columnName"].map(|key| node.get(key).text());
        read_measure(&node, &function.unwrap_or_default(), &column.unwrap_or_default(), columns)
    });
    Ok(StarTree { dimensions: distinct(dimensions), measures: distinct(pairs.chain(configs)) })
}

fn read_dimension(node: &Node, columns: &Columns) -> Result<Option<Dimension>> {
    let name = node.text()?;
    let dimension = match split_truncated_name(&name).filter(|_| columns.find(&name).is_none()) {
        Some((time, unit)) => {
            let column = columns.named(time, node)?;
            node.require(holds_millis(&columns[column]), format_args!("`{time}` must be a TIMESTAMP or a LONG"))?;
            Dimension { column, width: bucket_width(unit).unwrap_or(1) }
        }
        None => Dimension::exact(columns.named(&name, node)?),
    };
    if !can_split(&columns[dimension.column]) {
        node.ignore("a dimension needs single values that are numbers or have a dictionary; its queries scan");
        return Ok(None);
    }
    Ok(Some(dimension))
}

fn read_measure(node: &Node, function: &str, column: &str, columns: &Columns) -> Option<usize> {
    let function = function.replace('_', "").to_ascii_uppercase();
    let problem = match columns.find(column) {
        _ if !FUNCTIONS.contains(&function.as_str()) => format!("only {} are pre-aggregated", FUNCTIONS.join(", ")),
        // Rows are always counted.
        _ if function == "COUNT" && column == "*" => return None,
        Some(place) if can_total(&columns[place]) => return Some(place),
        Some(_) => "only single INT, LONG, FLOAT, DOUBLE and TIMESTAMP values are pre-aggregated".to_owned(),
        None => format!("the schema has no column `{column}`"),
    };
    node.ignore(format!("{problem}; its queries scan"));
    None
}

fn default_tree(columns: &[Column]) -> StarTree {
    let with = |fits: fn(&Column) -> bool| {
        (0..columns.len()).filter(move |&place| fits(&columns[place])).take(MOST_DEFAULT_COLUMNS)
    };
    let dimension = |column: usize| Dimension {
        column,
        width: if columns[column].data_type == DataType::Timestamp { DAY_MS } else { 1 },
    };
    StarTree {
        dimensions: with(|column| column.role != Role::Metric && can_split(column)).map(dimension).collect(),
        measures: with(|column| column.role == Role::Metric && can_total(column)).collect(),
    }
}

pub fn holds_millis(column: &Column) -> bool {
    !column.multi_value && matches!(column.data_type, DataType::Timestamp | DataType::Long)
}

fn can_total(column: &Column) -> bool {
    holds_millis(column)
        || (!column.multi_value && matches!(column.data_type, DataType::Int | DataType::Float | DataType::Double))
}

fn can_split(column: &Column) -> bool {
    match column.data_type {
        _ if column.multi_value => false,
        DataType::String | DataType::Bytes | DataType::Uuid => column.indexing.raw.is_none(),
        DataType::Boolean => true,
        _ => can_total(column),
    }
}

fn distinct<T: PartialEq>(items: impl IntoIterator<Item = T>) -> Vec<T> {
    items.into_iter().fold(Vec::new(), |mut kept, item| {
        if !kept.contains(&item) {
            kept.push(item);
        }
        kept
    })
}
