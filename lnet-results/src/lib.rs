//! What is done with the report of a selftest or a survey: reading a saved one, comparing two, and
//! laying one out as CSV or as a web page.

#![forbid(unsafe_code)]

pub mod compare;
#[cfg(fuzzing)]
pub mod fuzzing;
pub mod page;
mod runs;
mod saved;
mod spreadsheet;

pub use runs::csv;
pub use saved::Saved;
