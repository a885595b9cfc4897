//! Local copies of pieces of remote segments, mostly columns. Those unused for longest make room for new ones.
//!
//! Each piece is a file whose name says what it holds, so the folder alone rebuilds the list; the catalog adds when
//! each was last used. Nothing is synced, as readers verify checksums. A piece that is being read is never evicted, so
//! that its size goes on being counted.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use bytes::Bytes;
use gamay_segment::Column;
use object_store::path::Path;
use parking_lot::Mutex;

use super::catalog::CacheUses;
use super::mapped::map;
use crate::error::{NodeError, Result};

/// What a file takes on disk, however short it is.
const BLOCK_BYTES: u64 = 4096;
/// Linux allows a process 65,530 maps by default.
const MOST_OPEN_COLUMNS: usize = 16_000;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct PieceId {
    pub object: Arc<Path>,
    pub start: usize,
    pub end: usize,
}

impl PieceId {
    fn file_name(&self) -> String {
        format!("{}@{}-{}", self.object.to_string().replace('/', "+"), self.start, self.end)
    }

    fn from_file_name(name: &str) -> Option<Self> {
        let (object, range) = name.split_once('@')?;
        let (start, end) = range.split_once('-')?;
        let (object, start) = (Arc::new(object.replace('+', "/").into()), start.parse().ok()?);
        Some(Self { object, start, end: end.parse().ok().filter(|&end| end >= start)? })
    }

    fn len(&self) -> usize {
        self.end - self.start
    }

    fn disk_bytes(&self) -> u64 {
        (self.len() as u64).next_multiple_of(BLOCK_BYTES)
    }
}

#[derive(Default)]
struct Piece {
    used_at: u64,
    /// Each map of the file holds a clone.
    maps: Arc<()>,
    column: Option<Arc<Column>>,
}

#[derive(Default)]
struct State {
    pieces: HashMap<PieceId, Piece>,
    /// Pieces that are being filled included.
    bytes: u64,
    /// Counts uses.
    clock: u64,
    /// The catalog has the uses up to here.
    noted_at: u64,
    misses: u64,
}

impl State {
    fn use_piece(&mut self, id: &PieceId) -> Option<&mut Piece> {
        let piece = self.pieces.get_mut(id)?;
        self.clock += 1;
        piece.used_at = self.clock;
        Some(piece)
    }

    fn oldest_first(&self, chosen: impl Fn(&Piece) -> bool) -> Vec<PieceId> {
        let mut pieces: Vec<_> = self.pieces.iter().filter(|(_, piece)| chosen(piece)).collect();
        pieces.sort_unstable_by_key(|(_, piece)| piece.used_at);
        pieces.into_iter().map(|(id, _)| id.clone()).collect()
    }

