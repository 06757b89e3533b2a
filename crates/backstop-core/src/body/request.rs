use std::{
    fmt,
    pin::Pin,
    task::{Context, Poll},
};

use bytes::Bytes;
use http_body::{Body, Frame, SizeHint};

use crate::{BoxError, Error};

/// Any request body, in a form that retry and failover can record while it is sent.
///
/// ```
/// use backstop_core::RequestBody;
///
/// let whole = RequestBody::from(bytes::Bytes::from("text"));
/// let any = RequestBody::new(String::from("or a stream, or a server's incoming body"));
/// ```
#[derive(Default)]
pub struct RequestBody {
    whole: Bytes,
    stream: Option<Pin<Box<dyn DynBody>>>,
}

/// A body of any error type.
trait DynBody: Send {
    fn poll(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, BoxError>>>;

    fn has_ended(&self) -> bool;

    fn size(&self) -> SizeHint;
}

impl<B: Body<Data = Bytes, Error: Into<BoxError>> + Send> DynBody for B {
    fn poll(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        self.poll_frame(cx).map_err(Into::into)
    }

    fn has_ended(&self) -> bool {
        self.is_end_stream()
    }

    fn size(&self) -> SizeHint {
        self.size_hint()
    }
}

impl RequestBody {
    /// Erases the type of `body`.
    pub fn new<B>(body: B) -> Self
    where
        B: Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
    {
        Self { whole: Bytes::new(), stream: Some(Box::pin(body)) }
    }
}

impl From<Bytes> for RequestBody {
    fn from(whole: Bytes) -> Self {
        Self { whole, stream: None }
    }
}

impl Body for RequestBody {
    type Data = Bytes;
    type Error = Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Error>>> {
        let Some(stream) = &mut self.stream else {
            let whole = std::mem::take(&mut self.whole);
            return Poll::Ready((!whole.is_empty()).then(|| Ok(Frame::data(whole))));
        };
        stream
            .as_mut()
            .poll(cx)
            .map_err(|error| Error::bad_request("its body failed").with_source(error))
    }

    fn is_end_stream(&self) -> bool {
        self.stream.as_deref().map_or(self.whole.is_empty(), DynBody::has_ended)
    }

    fn size_hint(&self) -> SizeHint {
        self.stream.as_deref().map_or(SizeHint::with_exact(self.whole.len() as u64), DynBody::size)
    }
}

impl fmt::Debug for RequestBody {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RequestBody").finish_non_exhaustive()
    }
}
