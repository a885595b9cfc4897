//! What an import passed over or did not find, so that neither goes unnoticed.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

const MOST_NAMES: usize = 20;

/// Of one chunk, or of a file.
#[derive(Debug, Default)]
pub struct Findings {
    pub(super) file: Arc<str>,
    pub unread_fields: BTreeSet<String>,
    pub(super) missing_fields: BTreeSet<String>,
    pub(super) title_lines: u64,
    pub(super) empty_rows: u64,
}

#[derive(Default)]
pub struct Survey {
    files: BTreeMap<Arc<str>, Findings>,
}

impl Survey {
    pub fn add(&mut self, chunk: Findings) {
        let Some(file) = self.files.get_mut(&chunk.file) else {
            return drop(self.files.insert(chunk.file.clone(), chunk));
        };
        if file.unread_fields.len() <= MOST_NAMES {
            file.unread_fields.extend(chunk.unread_fields);
        }
        file.missing_fields.retain(|name| chunk.missing_fields.contains(name));
        file.empty_rows += chunk.empty_rows;
    }

    /// A sentence for each finding. Files that share one share its sentence.
    pub fn notes(&self) -> Vec<String> {
        let mut shared = BTreeMap::<String, (&str, usize)>::new();
        for Findings { file, unread_fields, missing_fields, title_lines, empty_rows } in self.files.values() {
            let notes = [
                list(unread_fields).map(|names| format!("fields that the table does not read: {names}")),
                list(missing_fields).map(|names| format!("fields that the table reads and no row has: {names}")),
                (*title_lines > 0).then(|| format!("lines skipped above the header: {title_lines}")),
                (*empty_rows > 0).then(|| format!("rows skipped as all their fields are empty: {empty_rows}")),
            ];
            notes.into_iter().flatten().for_each(|note| shared.entry(note).or_insert((file, 0)).1 += 1);
        }
        let sentence = |(note, (file, count))| match count {
            1 => format!("`{file}`: {note}"),
            _ => format!("`{file}` and {} more: {note}", count - 1),
        };
        shared.into_iter().map(sentence).collect()
    }
}

/// `None` if there are no names.
pub(super) fn list(names: impl IntoIterator<Item = impl AsRef<str>>) -> Option<String> {
    let mut names = names.into_iter().map(|name| {
        let name = name.as_ref();
        format!("`{}`", &name[..name.floor_char_boundary(80)])
    });
    let shown: Vec<_> = names.by_ref().take(MOST_NAMES).collect();
    (!shown.is_empty()).then(|| shown.join(", ") + names.next().map_or("", |_| " and more"))
}
