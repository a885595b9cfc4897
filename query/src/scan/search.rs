//! Recognises the conditions that a text, FST or H3 index can answer.

use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion::common::{Result, ScalarValue};
use datafusion::logical_expr::expr::ScalarFunction;
use datafusion::logical_expr::{BinaryExpr, Expr, Like, Operator};
use gamay_segment::{Area, Pattern, Region, Search, is_on_globe};
use geo::{BoundingRect, Coord, Geometry, MultiPolygon, Rect};

use super::predicate::Translator;
use crate::functions::geo::{CONTAINS, DISTANCE, EARTH_RADIUS_M, Shape, WITHIN};
use crate::functions::text_match;

/// A condition holds for the rows that `search` finds in `column` or, if `inverts`, for the other rows with a value.
pub(super) struct Recognized {
    pub column: usize,
    pub search: Arc<dyn Search>,
    pub inverts: bool,
}

impl Translator<'_> {
    /// Gives nothing unless the column's config has the index.
    pub fn search(&self, expr: &Expr) -> Result<Option<Recognized>> {
        let recognized = match expr {
            Expr::ScalarFunction(ScalarFunction { func, args }) if func.name() == text_match::NAME => {
                self.text(args)?
            }
            _ => self.pattern(expr).or_else(|| self.region(expr)),
        };
        Ok(recognized.filter(|it| it.search.access(&self.table.columns[it.column].indexing).is_some()))
    }

    /// It is parsed with or without an index, so that a mistake shows even if no row is read.
    fn text(&self, args: &[Expr]) -> Result<Option<Recognized>> {
        let (Some(query), Some(options)) = (args.get(1).and_then(text_of), args.get(2).map_or(Some(""), text_of))
        else {
            return Ok(None);
        };
        let search = Arc::new(text_match::parse(query, options)?);
        Ok(self.column(&args[0]).map(|column| Recognized { column, search, inverts: false }))
    }

    fn pattern(&self, expr: &Expr) -> Option<Recognized> {
        use Operator::{RegexIMatch, RegexMatch, RegexNotIMatch, RegexNotMatch};
        let (subject, pattern, is_like, ignores_case, inverts) = match expr {
            Expr::Like(Like { negated, expr, pattern, escape_char: None, case_insensitive }) => {
                (&**expr, &**pattern, true, *case_insensitive, *negated)
            }
            Expr::BinaryExpr(BinaryExpr {
                left,
                op: op @ (RegexMatch | RegexIMatch | RegexNotMatch | RegexNotIMatch),
                right,
            }) => (
                &**left,
                &**right,
                false,
                matches!(op, RegexIMatch | RegexNotIMatch),
                matches!(op, RegexNotMatch | RegexNotIMatch),
            ),
            Expr::ScalarFunction(ScalarFunction { func, args }) if func.name() == "any_element" => {
                let [list, test, pattern, flags @ ..] = &args[..] else { return None };
                match (text_of(test)?, flags) {
                    ("like", []) => (list, pattern, true, true, false),
                    ("regexp_like", []) => (list, pattern, false, false, false),
                    ("regexp_like", [flags]) if text_of(flags) == Some("i") => (list, pattern, false, true, false),
                    _ => return None,
                }
            }
            _ => return None,
        };
        let column = self.column(subject).filter(|&column| self.table.columns[column].indexing.fst)?;
        let (pattern, flags) = (text_of(pattern)?, if ignores_case { "(?i)" } else { "" });
        let regex = match is_like {
            true if pattern.starts_with('%') => return None,
            // With an open end, a prefix settles every value that has it.
            true => match like_to_regex(pattern) {
                regex if regex.ends_with(".*") => format!("{flags}^{}", regex.trim_end_matches(".*")),
                regex => format!("{flags}^{regex}$"),
            },
            false => format!("{flags}{pattern}"),
        };
        Some(Recognized { column, search: Arc::new(Pattern::new(&regex)?), inverts })
    }

    /// A comparison of a distance or a containment with a number.
    fn region(&self, expr: &Expr) -> Option<Recognized> {
        let Expr::BinaryExpr(BinaryExpr { left, op, right }) = expr else { return None };
        let (call, op, bound) =
            if left.as_literal().is_some() { (right, op.swap()?, left) } else { (left, *op, right) };
        let call = match &**call {
            Expr::Cast(cast) if matches!(cast.field.data_type(), DataType::Float64) => &cast.expr,
            Expr::Cast(cast) if matches!(&*cast.expr, Expr::ScalarFunction(call) if call.name() != DISTANCE) => {
                cast.field.data_type().is_integer().then_some(&cast.expr)?
            }
            _ => call,
        };
        let Expr::ScalarFunction(ScalarFunction { func, args }) = &**call else { return None };
        let (shape, subject) = match (func.name(), &args[..]) {
            (DISTANCE, [shape @ Expr::Literal(..), subject] | [subject, shape]) => (shape, subject),
            (CONTAINS, [shape, subject]) | (WITHIN, [subject, shape]) => (shape, subject),
            _ => return None,
        };
        let column = self.column(subject).filter(|&column| self.table.columns[column].indexing.h3.is_some())?;
        let ScalarValue::Binary(Some(shape)) = shape.as_literal()? else { return None };
        let shape = Shape::decode(shape).ok().filter(|shape| !shape.is_empty())?;
        let ScalarValue::Float64(Some(bound)) = bound.as_literal()?.cast_to(&DataType::Float64).ok()? else {
            return None;
        };
        let (is_geography, bound) = (shape.is_geography, Some(bound).filter(|bound| bound.is_finite())?);
        let (area, inverts) = if func.name() == DISTANCE { near(shape, op, bound)? } else { inside(shape, op, bound)? };
        Some(Recognized { column, search: Arc::new(Region::new(area, is_geography)), inverts })
    }
}

