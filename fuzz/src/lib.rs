//! What the fuzz targets share.

pub mod heap;
mod input;
mod json;
mod wire;

pub use input::Input;
pub use json::scramble;
pub use wire::{Kind, Message, Wire, run, settle};
