//! Lets a reqwest client stand under the layers.

use std::task::{Context, Poll};

use backstop_core::{BoxError, Class, Error, ErrorKind};
use bytes::Bytes;
use http::{Request, Response};
use http_body_util::BodyExt;
use reqwest::{ClientBuilder, redirect, retry};
use tower::Service;

use crate::{Body, BoxFuture};

/// A reqwest client as a `Service` of `http` requests. Its errors show no URL.
///
/// ```no_run
/// # fn main() -> Result<(), Box<dyn std::error::Error>> {
/// let http = backstop::Reqwest::new(reqwest::Client::builder().user_agent("my-app"))?;
/// let client: backstop::Stack = backstop::Stack::builder().build(http)?;
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct Reqwest(reqwest::Client);

impl Reqwest {
    /// Builds the client, with its redirects and its own retries turned off.
    ///
    /// A redirect would carry `x-api-key` to another origin, and could report a `POST` that was
    /// processed as a failure to connect. That is why this takes a builder and not a client.
    pub fn new(builder: ClientBuilder) -> reqwest::Result<Self> {
        builder.redirect(redirect::Policy::none()).retry(retry::never()).build().map(Self)
    }
}

impl<B> Service<Request<B>> for Reqwest
where
    B: http_body::Body<Data = Bytes, Error: Into<BoxError> + 'static> + Send + 'static,
{
    type Response = Response<Body>;
    type Error = Error;
    type Future = BoxFuture;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Error>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<B>) -> BoxFuture {
        let request = request.map(|body| {
            reqwest::Body::wrap(Body::new(
                body.map_err(|error| Error::bad_request("its body failed").with_source(error)),
            ))
        });
        let sending = request.try_into().map(|request| self.0.execute(request));
        Box::pin(async move {
            let response = Response::from(sending.map_err(judge)?.await.map_err(judge)?);
            Ok(response.map(|body| Body::new(body.map_err(reqwest::Error::without_url))))
        })
    }
}

/// The URL is dropped, since its query may hold a key.
fn judge(error: reqwest::Error) -> Error {
    let error = error.without_url();
    if error.is_builder() {
        Error::bad_request("reqwest rejected its URI").with_source(error)
    } else if error.is_timeout() && !error.is_connect() {
        Error::new(ErrorKind::AttemptTimeout, Class::Transient).with_source(error)
    } else {
        Error::wrap(error)
    }
}

/// reqwest's own `Debug` shows its default headers and proxies.
impl std::fmt::Debug for Reqwest {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Reqwest").finish_non_exhaustive()
    }
}
