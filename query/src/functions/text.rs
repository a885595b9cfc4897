//! Text functions. As in Pinot, most positions count from 0, in UTF-16 units.

use std::borrow::Cow;

use arrow::array::ArrayRef;
use arrow::datatypes::DataType::{self, Boolean, Int32, Utf8};
use datafusion::common::Result;
use regex::{Captures, Regex, RegexBuilder};

use super::call::{Call, Row, Texts, check_value_size};
use super::fail;
use super::parameter::Param::{Long, Setting, Text};
use super::scalar::{Scalar, scalar};

pub(super) fn functions() -> Vec<Scalar> {
    vec![
        scalar("length", &[Text], Int32, |call| call.rows(|row| Ok(units(row.text(0))))),
        scalar("substr", &[Text, Long], Utf8, |call| {
            let end = |row: Row| Some(row.long_or(2, -1)).filter(|&end| end != -1).unwrap_or(i64::MAX);
            call.rows(|row| Ok(slice(row.text(0), row.long(1), end(row))))
        })
        .optional(&[Long]),
        scalar("substring", &[Text, Long], Utf8, |call| {
            call.rows(|row| {
                let start = row.long(1).saturating_sub(1);
                Ok(slice(row.text(0), start, start.saturating_add(row.long_or(2, i64::MAX))))
            })
        })
        .optional(&[Long]),
        scalar("prefix", &[Text, Long], Utf8, |call| call.rows(|row| Ok(slice(row.text(0), 0, row.long(1)))))
            .also(["leftSubStr"]),
        scalar("suffix", &[Text, Long], Utf8, |call| {
            call.rows(|row| Ok(slice(row.text(0), units(row.text(0)) - row.long(1).max(0), i64::MAX)))
        })
        .also(["rightSubStr"]),
        scalar("concat", &[Text, Text], Utf8, |call| call.rows(|row| concat(row, call.operands.len()))).variadic(),
        scalar("strpos", &[Text, Text], Int32, |call| {
            call.rows(|row| Ok(position(row, row.text(0).match_indices(row.text(1)))))
        })
        .optional(&[Long]),
        scalar("strrpos", &[Text, Text], Int32, |call| {
            call.rows(|row| Ok(position(row, row.text(0).rmatch_indices(row.text(1)))))
        })
        .optional(&[Long]),
        scalar("strcmp", &[Text, Text], Int32, |call| call.rows(|row| Ok(compare(row.text(0), row.text(1))))),
        scalar("codepoint", &[Text], Int32, |call| {
            call.rows(|row| Ok(row.text(0).chars().next().map(|first| i64::from(u32::from(first)))))
        }),
        scalar("hammingDistance", &[Text, Text], Int32, |call| call.rows(|row| Ok(hamming(row.text(0), row.text(1))))),
        scalar("replace", &[Text; 3], Utf8, |call| call.rows(|row| replace(row.text(0), row.text(1), row.text(2)))),
        scalar("remove", &[Text; 2], Utf8, |call| call.rows(|row| replace(row.text(0), row.text(1), ""))),
        scalar("repeat", &[Text, Long], Utf8, |call| call.rows(repeat)),
        scalar("lpad", &[Text, Long], Utf8, |call| call.rows(|row| Ok(padding(row)? + row.text(0)))).optional(&[Text]),
        scalar("rpad", &[Text, Long], Utf8, |call| call.rows(|row| Ok(row.text(0).to_owned() + &padding(row)?)))
            .optional(&[Text]),
        scalar("split", &[Text, Text], DataType::new_list(Utf8, true), |call| {
            call.rows(|row| Ok(Texts(parts(row, row.long_or(2, 0)).into_iter().map(Cow::from).collect())))
        })
        .optional(&[Long]),
        scalar("splitPart", &[Text, Text, Long], Utf8, |call| call.rows(|row| Ok(split_part(row)))).optional(&[Long]),
        scalar("regexpExtract", &[Text, Setting], Utf8, regexp_extract).optional(&[Long, Text]),
        scalar("regexpReplace", &[Text, Setting, Setting], Utf8, regexp_replace)
            .optional(&[Long, Long, Setting])
            .also(["regexpReplaceVar"]),
        scalar("regexpLikeVar", &[Text, Setting], Boolean, |call| {
            let pattern = pattern(call, 2)?;
            call.rows(|row| Ok(pattern.is_match(row.text(0))))
        })
        .optional(&[Setting]),
    ]
}

