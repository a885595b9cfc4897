//! The one way in which every nested format is walked, straight from its bytes.

use super::value::{self, Value};
use super::{BadRecord, MAX_DEPTH, MAX_EXPANDED_BYTES};

/// A pull parser. Each node that it hands out must be read or skipped before the next is asked for.
pub(crate) trait Reader: Sized {
    /// What it takes to read the next value, such as its schema.
    type Node: Clone;
    /// How far the walk through an object or array has come.
    type Members: Clone;

    /// Reads a scalar, or stops before the members of an object or array.
    fn open(&mut self, node: Self::Node) -> Result<Token<'_, Self::Members>, BadRecord>;

    /// `expected` is a guess at the name, which saves reading and looking it up when right.
    fn next_field(
        &mut self,
        members: &mut Self::Members,
        expected: Option<&Name>,
    ) -> Result<Option<(Key<'_>, Self::Node)>, BadRecord>;

    fn next_element(&mut self, members: &mut Self::Members) -> Result<Option<Self::Node>, BadRecord>;

    // The next four do nothing by default, which suits a tree. A reader that moves through bytes gives them all.

    /// Checks that the message ends here.
    fn finish(&mut self) -> Result<(), BadRecord> {
        Ok(())
    }

    fn position(&self) -> usize {
        0
    }

    /// Returns to a position, so that a node or members kept from then can be read again.
    fn seek(&mut self, _position: usize) {}

    /// Passes over an object or array that was just opened.
    fn skip_nested(&mut self, _nested: Nested<Self::Members>) -> Result<(), BadRecord> {
        Ok(())
    }

    /// Reads an object or array that was just opened, as JSON text.
    fn json<'a>(&'a mut self, nested: Nested<Self::Members>, scratch: &'a mut String) -> Result<&'a str, BadRecord> {
        scratch.clear();
        write_members(self, nested, 1, scratch)?;
        Ok(scratch)
    }

    #[inline]
    fn skip(&mut self, node: Self::Node) -> Result<(), BadRecord> {
        match self.open(node)? {
            Token::Value(_) => Ok(()),
            Token::Nested(nested) => self.skip_nested(nested),
        }
    }

    fn next_named_field(&mut self, members: &mut Self::Members) -> Result<Option<(&str, Self::Node)>, BadRecord> {
        Ok(self.next_field(members, None)?.map(|(key, node)| match key {
            Key::Other(name) => (name, node),
            Key::Expected => unreachable!("no name was expected"),
        }))
    }

    fn open_object(&mut self, node: Self::Node) -> Result<Self::Members, BadRecord> {
        match self.open(node)? {
            Token::Nested(Nested { is_object: true, members }) => Ok(members),
            Token::Nested(_) => Err(BadRecord::new("expected an object with a row's fields, and found an array")),
            Token::Value(value) => Err(BadRecord::new(format_args!(
                "expected an object with a row's fields, and found {}",
                value.excerpt()
            ))),
        }
    }

    fn bookmark(&self, node: Self::Node) -> Bookmark<Self::Node> {
        Bookmark { position: self.position(), node }
    }

    fn resume(&mut self, bookmark: &Bookmark<Self::Node>) -> Self::Node {
        self.seek(bookmark.position);
        bookmark.node.clone()
    }
}

pub(crate) enum Token<'a, Members> {
    Value(Value<'a>),
    Nested(Nested<Members>),
}

#[derive(Clone)]
pub(crate) struct Nested<Members> {
    pub is_object: bool,
    pub members: Members,
}

/// A value to come back to.
#[derive(Clone)]
pub(crate) struct Bookmark<Node> {
    position: usize,
    node: Node,
}

pub(crate) enum Key<'a> {
    Expected,
    Other(&'a str),
}

impl<'a> Key<'a> {
    #[inline]
    pub fn of(name: &'a str, expected: Option<&Name>) -> Self {
        if expected.is_some_and(|expected| expected.text == name) { Self::Expected } else { Self::Other(name) }
    }
}

/// A field's name.
pub(crate) struct Name {
    pub text: String,
    /// As JSON has it before a value: in quotes, with the colon.
    pub json: String,
}

impl Name {
    pub fn new(text: &str) -> Self {
        let mut json = String::new();
        value::write_json_string(text, &mut json);
        json.push(':');
        Self { text: text.to_owned(), json }
    }
}

pub(crate) fn check_depth(depth: usize) -> Result<(), BadRecord> {
    if depth > MAX_DEPTH { Err(super::json::NotJson::TooDeep.into()) } else { Ok(()) }
}

pub(super) fn skip_members<R: Reader>(
    reader: &mut R,
    mut nested: Nested<R::Members>,
    depth: usize,
) -> Result<(), BadRecord> {
    check_depth(depth)?;
    loop {
        let next = match nested.is_object {
            true => reader.next_field(&mut nested.members, None)?.map(|(_, node)| node),
            false => reader.next_element(&mut nested.members)?,
        };
        let Some(node) = next else { return Ok(()) };
        if let Token::Nested(inner) = reader.open(node)? {
            skip_members(reader, inner, depth + 1)?;
        }
    }
}

fn write_members<R: Reader>(
    reader: &mut R,
    Nested { is_object, mut members }: Nested<R::Members>,
    depth: usize,
    out: &mut String,
) -> Result<(), BadRecord> {
    check_depth(depth)?;
    out.push(if is_object { '{' } else { '[' });
    loop {
        let node = if is_object {
            let Some((name, node)) = reader.next_named_field(&mut members)? else { break };
            value::write_json_string(name, out);
            out.push(':');
            node
        } else {
            let Some(node) = reader.next_element(&mut members)? else { break };
            node
        };
        match reader.open(node)? {
            Token::Value(value) => value.write_json(out),
            Token::Nested(inner) => write_members(reader, inner, depth + 1, out)?,
        }
        out.push(',');
        if out.len() > MAX_EXPANDED_BYTES {
            return Err(BadRecord::expands_too_far());
        }
    }
    if out.ends_with(',') {
        out.pop();
    }
    out.push(if is_object { '}' } else { ']' });
    Ok(())
}
