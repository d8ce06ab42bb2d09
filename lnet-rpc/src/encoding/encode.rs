//! From serde's values to MessagePack.

use std::{cell::Cell, mem};

use rmp::{encode as write, encode::ByteBuf};
use serde::{Serialize, ser};

use super::{Fault, extension, item::Item};
use crate::ErrorKind;

/// A buffer that has grown beyond this leaves with its message.
const LARGEST_SCRATCH: usize = 4096;

thread_local! {
    /// Copying a small message out of this costs less than growing a new buffer to its size.
    static SCRATCH: Cell<Vec<u8>> = const { Cell::new(Vec::new()) };
}

pub(super) fn to_vec(value: &impl Serialize) -> Result<Vec<u8>, Fault> {
    let scratch = SCRATCH.try_with(Cell::take).unwrap_or_default();
    let mut encoder = Encoder { out: ByteBuf::from_vec(scratch), byte: Byte::Unwanted };
    value.serialize(&mut encoder)?;
    let mut out = encoder.out.into_vec();
    if out.capacity() > LARGEST_SCRATCH {
        return Ok(out);
    }
    let message = out.clone();
    out.clear();
    let _ = SCRATCH.try_with(|scratch| scratch.set(out));
    Ok(message)
}

struct Encoder {
    out: ByteBuf,
    byte: Byte,
}

/// Serde hands over a `Vec<u8>` an element at a time, and an integer above 127 takes two bytes. So a
/// sequence is written as bare bytes for as long as every element is a `u8`.
#[derive(PartialEq)]
enum Byte {
    Unwanted,
    Wanted,
    Written,
}

/// A write to memory cannot fail, though `rmp` has a type for its error.
fn done<T, E>(result: Result<T, E>) -> Result<(), Fault> {
    result.map(drop).map_err(|_| Fault::invalid("it could not be written"))
}

fn length(len: usize) -> Result<u32, Fault> {
    len.try_into().map_err(|_| Fault::new(ErrorKind::TooLarge, "a part of it is 4 GiB or more"))
}

impl Encoder {
    fn len(&self) -> usize {
        self.out.as_slice().len()
    }

    /// Makes room for a head and `len` bytes.
    fn reserve(&mut self, len: usize) -> Result<u32, Fault> {
        let room = self.out.as_mut_vec().try_reserve(len.saturating_add(8));
        room.map_err(|_| Fault::no_memory(len)).and_then(|()| length(len))
    }

    fn extension(&mut self, kind: i8, data: &[u8]) -> Result<(), Fault> {
        done(write::write_ext_meta(&mut self.out, length(data.len())?, kind))?;
        self.out.as_mut_vec().extend_from_slice(data);
        Ok(())
    }

    /// Starts a map of one entry, whose value follows.
    fn tag(&mut self, kind: i8, name: &str) -> Result<(), Fault> {
        self.byte = Byte::Unwanted;
        done(write::write_map_len(&mut self.out, 1))?;
        self.extension(kind, name.as_bytes())
    }

    fn open(&mut self, shape: Shape, announced: usize) -> Result<Container<'_>, Fault> {
        self.byte = Byte::Unwanted;
        let (head, len) = (self.len(), self.reserve(announced)?);
        shape.write_head(&mut self.out, len)?;
        let (body, is_bytes) = (self.len(), shape == Shape::Array);
        Ok(Container { encoder: self, shape, head, body, announced, count: 0, is_bytes })
    }

    /// Puts what `write` writes in place of a range of the output.
    fn replace(
        &mut self,
        range: std::ops::Range<usize>,
        write: impl FnOnce(&mut Self) -> Result<(), Fault>,
    ) -> Result<(), Fault> {
        let end = self.len();
        write(self)?;
        let out = self.out.as_mut_vec();
        let new = out.split_off(end);
        out.splice(range, new);
        Ok(())
    }
}

macro_rules! widen {
    ($($method:ident($from:ty) => $wider:ident;)*) => {$(
        fn $method(self, value: $from) -> Result<(), Fault> {
            self.$wider(value.into())
        }
    )*};
}

impl<'a> ser::Serializer for &'a mut Encoder {
    type Ok = ();
    type Error = Fault;
    type SerializeSeq = Container<'a>;
    type SerializeTuple = Container<'a>;
    type SerializeTupleStruct = Container<'a>;
    type SerializeTupleVariant = Container<'a>;
    type SerializeMap = Container<'a>;
    type SerializeStruct = Container<'a>;
    type SerializeStructVariant = Container<'a>;