fn units(text: &str) -> i64 {
    (if text.is_ascii() { text.len() } else { text.encode_utf16().count() }) as i64
}

/// The byte at which a position lies. One inside a surrogate pair moves to the pair's end.
fn byte_at(text: &str, position: i64) -> usize {
    let position = position.max(0) as usize;
    if position >= text.len() || text.as_bytes()[..position].is_ascii() {
        return position.min(text.len());
    }
    let mut passed = 0;
    let reached = |&(_, letter): &(usize, char)| {
        passed += letter.len_utf16();
        passed - letter.len_utf16() >= position
    };
    text.char_indices().find(reached).map_or(text.len(), |(byte, _)| byte)
}

fn slice(text: &str, start: i64, end: i64) -> &str {
    &text[byte_at(text, start)..byte_at(text, end.max(start))]
}

/// With three arguments, the last goes between the others.
fn concat(row: Row, count: usize) -> Result<String> {
    Ok(match count {
        2 => [row.text(0), row.text(1)].concat(),
        3 => [row.text(0), row.text(2), row.text(1)].concat(),
        _ => {
            let parts = || (0..count).map(|argument| row.text(argument));
            check_value_size(parts().map(str::len).sum())?;
            parts().collect()
        }
    })
}

/// Where the occurrence that the third argument counts, by default the first, lies; -1 if there is none.
fn position<'a>(row: Row, mut occurrences: impl Iterator<Item = (usize, &'a str)>) -> i64 {
    let skipped = usize::try_from(row.long_or(2, 1).saturating_sub(1));
    skipped.ok().and_then(|skipped| occurrences.nth(skipped)).map_or(-1, |(byte, _)| units(&row.text(0)[..byte]))
}

/// Java's `compareTo`.
fn compare(left: &str, right: &str) -> i64 {
    let difference = left.encode_utf16().zip(right.encode_utf16()).find(|(left, right)| left != right);
    difference.map_or_else(|| units(left) - units(right), |(left, right)| i64::from(left) - i64::from(right))
}

fn hamming(left: &str, right: &str) -> i64 {
    let differences = left.encode_utf16().zip(right.encode_utf16()).filter(|(left, right)| left != right);
    if units(left) == units(right) { differences.count() as i64 } else { -1 }
}

fn replace<'a>(text: &'a str, old: &str, new: &str) -> Result<Cow<'a, str>> {
    if old.is_empty() {
        return Ok(text.into());
    }
    if new.len() > old.len() {
        check_value_size(text.matches(old).count() * (new.len() - old.len()))?;
    }
    Ok(text.replace(old, new).into())
}

fn repeat(row: Row) -> Result<String> {
    let times = row.long(1).max(0) as usize;
    check_value_size(row.text(0).len().saturating_mul(times))?;
    Ok(row.text(0).repeat(times))
}

/// What brings a text up to a length. A longer text is never cut.
fn padding(row: Row) -> Result<String> {
    let missing = row.long(1).saturating_sub(units(row.text(0))).max(0);
    let pad = Some(row.text_or(2, " ")).filter(|pad| !pad.is_empty()).unwrap_or(" ");
    let times = missing.cast_unsigned().div_ceil(units(pad).cast_unsigned()) as usize;
    check_value_size(pad.len().saturating_mul(times))?;
    let mut padding = pad.repeat(times);
    padding.truncate(byte_at(&padding, missing));
    Ok(padding)
}

