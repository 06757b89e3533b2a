//! Bounds the bytes that all of a layer's responses hold together.

use std::task::{Context, Poll, ready};

use backstop_core::{
    Class, Error, ErrorKind, ResponseBody,
    body::ReadAhead,
    counter::{CounterGuard, SharedCounter},
};
use bytes::Bytes;

/// Bytes are counted in steps of at least this many, so a small response is never turned away.
const STEP: usize = 64 << 10;

/// One response's part of `max_held`.
pub(crate) struct HeldBytes {
    guard: CounterGuard,
    limit: usize,
}

impl HeldBytes {
    pub(crate) fn new(total: &SharedCounter, limit: usize) -> Self {
        Self { guard: total.guard(), limit }
    }

    /// Notes that the response now holds this many bytes, and fails if there is no room for them.
    pub(crate) fn cover(&mut self, held: usize) -> Result<(), Error> {
        let more = held.saturating_sub(self.guard.size());
        match more <= STEP || self.guard.add(more) <= self.limit {
            true => Ok(()),
            false => Err(Error::new(ErrorKind::NoRoom, Class::Unsuitable)),
        }
    }

    /// Reads ahead until the body ends or fails, or more than `cap` bytes are held.
    pub(crate) fn poll_fill<B: ResponseBody>(
        &mut self,
        body: &mut ReadAhead<B>,
        cap: usize,
        cx: &mut Context<'_>,
    ) -> Poll<Result<(), Error>> {
        loop {
            let step = cap.min(self.guard.size() + STEP);
            ready!(body.poll_fill(step, cx));
            let held = body.held_len();
            self.cover(held)?;
            if held <= step || held > cap {
                return Poll::Ready(Ok(()));
            }
        }
    }

    /// Notes that the held bytes have been read, and are the caller's to keep.
    pub(crate) fn release(&mut self) {
        self.guard.clear();
    }

    /// Goes on counting the bytes of a failure, which layers above keep while they try again.
    pub(crate) fn follow(&mut self, held: Bytes) -> Bytes {
        self.guard.hand_to(held)
    }
}
