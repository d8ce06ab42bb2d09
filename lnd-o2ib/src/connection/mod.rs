//! An established connection. One task on its shard owns it, and does all of its posting.

mod failure;
mod task;

pub(crate) use self::task::start;
