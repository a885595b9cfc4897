//! Reads an Avro datum straight from its bytes, by its writer's schema.

mod json;
mod schema;

pub(crate) use schema::{Binary, Schema, Type, TypeId};
use uuid::Uuid;

use super::BadRecord;
use super::reader::{Key, Name, Nested, Reader, Token, skip_members};
use super::value::Value;

pub(crate) struct AvroReader<'a> {
    schema: &'a Schema,
    input: Input<'a>,
    /// How many more records and elements may be read. They can take no bytes, so the input's length bounds nothing.
    allowance: usize,
    uuid_text: [u8; uuid::fmt::Hyphenated::LENGTH],
}

#[derive(Clone, Copy)]
pub(crate) enum Members<'a> {
    Fields(&'a [(Name, TypeId)]),
    /// The elements of an array or the entries of a map.
    Block {
        item: TypeId,
        remaining: u64,
    },
}

impl<'a> AvroReader<'a> {
    #[inline]
    pub fn new(schema: &'a Schema, bytes: &'a [u8]) -> Self {
        Self { schema, input: Input::new(bytes), allowance: (1 << 20) + 16 * bytes.len(), uuid_text: [0; _] }
    }

    #[inline]
    fn spend(&mut self) -> Result<(), BadRecord> {
        self.allowance = self.allowance.checked_sub(1).ok_or_else(BadRecord::expands_too_far)?;
        Ok(())
    }

    /// The type of the next value: for a union, the one that the input names.
    #[inline(always)]
    fn branch(&mut self, id: TypeId) -> Result<TypeId, BadRecord> {
        match self.schema.get(id) {
            Type::Union(options) => self.input.choose(options, "the number of a union's branch").copied(),
            _ => Ok(id),
        }
    }

    #[inline(always)]
    fn binary(&mut self, size: Option<usize>, meaning: Binary) -> Result<Value<'_>, BadRecord> {
        let bytes = match size {
            Some(size) => self.input.take(size)?,
            None => self.input.bytes()?,
        };
        Ok(match meaning {
            Binary::Bytes => Value::Bytes(bytes),
            Binary::Decimal { scale } => Value::decimal(bytes, scale)?,
            Binary::BigDecimal => {
                let mut inner = Input::new(bytes);
                let unscaled = inner.bytes()?;
                Value::decimal(unscaled, inner.long()?.try_into().map_err(|_| self.input.expected("a scale"))?)?
            }
            Binary::Uuid => {
                let uuid = Uuid::from_slice(bytes).map_err(|_| self.input.expected("16 bytes of UUID"))?;
                Value::Text(uuid.hyphenated().encode_lower(&mut self.uuid_text))
            }
        })
    }

    /// Counts off one item of an array or map. False at its end.
    #[inline(always)]
    fn next_item(&mut self, remaining: &mut u64) -> Result<bool, BadRecord> {
        if *remaining == 0 {
            let count = self.input.long()?;
            if count < 0 {
                // The block's size in bytes.
                self.input.long()?;
            }
            *remaining = count.unsigned_abs();
            if count == 0 {
                return Ok(false);
            }
        }
        *remaining -= 1;
        self.spend()?;
        Ok(true)
    }
}

impl<'a> Reader for AvroReader<'a> {
    type Node = TypeId;
    type Members = Members<'a>;

    #[inline(always)]
    fn open(&mut self, id: TypeId) -> Result<Token<'_, Members<'a>>, BadRecord> {
        let nested = |is_object, members| Ok(Token::Nested(Nested { is_object, members }));
        Ok(Token::Value(match self.schema.get(self.branch(id)?) {
            Type::Union(_) => unreachable!("no union is directly inside another"),
            Type::Null => Value::Null,
            Type::Boolean => Value::Bool(self.input.array::<1>()? != [0]),
            Type::Integer => Value::Int(self.input.long()?),
            Type::Time(kind) => Value::Time(self.input.long()?, *kind),
            Type::Float => Value::Float(f32::from_le_bytes(self.input.array()?)),
            Type::Double => Value::Double(f64::from_le_bytes(self.input.array()?)),
            Type::String => Value::Text(self.input.text()?),
            Type::Binary(size, meaning) => self.binary(*size, *meaning)?,
            Type::Enum(symbols) => Value::Text(self.input.choose(symbols, "the number of an enum's symbol")?),
            Type::Array(item) => return nested(false, Members::Block { item: *item, remaining: 0 }),
            Type::Map(item) => return nested(true, Members::Block { item: *item, remaining: 0 }),
            Type::Record(fields) => {
                self.spend()?;
                return nested(true, Members::Fields(fields));
            }
        }))
    }

