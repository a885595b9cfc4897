//! Finds the column that a field feeds, and learns the order in which fields come.

use std::collections::BTreeSet;

use foldhash::{HashMap, HashMapExt, HashSet};
use gamay_spec::ComplexTypes;

use super::MAX_UNREAD_FIELDS;
use super::reader::Name;

/// What becomes of a field's value.
#[derive(Clone, Copy, Default)]
pub(crate) struct Route {
    pub column: Option<usize>,
    /// The name matches the column's only when case is ignored.
    pub is_loose: bool,
    /// Where an object's own fields are looked up, if any could be wanted.
    pub inner: Option<Level>,
    pub unnest: bool,
    /// The value is JSON text to walk as well, by this entry of the table's `json_fields`.
    pub json_field: Option<u16>,
}

impl Route {
    /// Whether a scalar here is used.
    pub fn is_read(self) -> bool {
        self.column.is_some() || self.json_field.is_some()
    }

    /// Whether the value may be flattened or unnested.
    pub fn is_complex(self) -> bool {
        self.inner.is_some() || self.unnest || self.json_field.is_some()
    }
}

/// The objects at one path.
#[derive(Clone, Copy)]
pub(crate) struct Level(u32);

impl Level {
    pub const ROOT: Self = Self(0);
}

/// A name at a level, or the start of a level.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Slot(u32);

struct SlotEntry {
    name: Name,
    route: Route,
    /// What came after this last time.
    next: Option<Slot>,
}

struct LevelEntry {
    /// The flattened name so far, with its delimiter.
    prefix: String,
    start: Slot,
    slots: HashMap<String, Slot>,
}

pub(crate) struct Routes {
    exact: HashMap<String, usize>,
    lowercase: HashMap<String, usize>,
    complex_types: Option<ComplexTypes>,
    levels: Vec<LevelEntry>,
    slots: Vec<SlotEntry>,
    /// Paths that lead nowhere, learnt since this was last emptied.
    pub newly_unread: Vec<String>,
}

/// Producers may use data as names, so only this many that lead nowhere are remembered.
const MAX_SPARE_SLOTS: usize = 4096;
const MAX_SPARE_NAME_BYTES: usize = 256;
/// Stands for every name that leads nowhere and is not remembered.
const UNKNOWN: Slot = Slot(0);

