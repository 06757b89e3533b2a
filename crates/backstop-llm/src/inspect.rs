use std::{
    fmt,
    pin::Pin,
    task::{Context, Poll, Waker, ready},
};

use backstop_core::{BoxError, Error, body::BytesBuilder, service::Call};
use bytes::Bytes;
use http::{HeaderMap, Request, header};
use http_body::Body;
use pin_project_lite::pin_project;
use tower_layer::Layer;
use tower_service::Service;

use crate::{api::Purpose, operation::Operation, request::Analysis};

/// Reads each request once, and marks it for the layers below. Put it on top of the stack.
///
/// It adds [`CallKind`](backstop_core::CallKind), [`Weight`](backstop_core::Weight),
/// [`Partition`](backstop_core::Partition) and, to inference that has no effects,
/// [`Replayable`](backstop_core::Replayable). An inference request is refused if its body is not a
/// JSON object, is compressed or is over 256 MiB. Uploads and unknown paths pass unread.
///
/// What it learns includes offsets into the body, so no layer between it and
/// [`AdaptLayer`](crate::AdaptLayer) may change the body.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct InspectLayer;

impl<S> Layer<S> for InspectLayer {
    type Service = Inspect<S>;

    fn layer(&self, inner: S) -> Self::Service {
        Inspect { inner }
    }
}

/// The service that [`InspectLayer`] makes.
#[derive(Clone, Debug)]
pub struct Inspect<S> {
    inner: S,
}

impl<S, B> Service<Request<B>> for Inspect<S>
where
    S: Service<Request<B>, Error: Into<BoxError> + 'static> + Clone,
    B: Body<Data = Bytes, Error: Into<BoxError>> + From<Bytes> + Unpin,
{
    type Response = S::Response;
    type Error = Error;
    type Future = InspectFuture<S, B>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Error>> {
        self.inner.poll_ready(cx).map_err(Error::wrap)
    }

    fn call(&mut self, request: Request<B>) -> Self::Future {
        let mut reading =
            Reading { operation: Operation::of(&request), request, read: BytesBuilder::default() };
        // Most bodies are in memory already, and then nothing is cloned or boxed.
        let call = match reading.poll_inspect(&mut Context::from_waker(Waker::noop())) {
            Poll::Ready(Ok(())) => Call::Made { future: self.inner.call(reading.request) },
            Poll::Ready(Err(error)) => Call::refused(error),
            Poll::Pending => {
                // What the inner service has reserved is not held while a slow body comes.
                self.inner = self.inner.clone();
                let reading = Some(Box::new((self.inner.clone(), reading)));
                return InspectFuture { reading, call: None };
            }
        };
        InspectFuture { reading: None, call: Some(call) }
    }
}

struct Reading<B> {
    request: Request<B>,
    operation: Operation,
    read: BytesBuilder,
}

impl<B> Reading<B>
where
    B: Body<Data = Bytes, Error: Into<BoxError>> + From<Bytes> + Unpin,
{
    fn poll_inspect(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Error>> {
        let (operation, headers) = (self.operation, self.request.headers());
        // Unread, it could be given neither its endpoint's model nor its route.
        if operation.is_inference() && is_encoded(headers) {
            return Poll::Ready(Err(Error::bad_request("its body must not be compressed")));
        }
        let is_json = operation.is_inference()
            || (operation.purpose == Purpose::Objects && declares_json(headers));
        let body = match is_json && !is_encoded(headers) {
            true => {
                Some(ready!(self.read.poll_request_body(Pin::new(self.request.body_mut()), cx))?)
            }
            false => None,
        };
        let mut analysis = Analysis::of_head(&self.request, operation);
        if let Some(mut body) = body {
            if let Some(rest) = body.strip_prefix("\u{feff}".as_bytes()) {
                body = body.slice_ref(rest);
                self.request.headers_mut().remove(header::CONTENT_LENGTH);
            }
            analysis
                .read(&body)
                .or_else(|error| if operation.is_inference() { Err(error) } else { Ok(()) })?;
            *self.request.body_mut() = B::from(body);
        }
        analysis.attach(self.request.extensions_mut());
        Poll::Ready(Ok(()))
    }
}

pub(crate) fn declares_json(headers: &HeaderMap) -> bool {
    let content_type = headers.get(header::CONTENT_TYPE).map_or(&[][..], |value| value.as_bytes());
    content_type.windows(4).any(|word| word.eq_ignore_ascii_case(b"json"))
}

fn is_encoded(headers: &HeaderMap) -> bool {
    let coding = headers.get(header::CONTENT_ENCODING).map_or(&[][..], |value| value.as_bytes());
    !coding.is_empty() && !coding.eq_ignore_ascii_case(b"identity")
}

pin_project! {
    /// The future of [`Inspect`].
    pub struct InspectFuture<S, B>
    where
        S: Service<Request<B>>,
    {
        reading: Option<Box<(S, Reading<B>)>>,
        #[pin]
        call: Option<Call<S, Request<B>>>,
    }
}

impl<S, B> Future for InspectFuture<S, B>
where
    S: Service<Request<B>, Error: Into<BoxError> + 'static>,
    B: Body<Data = Bytes, Error: Into<BoxError>> + From<Bytes> + Unpin,
{
    type Output = Result<S::Response, Error>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let mut this = self.project();
        if let Some(pending) = this.reading {
            ready!(pending.1.poll_inspect(cx))?;
        }
        if let Some((service, reading)) = this.reading.take().map(|pending| *pending) {
            this.call.set(Some(Call::when_ready(service, reading.request)));
        }
        this.call.as_pin_mut().expect("the call follows the reading").poll(cx)
    }
}

impl<S: Service<Request<B>>, B> fmt::Debug for InspectFuture<S, B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("InspectFuture").finish_non_exhaustive()
    }
}
