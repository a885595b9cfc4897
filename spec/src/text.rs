//! What `TEXT_MATCH` makes of words and queries. A column's config and a call's third argument both set these.

use std::fmt;
use std::str::FromStr;

const ENGLISH_STOP_WORDS: [&str; 35] = [
    "a", "an", "and", "are", "as", "at", "be", "but", "by", "for", "if", "in", "into", "is", "it", "no", "not", "of",
    "on", "or", "such", "than", "that", "the", "their", "then", "there", "these", "they", "this", "those", "to", "was",
    "will", "with",
];

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct TextOptions {
    pub case_sensitive: bool,
    /// Terms with no operator between them must all match.
    pub requires_all: bool,
    /// A query of bare terms, some with wildcards, is one phrase.
    pub wildcards_make_phrases: bool,
    /// `*` and `?` are wildcards in quotes too.
    pub wildcards_in_phrases: bool,
    /// For a phrase that gives none.
    pub phrase_slop: u32,
    /// How many first letters of a fuzzy term must be right.
    pub fuzzy_prefix_length: u32,
    added_stop_words: Vec<String>,
    removed_stop_words: Vec<String>,
}

#[derive(Debug, thiserror::Error)]
pub enum TextOptionError {
    #[error(
        "`{0}` is no option; write `key=value`, with one of defaultOperator, parser, phraseSlop, fuzzyPrefixLength, \
         caseSensitive, stopWordInclude, stopWordExclude and enablePrefixSuffixMatchingInPhraseQueries"
    )]
    Unknown(String),
    #[error("{key} must be {expected}")]
    Value { key: String, expected: &'static str },
}

impl TextOptions {
    /// Takes each of Pinot's spellings of a key, in any case.
    pub fn set(&mut self, key: &str, value: &str) -> Result<(), TextOptionError> {
        let value = value.trim().to_lowercase();
        let bad = |expected| TextOptionError::Value { key: key.to_owned(), expected };
        let flag = || value.parse::<bool>().map_err(|_| bad("true or false"));
        let number = || value.parse::<u32>().map_err(|_| bad("a whole number"));
        let words = || value.split(',').flat_map(str::split_whitespace).map(str::to_owned);
        match (key.trim().to_lowercase().as_str(), value.as_str()) {
            ("casesensitive", _) => self.case_sensitive = flag()?,
            ("useandformultitermqueries" | "useandformultitermtextindexqueries", _) => self.requires_all = flag()?,
            ("defaultoperator", "and" | "or") => self.requires_all = value == "and",
            ("defaultoperator", _) => return Err(bad("AND or OR")),
            ("parser", "classic" | "standard" | "complex") => self.wildcards_in_phrases = value == "complex",
            ("parser", _) => return Err(bad("CLASSIC, STANDARD or COMPLEX")),
            ("enableprefixsuffixmatchinginphrasequeries", _) => self.wildcards_make_phrases = flag()?,
            ("phraseslop", _) => self.phrase_slop = number()?,
            ("fuzzyprefixlength", _) => self.fuzzy_prefix_length = number()?,
            ("stopwordinclude" | "stopwordsinclude", _) => self.added_stop_words.extend(words()),
            ("stopwordexclude" | "stopwordsexclude", _) => self.removed_stop_words.extend(words()),
            // A wildcard may always lead.
            ("allowleadingwildcard", _) => _ = flag()?,
            _ => return Err(TextOptionError::Unknown(key.trim().to_owned())),
        }
        Ok(())
    }

    /// In any case.
    pub fn is_stop_word(&self, word: &str) -> bool {
        let word = word.to_lowercase();
        let is_listed = ENGLISH_STOP_WORDS.contains(&word.as_str()) || self.added_stop_words.contains(&word);
        is_listed && !self.removed_stop_words.contains(&word)
    }
}

/// Reads `key=value,key=value`.
impl FromStr for TextOptions {
    type Err = TextOptionError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let mut options = Self::default();
        for pair in text.split(',').filter(|pair| !pair.trim().is_empty()) {
            let (key, value) = pair.split_once('=').ok_or_else(|| TextOptionError::Unknown(pair.trim().to_owned()))?;
            options.set(key, value)?;
        }
        Ok(options)
    }
}

/// Those that are not at their defaults, as [`FromStr`] reads them.
impl fmt::Display for TextOptions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let when = |holds: bool, value: &str| if holds { value.to_owned() } else { String::new() };
        let pairs = [
            ("caseSensitive", when(self.case_sensitive, "true")),
            ("defaultOperator", when(self.requires_all, "AND")),
            ("enablePrefixSuffixMatchingInPhraseQueries", when(self.wildcards_make_phrases, "true")),
            ("parser", when(self.wildcards_in_phrases, "COMPLEX")),
            ("phraseSlop", when(self.phrase_slop > 0, &self.phrase_slop.to_string())),
            ("fuzzyPrefixLength", when(self.fuzzy_prefix_length > 0, &self.fuzzy_prefix_length.to_string())),
            ("stopWordInclude", self.added_stop_words.join(" ")),
            ("stopWordExclude", self.removed_stop_words.join(" ")),
        ];
        let set = pairs.iter().filter(|(_, value)| !value.is_empty()).map(|(key, value)| format!("{key}={value}"));
        f.write_str(&set.collect::<Vec<_>>().join(","))
    }
}
