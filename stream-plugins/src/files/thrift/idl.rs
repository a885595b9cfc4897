//! Reads from Thrift's IDL what its binary protocol leaves out: the names of fields and of enum values.

use std::collections::HashMap;
use std::iter::Peekable;
use std::sync::LazyLock;

use regex::Regex;

/// A type as it is written, such as `map` with two arguments.
#[derive(Debug)]
pub(super) struct Type {
    pub name: String,
    pub arguments: Vec<Type>,
}

#[derive(Debug)]
pub(super) enum Definition {
    Struct(HashMap<i16, (String, Type)>),
    Enum(HashMap<i64, String>),
    Alias(Type),
}

#[derive(Debug, Default)]
pub(super) struct Idl {
    pub definitions: HashMap<String, Definition>,
    /// The last, as a file defines a struct after those that it holds.
    pub last_struct: Option<String>,
}

const MOST_TYPE_DEPTH: usize = 32;

impl Idl {
    pub fn parse(text: &str) -> Result<Self, String> {
        static TOKEN: LazyLock<Regex> = LazyLock::new(|| {
            Regex::new(r#"(?s)/\*.*?\*/|(?://|#)[^\n]*|"[^"]*"|'[^']*'|[-+]?[\w.]+|\S"#).expect("a valid pattern")
        });
        let tokens = TOKEN.find_iter(text).map(|token| token.as_str());
        let mut parser = Parser(tokens.filter(|token| !token.starts_with(['/', '#'])).peekable());
        let mut idl = Self::default();
        while let Some(keyword) = parser.0.next() {
            let (name, definition) = match keyword {
                "struct" | "union" | "exception" => (parser.next()?, Definition::Struct(parser.fields()?)),
                "enum" => (parser.next()?, Definition::Enum(parser.symbols()?)),
                "typedef" => {
                    let meaning = parser.data_type(0)?;
                    (parser.next()?, Definition::Alias(meaning))
                }
                // Services, constants and namespaces say nothing of records.
                _ => continue,
            };
            if keyword == "struct" {
                idl.last_struct = Some(name.to_owned());
            }
            idl.definitions.insert(name.to_owned(), definition);
        }
        Ok(idl)
    }

    /// Follows typedefs.
    pub fn resolve<'a>(&'a self, data_type: &'a Type) -> (&'a Type, Option<&'a Definition>) {
        let definition = |data_type: &Type| self.definitions.get(data_type.name.rsplit('.').next()?);
        let aliased = std::iter::successors(Some(data_type), |data_type| match definition(data_type)? {
            Definition::Alias(meaning) => Some(meaning),
            _ => None,
        });
        let resolved = aliased.take(MOST_TYPE_DEPTH).last().unwrap_or(data_type);
        (resolved, definition(resolved))
    }
}

struct Parser<I: Iterator>(Peekable<I>);

impl<'a, I: Iterator<Item = &'a str>> Parser<I> {
    fn next(&mut self) -> Result<&'a str, String> {
        self.0.next().ok_or_else(|| "it ends in the middle of a definition".to_owned())
    }

    fn eat(&mut self, token: &str) -> bool {
        self.0.next_if_eq(&token).is_some()
    }

    fn expect(&mut self, token: &str) -> Result<(), String> {
        let found = self.next()?;
        if found == token { Ok(()) } else { Err(format!("expected `{token}`, and found `{found}`")) }
    }

    fn number<T: TryFrom<i64>>(&mut self) -> Result<T, String> {
        let token = self.next()?;
        let number = token.strip_prefix("0x").map_or_else(|| token.parse(), |digits| i64::from_str_radix(digits, 16));
        number
            .ok()
            .and_then(|number| number.try_into().ok())
            .ok_or_else(|| format!("expected a number, and found `{token}`"))
    }

    /// Passes over a token, or over brackets and all in them.
    fn skip(&mut self) -> Result<(), String> {
        let mut depth = 0;
        loop {
            match self.next()? {
                "(" | "[" | "{" => depth += 1,
                ")" | "]" | "}" => depth -= 1,
                _ => {}
            }
            if depth <= 0 {
                return Ok(());
            }
        }
    }

    fn skip_annotations(&mut self) -> Result<(), String> {
        if self.0.peek() == Some(&"(") { self.skip() } else { Ok(()) }
    }

    fn end_member(&mut self) -> Result<(), String> {
        self.skip_annotations()?;
        _ = self.eat(",") || self.eat(";");
        Ok(())
    }

    fn data_type(&mut self, depth: usize) -> Result<Type, String> {
        if depth > MOST_TYPE_DEPTH {
            return Err(format!("a type is nested more than {MOST_TYPE_DEPTH} levels deep"));
        }
        let (name, mut arguments) = (self.next()?.to_owned(), Vec::new());
        if self.eat("<") {
            while arguments.is_empty() || self.eat(",") {
                arguments.push(self.data_type(depth + 1)?);
            }
            self.expect(">")?;
        }
        self.skip_annotations()?;
        Ok(Type { name, arguments })
    }

    fn fields(&mut self) -> Result<HashMap<i16, (String, Type)>, String> {
        self.expect("{")?;
        let mut fields = HashMap::new();
        while !self.eat("}") {
            let id = self.number()?;
            self.expect(":")?;
            _ = self.eat("required") || self.eat("optional");
            let data_type = self.data_type(0)?;
            fields.insert(id, (self.next()?.to_owned(), data_type));
            if self.eat("=") {
                self.skip()?;
            }
            self.end_member()?;
        }
        Ok(fields)
    }

    fn symbols(&mut self) -> Result<HashMap<i64, String>, String> {
        self.expect("{")?;
        let (mut symbols, mut number) = (HashMap::new(), -1);
        while !self.eat("}") {
            let name = self.next()?;
            number = if self.eat("=") { self.number::<i32>()?.into() } else { number + 1 };
            symbols.insert(number, name.to_owned());
            self.end_member()?;
        }
        Ok(symbols)
    }
}