    fn is_human_readable(&self) -> bool {
        false
    }

    fn serialize_bool(self, value: bool) -> Result<(), Fault> {
        done(write::write_bool(&mut self.out, value))
    }

    #[inline]
    fn serialize_u8(self, value: u8) -> Result<(), Fault> {
        if self.byte != Byte::Wanted {
            return self.serialize_u64(value.into());
        }
        self.byte = Byte::Written;
        self.out.as_mut_vec().push(value);
        Ok(())
    }

    widen! {
        serialize_u16(u16) => serialize_u64;
        serialize_u32(u32) => serialize_u64;
        serialize_i8(i8) => serialize_i64;
        serialize_i16(i16) => serialize_i64;
        serialize_i32(i32) => serialize_i64;
    }

    fn serialize_u64(self, value: u64) -> Result<(), Fault> {
        done(write::write_uint(&mut self.out, value))
    }

    fn serialize_i64(self, value: i64) -> Result<(), Fault> {
        done(write::write_sint(&mut self.out, value))
    }

    fn serialize_u128(self, value: u128) -> Result<(), Fault> {
        match value.try_into() {
            Ok(value) => self.serialize_u64(value),
            Err(_) => self.extension(extension::U128, &value.to_be_bytes()),
        }
    }

    fn serialize_i128(self, value: i128) -> Result<(), Fault> {
        match (value.try_into(), value.try_into()) {
            (Ok(value), _) => self.serialize_u128(value),
            (_, Ok(value)) => self.serialize_i64(value),
            _ => self.extension(extension::I128, &value.to_be_bytes()),
        }
    }

    fn serialize_f32(self, value: f32) -> Result<(), Fault> {
        done(write::write_f32(&mut self.out, value))
    }

    fn serialize_f64(self, value: f64) -> Result<(), Fault> {
        done(write::write_f64(&mut self.out, value))
    }

    fn serialize_char(self, value: char) -> Result<(), Fault> {
        self.serialize_str(value.encode_utf8(&mut [0; 4]))
    }

    fn serialize_str(self, value: &str) -> Result<(), Fault> {
        self.reserve(value.len())?;
        done(write::write_str(&mut self.out, value))
    }

    fn serialize_bytes(self, value: &[u8]) -> Result<(), Fault> {
        self.reserve(value.len())?;
        done(write::write_bin(&mut self.out, value))
    }

    fn serialize_none(self) -> Result<(), Fault> {
        done(write::write_nil(&mut self.out))
    }

    fn serialize_some<T: Serialize + ?Sized>(self, value: &T) -> Result<(), Fault> {
        let start = self.len();
        self.byte = Byte::Unwanted;
        value.serialize(&mut *self)?;
        // The items in question are this short, so no long string is checked again.
        let written = &self.out.as_slice()[start..];
        match Item::parse(&mut &written[..written.len().min(4)]) {
            Some(Item::None | Item::Some | Item::Unit) => {
                self.replace(start..start, |encoder| encoder.tag(extension::SOME, ""))
            }
            _ => Ok(()),
        }
    }

    fn serialize_unit(self) -> Result<(), Fault> {
        self.extension(extension::UNIT, &[])
    }

    fn serialize_unit_struct(self, _: &str) -> Result<(), Fault> {
        self.serialize_unit()
    }

    fn serialize_unit_variant(self, _: &str, _: u32, variant: &str) -> Result<(), Fault> {
        self.extension(extension::UNIT_VARIANT, variant.as_bytes())
    }

    fn serialize_newtype_struct<T>(self, _: &str, value: &T) -> Result<(), Fault>
    where
        T: Serialize + ?Sized,
    {
        value.serialize(self)
    }

    fn serialize_newtype_variant<T: Serialize + ?Sized>(
        self,
        _: &str,
        _: u32,
        variant: &str,
        value: &T,
    ) -> Result<(), Fault> {
        self.tag(extension::VARIANT, variant)?;
        value.serialize(self)
    }

