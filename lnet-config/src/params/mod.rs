//! What parameters exist, and what becomes of each. To add one, see `table.rs`.

mod declare;
mod field;
mod kind;
pub(crate) mod lnetctl;
mod lookup;
mod module;
mod param;
mod restart;
mod table;
mod value;
mod values;
mod yaml_name;

#[cfg(test)]
mod tests;

pub use field::Accept;
pub(crate) use lookup::{find, owners, require};
pub(crate) use module::Module;
pub(crate) use param::{Effect, Param};
pub use restart::needs_restart;
pub(crate) use table::Settings;
pub use table::{LnetSettings, O2ibSettings, TcpSettings};
pub(crate) use value::Value;
pub(crate) use values::{Setting, Values};
pub(crate) use yaml_name::Section;
