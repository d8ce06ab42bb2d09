//! What a visitor reads the parts of a sequence, a map or a variant through.

use std::iter;

use serde::de::{
    self, DeserializeSeed, Deserializer, Visitor,
    value::{BorrowedStrDeserializer, MapDeserializer},
};

use super::{Decoder, Fault, Item};

/// The elements of a sequence, or the entries of a map.
pub(super) struct Elements<'a, 'de> {
    decoder: &'a mut Decoder<'de>,
    len: usize,
    taken: usize,
    /// Whether the peer chooses the length, as it does not for a tuple or a struct.
    is_collection: bool,
    /// Starts with the latest key.
    key: &'de [u8],
}

impl<'a, 'de> Elements<'a, 'de> {
    pub(super) fn new(decoder: &'a mut Decoder<'de>, len: usize, is_collection: bool) -> Self {
        Self { decoder, len, taken: 0, is_collection, key: &[] }
    }

    /// The first element of a collection is charged for them all.
    #[inline]
    fn read<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<S::Value, Fault> {
        if self.taken == 1 && self.is_collection {
            self.decoder.charge(self.len.saturating_mul(size_of::<S::Value>()))?;
        }
        seed.deserialize(&mut *self.decoder)
    }

    #[inline]
    fn next<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<Option<S::Value>, Fault> {
        if self.taken == self.len {
            return Ok(None);
        }
        self.taken += 1;
        self.read(seed).map(Some)
    }

    pub(super) fn end(&self) -> Result<(), Fault> {
        if self.taken == self.len {
            return Ok(());
        }
        Err(Fault::invalid(format_args!("it has {} elements, not {}", self.len, self.taken)))
    }
}

impl<'de> de::SeqAccess<'de> for Elements<'_, 'de> {
    type Error = Fault;

    #[inline]
    fn next_element_seed<S>(&mut self, seed: S) -> Result<Option<S::Value>, Fault>
    where
        S: DeserializeSeed<'de>,
    {
        self.next(seed).map_err(|fault| fault.within(self.taken - 1))
    }

    /// Some collections allocate whatever they are told, before any element is charged.
    fn size_hint(&self) -> Option<usize> {
        Some((self.len - self.taken).min(4096))
    }
}

impl<'de> de::MapAccess<'de> for Elements<'_, 'de> {
    type Error = Fault;

    fn next_key_seed<S>(&mut self, seed: S) -> Result<Option<S::Value>, Fault>
    where
        S: DeserializeSeed<'de>,
    {
        self.key = self.decoder.input;
        self.next(seed)
    }

    fn next_value_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<S::Value, Fault> {
        self.read(seed)
            .map_err(|fault| fault.within(Item::parse(&mut self.key).unwrap_or(Item::None)))
    }

    fn size_hint(&self) -> Option<usize> {
        de::SeqAccess::size_hint(self)
    }
}

pub(super) struct Variant<'a, 'de> {
    pub(super) decoder: &'a mut Decoder<'de>,
    pub(super) name: &'de str,
    pub(super) has_data: bool,
}

impl<'de> Variant<'_, 'de> {
    fn data<T>(self, read: impl FnOnce(&mut Decoder<'de>) -> Result<T, Fault>) -> Result<T, Fault> {
        let data =
            if self.has_data { read(self.decoder) } else { Err(Fault::invalid("it has no data")) };
        data.map_err(|fault| fault.within(self.name))
    }
}

impl<'de> de::EnumAccess<'de> for Variant<'_, 'de> {
    type Error = Fault;
    type Variant = Self;

    fn variant_seed<S: DeserializeSeed<'de>>(self, seed: S) -> Result<(S::Value, Self), Fault> {
        Ok((seed.deserialize(BorrowedStrDeserializer::<Fault>::new(self.name))?, self))
    }
}

impl<'de> de::VariantAccess<'de> for Variant<'_, 'de> {
    type Error = Fault;

    fn unit_variant(self) -> Result<(), Fault> {
        if self.has_data { self.data(Decoder::no_fields) } else { Ok(()) }
    }

    fn newtype_variant_seed<S: DeserializeSeed<'de>>(self, seed: S) -> Result<S::Value, Fault> {
        self.data(|decoder| seed.deserialize(decoder))
    }

    fn tuple_variant<V: Visitor<'de>>(self, len: usize, visitor: V) -> Result<V::Value, Fault> {
        self.data(|decoder| decoder.deserialize_tuple(len, visitor))
    }

    fn struct_variant<V: Visitor<'de>>(self, _: &[&str], visitor: V) -> Result<V::Value, Fault> {
        if self.has_data {
            return self.data(|decoder| decoder.deserialize_struct("", &[], visitor));
        }
        let no_fields = MapDeserializer::<_, Fault>::new(iter::empty::<((), ())>());
        visitor.visit_map(no_fields).map_err(|fault| fault.within(self.name))
    }
}

/// Serde expects a variant in this form where it does not yet know the type, as under `flatten`.
pub(super) struct VariantAsMap<'a, 'de> {
    pub(super) decoder: &'a mut Decoder<'de>,
    pub(super) name: Option<&'de str>,
}

impl<'de> de::MapAccess<'de> for VariantAsMap<'_, 'de> {
    type Error = Fault;

    fn next_key_seed<S>(&mut self, seed: S) -> Result<Option<S::Value>, Fault>
    where
        S: DeserializeSeed<'de>,
    {
        self.name
            .take()
            .map(|name| seed.deserialize(BorrowedStrDeserializer::new(name)))
            .transpose()
    }

    fn next_value_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<S::Value, Fault> {
        seed.deserialize(&mut *self.decoder)
    }
}
