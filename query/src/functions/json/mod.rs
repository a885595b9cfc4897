//! Functions that read and write JSON.

mod path;

use std::borrow::Cow;

use arrow::array::{ArrayRef, AsArray, StringArray};
use arrow::compute::is_not_null;
use arrow::compute::kernels::zip::zip;
use arrow::datatypes::DataType::{self, Boolean, Float64, Int64, Utf8};
use datafusion::common::Result;
use gamay_segment::{JsonStep, extract_json};
use jiter::Jiter;
use serde_json::Value;
use serde_json_path::{NormalizedPath, PathElement};

use self::path::Path;
use super::call::{Call, Texts, collect};
use super::parameter::Param::{Any, Json, Setting};
use super::scalar::{Returns, Scalar, scalar};
use super::{convert, fail};
use crate::scan::json_match;

pub(super) fn functions() -> Vec<Scalar> {
    let texts = || DataType::new_list(Utf8, true);
    let extractor = |name| {
        let named_type = Returns::Depends(|_, settings| convert::named_type(settings.text(2)?));
        let kernel = |call: &Call| {
            let data_type = convert::named_type(call.settings.text(2)?)?;
            match call.settings.get(4) {
                Some(filter) => typed_or_default(call, &filtered(call, filter, &data_type)?, &data_type, 3),
                None => extract(call, &data_type, 3),
            }
        };
        scalar(name, &[Json, Setting, Setting], named_type, kernel).optional(&[Any])
    };
    let typed = |name, data_type: DataType| {
        scalar(name, &[Json, Setting], data_type.clone(), move |call| extract(call, &data_type, 2)).optional(&[Any])
    };
    vec![
        extractor("jsonExtractScalar"),
        extractor("jsonExtractIndex").optional(&[Setting]),
        typed("jsonPathString", Utf8).also(["jsonPath"]),
        typed("jsonPathLong", Int64),
        typed("jsonPathDouble", Float64),
        typed("jsonPathArray", texts()),
        scalar("jsonPathArrayDefaultEmpty", &[Json, Setting], texts(), |call| {
            select(call, |path, found| Texts(as_texts(path, found).map_or_else(Vec::new, |texts| texts.0)))
        }),
        scalar("jsonPathExists", &[Json, Setting], Boolean, |call| {
            select(call, |_, found| found.iter().any(|value| value != "null"))
        }),
        scalar("jsonExtractKey", &[Json, Setting], texts(), extract_keys).optional(&[Setting]),
        scalar("jsonFormat", &[Json], Utf8, |call| call.rows(|row| Ok(format(row.text(0))))).also(["toJsonMapStr"]),
        scalar("isJson", &[Json], Boolean, |call| call.rows(|row| Ok(is_json(row.text(0))))),
    ]
}

/// Maps each row's matches. A NULL document has none.
fn select<'a, O: super::call::Output>(
    call: &'a Call,
    map: impl Fn(&Path, &mut Vec<Cow<'a, str>>) -> O,
) -> Result<ArrayRef> {
    let path: Path = call.settings.parse(1)?;
    let mut found = Vec::new();
    call.all_rows(|row| {
        path.select(row.text_or(0, ""), &mut found);
        Ok(map(&path, &mut found))
    })
}

/// The matches as `data_type`. Where there are none, the argument at `default` or else NULL.
fn extract(call: &Call, data_type: &DataType, default: usize) -> Result<ArrayRef> {
    let texts = if data_type.is_list() { select(call, as_texts)? } else { select(call, as_text)? };
    typed_or_default(call, &texts, data_type, default)
}

/// The scalars at the path in those array elements that a `JSON_MATCH` condition selects.
fn filtered(call: &Call, filter: &str, data_type: &DataType) -> Result<ArrayRef> {
    let path = json_match::parse_path(call.settings.text(1)?).map_err(fail)?;
    if path.contains(&JsonStep::Element(None)) && !data_type.is_list() {
        return Err(fail("with a filter, a path with `[*]` needs an array type, such as 'STRING_ARRAY'"));
    }
    let rows = extract_json(&json_match::parse(filter)?, &path, &call.array(0)?).map_err(fail)?.into_iter();
    let list = |texts: Vec<String>| (!texts.is_empty()).then(|| Texts(texts.into_iter().map(Cow::from).collect()));
    match data_type.is_list() {
        true => collect(rows.map(|texts| Ok(list(texts)))),
        false => collect(rows.map(|texts| Ok(texts.into_iter().next()))),
    }
}

