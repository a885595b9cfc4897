//! SQL text to a syntax tree, with what Pinot allows around a query: `SET`, `EXPLAIN PLAN FOR` and `OPTION`.

use datafusion::sql::sqlparser::ast::{BinaryOperator, Expr, Query};
use datafusion::sql::sqlparser::dialect::{Dialect, Precedence};
use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::parser::{Parser, ParserError};
use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan, Tokenizer};

use super::syntax::binary;
use crate::{ErrorCode, QueryError, Span};

/// The longest SQL text.
pub const MAX_SQL_BYTES: usize = 4 << 20;

/// How deep expressions and subqueries may nest. A chain of `AND` or `OR` counts as its logarithm.
pub(super) const MAX_DEPTH: usize = 512;

/// More than [`MAX_DEPTH`], as query builders write long chains like `((a OR b) OR c) OR d`.
const MAX_PARSER_DEPTH: usize = 4096;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Explain {
    Plan,
    Analyze,
}

pub(crate) struct Statement {
    pub query: Box<Query>,
    pub explain: Option<Explain>,
    /// Weakest first.
    pub options: Vec<(String, String)>,
    /// How many `?` the text has. The tree calls them `$1`, `$2` and so on.
    pub parameters: usize,
}

/// Runs `work`, which parses `sql`, on enough stack to drop the deepest tree that such a text can give.
pub(crate) fn with_room_for<T>(sql: &str, work: impl FnOnce() -> Result<T, QueryError>) -> Result<T, QueryError> {
    if sql.len() > MAX_SQL_BYTES {
        let message = format!("the SQL is {} bytes long, and the limit is {} MiB", sql.len(), MAX_SQL_BYTES >> 20);
        return Err(QueryError::new(ErrorCode::Parse, message));
    }
    // Each level takes two bytes of text or more. Stack that is never touched costs nothing.
    let room = (1 << 20) + sql.len() * 128 + sql.len().min(2 * MAX_DEPTH) * (64 << 10);
    stacker::maybe_grow(room, room, work)
}

pub(crate) fn parse_statement(sql: &str) -> Result<Statement, QueryError> {
    let (mut tokens, parameters) = tokenize(sql)?;
    while tokens.pop_if(|last| last.token == Token::SemiColon).is_some() {}
    let mut options = take_trailing_options(&mut tokens)?;
    let mut parser = parser(tokens);
    let mut parse = || {
        parse_sets(&mut parser, &mut options)?;
        let explain = parse_explain(&mut parser);
        if !matches!(keyword(parser.peek_token_ref()), Keyword::SELECT | Keyword::WITH | Keyword::VALUES)
            && parser.peek_token_ref().token != Token::LParen
        {
            return parser.expected_ref("a query (only SELECT can run here)", parser.peek_token_ref());
        }
        let query = parser.parse_query()?;
        if parser.consume_token(&Token::SemiColon) {
            parse_sets(&mut parser, &mut options)?;
        }
        expect_end(&parser).map(|()| (query, explain))
    };
    let (query, explain) = parse().map_err(syntax_error)?;
    Ok(Statement { query, explain, options, parameters })
}

pub(crate) fn parse_expression(sql: &str) -> Result<Expr, QueryError> {
    let mut parser = parser(tokenize(sql)?.0);
    parser.parse_expr().and_then(|expr| expect_end(&parser).map(|()| expr)).map_err(syntax_error)
}

fn parser(tokens: Vec<TokenWithSpan>) -> Parser<'static> {
    Parser::new(&Pinot).with_recursion_limit(MAX_PARSER_DEPTH).with_tokens_with_locations(tokens)
}

fn keyword(token: &TokenWithSpan) -> Keyword {
    match &token.token {
        Token::Word(word) => word.keyword,
        _ => Keyword::NoKeyword,
    }
}

