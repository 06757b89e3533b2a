use std::{collections::HashSet, mem};

use parking_lot::Mutex;

/// At least this many of the latest hashes are remembered, and at most twice as many.
const GENERATION: usize = 100_000;

/// A bounded set of hashes, which forgets the oldest.
#[derive(Default)]
pub(crate) struct RecentSet(Mutex<[HashSet<u64>; 2]>);

impl RecentSet {
    /// Returns whether the hash is new.
    pub(crate) fn insert(&self, hash: u64) -> bool {
        let [young, old] = &mut *self.0.lock();
        if young.len() >= GENERATION {
            *old = mem::take(young);
        }
        young.insert(hash) && !old.contains(&hash)
    }

    pub(crate) fn contains(&self, hash: u64) -> bool {
        self.0.lock().iter().any(|generation| generation.contains(&hash))
    }
}