fn typed_or_default(call: &Call, texts: &ArrayRef, data_type: &DataType, default: usize) -> Result<ArrayRef> {
    let values = convert::to(texts, data_type)?;
    let Some(mut default) = call.operands.get(default).cloned() else { return Ok(values) };
    if data_type.is_list() && !default.values.data_type().is_list() {
        default.values = default_arrays(convert::to(&default.values, &Utf8)?.as_string())?;
    }
    Ok(zip(&is_not_null(&values)?, &values, &default.converted(data_type)?)?)
}

/// The default of an array type is JSON text, such as `[]`, or else its one element.
fn default_arrays(defaults: &StringArray) -> Result<ArrayRef> {
    let elements = |text| if str::starts_with(text, '[') { Path::elements(text) } else { vec![Cow::from(text)] };
    let texts = |text| Texts(elements(text).into_iter().filter_map(unquote).collect());
    collect(defaults.iter().map(|text| Ok(text.map(texts))))
}

/// The one match of a definite path; else all matches, as a JSON array.
fn as_text<'a>(path: &Path, found: &mut Vec<Cow<'a, str>>) -> Option<Cow<'a, str>> {
    match path.is_definite || found.is_empty() {
        true => unquote(found.pop()?),
        false => Some(compact(&format!("[{}]", found.join(","))).into()),
    }
}

/// The elements of the array that a definite path names; else the matches. Nulls are left out.
fn as_texts<'a>(path: &Path, found: &mut Vec<Cow<'a, str>>) -> Option<Texts<'a>> {
    let values = match found.first()? {
        only if path.is_definite && only == "null" => return None,
        Cow::Borrowed(array) if path.is_definite && array.starts_with('[') => Path::elements(array),
        Cow::Owned(array) if path.is_definite && array.starts_with('[') => {
            Path::elements(array).into_iter().map(|element| element.into_owned().into()).collect()
        }
        _ => std::mem::take(found),
    };
    Some(Texts(values.into_iter().filter_map(unquote).collect()))
}

/// The text of a JSON string, or any other value's compact JSON. `None` for null.
fn unquote(value: Cow<'_, str>) -> Option<Cow<'_, str>> {
    match (value.as_bytes().first()?, &value) {
        (b'n', _) if value == "null" => None,
        (b'"', Cow::Borrowed(quoted)) if !quoted.contains('\\') => quoted.get(1..quoted.len() - 1).map(Cow::from),
        (b'"', _) => serde_json::from_str::<String>(&value).ok().map(Cow::from),
        (b'{' | b'[', _) => Some(compact(&value).into()),
        _ => Some(value),
    }
}

/// Valid JSON without its spacing. Unlike a trip through a tree, this keeps every digit of a number.
fn compact(json: &str) -> String {
    let (mut in_string, mut escaped) = (false, false);
    let mut compact = json.to_owned();
    compact.retain(|letter| {
        in_string ^= letter == '"' && !escaped;
        escaped = letter == '\\' && !escaped;
        in_string || !letter.is_ascii_whitespace()
    });
    compact
}

fn is_json(text: &str) -> bool {
    let mut parser = Jiter::new(text.as_bytes());
    parser.next_skip().and_then(|()| parser.finish()).is_ok()
}

fn format(text: &str) -> String {
    if is_json(text) { compact(text) } else { Value::from(text).to_string() }
}

fn extract_keys(call: &Call) -> Result<ArrayRef> {
    let path: Path = match call.settings.text(1)? {
        "" | "$.." | "$..**" | "$**" => "$..*".parse().map_err(fail)?,
        _ => call.settings.parse(1)?,
    };
    let max_depth = call.settings.option::<i64>(2, "maxDepth")?.and_then(|depth| usize::try_from(depth).ok());
    let dotted = call.settings.option(2, "dotNotation")?.unwrap_or(false);
    let name = |place: &NormalizedPath| -> Cow<str> {
        let step = |step: &PathElement| match step {
            _ if dotted => step.to_string(),
            PathElement::Name(name) => format!("['{name}']"),
            PathElement::Index(index) => format!("[{index}]"),
        };
        let steps: Vec<_> = place.iter().map(step).collect();
        if dotted { steps.join(".").into() } else { format!("${}", steps.concat()).into() }
    };
    call.rows(|row| {
        let Ok(tree) = serde_json::from_str(row.text(0)) else { return Ok(None) };
        let matches = path.standard.query_located(&tree);
        let places = matches.locations().filter(|place| max_depth.is_none_or(|depth| place.len() <= depth));
        Ok(Some(Texts(places.map(name).collect())))
    })
}