/// The tokens without comments and hints, adjusted where Pinot's grammar differs from the parser's.
fn tokenize(sql: &str) -> Result<(Vec<TokenWithSpan>, usize), QueryError> {
    let tokens = Tokenizer::new(&Pinot, sql).tokenize_with_location();
    let mut tokens = tokens.map_err(|error| syntax_error(error.into()))?;
    tokens.retain(|token| !matches!(token.token, Token::Whitespace(_)));
    let mut parameters = 0;
    for at in 0..tokens.len() {
        let (token, rest) = tokens[at..].split_first_mut().expect("`at` is in range");
        let next = rest.first().map_or(&Token::EOF, |next| &next.token);
        match &mut token.token {
            Token::Placeholder(name) if name.starts_with('?') => {
                parameters += 1;
                *name = format!("${parameters}");
            }
            Token::Placeholder(name) => token.token = Token::make_word(name, Some('"')),
            Token::UnicodeStringLiteral(text) => token.token = Token::SingleQuotedString(std::mem::take(text)),
            Token::Word(word) => match word.keyword {
                // Plain functions or column names in Pinot.
                Keyword::SUBSTR | Keyword::CEIL | Keyword::FLOOR | Keyword::CONVERT | Keyword::TOP => {
                    word.keyword = Keyword::NoKeyword;
                }
                Keyword::TRIM | Keyword::SUBSTRING | Keyword::EXTRACT | Keyword::OVERLAY if *next != Token::LParen => {
                    word.keyword = Keyword::NoKeyword;
                }
                Keyword::INTERVAL if !matches!(next, Token::SingleQuotedString(_) | Token::Number(..)) => {
                    word.keyword = Keyword::NoKeyword;
                }
                Keyword::MINUS
                    if matches!(
                        rest.first().map(keyword),
                        Some(Keyword::SELECT | Keyword::ALL | Keyword::DISTINCT)
                    ) =>
                {
                    word.keyword = Keyword::EXCEPT;
                }
                // The parser knows no LEFT ASOF JOIN, so its flag for GLOBAL joins stands for LEFT.
                Keyword::LEFT if rest.first().map(keyword) == Some(Keyword::ASOF) => word.keyword = Keyword::GLOBAL,
                _ => {}
            },
            _ => {}
        }
    }
    Ok((tokens, parameters))
}

/// Removes `OPTION(a=1, b=2)` from the end, however often it is there.
fn take_trailing_options(tokens: &mut Vec<TokenWithSpan>) -> Result<Vec<(String, String)>, QueryError> {
    let mut options = Vec::new();
    while tokens.last().is_some_and(|last| last.token == Token::RParen)
        && let Some(open @ 1..) = tokens.iter().rposition(|token| token.token == Token::LParen)
        && keyword(&tokens[open - 1]) == Keyword::OPTION
    {
        let mut parser = parser(tokens.split_off(open + 1));
        tokens.truncate(open - 1);
        options.extend(parser.parse_comma_separated(parse_option).map_err(syntax_error)?.into_iter().rev());
    }
    options.reverse();
    Ok(options)
}

fn parse_sets(parser: &mut Parser, options: &mut Vec<(String, String)>) -> Result<(), ParserError> {
    while parser.parse_keyword(Keyword::SET) {
        options.push(parse_option(parser)?);
        while parser.consume_token(&Token::SemiColon) {}
    }
    Ok(())
}

fn parse_option(parser: &mut Parser) -> Result<(String, String), ParserError> {
    let key = parser.parse_identifier()?.value;
    parser.expect_token(&Token::Eq)?;
    let mut value = String::new();
    while !matches!(parser.peek_token_ref().token, Token::SemiColon | Token::Comma | Token::RParen | Token::EOF) {
        if keyword(parser.peek_token_ref()) == Keyword::SELECT {
            return parser.expected_ref("`;` after SET", parser.peek_token_ref());
        }
        value += &match parser.next_token().token {
            Token::SingleQuotedString(text) => text,
            Token::Word(word) => word.value,
            other => other.to_string(),
        };
    }
    Ok((key, value))
}

fn parse_explain(parser: &mut Parser) -> Option<Explain> {
    const FILLER: [&str; 9] =
        ["plan", "for", "implementation", "including", "excluding", "all", "attributes", "without", "verbose"];
    if !parser.parse_keyword(Keyword::EXPLAIN) {
        return None;
    }
    let explain = if parser.parse_keyword(Keyword::ANALYZE) { Explain::Analyze } else { Explain::Plan };
    let is_filler = |token: &Token| matches!(token, Token::Word(word) if FILLER.contains(&&*word.value.to_lowercase()));
    while is_filler(&parser.peek_token_ref().token)
        || (keyword(parser.peek_token_ref()) == Keyword::WITH && is_filler(&parser.peek_nth_token_ref(1).token))
    {
        parser.advance_token();
    }
    Some(explain)
}

/// `BETWEEN SYMMETRIC` takes its bounds in either order. `BETWEEN ASYMMETRIC` is the usual kind.
fn parse_qualified_between(
    parser: &mut Parser,
    subject: &Expr,
    negated: bool,
    symmetric: bool,
) -> Result<Expr, ParserError> {
    (0..2 + usize::from(negated)).for_each(|_| parser.advance_token());
    let precedence = Pinot.prec_value(Precedence::Between);
    let low = parser.parse_subexpr(precedence)?;
    parser.expect_keyword_is(Keyword::AND)?;
    let high = parser.parse_subexpr(precedence)?;
    let between = |low, high| {
        Ok::<_, ParserError>(Expr::Between { expr: copy(subject)?, negated, low: copy(low)?, high: copy(high)? })
    };
    let either = if negated { BinaryOperator::And } else { BinaryOperator::Or };
    if symmetric { Ok(binary(between(&low, &high)?, either, between(&high, &low)?)) } else { between(&low, &high) }
}

