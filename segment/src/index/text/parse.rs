//! Lucene's classic query syntax.

use std::ops::Bound;

use gamay_spec::TextOptions;
use regex_syntax::ParserBuilder;
use regex_syntax::hir::{Hir, Look};

use super::query::{Node, Terms};
use super::{push_folded, words_of};
use crate::index::pattern::{Automaton, MAX_REGEX_BYTES};

const MAX_TERMS: usize = 10_000;
const MAX_DEPTH: usize = 64;
/// Each of these may test every distinct word of a segment.
const MAX_INEXACT_TERMS: usize = 128;
const MAX_PHRASE_WORDS: usize = 128;
const MAX_SLOP: usize = 256;
const MAX_PATTERN_BYTES: usize = 16 << 20;
const MAX_FUZZY_LETTERS: usize = 255;
const MOST_EDITS: usize = 2;
/// These end a term unless they are escaped.
const SYNTAX: &str = "!():^[]\"{}~/";

#[derive(Debug, thiserror::Error)]
pub enum TextQueryError {
    #[error("`{0}` is not expected at character {1}; to search for it, put a backslash before it")]
    Unexpected(char, usize),
    #[error("`{0}` stands where a term is expected")]
    Operator(String),
    #[error("it ends where {0} is expected")]
    Incomplete(&'static str),
    #[error("the pattern `{0}` cannot be used: {1}")]
    Pattern(String, String),
    #[error("it passes the limit of {0} {1}")]
    Limit(usize, &'static str),
}

type Result<T> = std::result::Result<T, TextQueryError>;

/// `None` if the query has no word that can be searched for.
pub(super) fn parse(query: &str, options: &TextOptions) -> Result<Option<Node>> {
    let mut parser = Parser { query, rest: query, options, terms: 0, inexact_terms: 0, pattern_bytes: 0 };
    let is_bare = |word: &str| {
        let is_operator = ["AND", "OR", "NOT", "&&", "||"].contains(&word) || word.starts_with(['+', '-']);
        !is_operator && !word.contains(|letter| SYNTAX.contains(letter))
    };
    if options.wildcards_make_phrases && has_wildcard(query) && query.split_whitespace().all(is_bare) {
        return parser.phrase(query, 0, true);
    }
    let root = parser.group(0)?;
    if parser.rest.is_empty() { Ok(root) } else { Err(parser.unexpected("the end")) }
}

#[derive(Clone, Copy, PartialEq)]
enum Occur {
    Must,
    Should,
    MustNot,
}

struct Parser<'a> {
    query: &'a str,
    rest: &'a str,
    options: &'a TextOptions,
    terms: usize,
    inexact_terms: usize,
    pattern_bytes: usize,
}

impl<'a> Parser<'a> {
    /// Clauses up to a closing parenthesis. As in Lucene, `AND` and `OR` have no precedence: they mark their neighbours.
    fn group(&mut self, depth: usize) -> Result<Option<Node>> {
        within(depth, MAX_DEPTH, "nested parentheses")?;
        let (mut clauses, mut is_first) = (Vec::<(Occur, Node)>::new(), true);
        loop {
            let and = !is_first && self.keyword(&["AND", "&&"]);
            let or = !is_first && !and && self.keyword(&["OR", "||"]);
            let occur = if self.keyword(&["NOT"]) || self.sign('-') || self.sign('!') {
                Occur::MustNot
            } else if self.sign('+') || and || (self.options.requires_all && !or) {
                Occur::Must
            } else {
                Occur::Should
            };
            if let Some((last, _)) = clauses.last_mut().filter(|(last, _)| *last != Occur::MustNot) {
                match (and, or && self.options.requires_all) {
                    (true, _) => *last = Occur::Must,
                    (_, true) => *last = Occur::Should,
                    _ => {}
                }
            }
            clauses.extend(self.clause(depth)?.map(|node| (occur, node)));
            (self.rest, is_first) = (self.rest.trim_start(), false);
            if self.rest.is_empty() || self.rest.starts_with(')') {
                return Ok(joined(clauses));
            }
        }
    }

