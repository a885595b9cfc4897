//! Adds documents to a JSON index: first all their leaves are listed, then interned and posted in tight loops.

use super::cursor::Cursor;
use super::{JsonIndex, ROOT, path_entry, push_path};
use crate::cells::{Cell, Cells};
use crate::column::Column;
use crate::encoding::{DictionaryBuilder, NumbersBuilder, SectionWriter};
use crate::error::Result;
use crate::index::{Index, IndexBuilder, PostingsBuilder};

const MAX_DEPTH: usize = 256;

#[derive(Default)]
pub(crate) struct JsonIndexBuilder {
    paths: Paths,
    terms: DictionaryBuilder,
    postings: PostingsBuilder,
    parents: NumbersBuilder,
    positions: NumbersBuilder,
}

impl JsonIndexBuilder {
    /// The elements or rows that hold a term.
    pub fn owners_of(&self, term: u32) -> Vec<u32> {
        self.postings.rows_of(term)
    }

    pub fn index(&self) -> JsonIndex {
        JsonIndex {
            paths: self.paths.dictionary.freeze(),
            terms: self.terms.freeze(),
            postings: self.postings.freeze(),
            parents: self.parents.freeze(),
            positions: self.positions.freeze(),
        }
    }
}

impl IndexBuilder for JsonIndexBuilder {
    /// Text that is not JSON adds nothing.
    fn extend(&mut self, first_row: u32, documents: &Cells) {
        let mut walk = Walk {
            paths: &mut self.paths,
            first_element: self.parents.len(),
            text: Vec::with_capacity(documents.rows() * 64),
            leaves: Vec::with_capacity(documents.rows() * 8),
            parents: Vec::new(),
            positions: Vec::new(),
        };
        for row in 0..documents.rows() {
            if let Some(Cell::Bytes(document)) = documents.get(row) {
                walk.document(document, first_row + row as u32);
            }
        }
        let mut start = 0;
        let terms = walk.leaves.iter().map(|leaf| &walk.text[std::mem::replace(&mut start, leaf.end)..leaf.end]);
        let ids = self.terms.intern(terms);
        self.postings.extend(ids.into_iter().zip(walk.leaves.iter().map(|leaf| leaf.owner)));
        self.parents.extend(&walk.parents);
        self.positions.extend(&walk.positions);
    }

    fn freeze(&self) -> Option<Index> {
        Some(Box::new(self.index()))
    }

    fn heap_bytes(&self) -> usize {
        let paths = 2 * self.paths.dictionary.heap_bytes() + self.paths.nodes.capacity() * size_of::<Node>();
        let elements = self.parents.heap_bytes() + self.positions.heap_bytes();
        paths + elements + self.terms.heap_bytes() + self.postings.heap_bytes()
    }

    fn write(self: Box<Self>, _: &Column, _: usize, out: &mut SectionWriter) -> Result<()> {
        self.paths.dictionary.write(out)?;
        self.terms.write(out)?;
        self.postings.write(out)?;
        self.parents.write(out)?;
        Ok(self.positions.write(out)?)
    }
}

/// The trie of paths. Documents tend to repeat their shape, so each node remembers what came after it last time.
struct Paths {
    dictionary: DictionaryBuilder,
    nodes: Vec<Node>,
}

#[derive(Default)]
struct Node {
    /// Its key as it was last written, quotes included.
    written: Box<[u8]>,
    first_key: u32,
    next_key: u32,
    elements: u32,
}

impl Default for Paths {
    fn default() -> Self {
        Self { dictionary: DictionaryBuilder::default(), nodes: vec![Node::default()] }
    }
}

