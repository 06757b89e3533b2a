//! What the layers ask of the service inside them, under names that a `where` clause can use.

use bytes::Bytes;
use http::{Request, Response};
use http_body::Body;
use tower_service::Service;

use crate::BoxError;

/// An HTTP client that requests with bodies of type `B` can be sent through, and sent again.
///
/// This only names a set of bounds. Every tower `Service` that meets them has it: hyper-util's
/// client, a `service_fn`, or a stack of layers around either.
///
/// ```
/// use backstop_core::{Error, HttpService, service::Call};
/// use http::{Request, StatusCode};
///
/// async fn status<B>(client: impl HttpService<B>, request: Request<B>) -> Result<StatusCode, Error> {
///     Ok(Call::when_ready(client, request).await?.status())
/// }
/// ```
// Keep it out of the bounds of a layer's `Service` impl: nested in a hand-made stack, it takes the
// compiler minutes.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not an HTTP client that Backstop can send a `Request<{B}>` through",
    note = "it must be a tower `Service` from `http::Request` to `http::Response`, and be `Clone` and `Send`",
    note = "wrap a reqwest client in `backstop::Reqwest`, and one that is not `Clone` in tower's `Buffer`"
)]
pub trait HttpService<B>:
    Service<
        Request<B>,
        Response = Response<<Self as HttpService<B>>::Body>,
        Error: Into<BoxError> + 'static,
        Future: Send,
    > + Clone
    + Send
    + 'static
{
    /// The body of its responses.
    type Body: ResponseBody + Send + 'static;
}

impl<S, B, ResBody> HttpService<B> for S
where
    S: Service<Request<B>, Response = Response<ResBody>> + Clone + Send + 'static,
    S::Error: Into<BoxError> + 'static,
    S::Future: Send,
    ResBody: ResponseBody + Send + 'static,
{
    type Body = ResBody;
}

/// A response body that the layers can read and wrap.
#[diagnostic::on_unimplemented(
    message = "Backstop cannot wrap a response body of type `{Self}`",
    note = "the body must be `Unpin` and yield `Bytes`; `BodyExt::boxed_unsync` makes any body `Unpin`"
)]
pub trait ResponseBody: Body<Data = Bytes, Error: Into<BoxError> + 'static> + Unpin {}

impl<B> ResponseBody for B where B: Body<Data = Bytes, Error: Into<BoxError> + 'static> + Unpin {}