    fn clause(&mut self, depth: usize) -> Result<Option<Node>> {
        self.rest = self.rest.trim_start();
        let node = if self.skip("*:*") {
            self.count_term()?;
            Some(Node::Group { all: Vec::new(), any: Vec::new(), none: Vec::new() })
        } else if self.skip("(") {
            let inner = self.group(depth + 1)?;
            self.skip(")").then_some(inner).ok_or_else(|| self.unexpected("`)`"))?
        } else if self.skip("\"") {
            let text = self.up_to("\"", "a closing quote")?;
            let slop = self.suffix("~").flatten().map_or(self.options.phrase_slop as usize, |slop| slop as usize);
            self.phrase(text, slop, self.options.wildcards_in_phrases)?
        } else if self.skip("/") {
            let regex = self.up_to("/", "a closing `/`")?;
            Some(Node::Word(self.pattern(regex, regex)?))
        } else if self.rest.starts_with(['[', '{']) {
            Some(Node::Word(self.range()?))
        } else if self.skip("! ") {
            None
        } else {
            self.term()?
        };
        // A boost only ranks rows.
        self.suffix("^");
        Ok(node)
    }

    fn term(&mut self) -> Result<Option<Node>> {
        let written = self.take_until(|letter| letter.is_whitespace() || SYNTAX.contains(letter));
        match written {
            "" => return Err(self.unexpected("a term")),
            "AND" | "OR" | "NOT" => return Err(TextQueryError::Operator(written.to_owned())),
            _ => {}
        }
        match self.suffix("~") {
            _ if has_wildcard(written) => Ok(Some(Node::Word(self.wildcard(written)?))),
            Some(distance) => Ok(Some(Node::Word(self.fuzzy(written, distance)?))),
            None => {
                let occur = if self.options.requires_all { Occur::Must } else { Occur::Should };
                Ok(joined(self.words(written)?.into_iter().flatten().map(|word| (occur, Node::Word(word))).collect()))
            }
        }
    }

    /// A stop word within a phrase stands for any one word.
    fn phrase(&mut self, written: &str, slop: usize, has_wildcards: bool) -> Result<Option<Node>> {
        within(slop, MAX_SLOP, "words of slop")?;
        let mut places = Vec::new();
        for part in written.split_whitespace() {
            match has_wildcards && has_wildcard(part) {
                true => places.push(Some(self.wildcard(part)?)),
                false => places.extend(self.words(part)?),
            }
        }
        within(places.len(), MAX_PHRASE_WORDS, "words in a phrase")?;
        let places = places.into_iter().skip_while(Option::is_none).enumerate();
        let mut words: Vec<_> = places.filter_map(|(place, word)| Some((place, word?))).collect();
        Ok(match words.len() {
            0 | 1 => words.pop().map(|(_, word)| Node::Word(word)),
            _ => Some(Node::Phrase { words, slop }),
        })
    }

    /// With `None` for each stop word.
    fn words(&mut self, written: &str) -> Result<Vec<Option<Terms>>> {
        let (text, mut words) = (unescaped(written), Vec::new());
        for word in words_of(&text) {
            self.count_term()?;
            words.push((!self.options.is_stop_word(word)).then(|| Terms::Exactly(self.folded(word))));
        }
        Ok(words)
    }

    fn wildcard(&mut self, written: &str) -> Result<Terms> {
        if let Some(prefix) = written.strip_suffix('*').filter(|prefix| !has_wildcard(prefix)) {
            self.count_inexact_term()?;
            return Ok(Terms::Prefix(self.folded(&unescaped(prefix))));
        }
        let part = |(_, letter, is_escaped): (_, char, bool)| match letter {
            '*' if !is_escaped => ".*".to_owned(),
            '?' if !is_escaped => ".".to_owned(),
            _ => regex_syntax::escape(&self.folded(&letter.to_string())),
        };
        let regex: String = letters(written).map(part).collect();
        self.pattern(written, &format!("(?-i){regex}"))
    }

