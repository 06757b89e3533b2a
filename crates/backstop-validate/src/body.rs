use std::{
    fmt,
    pin::Pin,
    task::{Context, Poll},
};

use backstop_core::{Error, ResponseBody, body::ReadAhead};
use bytes::Bytes;
use http_body::{Body, Frame, SizeHint};

use crate::{Judge, decoded::Decoded, hold::HeldBytes, stream::Stream};

/// The body of a response from [`Validate`](crate::Validate): what was held, and then the rest.
pub struct ValidateBody<B, J>(pub(crate) Kind<Decoded<B>, J>);

pub(crate) enum Kind<B, J> {
    Plain(ReadAhead<B>, HeldBytes),
    Stream(Box<Stream<B, J>>),
}

impl<B: ResponseBody, J: Judge> Body for ValidateBody<B, J> {
    type Data = Bytes;
    type Error = Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Error>>> {
        match &mut self.0 {
            Kind::Plain(body, hold) => {
                hold.release();
                Pin::new(body).poll_frame(cx)
            }
            Kind::Stream(stream) => stream.poll_frame(cx),
        }
    }

    fn is_end_stream(&self) -> bool {
        matches!(&self.0, Kind::Plain(body, _) if body.is_end_stream())
    }

    fn size_hint(&self) -> SizeHint {
        match &self.0 {
            Kind::Plain(body, _) => body.size_hint(),
            Kind::Stream(_) => SizeHint::new(),
        }
    }
}

impl<B, J> fmt::Debug for ValidateBody<B, J> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ValidateBody").finish_non_exhaustive()
    }
}
