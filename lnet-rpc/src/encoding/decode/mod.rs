//! From MessagePack to serde's values. A type is given only the kind of item that it asks for, since
//! serde's visitors would convert the others.

mod parts;

use std::hint::black_box;

use parts::{Elements, Variant, VariantAsMap};
use serde::de::{self, DeserializeOwned, Deserializer, Visitor};

use super::{Fault, item::Item};
use crate::ErrorKind;

/// Containers, options and newtypes inside each other. Each takes stack.
const DEEPEST: usize = 128;
/// From this size up, an allocation is tried before serde makes it.
const LARGE: usize = 1 << 20;

/// The value's collections may fill `memory` bytes.
pub(super) fn from_slice<T: DeserializeOwned>(input: &[u8], memory: usize) -> Result<T, Fault> {
    let mut decoder = Decoder { input, in_bytes: false, depth: 0, memory };
    let value = T::deserialize(&mut decoder)?;
    match decoder.input.len() {
        0 => Ok(value),
        left => Err(Fault::invalid(format_args!("{left} bytes follow its end"))),
    }
}

struct Decoder<'de> {
    input: &'de [u8],
    /// Set while bytes are read as a sequence, in which each is an item.
    in_bytes: bool,
    depth: usize,
    memory: usize,
}

impl<'de> Decoder<'de> {
    #[inline]
    fn item(&mut self) -> Result<Item<'de>, Fault> {
        if self.in_bytes
            && let Some(&byte) = self.input.split_off_first()
        {
            return Ok(Item::Unsigned(byte.into()));
        }
        Item::read(&mut self.input)
    }

    fn nest<T>(&mut self, read: impl FnOnce(&mut Self) -> Result<T, Fault>) -> Result<T, Fault> {
        if self.depth == DEEPEST {
            return Err(Fault::invalid(format_args!("it nests more than {DEEPEST} deep")));
        }
        self.depth += 1;
        let value = read(self);
        self.depth -= 1;
        value
    }

    /// One byte can stand for an element of any size, and serde aborts if it cannot allocate.
    fn charge(&mut self, bytes: usize) -> Result<(), Fault> {
        self.memory = self.memory.checked_sub(bytes).ok_or_else(|| {
            Fault::new(ErrorKind::TooLarge, "it would take more memory than max_message allows")
        })?;
        // A collection grows by doubling.
        let probe = || black_box(&mut Vec::<u8>::new()).try_reserve_exact(bytes.saturating_mul(2));
        if bytes >= LARGE && probe().is_err() { Err(Fault::no_memory(bytes)) } else { Ok(()) }
    }

    fn visit<V: Visitor<'de>>(&mut self, item: Item<'de>, visitor: V) -> Result<V::Value, Fault> {
        match item {
            Item::None => visitor.visit_none(),
            Item::Some => self.nest(|this| visitor.visit_some(this)),
            Item::Unit => visitor.visit_unit(),
            Item::Bool(value) => visitor.visit_bool(value),
            Item::F32(value) => visitor.visit_f32(value),
            Item::F64(value) => visitor.visit_f64(value),
            Item::Text(text) | Item::UnitVariant(text) => self.text(text, visitor),
            Item::Bytes(_) | Item::Array(_) => self.sequence(item, None, visitor),
            Item::Map(len) => self.map(len, true, visitor),
            Item::Variant(name) => {
                self.nest(|decoder| visitor.visit_map(VariantAsMap { decoder, name: Some(name) }))
            }
            Item::Unsigned(value) => visitor.visit_u64(value),
            Item::Signed(value) => visitor.visit_i64(value),
            Item::U128(bytes) => visitor.visit_u128(u128::from_be_bytes(*bytes)),
            Item::I128(bytes) => visitor.visit_i128(i128::from_be_bytes(*bytes)),
        }
    }

    fn text<V: Visitor<'de>>(&mut self, text: &'de str, visitor: V) -> Result<V::Value, Fault> {
        self.charge(text.len())?;
        visitor.visit_borrowed_str(text)
    }

    /// A tuple's elements have no names, so only its own length will do.
    fn sequence<V: Visitor<'de>>(
        &mut self,
        item: Item<'de>,
        tuple_len: Option<usize>,
        visitor: V,
    ) -> Result<V::Value, Fault> {
        let (Item::Array(len) | Item::Bytes(len)) = item else { return Err(item.is_not(&visitor)) };
        if tuple_len.is_some_and(|expected| expected != len) {
            return Err(de::Error::invalid_length(len, &visitor));
        }
        self.in_bytes = matches!(item, Item::Bytes(_));
        let value = self.nest(|decoder| {
            let mut elements = Elements::new(decoder, len, tuple_len.is_none());
            let value = visitor.visit_seq(&mut elements)?;
            elements.end().map(|()| value)
        });
        self.in_bytes = false;
        value
    }

    fn map<V: Visitor<'de>>(
        &mut self,
        len: usize,
        is_collection: bool,
        visitor: V,
    ) -> Result<V::Value, Fault> {
        self.nest(|decoder| {
            let mut entries = Elements::new(decoder, len, is_collection);
            let value = visitor.visit_map(&mut entries)?;
            entries.end().map(|()| value)
        })
    }

    /// Reads a struct or a variant that has no fields here, and may have some at the peer.
    fn no_fields(&mut self) -> Result<(), Fault> {
        match self.item()? {
            Item::Unit => Ok(()),
            Item::Map(len) => (0..len).try_for_each(|_| match self.item()? {
                Item::Text(_) => Item::skip(&mut self.input),
                other => Err(other.is_not(&"the name of a field")),
            }),
            other => Err(other.is_not(&"no data, or named fields")),
        }
    }
}

