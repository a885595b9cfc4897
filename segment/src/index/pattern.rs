//! Regular expressions over a dictionary. Sorted values are a trie without its pointers: once an automaton has
//! settled a prefix, a search skips every value that shares it. That does the job of Pinot's FST.

use std::sync::OnceLock;

use gamay_spec::Indexing;
use regex_automata::Anchored;
use regex_automata::hybrid::LazyStateID;
use regex_automata::hybrid::dfa::{Cache, DFA};
use regex_automata::nfa::thompson::{self, WhichCaptures};
use regex_automata::util::start;
use regex_syntax::hir::{Hir, Look};

use super::{Found, IndexBuilder, Postings, Search};
use crate::column::Column;
use crate::encoding::{Dictionary, SectionWriter};
use crate::error::Result;
use crate::filter::Access;
use crate::row_set::RowSet;

/// Parsing alone can take thousands of times a pattern's size, for its Unicode classes.
pub(super) const MAX_REGEX_BYTES: usize = 4096;
const MAX_NFA_BYTES: usize = 1 << 20;
/// Building the automaton costs about as much as testing this many rows.
const FEWEST_CANDIDATES: usize = 2048;
/// A walk may always visit this many values.
const FREE_VISITS: usize = 256;
/// A visit costs several values' tests, and a walk that gives up must have cost little.
const VALUES_PER_VISIT: usize = 128;

/// Matches from the start of a value.
pub(super) struct Automaton(DFA);

struct Verdict {
    matches: bool,
    /// The place of the byte that settled it and the state before that byte, if it did not take the value's end.
    settled_at: Option<(usize, LazyStateID)>,
}

impl Automaton {
    pub fn new(pattern: &Hir) -> Result<Self, String> {
        let config = thompson::Config::new().which_captures(WhichCaptures::None).nfa_size_limit(Some(MAX_NFA_BYTES));
        let nfa = thompson::Compiler::new().configure(config).build_from_hir(pattern);
        let dfa = DFA::builder().build_from_nfa(nfa.map_err(|_| "it is too large")?);
        Ok(Self(dfa.map_err(|_| "it is too large, or has a word boundary")?))
    }

    pub fn heap_bytes(&self) -> usize {
        self.0.get_nfa().memory_usage()
    }

    fn judge(&self, cache: &mut Cache, value: &[u8]) -> Verdict {
        const NEVER: &str = "the automaton has no quit bytes and no limit on clearing its cache";
        let mut state = self.0.start_state(cache, &start::Config::new().anchored(Anchored::Yes)).expect(NEVER);
        for (at, &byte) in value.iter().enumerate() {
            let before = state;
            state = self.0.next_state(cache, before, byte).expect(NEVER);
            if state.is_dead() || state.is_match() {
                return Verdict { matches: state.is_match(), settled_at: Some((at, before)) };
            }
        }
        Verdict { matches: self.0.next_eoi_state(cache, state).expect(NEVER).is_match(), settled_at: None }
    }

    /// The last of the bytes from `byte` on that all settle a value alike from `state`.
    fn last_alike(&self, cache: &mut Cache, state: LazyStateID, byte: u8, matches: bool) -> u8 {
        let is_alike = |&later: &u8| {
            // A cache that has been cleared no longer knows the state.
            let next = (cache.clear_count() == 0).then(|| self.0.next_state(cache, state, later).ok()).flatten();
            next.is_some_and(|next| if matches { next.is_match() } else { next.is_dead() })
        };
        (byte..=u8::MAX).take_while(is_alike).last().unwrap_or(byte)
    }

    /// The ids of the values that match, unless there are too many, or too few values can be skipped.
    fn walk(&self, dictionary: &Dictionary, most_ids: usize) -> Option<Vec<u32>> {
        let (mut cache, mut ids, (runs, unsorted)) = (self.0.create_cache(), Vec::new(), dictionary.sorted_runs());
        for sorted in runs {
            let (mut matching, mut found, mut rank) = (Vec::new(), ids.len(), 0);
            let mut visits_left = FREE_VISITS + sorted.len() / VALUES_PER_VISIT;
            while rank < sorted.len() {
                visits_left = visits_left.checked_sub(1)?;
                let value = sorted.value(rank);
                let Verdict { matches, settled_at } = self.judge(&mut cache, value);
                let end = settled_at.map_or(rank + 1, |(at, state)| {
                    let last = self.last_alike(&mut cache, state, value[at], matches);
                    sorted.end_of_run(rank, |next| {
                        next.get(at).is_some_and(|&byte| byte <= last) && next[..at] == value[..at]
                    })
                });
                if matches {
                    found += end - rank;
                    (found <= most_ids).then(|| matching.push(rank..end))?;
                }
                rank = end;
            }
            ids.extend(matching.into_iter().flatten().map(|rank| sorted.id(rank)));
        }
        let rest = unsorted.filter(|&id| self.judge(&mut cache, dictionary.values.get(id)).matches);
        ids.extend(rest.map(|id| id as u32));
        Some(ids)
    }

    /// The ids of the values that match.
    pub fn find_all(&self, dictionary: &Dictionary) -> Vec<u32> {
        self.walk(dictionary, usize::MAX).unwrap_or_else(|| {
            let mut cache = self.0.create_cache();
            dictionary.ids_where(|value| self.judge(&mut cache, value).matches)
        })
    }
}

/// What an FST index adds to a file: the rows of each value. While rows arrive, their ids are scanned instead, as
/// growing lists would take more memory than the values do.
pub(crate) struct FstIndex(pub Postings);

pub(super) struct FstIndexBuilder;

impl IndexBuilder for FstIndexBuilder {
    fn write(self: Box<Self>, column: &Column, rows: usize, out: &mut SectionWriter) -> Result<()> {
        Ok(column.post_ids(rows).write(out)?)
    }
}

/// `LIKE` or `REGEXP_LIKE` on a column with an FST index.
pub struct Pattern {
    syntax: Hir,
    automaton: OnceLock<Option<Automaton>>,
}

impl Pattern {
    /// `None` unless the regular expression is anchored at the start, as no value can be skipped otherwise.
    pub fn new(regex: &str) -> Option<Self> {
        let syntax = (regex.len() <= MAX_REGEX_BYTES).then(|| regex_syntax::parse(regex).ok())??;
        let is_anchored = syntax.properties().look_set_prefix().contains(Look::Start);
        is_anchored.then(|| Self { syntax, automaton: OnceLock::new() })
    }
}

impl Search for Pattern {
    fn access(&self, indexing: &Indexing) -> Option<Access> {
        indexing.fst.then_some(Access::FstIndex)
    }

    fn look_up(&self, column: &Column, candidates: &RowSet) -> Option<Found> {
        let (dictionary, count) = (column.dictionary()?, candidates.count());
        (count >= FEWEST_CANDIDATES.max(candidates.capacity() / 32)).then_some(())?;
        let automaton = self.automaton.get_or_init(|| Automaton::new(&self.syntax).ok()).as_ref()?;
        let ids = automaton.walk(dictionary, dictionary.len().min(count) / 8)?;
        Some(Found::exactly(column.holders_of(&ids, candidates)))
    }
}
