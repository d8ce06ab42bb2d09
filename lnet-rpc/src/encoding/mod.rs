//! Message bodies: serde's values as MessagePack, with fields and variants by name.
//!
//! `rmp` reads and writes the format. The mapping from serde is ours, because `rmp-serde`'s changes
//! values: it makes `None` of `Some(None)`, reads an array or an enum as a struct and an integer as
//! a variant, and does not limit the depth of enums. `docs/rpc.md` describes the mapping.

mod decode;
mod encode;
mod item;

use std::fmt;

use serde::{Serialize, de::DeserializeOwned};

use crate::{Error, ErrorKind, wire::MOST_MESSAGE};

/// The types of MessagePack extension.
mod extension {
    pub(super) const UNIT: i8 = 0;
    pub(super) const UNIT_VARIANT: i8 = 1;
    /// The key of a map whose one value is the variant's data.
    pub(super) const VARIANT: i8 = 2;
    /// The key of a map whose one value would otherwise be taken for `None`.
    pub(super) const SOME: i8 = 3;
    pub(super) const U128: i8 = 4;
    pub(super) const I128: i8 = 5;
}

/// A decoded message's collections may fill this many times the endpoint's `max_message`.
const MOST_GROWTH: usize = 16;
/// An error quotes what a peer sent, so each of its parts is cut to this.
const MOST_QUOTED: usize = 512;

pub(crate) fn encode(value: &impl Serialize, name: &str) -> Result<Vec<u8>, Error> {
    encode::to_vec(value)
        .map_err(|Fault(why)| Error::of(why.kind, format!("cannot encode `{name}`: {why}")))
}

pub(crate) fn decode<T: DeserializeOwned>(
    bytes: &[u8],
    name: &str,
    max_message: usize,
) -> Result<T, Error> {
    decode::from_slice(bytes, max_message.max(MOST_MESSAGE).saturating_mul(MOST_GROWTH)).map_err(
        |Fault(why)| {
            let fix = match why.kind {
                ErrorKind::TooLarge => "send the data as bulk",
                _ => "check that both ends define its types alike",
            };
            Error::of(why.kind, format!("cannot decode a message of `{name}`: {why}; {fix}"))
        },
    )
}

/// Whether this is the encoding of a `Result::Err`.
pub(crate) fn is_err(mut bytes: &[u8]) -> bool {
    matches!(item::Item::read(&mut bytes), Ok(item::Item::Variant("Err")))
}

/// What a `Result::Err` holds, as text for a message.
pub(crate) fn describe_err(mut bytes: &[u8]) -> Option<String> {
    let is_err = matches!(item::Item::read(&mut bytes), Ok(item::Item::Variant("Err")));
    is_err.then(|| cut(item::Shown(bytes)))
}

/// It is boxed so that results stay small.
#[derive(Debug)]
struct Fault(Box<Cause>);

#[derive(Debug)]
struct Cause {
    kind: ErrorKind,
    text: String,
    /// The fields, variants and indices that lead to the value, from the inside out.
    path: Vec<String>,
}

impl Fault {
    #[cold]
    fn new(kind: ErrorKind, text: impl fmt::Display) -> Self {
        Self(Box::new(Cause { kind, text: cut(text), path: Vec::new() }))
    }

    fn invalid(text: impl fmt::Display) -> Self {
        Self::new(ErrorKind::Encoding, text)
    }

    fn no_memory(bytes: usize) -> Self {
        Self::new(ErrorKind::TooLarge, format_args!("there is no memory for {bytes} bytes"))
    }

    #[cold]
    fn within(mut self, step: impl fmt::Display) -> Self {
        self.0.path.push(cut(step));
        self
    }
}

/// Formats no more than [`MOST_QUOTED`] bytes, however long the text is.
fn cut(text: impl fmt::Display) -> String {
    struct Short(String);
    impl fmt::Write for Short {
        fn write_str(&mut self, part: &str) -> fmt::Result {
            self.0.push_str(&part[..part.floor_char_boundary(MOST_QUOTED - self.0.len())]);
            Ok(())
        }
    }
    let mut short = Short(String::new());
    let _ = fmt::write(&mut short, format_args!("{text}"));
    short.0
}

impl fmt::Display for Cause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)?;
        if self.path.is_empty() {
            return Ok(());
        }
        let steps: Vec<_> = self.path.iter().rev().map(String::as_str).collect();
        write!(f, ", in `{}`", cut(steps.join(".")).escape_debug())
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl std::error::Error for Fault {}

impl serde::ser::Error for Fault {
    fn custom<T: fmt::Display>(text: T) -> Self {
        Self::invalid(text)
    }
}

impl serde::de::Error for Fault {
    fn custom<T: fmt::Display>(text: T) -> Self {
        Self::invalid(text)
    }
}
