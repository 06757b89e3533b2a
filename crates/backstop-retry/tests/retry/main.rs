//! How the retry layer behaves alone.

mod backoff;
mod bodies;
mod budget;
mod hints;
mod outcomes;
mod resending;
mod settings;

use std::time::Duration;

use backstop_core::{Error, Ledger, Stop, body::ReadAhead};
use backstop_retry::{RetryConfig, RetryLayer};
use backstop_test::{Fake, FakeBody, Reply};
use bytes::Bytes;
use http::{Request, Response};
use http_body_util::Full;
use tower::{Layer, ServiceExt};

type Outcome = Result<Response<ReadAhead<FakeBody>>, Error>;

const fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

fn request(method: &str) -> Request<Full<Bytes>> {
    Request::builder().method(method).uri("http://a/things").body("payload".into()).unwrap()
}

fn with<T: Clone + Send + Sync + 'static>(method: &str, extension: T) -> Request<Full<Bytes>> {
    let mut request = request(method);
    request.extensions_mut().insert(extension);
    request
}

/// The defaults, with no jitter on the backoff.
fn exact() -> RetryConfig {
    RetryLayer::builder().jitter(0.0)
}

fn fails_once(reply: Reply) -> Fake {
    Fake::new("a").sequence([reply], Reply::ok())
}

fn always(reply: Reply) -> Fake {
    Fake::new("a").always(reply)
}

async fn send(config: RetryConfig, fake: &Fake, request: Request<Full<Bytes>>) -> Outcome {
    config.build().unwrap().layer(fake.clone()).oneshot(request).await
}

/// The time between each call and the next.
fn gaps(fake: &Fake) -> Vec<Duration> {
    fake.calls().windows(2).map(|pair| pair[1].at - pair[0].at).collect()
}

fn stop<B>(outcome: &Result<Response<B>, Error>) -> Option<Stop> {
    Ledger::of(outcome.as_ref())?.stop()
}
