//! Cuts a script into the queries that are sent one at a time.

use std::sync::LazyLock;

use regex::Regex;

/// Quoted text and comments, closed or not, are single tokens, so that a `;` inside them ends nothing.
static TOKEN: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r#"'[^']*'?|"[^"]*"?|`[^`]*`?|--.*|/\*(?s:.*?)(?:\*/|\z)|\w+|\S"#).expect("the pattern is valid")
});

#[derive(Debug, Default, PartialEq)]
pub struct Script<'a> {
    /// Each with the `SET` statements before it, and without its `;`.
    pub queries: Vec<&'a str>,
    /// What no `;` has ended, unless that is only blanks and comments.
    pub rest: Option<&'a str>,
}

impl<'a> Script<'a> {
    pub fn split(text: &'a str) -> Self {
        let mut queries = Vec::new();
        let (mut query_start, mut first_word) = (None, None);
        let is_comment = |token: &str| token.starts_with("--") || (token.starts_with("/*") && token.ends_with("*/"));
        for token in TOKEN.find_iter(text).filter(|token| !is_comment(token.as_str())) {
            if token.as_str() != ";" {
                query_start.get_or_insert(token.start());
                first_word.get_or_insert(token.as_str());
            } else if first_word.take().is_some_and(|word| !word.eq_ignore_ascii_case("set")) {
                queries.extend(query_start.take().map(|start| &text[start..token.start()]));
            }
        }
        Self { queries, rest: query_start.map(|start| &text[start..]) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_bare_semicolon_after_a_query_ends_it() {
        let cases: [(&str, &[&str], _); 7] = [
            ("SELECT 1; SELECT\n2;", &["SELECT 1", "SELECT\n2"], None),
            ("SELECT 1; SELECT 2", &["SELECT 1"], Some("SELECT 2")),
            ("SELECT ';''', \"a;\" /* ; */ -- ;\n;", &["SELECT ';''', \"a;\" /* ; */ -- ;\n"], None),
            ("set a=1; SELECT 1; SET b=2;", &["set a=1; SELECT 1"], Some("SET b=2;")),
            ("SELECT 'open;", &[], Some("SELECT 'open;")),
            ("/* open;", &[], Some("/* open;")),
            (" ;; -- it's nothing", &[], None),
        ];
        for (text, queries, rest) in cases {
            assert_eq!(Script::split(text), Script { queries: queries.to_vec(), rest }, "{text}");
        }
    }
}