impl Routes {
    pub fn new<'a>(columns: impl Iterator<Item = &'a str>, complex_types: Option<ComplexTypes>) -> Self {
        let (mut exact, mut lowercase) = (HashMap::new(), HashMap::new());
        for (column, name) in columns.enumerate() {
            exact.entry(name.to_owned()).or_insert(column);
            lowercase.entry(name.to_lowercase()).or_insert(column);
        }
        let mut routes =
            Self { exact, lowercase, complex_types, levels: Vec::new(), slots: Vec::new(), newly_unread: Vec::new() };
        routes.forget();
        routes
    }

    /// Starts learning afresh if too many names have gone by. No [`Slot`] or [`Level`] outlives this.
    pub fn trim(&mut self) {
        if self.is_full() {
            self.forget();
        }
    }

    /// The route of a top-level field.
    pub fn find(&mut self, name: &str) -> Route {
        let slot = self.slot(Level::ROOT, name);
        self.route(slot)
    }

    /// The routes of a header's names. One that matches a column exactly beats one that needs case ignored.
    pub fn find_all(&mut self, names: &[impl AsRef<str>]) -> Vec<Route> {
        let found: Vec<_> = names.iter().map(|name| self.find(name.as_ref())).collect();
        let exact: HashSet<_> = found.iter().filter(|route| !route.is_loose).map(|route| route.column).collect();
        let is_beaten = |route: &Route| route.is_loose && exact.contains(&route.column);
        found.into_iter().map(|route| Route { column: route.column.filter(|_| !is_beaten(&route)), ..route }).collect()
    }

    pub fn flattens(&self) -> bool {
        self.complex_types.is_some()
    }

    /// The name under which a [`Route::json_field`] is walked.
    pub fn json_field_name(&self, json_field: u16) -> &str {
        self.complex_types.as_ref().map_or("", |complex| &complex.json_fields[usize::from(json_field)].1)
    }

    /// The paths that have gone by and led nowhere, in order.
    pub fn unread(&self) -> BTreeSet<String> {
        let named = self.levels.iter().flat_map(|level| level.slots.iter().map(move |slot| (level, slot)));
        let spare = named.filter(|(_, (_, slot))| !self.route(**slot).is_read() && !self.route(**slot).is_complex());
        spare.map(|(level, (name, _))| format!("{}{name}", level.prefix)).collect()
    }

    #[inline]
    pub fn start(&self, level: Level) -> Slot {
        self.levels[level.0 as usize].start
    }

    #[inline]
    pub fn guess_after(&self, slot: Slot) -> Option<(Slot, &Name)> {
        self.slots[slot.0 as usize].next.map(|next| (next, &self.slots[next.0 as usize].name))
    }

    #[inline]
    pub fn route(&self, slot: Slot) -> Route {
        self.slots[slot.0 as usize].route
    }

    /// Looks up a name that was not guessed, and guesses it next time.
    #[inline(never)]
    pub fn learn(&mut self, level: Level, previous: Slot, name: &str) -> Slot {
        let slot = self.slot(level, name);
        if slot != UNKNOWN && previous != UNKNOWN {
            self.slots[previous.0 as usize].next = Some(slot);
        }
        slot
    }

    fn is_full(&self) -> bool {
        self.slots.len() > 2 * self.exact.len() + MAX_SPARE_SLOTS
    }

    pub fn forget(&mut self) {
        self.slots.clear();
        self.levels.clear();
        self.add_slot("", Route::default());
        self.add_level(String::new());
    }

    fn slot(&mut self, level: Level, name: &str) -> Slot {
        let entry = &self.levels[level.0 as usize];
        if let Some(&slot) = entry.slots.get(name) {
            return slot;
        }
        let path = format!("{}{name}", entry.prefix);
        let route = self.resolve(&path);
        let is_spare = !route.is_read() && !route.is_complex();
        if is_spare && (self.is_full() || name.len() > MAX_SPARE_NAME_BYTES) {
            return UNKNOWN;
        }
        if is_spare && self.newly_unread.len() < MAX_UNREAD_FIELDS {
            self.newly_unread.push(path);
        }
        let slot = self.add_slot(name, route);
        self.levels[level.0 as usize].slots.insert(name.to_owned(), slot);
        slot
    }

    fn resolve(&mut self, path: &str) -> Route {
        let name = self.renamed(path);
        let exact = self.exact.get(&name).copied();
        let column = exact.or_else(|| self.lowercase.get(&name.to_lowercase()).copied());
        let mut route = Route { column, is_loose: exact != column, ..Route::default() };
        if let Some(complex) = &self.complex_types {
            route.unnest = complex.fields_to_unnest.iter().any(|field| field == path);
            let json_field = complex.json_fields.iter().position(|(field, _)| field.eq_ignore_ascii_case(path));
            route.json_field = json_field.and_then(|place| place.try_into().ok());
            let prefix = format!("{path}{}", complex.delimiter);
            let renamed = self.renamed(&prefix).to_lowercase();
            let mut settings =
                complex.fields_to_unnest.iter().chain(complex.prefixes_to_rename.iter().map(|(from, _)| from));
            let is_wanted = settings.any(|path| path.starts_with(&prefix))
                || self.lowercase.keys().any(|column| column.starts_with(&renamed));
            route.inner = is_wanted.then(|| self.add_level(prefix));
        }
        route
    }

    fn renamed(&self, path: &str) -> String {
        let mut renames = self.complex_types.iter().flat_map(|complex| &complex.prefixes_to_rename);
        let renamed = renames.find_map(|(from, to)| Some(format!("{to}{}", path.strip_prefix(from)?)));
        renamed.unwrap_or_else(|| path.to_owned())
    }

    fn add_slot(&mut self, name: &str, route: Route) -> Slot {
        self.slots.push(SlotEntry { name: Name::new(name), route, next: None });
        Slot(self.slots.len() as u32 - 1)
    }

    fn add_level(&mut self, prefix: String) -> Level {
        let start = self.add_slot("", Route::default());
        self.levels.push(LevelEntry { prefix, start, slots: HashMap::new() });
        Level(self.levels.len() as u32 - 1)
    }
}
