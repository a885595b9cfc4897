//! JSON paths as Jayway writes them. Names, indexes and wildcards are followed by a pull parser, with no tree.

use std::borrow::Cow;
use std::str::FromStr;

use jiter::{Jiter, JiterResult, Peek};
use serde_json::Value;
use serde_json_path::JsonPath;

const MAX_PATH_BYTES: usize = 1024;
/// Bounds on what multiplies a path's work.
const MAX_NESTING: usize = 6;
const MAX_DESCENTS: usize = 2;
const MAX_COMBINATIONS: usize = 1024;

#[derive(Debug, thiserror::Error)]
pub(super) enum PathError {
    #[error("it is no JSON path ({0}); write one like `$.items[0].name`")]
    Syntax(String),
    #[error(
        "a JSON path may have {MAX_PATH_BYTES} bytes, {MAX_NESTING} levels of brackets, {MAX_DESCENTS} `..` \
         and {MAX_COMBINATIONS} combinations of listed selectors"
    )]
    TooComplex,
}

enum Step {
    Name(String),
    Index(usize),
    Every,
}

pub(super) struct Path {
    /// Present when the pull parser can follow the whole path.
    steps: Option<Vec<Step>>,
    /// The same path in the syntax of RFC 9535.
    pub standard: JsonPath,
    /// At most one value can match.
    pub is_definite: bool,
    /// The path ends in `.length()`.
    counts: bool,
}

impl FromStr for Path {
    type Err = PathError;

    fn from_str(text: &str) -> Result<Self, PathError> {
        check_complexity(text)?;
        let text = text.trim();
        let counted = text.strip_suffix(".length()").or_else(|| text.strip_suffix(".size()"));
        let text = counted.unwrap_or(text);
        let rooted = text.strip_prefix('$').map_or_else(|| format!(".{text}"), str::to_owned);
        let (mut rest, mut standard) = (rooted.as_str(), String::from("$"));
        let (mut steps, mut is_definite) = (Some(Vec::new()), true);
        while !rest.is_empty() {
            if rest.starts_with("..") {
                standard.push_str("..");
                (steps, is_definite) = (None, false);
            }
            let (selector, after) = next_selector(rest)?;
            let step = simple_step(&selector);
            is_definite &= selector.parse::<i64>().is_ok() || matches!(step, Some(Step::Name(_)));
            steps = steps.zip(step).map(|(steps, step)| steps.into_iter().chain([step]).collect());
            standard.push_str(&format!("[{selector}]"));
            rest = after;
        }
        let standard = JsonPath::parse(&standard).map_err(|error| PathError::Syntax(error.message().to_owned()))?;
        Ok(Self { steps, standard, is_definite, counts: counted.is_some() })
    }
}

fn check_complexity(text: &str) -> Result<(), PathError> {
    let (mut depth, mut deepest) = (0_usize, 0);
    for (_, letter) in unquoted(text) {
        match letter {
            '(' | '[' => depth += 1,
            ')' | ']' => depth = depth.saturating_sub(1),
            _ => {}
        }
        deepest = deepest.max(depth);
    }
    let syntax: String = unquoted(text).map(|(_, letter)| letter).collect();
    let combinations = syntax.split('[').map(|listed| listed.split(',').count()).fold(1, usize::saturating_mul);
    let fits = text.len() <= MAX_PATH_BYTES
        && deepest <= MAX_NESTING
        && syntax.matches("..").count() <= MAX_DESCENTS
        && combinations <= MAX_COMBINATIONS;
    fits.then_some(()).ok_or(PathError::TooComplex)
}

/// The characters outside quotes, with their offsets. Quotes count only within brackets, as `$.it's` is a name.
fn unquoted(text: &str) -> impl Iterator<Item = (usize, char)> {
    let (mut quote, mut escaped, mut depth) = (None, false, 0);
    text.char_indices().filter(move |&(_, letter)| {
        let outside = quote.is_none();
        match letter {
            _ if escaped => escaped = false,
            '\\' if !outside => escaped = true,
            '\'' | '"' if outside && depth > 0 => quote = Some(letter),
            '[' if outside => depth += 1,
            ']' if outside => depth -= 1,
            _ if quote == Some(letter) => quote = None,
            _ => {}
        }
        outside && quote.is_none()
    })
}

