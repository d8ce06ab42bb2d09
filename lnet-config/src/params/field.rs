//! The types that a field of the settings can have.

use std::time::Duration;

use super::value::Value;
use crate::syntax::nid_set::NidSet;

/// Which source ports may open a TCP connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Accept {
    /// Only ports below 1024.
    Secure,
    /// Any port.
    All,
    /// None: nothing listens.
    None,
}

pub(super) trait Field: Sized {
    /// `None` for [`Value::Automatic`].
    fn from_value(value: Value) -> Option<Self>;

    fn to_value(&self) -> Value;
}

macro_rules! integer_fields {
    ($($type:ty),+) => {$(
        impl Field for $type {
            fn from_value(value: Value) -> Option<Self> {
                value.number()?.try_into().ok()
            }

            fn to_value(&self) -> Value {
                Value::Number(*self as i64)
            }
        }
    )+};
}

integer_fields!(u8, u16, u32, u64, usize);

impl Field for bool {
    fn from_value(value: Value) -> Option<Self> {
        Some(value.number()? != 0)
    }

    fn to_value(&self) -> Value {
        Value::Number((*self).into())
    }
}

impl Field for Duration {
    fn from_value(value: Value) -> Option<Self> {
        match value {
            Value::Time(time) => Some(time),
            // Where the kernel allows a negative time, it means the same as 0.
            _ => Some(Self::from_secs(value.number()?.try_into().unwrap_or(0))),
        }
    }

    fn to_value(&self) -> Value {
        match self.subsec_nanos() {
            0 => self.as_secs().to_value(),
            _ => Value::Time(*self),
        }
    }
}

impl Field for String {
    fn from_value(value: Value) -> Option<Self> {
        value.word()
    }

    fn to_value(&self) -> Value {
        Value::Word(self.clone())
    }
}

impl Field for Accept {
    fn from_value(value: Value) -> Option<Self> {
        [Self::Secure, Self::All, Self::None].into_iter().find(|it| it.to_value() == value)
    }

    fn to_value(&self) -> Value {
        let word = match self {
            Self::Secure => "secure",
            Self::All => "all",
            Self::None => "none",
        };
        Value::Word(word.into())
    }
}

impl Field for Vec<usize> {
    fn from_value(value: Value) -> Option<Self> {
        match value {
            Value::Cpus(cpus) => Some(cpus),
            _ => None,
        }
    }

    fn to_value(&self) -> Value {
        Value::Cpus(self.clone())
    }
}

impl Field for Vec<NidSet> {
    fn from_value(value: Value) -> Option<Self> {
        match value {
            Value::Nids(sets) => Some(sets),
            _ => None,
        }
    }

    fn to_value(&self) -> Value {
        Value::Nids(self.clone())
    }
}