    fn close(&mut self, id: &PieceId) -> Option<&Piece> {
        let piece = self.pieces.get_mut(id)?;
        piece.column.take_if(|column| Arc::strong_count(column) == 1);
        Some(piece)
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct CacheUsage {
    pub bytes: u64,
    pub limit: u64,
    pub misses: u64,
}

pub(crate) struct Cache {
    folder: PathBuf,
    limit: u64,
    uses: CacheUses,
    state: Mutex<State>,
}

impl Cache {
    pub fn open(folder: PathBuf, limit: u64, uses: CacheUses) -> Result<Self> {
        let (mut state, noted) = (State::default(), uses.take_all()?);
        let files = fs::create_dir_all(&folder).and_then(|()| fs::read_dir(&folder)?.collect::<io::Result<Vec<_>>>());
        for file in files.map_err(NodeError::file(&folder))? {
            let name = file.file_name().to_string_lossy().into_owned();
            let is_whole = |id: &PieceId| file.metadata().is_ok_and(|file| file.len() == id.len() as u64);
            match PieceId::from_file_name(&name).filter(is_whole) {
                Some(id) => {
                    let used_at = noted.get(&name).copied().unwrap_or(1);
                    (state.bytes, state.clock) = (state.bytes + id.disk_bytes(), state.clock.max(used_at));
                    state.pieces.insert(id, Piece { used_at, ..Piece::default() });
                }
                None => _ = fs::remove_file(file.path()),
            }
        }
        let cache = Self { folder, limit, uses, state: Mutex::new(state) };
        cache.tend();
        Ok(cache)
    }

    pub fn usage(&self) -> CacheUsage {
        let state = self.state.lock();
        CacheUsage { bytes: state.bytes, limit: self.limit, misses: state.misses }
    }

    pub(super) fn count_miss(&self) {
        self.state.lock().misses += 1;
    }

    /// A file with no name, which is gone with its last map.
    pub(super) fn scratch_file(&self) -> Result<File> {
        tempfile::tempfile_in(&self.folder).map_err(NodeError::file(&self.folder))
    }

    /// Maps a piece. If it is not here, `fill` writes it first.
    pub(super) fn get_or_fill(&self, id: &PieceId, fill: impl FnOnce(&File) -> io::Result<()>) -> io::Result<Bytes> {
        let (path, mut state) = (self.folder.join(id.file_name()), self.state.lock());
        let mapped = state.use_piece(id).and_then(|piece| map(&File::open(&path).ok()?, piece.maps.clone()).ok());
        if let Some(bytes) = mapped.filter(|bytes| bytes.len() == id.len()) {
            return Ok(bytes);
        }
        self.remove(&mut state, id);
        state.bytes += id.disk_bytes();
        self.evict(&mut state);
        drop(state);

        let filled = tempfile::NamedTempFile::new_in(&self.folder).and_then(|file| fill(file.as_file()).map(|()| file));
        let mut state = self.state.lock();
        state.bytes -= id.disk_bytes();
        let (file, maps) = (filled?, Arc::new(()));
        // A restarted table may have fetched the same piece meanwhile.
        self.remove(&mut state, id);
        let file = file.persist(path)?;
        (state.bytes, state.clock) = (state.bytes + id.disk_bytes(), state.clock + 1);
        let piece = Piece { used_at: state.clock, maps: maps.clone(), column: None };
        state.pieces.insert(id.clone(), piece);
        map(&file, maps)
    }

    /// Saves the next reader from checking and opening the piece again.
    pub(super) fn keep_open(&self, id: &PieceId, column: &Arc<Column>) {
        if let Some(piece) = self.state.lock().use_piece(id) {
            piece.column = Some(column.clone());
        }
    }

    pub(super) fn discard(&self, id: &PieceId) {
        self.remove(&mut self.state.lock(), id);
    }

    /// Removes the pieces of the objects that are gone.
    pub fn forget(&self, is_gone: impl Fn(&Path) -> bool) {
        let mut state = self.state.lock();
        let gone: Vec<_> = state.pieces.keys().filter(|id| is_gone(&id.object)).cloned().collect();
        gone.iter().for_each(|id| self.remove(&mut state, id));
    }

    /// Removes the pieces of some objects, but for those that are being read.
    pub(super) fn release(&self, is_cold: impl Fn(&Path) -> bool) {
        let mut state = self.state.lock();
        let cold: Vec<_> = state.pieces.keys().filter(|id| is_cold(&id.object)).cloned().collect();
        cold.iter().for_each(|id| self.remove_unless_read(&mut state, id));
    }

    /// Evicts what readers have let go of, closes columns beyond the limit on maps, and notes recent uses.
    pub fn tend(&self) {
        let mut state = self.state.lock();
        self.evict(&mut state);
        if state.clock == state.noted_at {
            return;
        }
        if state.pieces.len() > MOST_OPEN_COLUMNS {
            let open = state.oldest_first(|piece| piece.column.is_some());
            open.iter().rev().skip(MOST_OPEN_COLUMNS).for_each(|id| _ = state.close(id));
        }
        let recent = state.pieces.iter().filter(|(_, piece)| piece.used_at > state.noted_at);
        let recent: Vec<_> = recent.map(|(id, piece)| (id.clone(), piece.used_at)).collect();
        state.noted_at = state.clock;
        drop(state);
        recent.iter().for_each(|(id, used_at)| self.uses.note(&id.file_name(), Some(*used_at)));
    }

    fn evict(&self, state: &mut State) {
        if state.bytes <= self.limit {
            return;
        }
        // A little more than is needed, so that the next few pieces need no sort.
        let target = self.limit - self.limit / 32;
        for id in state.oldest_first(|piece| piece.column.is_some() || Arc::strong_count(&piece.maps) == 1) {
            if state.bytes <= target {
                break;
            }
            self.remove_unless_read(state, &id);
        }
    }

    fn remove_unless_read(&self, state: &mut State, id: &PieceId) {
        if state.close(id).is_some_and(|piece| Arc::strong_count(&piece.maps) == 1) {
            self.remove(state, id);
        }
    }

    fn remove(&self, state: &mut State, id: &PieceId) {
        if state.pieces.remove(id).is_some() {
            state.bytes -= id.disk_bytes();
            self.uses.note(&id.file_name(), None);
            _ = fs::remove_file(self.folder.join(id.file_name()));
        }
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;
    use crate::storage::Catalog;

    /// Also says whether the piece had to be filled.
    fn get(cache: &Cache, object: &str) -> (Bytes, bool) {
        let (id, mut missed) = (PieceId { object: Arc::new(object.into()), start: 8, end: 9 }, false);
        let bytes = cache.get_or_fill(&id, |mut file| {
            missed = true;
            file.write_all(&object.as_bytes()[2..])
        });
        assert_eq!(bytes.as_ref().unwrap(), &object.as_bytes()[2..]);
        (bytes.unwrap(), missed)
    }

    fn missed(cache: &Cache, objects: &[&'static str]) -> Vec<&'static str> {
        objects.iter().copied().filter(|object| get(cache, object).1).collect()
    }

    #[test]
    fn evicts_the_least_used_that_nobody_reads_and_remembers_over_a_restart() {
        let directory = tempfile::tempdir().unwrap();
        let (catalog, folder) = (Catalog::open(directory.path()).unwrap(), directory.path().join("cache"));
        let open =
            |blocks: u64| Cache::open(folder.clone(), blocks * BLOCK_BYTES + 1000, catalog.cache_uses()).unwrap();

        let cache = open(3);
        let being_read = get(&cache, "t/a");
        assert_eq!(missed(&cache, &["t/b", "t/c", "t/b", "t/d", "t/b", "t/a"]), ["t/b", "t/c", "t/d"]);
        let broken = PieceId { object: Arc::new("t/e".into()), start: 0, end: 1 };
        cache.get_or_fill(&broken, |_| Err(io::ErrorKind::TimedOut.into())).unwrap_err();
        assert_eq!((cache.usage().bytes, fs::read_dir(&folder).unwrap().count()), (2 * BLOCK_BYTES, 2));
        drop(being_read);
        cache.tend();

        fs::write(folder.join("t+z@8-9"), "too long").unwrap();
        let cache = open(1);
        assert_eq!(missed(&cache, &["t/a", "t/z"]), ["t/z"]);
        cache.forget(|object| object.as_ref() == "t/z");
        assert_eq!((cache.usage().bytes, fs::read_dir(&folder).unwrap().count()), (0, 0));
    }
}