/// A hand-written visitor may have only the method of its own type, so that is the one called.
macro_rules! integers {
    ($($method:ident => $visit:ident,)*) => {$(
        #[inline]
        fn $method<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Fault> {
            let item = self.item()?;
            let value = match item {
                Item::Unsigned(value) => i128::from(value).try_into().ok(),
                Item::Signed(value) => i128::from(value).try_into().ok(),
                Item::U128(bytes) => u128::from_be_bytes(*bytes).try_into().ok(),
                Item::I128(bytes) => i128::from_be_bytes(*bytes).try_into().ok(),
                _ => None,
            };
            match value {
                Some(value) => visitor.$visit(value),
                None => Err(item.is_not(&visitor)),
            }
        }
    )*};
}

impl<'de> Deserializer<'de> for &mut Decoder<'de> {
    type Error = Fault;

    fn is_human_readable(&self) -> bool {
        false
    }

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Fault> {
        let item = self.item()?;
        self.visit(item, visitor)
    }

    fn deserialize_ignored_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Fault> {
        if self.in_bytes { self.item().map(drop) } else { Item::skip(&mut self.input) }?;
        visitor.visit_unit()
    }

    fn deserialize_bool<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Fault> {
        match self.item()? {
            Item::Bool(value) => visitor.visit_bool(value),
            other => Err(other.is_not(&visitor)),
        }
    }

    integers! {
        deserialize_u8 => visit_u8,
        deserialize_u16 => visit_u16,
        deserialize_u32 => visit_u32,
        deserialize_u64 => visit_u64,
        deserialize_u128 => visit_u128,
        deserialize_i8 => visit_i8,
        deserialize_i16 => visit_i16,
        deserialize_i32 => visit_i32,
        deserialize_i64 => visit_i64,
        deserialize_i128 => visit_i128,
    }

    fn deserialize_f32<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Fault> {
        match self.item()? {
            Item::F32(value) => visitor.visit_f32(value),
            Item::F64(value) if f64::from(value as f32) == value => visitor.visit_f32(value as f32),
            other => Err(other.is_not(&visitor)),
        }
    }

    fn deserialize_f64<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Fault> {
        match self.item()? {
            Item::F32(value) => visitor.visit_f64(value.into()),
            Item::F64(value) => visitor.visit_f64(value),
            other => Err(other.is_not(&visitor)),
        }
    }

    fn deserialize_char<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Fault> {
        match self.item()? {
            Item::Text(text) if let Ok(value) = text.parse() => visitor.visit_char(value),
            other => Err(other.is_not(&visitor)),
        }
    }

    fn deserialize_str<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Fault> {
        match self.item()? {
            Item::Text(text) => self.text(text, visitor),
            other => Err(other.is_not(&visitor)),
        }
    }

    fn deserialize_string<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Fault> {
        self.deserialize_str(visitor)
    }

    fn deserialize_identifier<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Fault> {
        self.deserialize_str(visitor)
    }

    fn deserialize_bytes<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Fault> {
        match self.item()? {
            // An empty `Vec<u8>` has no element that would show what it holds.
            Item::Bytes(len) | Item::Array(len @ 0) => {
                self.charge(len)?;
                let (bytes, rest) = self.input.split_at(len);
                self.input = rest;
                visitor.visit_borrowed_bytes(bytes)
            }
            other => Err(other.is_not(&visitor)),
        }
    }

    fn deserialize_byte_buf<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Fault> {
        self.deserialize_bytes(visitor)
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Fault> {
        let before = self.input;
        match self.item()? {
            Item::None => return visitor.visit_none(),
            Item::Some => {}
            _ => self.input = before,
        }
        self.nest(|this| visitor.visit_some(this))
    }

    fn deserialize_unit<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Fault> {
        match self.item()? {
            Item::Unit => visitor.visit_unit(),
            other => Err(other.is_not(&visitor)),
        }
    }

    fn deserialize_unit_struct<V>(self, _: &str, visitor: V) -> Result<V::Value, Fault>
    where
        V: Visitor<'de>,
    {
        self.no_fields()?;
        visitor.visit_unit()
    }

    fn deserialize_newtype_struct<V>(self, _: &str, visitor: V) -> Result<V::Value, Fault>
    where
        V: Visitor<'de>,
    {
        self.nest(|this| visitor.visit_newtype_struct(this))
    }

    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Fault> {
        let item = self.item()?;
        self.sequence(item, None, visitor)
    }

    fn deserialize_tuple<V: Visitor<'de>>(self, len: usize, visitor: V) -> Result<V::Value, Fault> {
        let item = self.item()?;
        self.sequence(item, Some(len), visitor)
    }

    fn deserialize_tuple_struct<V>(self, _: &str, len: usize, visitor: V) -> Result<V::Value, Fault>
    where
        V: Visitor<'de>,
    {
        self.deserialize_tuple(len, visitor)
    }

    fn deserialize_map<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Fault> {
        match self.item()? {
            Item::Map(len) => self.map(len, true, visitor),
            other => Err(other.is_not(&visitor)),
        }
    }

    fn deserialize_struct<V>(self, _: &str, _: &[&str], visitor: V) -> Result<V::Value, Fault>
    where
        V: Visitor<'de>,
    {
        match self.item()? {
            Item::Map(len) => self.map(len, false, visitor),
            Item::Unit => self.map(0, false, visitor),
            other => Err(other.is_not(&visitor)),
        }
    }

    fn deserialize_enum<V>(self, _: &str, _: &[&str], visitor: V) -> Result<V::Value, Fault>
    where
        V: Visitor<'de>,
    {
        let (name, has_data) = match self.item()? {
            Item::UnitVariant(name) => (name, false),
            Item::Variant(name) => (name, true),
            other => return Err(other.is_not(&visitor)),
        };
        self.nest(|decoder| visitor.visit_enum(Variant { decoder, name, has_data }))
    }
}
