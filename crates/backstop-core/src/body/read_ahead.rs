use std::{
    fmt, mem,
    pin::Pin,
    task::{Context, Poll, ready},
};

use bytes::Bytes;
use http::HeaderMap;
use http_body::{Body, Frame, SizeHint};

use super::BytesBuilder;
use crate::{Error, ResponseBody};

/// A response body that a layer may have read ahead in. It yields the same bytes, trailers and
/// error as the body inside.
pub struct ReadAhead<B> {
    /// `None` once it has ended, which frees its connection.
    rest: Option<B>,
    ahead: Option<Box<Ahead>>,
}

#[derive(Default)]
struct Ahead {
    data: BytesBuilder,
    trailers: Option<HeaderMap>,
    error: Option<Error>,
}

impl<B: ResponseBody> ReadAhead<B> {
    /// Wraps a body that is yet to be read.
    #[inline]
    pub fn new(body: B) -> Self {
        Self { rest: Some(body), ahead: None }
    }

    /// Reads ahead until the body ends or fails, or more than `cap` bytes are held.
    pub fn poll_fill(&mut self, cap: usize, cx: &mut Context<'_>) -> Poll<()> {
        let ahead = self.ahead.get_or_insert_default();
        while let Some(rest) = self.rest.as_mut().filter(|_| ahead.data.len() <= cap) {
            match ready!(Pin::new(&mut *rest).poll_frame(cx))
                .map(|frame| frame.map(Frame::into_data))
            {
                Some(Ok(Ok(data))) => {
                    ahead.data.push(data, rest.size_hint().lower());
                    if !rest.is_end_stream() {
                        continue;
                    }
                }
                Some(Ok(Err(frame))) => ahead.trailers = frame.into_trailers().ok(),
                Some(Err(error)) => ahead.error = Some(Error::wrap(error)),
                None => {}
            }
            self.rest = None;
            ahead.data.join();
        }
        Poll::Ready(())
    }

    /// The next frame, for a layer that is still holding the response: a failure is not yet a
    /// broken stream.
    #[inline]
    pub fn poll_next(&mut self, cx: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, Error>>> {
        if let Some(frame) = self.ahead.as_mut().and_then(|ahead| ahead.pop()) {
            return Poll::Ready(Some(frame));
        }
        match &mut self.rest {
            Some(rest) => Pin::new(rest).poll_frame(cx).map_err(Error::wrap),
            None => Poll::Ready(None),
        }
    }

    /// The bytes that have been read ahead, or only their first MiB until the body has ended.
    pub fn held(&self) -> &[u8] {
        self.ahead.as_ref().map_or(&[], |ahead| ahead.data.start())
    }

    /// How many bytes have been read ahead.
    pub fn held_len(&self) -> usize {
        self.ahead.as_ref().map_or(0, |ahead| ahead.data.len())
    }

    /// Whether the body has been read to its end, with no error.
    pub fn is_whole(&self) -> bool {
        self.rest.is_none() && self.ahead.as_ref().is_none_or(|ahead| ahead.error.is_none())
    }

    /// Takes the error that reading ahead ran into.
    pub fn take_error(&mut self) -> Option<Error> {
        self.ahead.as_mut()?.error.take()
    }

    /// Takes the bytes that have been read ahead.
    pub fn take_held(&mut self) -> Bytes {
        self.ahead.as_mut().map(|ahead| mem::take(&mut ahead.data).into_bytes()).unwrap_or_default()
    }
}

impl Ahead {
    fn is_empty(&self) -> bool {
        self.data.is_empty() && self.trailers.is_none() && self.error.is_none()
    }

    fn pop(&mut self) -> Option<Result<Frame<Bytes>, Error>> {
        if !self.data.is_empty() {
            return Some(Ok(Frame::data(mem::take(&mut self.data).into_bytes())));
        }
        let trailers = self.trailers.take().map(Frame::trailers).map(Ok);
        trailers.or_else(|| self.error.take().map(Err))
    }
}

impl<B: ResponseBody> Body for ReadAhead<B> {
    type Data = Bytes;
    type Error = Error;

    #[inline]
    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Error>>> {
        self.poll_next(cx).map_err(Error::wrap_body)
    }

    #[inline]
    fn is_end_stream(&self) -> bool {
        self.ahead.as_deref().is_none_or(Ahead::is_empty)
            && self.rest.as_ref().is_none_or(B::is_end_stream)
    }

    fn size_hint(&self) -> SizeHint {
        let held = self.held_len() as u64;
        let rest = match &self.rest {
            Some(rest) => rest.size_hint(),
            None if self.is_whole() => SizeHint::with_exact(0),
            // An exact length would let a server send the held bytes as a complete body.
            None => SizeHint::new(),
        };
        let mut hint = SizeHint::new();
        hint.set_lower(held.saturating_add(rest.lower()));
        if let Some(upper) = rest.upper() {
            hint.set_upper(held.saturating_add(upper));
        }
        hint
    }
}

impl<B> fmt::Debug for ReadAhead<B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ReadAhead").finish_non_exhaustive()
    }
}
