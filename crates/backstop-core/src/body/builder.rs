use std::{
    fmt, mem,
    pin::Pin,
    task::{Context, Poll, ready},
};

use bytes::Bytes;
use http_body::Body;

use crate::{BoxError, Error};

/// A large body is kept in segments of this size, which an allocator can reuse. One buffer that
/// grew would leave it holding every size on the way.
const SEGMENT: usize = 1 << 20;

const MAX_REQUEST: u64 = 256 << 20;

/// Joins chunks into one buffer, with no copy if there turns out to be only one.
#[derive(Default)]
pub struct BytesBuilder {
    only: Bytes,
    full: Vec<Vec<u8>>,
    last: Vec<u8>,
}

impl BytesBuilder {
    /// Adds a chunk, after which at least `to_come` bytes are expected.
    #[inline]
    pub fn push(&mut self, chunk: Bytes, to_come: u64) {
        if self.is_empty() {
            self.only = chunk;
            return;
        }
        let first = mem::take(&mut self.only);
        let expected = to_come.saturating_add((first.len() + chunk.len()) as u64);
        self.last.reserve(expected.min((SEGMENT - self.last.len()) as u64) as usize);
        self.append(&first);
        self.append(&chunk);
    }

    fn append(&mut self, mut bytes: &[u8]) {
        while let Some(fitting) = bytes.split_off(..SEGMENT - self.last.len()) {
            self.last.extend_from_slice(fitting);
            self.full.push(mem::replace(&mut self.last, Vec::with_capacity(SEGMENT)));
        }
        self.last.extend_from_slice(bytes);
    }

    /// Puts the bytes in one piece, once no more are to come.
    pub fn join(&mut self) {
        self.only = mem::take(self).into_bytes();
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

    /// The bytes so far, or only their first MiB until they are [joined](Self::join).
    #[inline]
    pub fn start(&self) -> &[u8] {
        if self.only.is_empty() { self.full.first().unwrap_or(&self.last) } else { &self.only }
    }

    /// How many bytes there are.
    #[inline]
    pub fn len(&self) -> usize {
        self.only.len() + self.full.len() * SEGMENT + self.last.len()
    }

    /// Whether there are none.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The bytes, in one piece.
    #[inline]
    pub fn into_bytes(mut self) -> Bytes {
        if self.full.is_empty() {
            return if self.last.is_empty() { self.only } else { self.last.into() };
        }
        self.full.push(self.last);
        self.full.concat().into()
    }
}

impl fmt::Debug for BytesBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("BytesBuilder").field("len", &self.len()).finish()
    }
}
