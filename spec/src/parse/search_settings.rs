//! The settings of text and H3 indexes. Pinot keeps them in free-form maps, so one that is not understood is listed as
//! ignored, not refused.

use super::node::Node;
use crate::{Column, TextOptionError};

/// Its hexagons are about 2.5 km across.
pub const DEFAULT_RESOLUTION: u8 = 7;
const FINEST_RESOLUTION: u8 = 15;
const TUNING: &str = "it tunes Pinot's own storage or Lucene";

/// Applies a field's `properties`, or an index's own object, to the indexes that the column has.
pub fn apply(settings: &Node, Column { indexing, .. }: &mut Column) {
    let Ok(entries) = settings.entries() else { return settings.ignore("it is not an object") };
    for (key, node) in entries.into_iter().filter(|(key, node)| *key != "disabled" && node.is_set()) {
        let items: Vec<_> = node.one_or_more().iter().filter_map(|item| item.text().ok()).collect();
        let value = items.join(",");
        match (key, &mut indexing.h3, &mut indexing.text) {
            ("resolution" | "resolutions", Some(resolution), _) => {
                // A cell's number holds those of its ancestors, so the finest resolution serves for all.
                match value.split(',').filter_map(|item| item.trim().parse::<u8>().ok()).max() {
                    Some(finest @ ..=FINEST_RESOLUTION) => *resolution = finest,
                    _ => node.ignore(format!("a resolution is from 0 to {FINEST_RESOLUTION}; {resolution} is used")),
                }
            }
            (_, _, Some(options)) => match options.set(key, &value) {
                Ok(()) => {}
                Err(TextOptionError::Unknown(_)) => node.ignore(TUNING),
                Err(error) => node.ignore(error.to_string()),
            },
            _ => node.ignore(TUNING),
        }
    }
}