    #[inline(always)]
    fn next_field(
        &mut self,
        members: &mut Members<'a>,
        expected: Option<&Name>,
    ) -> Result<Option<(Key<'_>, TypeId)>, BadRecord> {
        Ok(match members {
            Members::Fields(fields) => fields.split_off_first().map(|(name, id)| (Key::of(&name.text, expected), *id)),
            Members::Block { item, remaining } => match self.next_item(remaining)? {
                true => Some((Key::of(self.input.text()?, expected), *item)),
                false => None,
            },
        })
    }

    #[inline(always)]
    fn next_element(&mut self, members: &mut Members<'a>) -> Result<Option<TypeId>, BadRecord> {
        let Members::Block { item, remaining } = members else { unreachable!("a record is not an array") };
        Ok(self.next_item(remaining)?.then_some(*item))
    }

    fn json<'s>(&'s mut self, nested: Nested<Members<'a>>, scratch: &'s mut String) -> Result<&'s str, BadRecord> {
        let mut bytes = std::mem::take(scratch).into_bytes();
        bytes.clear();
        self.write_members(nested, 1, &mut bytes)?;
        *scratch = String::from_utf8(bytes).map_err(|_| self.input.expected("text in UTF-8"))?;
        Ok(scratch)
    }

    fn finish(&mut self) -> Result<(), BadRecord> {
        if self.input.rest().is_empty() { Ok(()) } else { Err(self.input.expected("the end of the message")) }
    }

    fn skip_nested(&mut self, nested: Nested<Self::Members>) -> Result<(), BadRecord> {
        skip_members(self, nested, 1)
    }

    fn position(&self) -> usize {
        self.input.position
    }

    fn seek(&mut self, position: usize) {
        self.input.position = position;
    }
}

/// Avro's primitive encodings.
pub(crate) struct Input<'a> {
    bytes: &'a [u8],
    position: usize,
}

impl<'a> Input<'a> {
    #[inline]
    pub fn new(bytes: &'a [u8]) -> Self {
        Self { bytes, position: 0 }
    }

    #[inline]
    pub fn rest(&self) -> &'a [u8] {
        &self.bytes[self.position..]
    }

    /// A zigzag varint.
    #[inline(always)]
    pub fn long(&mut self) -> Result<i64, BadRecord> {
        let (mut bits, mut shift, mut at) = (0_u64, 0, self.position);
        while let Some(&byte) = self.bytes.get(at).filter(|_| shift < u64::BITS) {
            at += 1;
            bits |= u64::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                self.position = at;
                return Ok((bits >> 1) as i64 ^ -((bits & 1) as i64));
            }
            shift += 7;
        }
        Err(self.expected("an integer"))
    }

    #[inline(always)]
    fn take(&mut self, length: usize) -> Result<&'a [u8], BadRecord> {
        let bytes = self.rest().get(..length).ok_or_else(|| self.expected("more bytes"))?;
        self.position += length;
        Ok(bytes)
    }

    #[inline(always)]
    fn array<const N: usize>(&mut self) -> Result<[u8; N], BadRecord> {
        Ok(self.take(N)?.try_into().expect("as many bytes as were asked for"))
    }

    #[inline(always)]
    fn bytes(&mut self) -> Result<&'a [u8], BadRecord> {
        let length = self.long()?;
        self.take(usize::try_from(length).unwrap_or(usize::MAX))
    }

    #[inline(always)]
    fn text(&mut self) -> Result<&'a str, BadRecord> {
        let bytes = self.bytes()?;
        self.utf8(bytes)
    }

    #[inline(always)]
    fn utf8<'b>(&self, bytes: &'b [u8]) -> Result<&'b str, BadRecord> {
        str::from_utf8(bytes).map_err(|_| self.expected("text in UTF-8"))
    }

    #[inline(always)]
    fn choose<'o, T>(&mut self, options: &'o [T], what: &str) -> Result<&'o T, BadRecord> {
        usize::try_from(self.long()?).ok().and_then(|index| options.get(index)).ok_or_else(|| self.expected(what))
    }

    #[cold]
    fn expected(&self, what: &str) -> BadRecord {
        BadRecord::new(format_args!(
            "the message does not follow its schema at byte {}: expected {what}",
            self.position
        ))
    }
}