    /// It must match a whole word.
    fn pattern(&mut self, written: &str, regex: &str) -> Result<Terms> {
        self.count_inexact_term()?;
        within(regex.len(), MAX_REGEX_BYTES, "bytes in a pattern")?;
        let refuse = |cause| TextQueryError::Pattern(written.to_owned(), cause);
        let syntax = ParserBuilder::new().case_insensitive(!self.options.case_sensitive).build().parse(regex);
        let whole = Hir::concat(vec![syntax.map_err(|error| refuse(error.to_string()))?, Hir::look(Look::End)]);
        let automaton = Automaton::new(&whole).map_err(refuse)?;
        self.pattern_bytes += automaton.heap_bytes();
        within(self.pattern_bytes, MAX_PATTERN_BYTES, "bytes of compiled patterns")?;
        Ok(Terms::Pattern(Box::new(automaton)))
    }

    /// A distance under 1 is Lucene's older similarity.
    fn fuzzy(&mut self, written: &str, distance: Option<f64>) -> Result<Terms> {
        self.count_inexact_term()?;
        let word = self.folded(&unescaped(written));
        let length = word.chars().count();
        within(length, MAX_FUZZY_LETTERS, "letters in a fuzzy term")?;
        let edits = match distance {
            Some(similarity) if similarity > 0.0 && similarity < 1.0 => ((1.0 - similarity) * length as f64) as usize,
            other => other.map_or(MOST_EDITS, |edits| edits as usize),
        };
        let mut letters = word.chars();
        let prefix = letters.by_ref().take(self.options.fuzzy_prefix_length as usize).collect();
        Ok(Terms::Fuzzy { prefix, rest: letters.collect(), edits: edits.min(MOST_EDITS) })
    }

    /// `[low TO high]`, with a brace for an end that is left out and `*` for none.
    fn range(&mut self) -> Result<Terms> {
        self.count_inexact_term()?;
        let includes_low = self.skip("[") || !self.skip("{");
        let low = self.range_end();
        self.keyword(&["TO"]).then_some(()).ok_or_else(|| self.unexpected("`TO`"))?;
        let (high, includes_high) = (self.range_end(), self.skip("]"));
        (includes_high || self.skip("}")).then_some(()).ok_or_else(|| self.unexpected("`]`"))?;
        let bound = |end: &str, is_included| match (end, self.folded(&unescaped(end.trim_matches('"')))) {
            ("*", _) => Bound::Unbounded,
            (_, word) if is_included => Bound::Included(word),
            (_, word) => Bound::Excluded(word),
        };
        Ok(Terms::Range(bound(low, includes_low), bound(high, includes_high)))
    }

    fn range_end(&mut self) -> &'a str {
        self.rest = self.rest.trim_start();
        let end = self.take_until(|letter| letter.is_whitespace() || "]}".contains(letter));
        self.rest = self.rest.trim_start();
        end
    }

    fn folded(&self, word: &str) -> String {
        let mut folded = String::new();
        push_folded(word, self.options.case_sensitive, &mut folded);
        folded
    }

    fn count_term(&mut self) -> Result<()> {
        self.terms += 1;
        within(self.terms, MAX_TERMS, "terms")
    }

    fn count_inexact_term(&mut self) -> Result<()> {
        self.inexact_terms += 1;
        within(self.inexact_terms, MAX_INEXACT_TERMS, "wildcard, pattern, fuzzy and range terms")?;
        self.count_term()
    }

    fn skip(&mut self, text: &str) -> bool {
        self.rest.strip_prefix(text).map(|rest| self.rest = rest).is_some()
    }

    fn keyword(&mut self, spellings: &[&str]) -> bool {
        self.rest = self.rest.trim_start();
        let stands_alone =
            |after: &str| after.chars().next().is_none_or(|it| it.is_whitespace() || SYNTAX.contains(it));
        spellings.iter().any(|word| self.rest.strip_prefix(word).is_some_and(stands_alone) && self.skip(word))
    }

