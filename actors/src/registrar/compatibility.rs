//! Whether a table's rows can stay as they are under a new definition.

use gamay_segment::KeyGroups;
use gamay_spec::{self as spec, Schema, SpecError};

use crate::error::Result;
use crate::table::{Call, Definition, Table};

/// Those that set a key column, or a name that one of these mentions.
fn key_transforms(table: &spec::Table) -> Vec<&spec::Transform> {
    let mut found: Vec<&spec::Transform> = Vec::new();
    // A transform comes after those that it reads.
    for transform in table.ingestion.transforms.iter().rev() {
        let name = transform.column.to_lowercase();
        if table.primary_key.iter().any(|&at| table.columns[at].name == transform.column)
            || found.iter().any(|later| later.expression.to_lowercase().contains(&name))
        {
            found.push(transform);
        }
    }
    found
}

pub(super) async fn check_change(table: &Table, new: &Definition) -> Result<()> {
    let (old, groups) = (table.definition(), table.key_groups());
    Schema::check_update(&old.schema, &new.schema)?;
    spec::Table::check_update(&old.spec, &new.spec)?;
    if groups.count() > 1 && groups != KeyGroups::of(&new.spec) {
        let what = "the key group that each key is in, which segmentPartitionConfig and the decoder decide,".to_owned();
        return Err(SpecError::Unchangeable { what }.into());
    }
    // Groups take a change up at different positions, so two could disagree on whose a record is.
    if groups.go_by_key() && key_transforms(&old.spec) != key_transforms(&new.spec) {
        return Err(SpecError::Unchangeable {
            what: "a transform that the key of a table with keyGroups comes from".to_owned(),
        }
        .into());
    }
    let keeps_type = |old: &spec::Column| {
        new.spec.columns.iter().any(|new| (&new.name, new.data_type) == (&old.name, old.data_type))
    };
    if old.spec.columns.iter().all(keeps_type) {
        return Ok(());
    }
    table.tell_all(Call::CheckValues { schema: new.schema.to_json(), config: new.config.clone() }).await
}