/// At most `limit` parts, if that is above zero. Delimiters side by side count as one, as in Pinot.
fn parts(row: Row<'_>, limit: i64) -> Vec<&str> {
    let (mut rest, delimiter) = (row.text(0), row.text(1));
    if delimiter.is_empty() {
        return rest.split_whitespace().collect();
    }
    let mut parts = Vec::new();
    if rest.is_empty() {
        return parts;
    }
    loop {
        rest = rest.trim_start_matches(delimiter);
        match rest.split_once(delimiter).filter(|_| parts.len() as i64 + 1 != limit) {
            Some((part, after)) => {
                parts.push(part);
                rest = after;
            }
            None => {
                parts.push(rest);
                return parts;
            }
        }
    }
}

fn split_part(row: Row<'_>) -> Option<&str> {
    let (limit, index) = if row.has(3) { (row.long(2), row.long(3)) } else { (0, row.long(2)) };
    let parts = parts(row, limit);
    let index = if index < 0 { index + parts.len() as i64 } else { index };
    parts.get(usize::try_from(index).ok()?).copied()
}

/// The pattern that is the second argument, with the flags at `flags`.
fn pattern(call: &Call, flags: usize) -> Result<Regex> {
    let ignore_case = match call.settings.get(flags).unwrap_or_default() {
        "i" | "I" => true,
        "c" | "C" | "" => false,
        other => return Err(fail(format!("`{other}` is no flag; use 'i' to ignore case or 'c' to heed it"))),
    };
    RegexBuilder::new(call.settings.text(1)?).case_insensitive(ignore_case).build().map_err(fail)
}

fn regexp_extract(call: &Call) -> Result<ArrayRef> {
    let pattern = pattern(call, usize::MAX)?;
    let mut groups = pattern.capture_locations();
    call.rows(|row| {
        let (text, group) = (row.text(0), usize::try_from(row.long_or(2, 0)).unwrap_or(usize::MAX));
        let found = pattern.captures_read(&mut groups, text).and_then(|_| groups.get(group));
        Ok(found.map_or_else(|| row.text_or(3, ""), |(start, end)| &text[start..end]))
    })
}

/// `regexpReplace(text, pattern, with, start, occurrence, flags)`; the occurrence -1 means all.
fn regexp_replace(call: &Call) -> Result<ArrayRef> {
    let (pattern, template) = (pattern(call, 5)?, template(call.settings.text(2)?));
    let references = template.matches('$').count();
    call.rows(|row| {
        let (kept, searched) = row.text(0).split_at(byte_at(row.text(0), row.long_or(3, 0)));
        let wanted = |(index, _): &(i64, Captures)| row.long_or(4, -1) < 0 || row.long(4) == *index;
        let (mut replaced, mut copied) = (kept.to_owned(), 0);
        for (_, groups) in (0..).zip(pattern.captures_iter(searched)).filter(wanted) {
            let found = groups.get_match();
            replaced.push_str(&searched[copied..found.start()]);
            check_value_size((replaced.len() + references * found.len()).saturating_sub(row.text(0).len()))?;
            groups.expand(&template, &mut replaced);
            copied = found.end();
        }
        Ok(replaced + &searched[copied..])
    })
}

/// A replacement in Java's syntax, in that of the regex crate, where `$1st` would name a group.
fn template(java: &str) -> String {
    let (mut template, mut letters) = (String::new(), java.chars().peekable());
    while let Some(letter) = letters.next() {
        match letter {
            '\\' => match letters.next() {
                Some('$') => template.push_str("$$"),
                escaped => template.extend(escaped),
            },
            '$' if letters.peek().is_some_and(char::is_ascii_digit) => {
                let group: String = std::iter::from_fn(|| letters.next_if(char::is_ascii_digit)).collect();
                template.push_str(&format!("${{{group}}}"));
            }
            _ => template.push(letter),
        }
    }
    template
}
