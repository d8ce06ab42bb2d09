//! A parameter's value, once it has been checked.

use std::time::Duration;

use crate::syntax::nid_set::NidSet;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Value {
    /// The value that means the same as not setting the parameter.
    Automatic,
    Number(i64),
    /// A time that may be less than a second.
    Time(Duration),
    Word(String),
    Cpus(Vec<usize>),
    Nids(Vec<NidSet>),
}

impl Value {
    pub(super) fn number(&self) -> Option<i64> {
        match self {
            Self::Number(number) => Some(*number),
            _ => None,
        }
    }

    pub(crate) fn word(self) -> Option<String> {
        match self {
            Self::Word(word) => Some(word),
            _ => None,
        }
    }
}