/// Copying is bounded, as nested copies would grow exponentially.
fn copy(operand: &Expr) -> Result<Box<Expr>, ParserError> {
    const MAX_BYTES: usize = 4096;
    match operand.to_string().len() <= MAX_BYTES {
        true => Ok(Box::new(operand.clone())),
        false => Err(ParserError::ParserError(format!(
            "an operand of IS DISTINCT FROM or BETWEEN SYMMETRIC is over {MAX_BYTES} bytes: name it in a subquery"
        ))),
    }
}

fn expect_end(parser: &Parser) -> Result<(), ParserError> {
    match parser.peek_token_ref() {
        TokenWithSpan { token: Token::EOF, .. } => Ok(()),
        found => parser.expected_ref("the end of the SQL", found),
    }
}

pub(super) fn too_deep() -> QueryError {
    QueryError::new(ErrorCode::Parse, format!("the SQL nests more than {MAX_DEPTH} levels deep: flatten it"))
}

fn syntax_error(error: ParserError) -> QueryError {
    let (ParserError::TokenizerError(text) | ParserError::ParserError(text)) = error else { return too_deep() };
    // The parser gives the place only as the end of its message.
    let placed = text.rsplit_once(" at Line: ").and_then(|(message, place)| {
        let (line, column) = place.split_once(", Column: ")?;
        Some((message, Some(Span { line: line.parse().ok()?, column: column.parse().ok()? })))
    });
    let (message, span) = placed.unwrap_or((&text, None));
    let message = message.replacen("Expected:", "expected", 1).replacen("found:", "found", 1);
    QueryError { code: ErrorCode::Parse, message: format!("syntax error: {message}"), span }
}

#[derive(Debug)]
struct Pinot;

impl Dialect for Pinot {
    fn is_identifier_start(&self, letter: char) -> bool {
        letter.is_alphabetic() || letter == '_'
    }

    fn is_identifier_part(&self, letter: char) -> bool {
        letter.is_alphanumeric() || letter == '_' || letter == '$'
    }

    /// Otherwise the `$ts$` of `$ts$DAY` would open a string.
    fn supports_dollar_placeholder(&self) -> bool {
        true
    }

    /// Takes literals and plain names at once. The parser would first try each as a type name, and fail slowly.
    fn parse_prefix(&self, parser: &mut Parser) -> Option<Result<Expr, ParserError>> {
        match (&parser.peek_token_ref().token, &parser.peek_nth_token_ref(1).token) {
            (Token::Number(..) | Token::SingleQuotedString(_), _) => Some(parser.parse_value().map(Expr::Value)),
            (Token::Word(word), next) if word.keyword == Keyword::NoKeyword && *next != Token::LParen => {
                Some(parser.parse_identifier().map(Expr::Identifier))
            }
            _ => None,
        }
    }

    fn parse_infix(&self, parser: &mut Parser, subject: &Expr, precedence: u8) -> Option<Result<Expr, ParserError>> {
        // The parser would take all of `b AND c` as the operand in `a IS DISTINCT FROM b AND c`.
        let distinct = parser.parse_keywords(&[Keyword::IS, Keyword::DISTINCT, Keyword::FROM]);
        if distinct || parser.parse_keywords(&[Keyword::IS, Keyword::NOT, Keyword::DISTINCT, Keyword::FROM]) {
            let test = if distinct { Expr::IsDistinctFrom } else { Expr::IsNotDistinctFrom };
            return Some(parser.parse_subexpr(precedence).and_then(|other| Ok(test(copy(subject)?, Box::new(other)))));
        }
        let negated = keyword(parser.peek_token_ref()) == Keyword::NOT;
        let [between, kind] = [0, 1].map(|ahead| parser.peek_nth_token_ref(usize::from(negated) + ahead));
        let Token::Word(kind) = &kind.token else { return None };
        let symmetric = kind.value.eq_ignore_ascii_case("symmetric");
        let applies =
            keyword(between) == Keyword::BETWEEN && (symmetric || kind.value.eq_ignore_ascii_case("asymmetric"));
        applies.then(|| parse_qualified_between(parser, subject, negated, symmetric))
    }

    /// A syntax error under one of these is final. Retrying it as a function call would double the work per level.
    fn is_reserved_for_identifier(&self, keyword: Keyword) -> bool {
        use Keyword::*;
        matches!(
            keyword,
            CASE | CAST | TRY_CAST | SAFE_CAST | NOT | EXISTS | EXTRACT | SUBSTRING | TRIM | OVERLAY | INTERVAL | ARRAY
        )
    }

    fn supports_filter_during_aggregation(&self) -> bool {
        true
    }

    fn supports_group_by_expr(&self) -> bool {
        true
    }

    fn supports_limit_comma(&self) -> bool {
        true
    }

    fn supports_select_wildcard_except(&self) -> bool {
        true
    }

    fn supports_unicode_string_literal(&self) -> bool {
        true
    }

    fn supports_window_function_null_treatment_arg(&self) -> bool {
        true
    }

    fn supports_comma_separated_trim(&self) -> bool {
        true
    }
}
