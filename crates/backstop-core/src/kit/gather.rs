use std::{
    fmt, mem,
    pin::Pin,
    task::{Context, Poll, ready},
};

use bytes::{Bytes, BytesMut};
use http_body::Body;

use crate::{BoxError, Error};

/// A declared length is believed only this far ahead of the bytes that have come.
const MAX_RESERVE: u64 = 1 << 20;

const MAX_REQUEST: u64 = 256 << 20;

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

    /// Reads the rest of a request's body, of up to 256 MiB, and takes all its bytes.
    pub fn poll_request_body<B>(
        &mut self,
        mut body: Pin<&mut B>,
        cx: &mut Context<'_>,
    ) -> Poll<Result<Bytes, Error>>
    where
        B: Body<Data = Bytes, Error: Into<BoxError>>,
    {
        while body.size_hint().lower().saturating_add(self.len() as u64) <= MAX_REQUEST {
            let Some(frame) = ready!(body.as_mut().poll_frame(cx)) else {
                return Poll::Ready(Ok(mem::take(self).into_bytes()));
            };
            let frame = frame.map_err(|e| Error::bad_request("its body failed").with_source(e))?;
            self.push(frame.into_data().unwrap_or_default(), body.size_hint().lower());
        }
        Poll::Ready(Err(Error::bad_request("its body is over 256 MiB")))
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
