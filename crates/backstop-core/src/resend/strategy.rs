//! How a request's body is kept for another attempt.

use std::{
    mem,
    pin::Pin,
    task::{Context, Poll, ready},
};

use bytes::Bytes;
use http_body::Body;

use crate::{BoxError, Error, body::BytesBuilder};

/// A way to make a request's body anew for each attempt: [`Collected`] or [`Cloned`].
#[diagnostic::on_unimplemented(
    message = "Backstop cannot keep a request body of type `{B}` for another attempt",
    note = "use a body that is `From<Bytes>` and `Unpin`, such as `http_body_util::Full<Bytes>`",
    note = "wrap any other, such as a stream, in `RequestBody::new`",
    note = "for a body that is `Clone`, such as `String` or `Empty`, call `.clone_bodies()` on the layer"
)]
pub trait Resend<B>: Send + 'static {
    /// What is kept of the body.
    type Kept: Send + 'static;

    /// Whether keeping a body reads it, so that its length must be known first.
    const READS_BODY: bool;

    /// Keeps a body that should be within `cap` bytes, and leaves it ready to be sent.
    ///
    /// `read` holds what earlier polls have taken from it.
    fn poll_keep(
        body: &mut B,
        read: &mut BytesBuilder,
        cap: usize,
        cx: &mut Context<'_>,
    ) -> Poll<Result<Self::Kept, Error>>;

    /// Makes the body anew.
    fn rebuild(kept: &Self::Kept) -> B;
}

/// Rebuilds a body from its bytes. This is the default.
#[derive(Clone, Copy, Debug, Default)]
pub struct Collected;

#[diagnostic::do_not_recommend]
impl<B> Resend<B> for Collected
where
    B: Body<Data = Bytes, Error: Into<BoxError>> + From<Bytes> + Unpin,
{
    type Kept = Bytes;

    const READS_BODY: bool = true;

    #[inline]
    fn poll_keep(
        body: &mut B,
        read: &mut BytesBuilder,
        cap: usize,
        cx: &mut Context<'_>,
    ) -> Poll<Result<Bytes, Error>> {
        while !body.is_end_stream() {
            let Some(frame) = ready!(Pin::new(&mut *body).poll_frame(cx)) else { break };
            let frame = frame.map_err(|e| Error::bad_request("its body failed").with_source(e))?;
            let data = frame.into_data().map_err(|_| {
                Error::bad_request("its body has trailers that no `Trailer` header declares")
            })?;
            if read.len() + data.len() > cap {
                return Poll::Ready(Err(Error::bad_request("its body is longer than it declares")));
            }
            read.push(data, body.size_hint().lower());
        }
        let bytes = mem::take(read).into_bytes();
        *body = B::from(bytes.clone());
        Poll::Ready(Ok(bytes))
    }

    fn rebuild(kept: &Bytes) -> B {
        B::from(kept.clone())
    }
}

/// Clones a body, for types such as `String` and `Empty`.
#[derive(Clone, Copy, Debug, Default)]
pub struct Cloned;

impl<B: Body + Clone + Send + 'static> Resend<B> for Cloned {
    type Kept = B;

    const READS_BODY: bool = false;

    fn poll_keep(
        body: &mut B,
        _: &mut BytesBuilder,
        _: usize,
        _: &mut Context<'_>,
    ) -> Poll<Result<B, Error>> {
        Poll::Ready(Ok(body.clone()))
    }

    fn rebuild(kept: &B) -> B {
        kept.clone()
    }
}