/// The first selector of `path`, as it would stand between brackets, and what follows it.
fn next_selector(path: &str) -> Result<(String, &str), PathError> {
    let path = path.trim_start_matches('.');
    if path.starts_with('[') {
        let mut depth = 0;
        let closes = |&(_, letter): &(usize, char)| {
            depth += i32::from(letter == '[') - i32::from(letter == ']');
            depth == 0
        };
        let (end, _) = unquoted(path).find(closes).ok_or_else(|| PathError::Syntax("a `[` is not closed".into()))?;
        return Ok((path[1..end].trim().to_owned(), &path[end + 1..]));
    }
    match path.split_at(path.find(['.', '[']).unwrap_or(path.len())) {
        ("", _) => Err(PathError::Syntax("it ends in a dot".into())),
        ("*", rest) => Ok(("*".into(), rest)),
        (name, _) if name.ends_with(')') => Err(PathError::Syntax("its only function is a final `length()`".into())),
        (name, rest) => Ok((Value::from(name).to_string(), rest)),
    }
}

fn simple_step(selector: &str) -> Option<Step> {
    let single_quoted = || selector.strip_prefix('\'')?.strip_suffix('\'').filter(|name| !name.contains(['\'', '\\']));
    match selector {
        "*" => Some(Step::Every),
        _ => (selector.parse().ok().map(Step::Index))
            .or_else(|| serde_json::from_str(selector).ok().map(Step::Name))
            .or_else(|| single_quoted().map(|name| Step::Name(name.to_owned()))),
    }
}

impl Path {
    /// Every element of the array at the root.
    pub fn elements(array: &str) -> Vec<Cow<'_, str>> {
        let mut found = Vec::new();
        follow_all(array, &[Step::Every], false, &mut found);
        found
    }

    /// Sets `found` to the JSON text of each match. A document that is not JSON has none.
    pub fn select<'a>(&self, document: &'a str, found: &mut Vec<Cow<'a, str>>) {
        found.clear();
        if let Some(steps) = &self.steps {
            follow_all(document, steps, self.is_definite, found);
        } else if let Ok(tree) = serde_json::from_str(document) {
            found.extend(self.standard.query(&tree).iter().map(|value| Cow::Owned(value.to_string())));
        }
        if self.counts {
            found.retain(|value| value.starts_with(['[', '{']));
            found.iter_mut().for_each(|value| *value = Self::elements(value).len().to_string().into());
        }
    }
}

fn follow_all<'a>(document: &'a str, steps: &[Step], first_only: bool, found: &mut Vec<Cow<'a, str>>) {
    let mut walk = Walk { document, parser: Jiter::new(document.as_bytes()), first_only, found };
    if walk.parser.peek().and_then(|value| walk.follow(value, steps)).is_err() {
        found.clear();
    }
}

struct Walk<'a, 'b> {
    document: &'a str,
    parser: Jiter<'a>,
    /// Reading stops at the first match.
    first_only: bool,
    found: &'b mut Vec<Cow<'a, str>>,
}

impl Walk<'_, '_> {
    fn follow(&mut self, value: Peek, steps: &[Step]) -> JiterResult<()> {
        match (steps.split_first(), value) {
            (None, _) => {
                let start = self.parser.current_index();
                self.parser.known_skip(value)?;
                self.found.push(self.document[start..self.parser.current_index()].into());
            }
            (Some((step @ (Step::Name(_) | Step::Every), rest)), Peek::Object) => {
                let wanted = |key: &str| !matches!(step, Step::Name(name) if name != key);
                let mut next = self.parser.known_object()?.map(wanted);
                while let Some(is_wanted) = next {
                    let member = self.parser.peek()?;
                    if self.visit(member, is_wanted, rest)? {
                        break;
                    }
                    next = self.parser.next_key()?.map(wanted);
                }
            }
            (Some((step @ (Step::Index(_) | Step::Every), rest)), Peek::Array) => {
                let (mut next, mut index) = (self.parser.known_array()?, 0);
                while let Some(element) = next {
                    if self.visit(element, !matches!(step, Step::Index(wanted) if *wanted != index), rest)? {
                        break;
                    }
                    (next, index) = (self.parser.array_step()?, index + 1);
                }
            }
            _ => self.parser.known_skip(value)?,
        }
        Ok(())
    }

    /// Follows a child or skips it, and tells whether the walk is over.
    #[inline]
    fn visit(&mut self, child: Peek, is_wanted: bool, rest: &[Step]) -> JiterResult<bool> {
        if is_wanted {
            self.follow(child, rest)?
        } else {
            self.parser.known_skip(child)?
        }
        Ok(is_wanted && self.first_only)
    }
}
