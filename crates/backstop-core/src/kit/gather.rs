use std::{fmt, mem};

use bytes::{Bytes, BytesMut};

/// A declared length is believed only this far ahead of the bytes that have come.
const MAX_RESERVE: u64 = 1 << 20;

/// Joins chunks into one buffer, with no copy if there turns out to be only one.
#[derive(Default)]
pub struct Gather {
    only: Bytes,
    joined: BytesMut,
}

impl Gather {
    /// Adds a chunk, after which at least `to_come` bytes are expected.
    #[inline]
    pub fn push(&mut self, chunk: Bytes, to_come: u64) {
        if self.is_empty() {
            self.only = chunk;
            return;
        }
        let first = mem::take(&mut self.only);
        self.joined.reserve(first.len() + chunk.len() + to_come.min(MAX_RESERVE) as usize);
        self.joined.extend_from_slice(&first);
        self.joined.extend_from_slice(&chunk);
    }

    /// The bytes so far.
    #[inline]
    pub fn as_slice(&self) -> &[u8] {
        if self.joined.is_empty() { &self.only } else { &self.joined }
    }

    /// How many bytes there are.
    #[inline]
    pub fn len(&self) -> usize {
        self.only.len() + self.joined.len()
    }

    /// Whether there are none.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The bytes, in one piece.
    #[inline]
    pub fn into_bytes(self) -> Bytes {
        if self.joined.is_empty() { self.only } else { self.joined.freeze() }
    }
}

impl fmt::Debug for Gather {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Gather").field("len", &self.len()).finish()
    }
}
