//! One item of MessagePack: a whole scalar, or the head of a container.

use std::fmt;

use rmp::{Marker, decode as read};
use serde::de::Unexpected;

use super::{Fault, extension};

#[derive(Clone, Copy)]
pub(super) enum Item<'a> {
    None,
    /// One value follows.
    Some,
    Unit,
    Bool(bool),
    Unsigned(u64),
    Signed(i64),
    U128(&'a [u8; 16]),
    I128(&'a [u8; 16]),
    F32(f32),
    F64(f64),
    Text(&'a str),
    /// This many bytes follow. No length exceeds what is left of the input.
    Bytes(usize),
    Array(usize),
    Map(usize),
    UnitVariant(&'a str),
    /// One value follows.
    Variant(&'a str),
}

impl<'a> Item<'a> {
    pub(super) fn read(input: &mut &'a [u8]) -> Result<Self, Fault> {
        Self::parse(input).ok_or_else(|| Fault::invalid("it is cut short or malformed"))
    }

    /// Passes over one whole value. It does not recurse, so any depth will do.
    pub(super) fn skip(input: &mut &'a [u8]) -> Result<(), Fault> {
        let mut values = 1_u64;
        while values > 0 {
            values -= 1;
            match Self::read(input)? {
                Self::Bytes(len) => *input = &input[len..],
                Self::Array(len) => values = values.saturating_add(len as u64),
                Self::Map(len) => values = values.saturating_add(2 * len as u64),
                Self::Some | Self::Variant(_) => values += 1,
                _ => {}
            }
        }
        Ok(())
    }

    pub(super) fn parse(input: &mut &'a [u8]) -> Option<Self> {
        use Marker::*;
        let within = |len: u32, input: &[u8]| Some(len as usize).filter(|&len| len <= input.len());
        Some(match Marker::from_u8(*input.first()?) {
            Null => read::read_nil(input).map(|()| Self::None).ok()?,
            True | False => Self::Bool(read::read_bool(input).ok()?),
            FixPos(_) | U8 | U16 | U32 | U64 => Self::Unsigned(read::read_int(input).ok()?),
            FixNeg(_) | I8 | I16 | I32 | I64 => Self::Signed(read::read_int(input).ok()?),
            F32 => Self::F32(read::read_f32(input).ok()?),
            F64 => Self::F64(read::read_f64(input).ok()?),
            FixStr(_) | Str8 | Str16 | Str32 => {
                let len = read::read_str_len(input).ok()?;
                Self::Text(str::from_utf8(input.split_off(..len as usize)?).ok()?)
            }
            Bin8 | Bin16 | Bin32 => Self::Bytes(within(read::read_bin_len(input).ok()?, input)?),
            FixArray(_) | Array16 | Array32 => {
                Self::Array(within(read::read_array_len(input).ok()?, input)?)
            }
            FixMap(_) | Map16 | Map32 => {
                let len = within(read::read_map_len(input).ok()?, input)?;
                let mut rest = *input;
                let item = match (len == 1).then(|| read_extension(&mut rest)).flatten() {
                    Some((extension::VARIANT, name)) => Self::Variant(str::from_utf8(name).ok()?),
                    Some((extension::SOME, [])) => Self::Some,
                    _ => return Some(Self::Map(len)),
                };
                *input = rest;
                item
            }
            _ => match read_extension(input)? {
                (extension::UNIT, []) => Self::Unit,
                (extension::UNIT_VARIANT, name) => Self::UnitVariant(str::from_utf8(name).ok()?),
                (extension::U128, number) => Self::U128(number.try_into().ok()?),
                (extension::I128, number) => Self::I128(number.try_into().ok()?),
                _ => return None,
            },
        })
    }

    #[cold]
    pub(super) fn is_not(self, expected: &dyn serde::de::Expected) -> Fault {
        let variant;
        let found = match self {
            Self::None => Unexpected::Other("`None`"),
            Self::Some => Unexpected::Other("`Some`"),
            Self::Unit => Unexpected::Unit,
            Self::Bool(value) => Unexpected::Bool(value),
            Self::Unsigned(value) => Unexpected::Unsigned(value),
            Self::Signed(value) => Unexpected::Signed(value),
            Self::U128(_) | Self::I128(_) => Unexpected::Other("128-bit integer"),
            Self::F32(value) => Unexpected::Float(value.into()),
            Self::F64(value) => Unexpected::Float(value),
            Self::Text(_) => Unexpected::Other("string"),
            Self::Bytes(_) => Unexpected::Other("bytes"),
            Self::Array(_) => Unexpected::Seq,
            Self::Map(_) => Unexpected::Other("struct or map"),
            Self::UnitVariant(name) | Self::Variant(name) => {
                variant = super::cut(format_args!("variant `{name}`"));
                Unexpected::Other(&variant)
            }
        };
        serde::de::Error::invalid_type(found, expected)
    }
}

fn read_extension<'a>(input: &mut &'a [u8]) -> Option<(i8, &'a [u8])> {
    let read::ExtMeta { typeid, size } = read::read_ext_meta(input).ok()?;
    Some((typeid, input.split_off(..size as usize)?))
}

/// Shows a map's key in the path of an error.
impl fmt::Display for Item<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Text(name) | Self::UnitVariant(name) | Self::Variant(name) => f.write_str(name),
            Self::Unsigned(number) => number.fmt(f),
            Self::Signed(number) => number.fmt(f),
            _ => f.write_str("?"),
        }
    }
}

/// Shows one encoded value much as `Debug` would. It stops short at a value that is deep or large.
pub(super) struct Shown<'a>(pub(super) &'a [u8]);

impl fmt::Display for Shown<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        show(&mut { self.0 }, &mut 64, f).or_else(|_| f.write_str("..."))
    }
}

fn show(input: &mut &[u8], items_left: &mut usize, f: &mut fmt::Formatter<'_>) -> fmt::Result {
    *items_left = items_left.checked_sub(1).ok_or(fmt::Error)?;
    let (brackets, count, is_map) = match Item::parse(input).ok_or(fmt::Error)? {
        Item::Variant(name) => f.write_str(name).map(|()| ("()", 1, false))?,
        Item::Some => f.write_str("Some").map(|()| ("()", 1, false))?,
        Item::Unit => ("()", 0, false),
        Item::Array(len) => ("[]", len, false),
        Item::Map(len) => ("{}", 2 * len, true),
        Item::None => return f.write_str("None"),
        Item::Bool(value) => return write!(f, "{value}"),
        Item::Text(text) => return write!(f, "{text:?}"),
        Item::Bytes(len) => {
            return write!(f, "{} bytes", input.split_off(..len).map_or(0, <[u8]>::len));
        }
        item => return write!(f, "{item}"),
    };
    f.write_str(&brackets[..1])?;
    for index in 0..count {
        f.write_str(if is_map && index % 2 == 1 {
            ": "
        } else if index > 0 {
            ", "
        } else {
            ""
        })?;
        show(input, items_left, f)?;
    }
    f.write_str(&brackets[1..])
}