fn near(shape: Shape, op: Operator, distance: f64) -> Option<(Area, bool)> {
    let inverts = match op {
        Operator::Lt | Operator::LtEq => false,
        Operator::Gt | Operator::GtEq => true,
        _ => return None,
    };
    let area = if shape.is_geography {
        Area::Disc {
            center: shape.point().ok().filter(|&center| is_on_globe(center))?,
            angle: distance / EARTH_RADIUS_M,
        }
    } else {
        let (bounds, margin) = (shape.geometry.bounding_rect()?, Coord { x: distance.abs(), y: distance.abs() });
        Area::Around(Rect::new(bounds.min() - margin, bounds.max() + margin))
    };
    Some((area, inverts))
}

/// A containment is 0 or 1, and the comparison must tell them apart.
fn inside(shape: Shape, op: Operator, bound: f64) -> Option<(Area, bool)> {
    let holds = |result: f64| match op {
        Operator::Eq => Some(result == bound),
        Operator::NotEq => Some(result != bound),
        Operator::Lt => Some(result < bound),
        Operator::LtEq => Some(result <= bound),
        Operator::Gt => Some(result > bound),
        Operator::GtEq => Some(result >= bound),
        _ => None,
    };
    let inverts = holds(0.0).filter(|&outside| Some(!outside) == holds(1.0))?;
    let area = match shape.geometry {
        Geometry::Polygon(polygon) => Area::Polygons(MultiPolygon(vec![polygon])),
        Geometry::MultiPolygon(polygons) => Area::Polygons(polygons),
        other => Area::Around(other.bounding_rect()?),
    };
    Some((area, inverts))
}

fn text_of(expr: &Expr) -> Option<&str> {
    expr.as_literal()?.try_as_str()?
}

/// Without anchors, and heeding case.
pub(super) fn like_to_regex(pattern: &str) -> String {
    let (mut regex, mut characters) = (String::from("(?s)"), pattern.chars());
    while let Some(character) = characters.next() {
        match character {
            '%' => regex.push_str(".*"),
            '_' => regex.push('.'),
            '\\' => regex.push_str(&regex::escape(&characters.next().unwrap_or('\\').to_string())),
            _ => regex.push_str(&regex::escape(&character.to_string())),
        }
    }
    regex
}
