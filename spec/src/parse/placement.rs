//! Reads where a table lives in a cluster. None of it changes an answer, so what cannot be used is listed as ignored.

use super::Result;
use super::node::Node;
use crate::{Column, DataType, PartitionFunction, Partitioning, Placement, SpecError};

const MAX_REPLICATION: usize = 64;

const FUNCTIONS: [(&str, PartitionFunction); 6] = [
    ("Murmur", PartitionFunction::Murmur),
    ("Murmur2", PartitionFunction::Murmur),
    ("Murmur3", PartitionFunction::Murmur3),
    ("Modulo", PartitionFunction::Modulo),
    ("HashCode", PartitionFunction::HashCode),
    ("ByteArray", PartitionFunction::ByteArray),
];

/// `key` is the primary key of a table that is split by it, and else empty.
pub fn read(config: &Node, key: &[&Column]) -> Placement {
    let (segments, tenants, defaults) = (config.get("segmentsConfig"), config.get("tenants"), Placement::default());
    let replication = segments.get("replication").or(segments.get("replicasPerPartition"));
    for (_, other) in tenants.entries().unwrap_or_default().iter().filter(|(name, _)| *name != "server") {
        other.ignore("every node answers queries, and `tenants.server` alone says which hold the table");
    }
    let declared = config.get("tableIndexConfig").get("segmentPartitionConfig");
    Placement {
        replication: usable(&replication, |node| node.whole(1..=MAX_REPLICATION)).unwrap_or(defaults.replication),
        tenant: usable(&tenants.get("server"), Node::filled_text).unwrap_or(defaults.tenant),
        partitioning: usable(&declared, |node| partitioning(node, key)),
    }
}

fn usable<'a, T>(node: &Node<'a>, read: impl FnOnce(&Node<'a>) -> Result<T>) -> Option<T> {
    let ignore = |error| match error {
        SpecError::Invalid { problem, .. } => node.ignore(problem),
        other => node.ignore(other.to_string()),
    };
    node.is_set().then(|| read(node))?.map_err(ignore).ok()
}

fn partitioning(declared: &Node, key: &[&Column]) -> Result<Partitioning> {
    declared.require(!key.is_empty(), "it matters only to an upsert or dedup table with several keyGroups")?;
    let [(name, column)] = &declared.get("columnPartitionMap").entries()?[..] else {
        return Err(declared.invalid("columnPartitionMap must name one column"));
    };
    let key_part = key.iter().position(|part| part.name == *name);
    let key_part = key_part.ok_or_else(|| declared.invalid(format_args!("`{name}` is not in the primary key")))?;
    let function = column.get("functionName").choice(&FUNCTIONS)?;
    let takes_type = match key[key_part].data_type {
        DataType::Int | DataType::Long => true,
        DataType::String => function != PartitionFunction::Modulo,
        _ => false,
    };
    declared.require(takes_type, format_args!("`{name}` must be an INT or LONG, or but for Modulo a STRING"))?;
    declared.require(!column.get("functionConfig").asks_for_something(), "functionConfig is not supported")?;
    Ok(Partitioning { key_part, function, partitions: column.get("numPartitions").whole(1..=u32::MAX)? })
}
