//! Finds the column that a field feeds, and learns the order in which fields come.

use foldhash::{HashMap, HashMapExt};
use gamay_spec::ComplexTypes;

use super::reader::Name;

/// What becomes of a field's value.
#[derive(Clone, Copy, Default)]
pub(super) struct Route {
    pub column: Option<usize>,
    /// The name matches the column's only when case is ignored.
    pub is_loose: bool,
    /// Where an object's own fields are looked up, if any could be wanted.
    pub inner: Option<Level>,
    pub unnest: bool,
}

/// The objects at one path.
#[derive(Clone, Copy)]
pub(super) struct Level(u32);

impl Level {
    pub const ROOT: Self = Self(0);
}

/// A name at a level, or the start of a level.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Slot(u32);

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

pub(super) struct Routes {
    exact: HashMap<String, usize>,
    lowercase: HashMap<String, usize>,
    complex_types: Option<ComplexTypes>,
    levels: Vec<LevelEntry>,
    slots: Vec<SlotEntry>,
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
        let mut routes = Self { exact, lowercase, complex_types, levels: Vec::new(), slots: Vec::new() };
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

    fn forget(&mut self) {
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
        let route = self.resolve(&format!("{}{name}", entry.prefix));
        let is_spare = route.column.is_none() && route.inner.is_none() && !route.unnest;
        if is_spare && (self.is_full() || name.len() > MAX_SPARE_NAME_BYTES) {
            return UNKNOWN;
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
