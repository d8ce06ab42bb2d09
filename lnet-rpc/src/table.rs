//! A map that only grows, so that every call can look its method up without a lock.

use std::{iter, sync::OnceLock};

/// Keys must be hashes. `N` is the number of chains.
pub(crate) struct Table<T, const N: usize>([Next<T>; N]);

type Next<T> = OnceLock<Box<Entry<T>>>;

struct Entry<T> {
    key: u64,
    value: T,
    next: Next<T>,
}

impl<T, const N: usize> Table<T, N> {
    pub(crate) fn new() -> Self {
        Self([const { OnceLock::new() }; N])
    }

    #[inline]
    pub(crate) fn get(&self, key: u64) -> Option<&T> {
        chain(&self.0[key as usize % N]).find(|entry| entry.key == key).map(|entry| &entry.value)
    }

    #[inline]
    pub(crate) fn get_or_insert_with(&self, key: u64, make: impl Fn() -> T) -> &T {
        let mut next = &self.0[key as usize % N];
        loop {
            let entry =
                next.get_or_init(|| Box::new(Entry { key, value: make(), next: OnceLock::new() }));
            if entry.key == key {
                return &entry.value;
            }
            next = &entry.next;
        }
    }

    pub(crate) fn values(&self) -> impl Iterator<Item = &T> {
        self.0.iter().flat_map(chain).map(|entry| &entry.value)
    }
}

fn chain<T>(first: &Next<T>) -> impl Iterator<Item = &Entry<T>> {
    iter::successors(first.get(), |entry| entry.next.get()).map(|entry| &**entry)
}
