use std::{
    io,
    pin::Pin,
    task::{Context, Poll, ready},
};

use backstop_core::{Class, Error, ErrorKind, ResponseBody};
use bytes::Bytes;
use http::HeaderMap;
use http_body::{Body, Frame, SizeHint};
use tokio::task::coop;

use crate::coding::Decoder;

/// A body is decoded this much at a time, so the layer's limits bound it however far it expands.
const PIECE: usize = 16 << 10;

/// A body with its content coding, if it has one, taken off as it is read.
pub(crate) struct Decoded<B> {
    inner: B,
    decoding: Option<Box<Decoding>>,
}

struct Decoding {
    decoder: Box<dyn Decoder>,
    piece: [u8; PIECE],
    has_begun: bool,
    is_over: bool,
    trailers: Option<HeaderMap>,
}

impl<B> Decoded<B> {
    pub(crate) fn new(inner: B, decoder: Option<Box<dyn Decoder>>) -> Self {
        let decoding = decoder.map(|decoder| {
            let piece = [0; PIECE];
            Box::new(Decoding { decoder, piece, has_begun: false, is_over: false, trailers: None })
        });
        Self { inner, decoding }
    }
}

impl Decoding {
    fn poll_frame<B: ResponseBody>(
        &mut self,
        inner: &mut B,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Error>>> {
        // One small chunk can expand for a long time, and other tasks must get their turn.
        let turn = ready!(coop::poll_proceed(cx));
        while !self.is_over {
            match self.decoder.read(&mut self.piece) {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                    ready!(self.poll_refill(inner, cx))?
                }
                Ok(length @ 1..) => {
                    turn.made_progress();
                    let data = Bytes::copy_from_slice(&self.piece[..length]);
                    return Poll::Ready(Some(Ok(Frame::data(data))));
                }
                // Servers label an empty body as compressed too.
                Err(error) if self.has_begun => {
                    self.is_over = true;
                    let error =
                        Error::new(ErrorKind::Transport, Class::Transient).with_source(error);
                    let reason = "the compressed body is damaged or cut short";
                    return Poll::Ready(Some(Err(error.with_reason(reason))));
                }
                _ => self.is_over = true,
            }
        }
        Poll::Ready(self.trailers.take().map(Frame::trailers).map(Ok))
    }

    fn poll_refill<B: ResponseBody>(
        &mut self,
        inner: &mut B,
        cx: &mut Context<'_>,
    ) -> Poll<Result<(), Error>> {
        let frame = ready!(Pin::new(inner).poll_frame(cx)).transpose().map_err(Error::wrap)?;
        let input = self.decoder.input();
        match frame.map(Frame::into_data) {
            Some(Ok(chunk)) => {
                self.has_begun |= !chunk.is_empty();
                input.chunk = chunk;
            }
            Some(Err(frame)) => {
                (self.trailers, input.has_ended) = (frame.into_trailers().ok(), true)
            }
            None => input.has_ended = true,
        }
        Poll::Ready(Ok(()))
    }
}

impl<B: ResponseBody> Body for Decoded<B> {
    type Data = Bytes;
    type Error = Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Error>>> {
        let Self { inner, decoding } = &mut *self;
        match decoding {
            Some(decoding) => decoding.poll_frame(inner, cx),
            None => Pin::new(inner).poll_frame(cx).map_err(Error::wrap),
        }
    }

    fn is_end_stream(&self) -> bool {
        self.decoding.is_none() && self.inner.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        if self.decoding.is_none() { self.inner.size_hint() } else { SizeHint::new() }
    }
}