    fn serialize_seq(self, len: Option<usize>) -> Result<Container<'a>, Fault> {
        self.open(Shape::Array, len.unwrap_or(0))
    }

    fn serialize_tuple(self, len: usize) -> Result<Container<'a>, Fault> {
        self.open(Shape::Array, len)
    }

    fn serialize_tuple_struct(self, _: &str, len: usize) -> Result<Container<'a>, Fault> {
        self.open(Shape::Array, len)
    }

    fn serialize_tuple_variant(
        self,
        _: &str,
        _: u32,
        variant: &str,
        len: usize,
    ) -> Result<Container<'a>, Fault> {
        self.tag(extension::VARIANT, variant)?;
        self.open(Shape::Array, len)
    }

    fn serialize_map(self, len: Option<usize>) -> Result<Container<'a>, Fault> {
        self.open(Shape::Map, len.unwrap_or(0))
    }

    fn serialize_struct(self, _: &str, len: usize) -> Result<Container<'a>, Fault> {
        self.open(Shape::Map, len)
    }

    fn serialize_struct_variant(
        self,
        _: &str,
        _: u32,
        variant: &str,
        len: usize,
    ) -> Result<Container<'a>, Fault> {
        self.tag(extension::VARIANT, variant)?;
        self.open(Shape::Map, len)
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Shape {
    Array,
    Bytes,
    Map,
}

impl Shape {
    fn write_head(self, out: &mut ByteBuf, len: u32) -> Result<(), Fault> {
        done(match self {
            Self::Array => write::write_array_len(out, len),
            Self::Bytes => write::write_bin_len(out, len),
            Self::Map => write::write_map_len(out, len),
        })
    }
}

/// An array or a map that is being written. Its head is corrected at the end, if need be.
struct Container<'a> {
    encoder: &'a mut Encoder,
    shape: Shape,
    /// Where its head starts in the output, and where its elements do.
    head: usize,
    body: usize,
    announced: usize,
    count: usize,
    /// Whether every element so far is a bare byte.
    is_bytes: bool,
}

impl Container<'_> {
    #[inline]
    fn element<T: Serialize + ?Sized>(&mut self, value: &T) -> Result<(), Fault> {
        if self.is_bytes {
            self.encoder.byte = Byte::Wanted;
        }
        value.serialize(&mut *self.encoder)?;
        if self.is_bytes && mem::replace(&mut self.encoder.byte, Byte::Unwanted) != Byte::Written {
            self.is_bytes = false;
            if self.count > 0 {
                self.bytes_to_integers()?;
            }
        }
        self.count += 1;
        Ok(())
    }

    fn bytes_to_integers(&mut self) -> Result<(), Fault> {
        let bytes = self.body..self.body + self.count;
        self.encoder.replace(bytes.clone(), |encoder| {
            for at in bytes {
                let byte = encoder.out.as_slice()[at];
                byte.serialize(&mut *encoder)?;
            }
            Ok(())
        })
    }

    fn field<T: Serialize + ?Sized>(&mut self, name: &str, value: &T) -> Result<(), Fault> {
        self.element(name)?;
        value.serialize(&mut *self.encoder).map_err(|fault| fault.within(name))
    }

    fn close(self) -> Result<(), Fault> {
        let shape = if self.is_bytes && self.count > 0 { Shape::Bytes } else { self.shape };
        if (shape, self.count) == (self.shape, self.announced) {
            return Ok(());
        }
        let len = length(self.count)?;
        self.encoder
            .replace(self.head..self.body, |encoder| shape.write_head(&mut encoder.out, len))
    }
}

macro_rules! containers {
    ($($name:ident: $method:ident($($key:ident)?) => $write:ident;)*) => {$(
        impl ser::$name for Container<'_> {
            type Ok = ();
            type Error = Fault;

            #[inline]
            fn $method<T>(&mut self, $($key: &'static str,)? value: &T) -> Result<(), Fault>
            where
                T: Serialize + ?Sized,
            {
                self.$write($($key,)? value)
            }

            fn end(self) -> Result<(), Fault> {
                self.close()
            }
        }
    )*};
}

containers! {
    SerializeSeq: serialize_element() => element;
    SerializeTuple: serialize_element() => element;
    SerializeTupleStruct: serialize_field() => element;
    SerializeTupleVariant: serialize_field() => element;
    SerializeStruct: serialize_field(name) => field;
    SerializeStructVariant: serialize_field(name) => field;
}

impl ser::SerializeMap for Container<'_> {
    type Ok = ();
    type Error = Fault;

    fn serialize_key<T: Serialize + ?Sized>(&mut self, key: &T) -> Result<(), Fault> {
        self.element(key)
    }

    fn serialize_value<T: Serialize + ?Sized>(&mut self, value: &T) -> Result<(), Fault> {
        value.serialize(&mut *self.encoder)
    }

    fn end(self) -> Result<(), Fault> {
        self.close()
    }
}