impl Paths {
    /// Reads a key of the object at `parent`, and gives its path.
    #[inline(always)]
    fn key(&mut self, json: &mut Cursor, parent: u32, previous: Option<u32>) -> Option<u32> {
        let guess = *self.guess(parent, previous);
        json.peek()?;
        if guess != ROOT && json.skip_exactly(&self.nodes[guess as usize].written) {
            return Some(guess);
        }
        let before = json.0;
        let path = self.intern(parent, Some(&json.string()?));
        let (written, node) = (&before[..before.len() - json.0.len()], &mut self.nodes[path as usize]);
        if *node.written != *written {
            node.written = written.into();
        }
        *self.guess(parent, previous) = path;
        Some(path)
    }

    #[inline]
    fn guess(&mut self, parent: u32, previous: Option<u32>) -> &mut u32 {
        match previous {
            Some(previous) => &mut self.nodes[previous as usize].next_key,
            None => &mut self.nodes[parent as usize].first_key,
        }
    }

    fn elements(&mut self, parent: u32) -> u32 {
        if self.nodes[parent as usize].elements == ROOT {
            self.nodes[parent as usize].elements = self.intern(parent, None);
        }
        self.nodes[parent as usize].elements
    }

    #[inline(never)]
    fn intern(&mut self, parent: u32, key: Option<&[u8]>) -> u32 {
        let path = self.dictionary.intern([path_entry(parent, key)].into_iter())[0] as usize + 1;
        if path == self.nodes.len() {
            self.nodes.push(Node::default());
        }
        path as u32
    }
}

struct Leaf {
    /// Of its term in `Walk::text`.
    end: usize,
    owner: u32,
}

struct Walk<'a> {
    paths: &'a mut Paths,
    first_element: usize,
    text: Vec<u8>,
    leaves: Vec<Leaf>,
    parents: Vec<i64>,
    positions: Vec<i64>,
}

impl Walk<'_> {
    fn document(&mut self, document: &[u8], row: u32) {
        let (text, leaves, elements) = (self.text.len(), self.leaves.len(), self.parents.len());
        let mut json = Cursor(document);
        if self.value(&mut json, ROOT, row, 0).is_none() || json.peek().is_some() {
            self.text.truncate(text);
            self.leaves.truncate(leaves);
            self.parents.truncate(elements);
            self.positions.truncate(elements);
        }
    }

    #[inline(always)]
    fn value(&mut self, json: &mut Cursor, path: u32, owner: u32, depth: usize) -> Option<()> {
        match json.peek()? {
            b'{' => return self.object(json, path, owner, depth + 1),
            b'[' => return self.array(json, path, owner, depth + 1),
            b'"' => self.leaf(path, &json.string()?, owner),
            b'n' => _ = json.word()?,
            _ => self.leaf(path, json.word()?, owner),
        }
        Some(())
    }

    #[inline(always)]
    fn leaf(&mut self, path: u32, text: &[u8], owner: u32) {
        push_path(path, &mut self.text);
        self.text.extend_from_slice(text);
        self.leaves.push(Leaf { end: self.text.len(), owner });
    }

    fn object(&mut self, json: &mut Cursor, path: u32, owner: u32, depth: usize) -> Option<()> {
        json.next().filter(|_| depth <= MAX_DEPTH)?;
        let mut previous = None;
        while !json.skip(b'}') {
            (previous.is_none() || json.skip(b',')).then_some(())?;
            let child = self.paths.key(json, path, previous)?;
            json.skip(b':').then_some(())?;
            self.value(json, child, owner, depth)?;
            previous = Some(child);
        }
        Some(())
    }

    fn array(&mut self, json: &mut Cursor, path: u32, owner: u32, depth: usize) -> Option<()> {
        json.next().filter(|_| depth <= MAX_DEPTH)?;
        let (child, mut position) = (self.paths.elements(path), 0);
        while !json.skip(b']') {
            (position == 0 || json.skip(b',')).then_some(())?;
            let element = (self.first_element + self.parents.len()) as u32;
            self.parents.push(owner.into());
            self.positions.push(position);
            self.value(json, child, element, depth)?;
            position += 1;
        }
        Some(())
    }
}