    /// A sign with a space after it is only punctuation.
    fn sign(&mut self, sign: char) -> bool {
        let after = self.rest.strip_prefix(sign).filter(|after| !after.starts_with(char::is_whitespace));
        after.map(|after| self.rest = after).is_some()
    }

    /// `~` or `^`, and its number if it has one.
    fn suffix(&mut self, mark: &str) -> Option<Option<f64>> {
        self.skip(mark).then(|| self.take_until(|letter| !letter.is_ascii_digit() && letter != '.').parse().ok())
    }

    /// Escaped characters end nothing.
    fn take_until(&mut self, ends: impl Fn(char) -> bool) -> &'a str {
        let end = letters(self.rest).find(|&(_, letter, is_escaped)| !is_escaped && ends(letter));
        let taken;
        (taken, self.rest) = self.rest.split_at(end.map_or(self.rest.len(), |(at, ..)| at));
        taken
    }

    fn up_to(&mut self, closing: &str, expected: &'static str) -> Result<&'a str> {
        let content = self.take_until(|letter| closing.contains(letter));
        self.skip(closing).then_some(content).ok_or(TextQueryError::Incomplete(expected))
    }

    fn unexpected(&self, expected: &'static str) -> TextQueryError {
        let place = self.query[..self.query.len() - self.rest.len()].chars().count() + 1;
        self.rest
            .chars()
            .next()
            .map_or(TextQueryError::Incomplete(expected), |it| TextQueryError::Unexpected(it, place))
    }
}

fn within(count: usize, limit: usize, what: &'static str) -> Result<()> {
    if count > limit { Err(TextQueryError::Limit(limit, what)) } else { Ok(()) }
}

/// Optional clauses count only where none is required.
fn joined(mut clauses: Vec<(Occur, Node)>) -> Option<Node> {
    if let [] | [(Occur::Must | Occur::Should, _)] = clauses[..] {
        return clauses.pop().map(|(_, node)| node);
    }
    // Words leave fewer rows for phrases to read.
    clauses.sort_by_key(|(_, node)| !matches!(node, Node::Word(_)));
    let mut take = |wanted| clauses.extract_if(.., |(occur, _)| *occur == wanted).map(|(_, node)| node).collect();
    let (all, none): (Vec<_>, _) = (take(Occur::Must), take(Occur::MustNot));
    Some(Node::Group { any: if all.is_empty() { take(Occur::Should) } else { Vec::new() }, all, none })
}

/// Each character with its offset, and whether a backslash came before it.
fn letters(written: &str) -> impl Iterator<Item = (usize, char, bool)> {
    let mut all = written.char_indices();
    std::iter::from_fn(move || match all.next()? {
        (at, '\\') => Some((at, all.next().map_or('\\', |(_, letter)| letter), true)),
        (at, letter) => Some((at, letter, false)),
    })
}

fn unescaped(written: &str) -> String {
    letters(written).map(|(_, letter, _)| letter).collect()
}

fn has_wildcard(written: &str) -> bool {
    letters(written).any(|(_, letter, is_escaped)| !is_escaped && matches!(letter, '*' | '?'))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_query_that_would_take_unbounded_time_or_memory_is_refused() {
        let cases = [
            (format!("\"{}\"", "error ".repeat(129)), "128 words in a phrase"),
            ("\"a b\"~257".to_owned(), "256 words of slop"),
            (format!("/{}/", r"\w".repeat(2049)), "4096 bytes in a pattern"),
            ("zq~ ".repeat(129), "128 wildcard"),
            ("*:* ".repeat(10_001), "10000 terms"),
        ];
        for (query, expected) in cases {
            let refusal = parse(&query, &TextOptions::default()).err().unwrap().to_string();
            assert!(refusal.contains(expected), "{refusal}");
        }
    }
}
