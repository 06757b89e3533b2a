//! Counts what many calls hold at once, such as bytes, and gives it back on drop.

use std::{
    mem,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
};

use bytes::Bytes;

/// A total that [`CounterGuard`]s add to while they live. Clones are the same total.
#[derive(Clone, Debug, Default)]
pub struct SharedCounter(Arc<AtomicUsize>);

/// A part of a [`SharedCounter`], which is given back when this is dropped.
#[derive(Debug)]
pub struct CounterGuard {
    counter: SharedCounter,
    size: usize,
}

impl SharedCounter {
    /// The sum of its guards.
    pub fn total(&self) -> usize {
        self.0.load(Relaxed)
    }

    /// A guard that counts nothing yet.
    #[inline]
    pub fn guard(&self) -> CounterGuard {
        CounterGuard { counter: self.clone(), size: 0 }
    }
}

impl CounterGuard {
    /// How much has been added to it.
    #[inline]
    pub fn size(&self) -> usize {
        self.size
    }

    /// Adds to its part, and returns the new total.
    #[inline]
    pub fn add(&mut self, more: usize) -> usize {
        self.size += more;
        self.counter.0.fetch_add(more, Relaxed) + more
    }

    /// Gives back what has been added so far.
    #[inline]
    pub fn clear(&mut self) {
        if self.size > 0 {
            self.counter.0.fetch_sub(mem::take(&mut self.size), Relaxed);
        }
    }

    /// Hands what has been added so far to `bytes`, until the last part of them is dropped.
    #[inline]
    pub fn hand_to(&mut self, bytes: Bytes) -> Bytes {
        if self.size == 0 {
            return bytes;
        }
        let guard = Self { counter: self.counter.clone(), size: mem::take(&mut self.size) };
        Bytes::from_owner(Counted { bytes, _guard: guard })
    }
}

impl Drop for CounterGuard {
    #[inline]
    fn drop(&mut self) {
        self.clear();
    }
}

struct Counted {
    bytes: Bytes,
    _guard: CounterGuard,
}

impl AsRef<[u8]> for Counted {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}
