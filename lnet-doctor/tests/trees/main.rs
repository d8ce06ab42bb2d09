//! Hardware that these tests do not have, as trees of files.

mod checks;
mod facts;
mod tree;
