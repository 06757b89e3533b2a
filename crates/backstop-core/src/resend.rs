//! How a request's body is kept for another attempt.

use std::{
    mem,
    pin::Pin,
    task::{Context, Poll, ready},
};

use bytes::Bytes;
use http_body::Body;

use crate::{BoxError, Error, kit::Gather};

/// A body of undeclared length cannot be put back once it is partly read, so it is read to its
/// end even past the cap, up to this many times the cap or `MIN_UNDECLARED`, whichever is more.
const OVERSHOOT: usize = 8;
const MIN_UNDECLARED: usize = 256 << 20;

/// A way to make a request's body anew for each attempt: [`Collected`] or [`Cloned`].
#[diagnostic::on_unimplemented(
    message = "Backstop cannot keep a request body of type `{B}` for another attempt",
    note = "use a body that is `From<Bytes>` and `Unpin`, such as `http_body_util::Full<Bytes>`",
    note = "for a body that is `Clone`, such as `String` or `Empty`, call `.clone_bodies()` on the layer"
)]
pub trait Resend<B>: Send + 'static {
    /// What is kept of the body.
    type Kept: Send + 'static;

    /// Keeps the body if it is within `cap` bytes, and leaves it ready to be sent.
    ///
    /// `read` holds what earlier polls have taken from it.
    fn poll_keep(
        body: &mut B,
        read: &mut Gather,
        cap: usize,
        cx: &mut Context<'_>,
    ) -> Poll<Result<Option<Self::Kept>, Error>>;

    /// Makes the body anew.
    fn rebuild(kept: &Self::Kept) -> B;
}

/// Reads a body once and rebuilds it from its bytes. This is the default.
#[derive(Clone, Copy, Debug, Default)]
pub struct Collected;

#[diagnostic::do_not_recommend]
impl<B> Resend<B> for Collected
where
    B: Body<Data = Bytes, Error: Into<BoxError>> + From<Bytes> + Unpin,
{
    type Kept = Bytes;

    #[inline]
    fn poll_keep(
        body: &mut B,
        read: &mut Gather,
        cap: usize,
        cx: &mut Context<'_>,
    ) -> Poll<Result<Option<Bytes>, Error>> {
        // With a cap of 0 nothing is to be gained by reading, so a stream stays a stream.
        let hint = body.size_hint();
        let is_over = hint.lower() > cap as u64 || cap == 0 && hint.upper() != Some(0);
        if read.is_empty() && is_over {
            return Poll::Ready(Ok(None));
        }
        while !body.is_end_stream() {
            let Some(frame) = ready!(Pin::new(&mut *body).poll_frame(cx)) else { break };
            let frame = frame.map_err(|e| Error::bad_request("its body failed").with_source(e))?;
            let data = frame.into_data().map_err(|_| {
                Error::bad_request("its body has trailers that no `Trailer` header declares")
            })?;
            if read.len() + data.len() > cap.saturating_mul(OVERSHOOT).max(MIN_UNDECLARED) {
                let reason =
                    "its body is far over `max_resend_body`, and so must declare its length";
                return Poll::Ready(Err(Error::bad_request(reason)));
            }
            read.push(data, body.size_hint().lower());
        }
        let bytes = mem::take(read).into_bytes();
        let kept = (bytes.len() <= cap).then(|| bytes.clone());
        *body = B::from(bytes);
        Poll::Ready(Ok(kept))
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

    fn poll_keep(
        body: &mut B,
        _: &mut Gather,
        cap: usize,
        _: &mut Context<'_>,
    ) -> Poll<Result<Option<B>, Error>> {
        Poll::Ready(Ok((body.size_hint().lower() <= cap as u64).then(|| body.clone())))
    }

    fn rebuild(kept: &B) -> B {
        kept.clone()
    }
}
