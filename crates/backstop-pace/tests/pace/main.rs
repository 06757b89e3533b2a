//! How the pace layer behaves alone.

mod cooldown;
mod learned;
mod queue;
mod slow_start;
mod told;

use std::time::Duration;

use backstop_core::{
    Class, Error, ErrorKind, Partition, RequestContext, Verdict, Weight, context::Placement,
};
use backstop_pace::{PaceConfig, PaceLayer};
use backstop_test::{Fake, FakeBody, Reply};
use http::{Request, Response, request::Builder};
use tokio::{task::JoinHandle, time::sleep};
use tower::{Layer, Service, ServiceExt, service_fn};

type Outcome = Result<Response<FakeBody>, Error>;

const fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

fn config() -> PaceConfig {
    PaceLayer::builder()
}

fn get() -> Builder {
    Request::get("http://a/")
}

fn weighing(weight: u64) -> Builder {
    get().extension(Weight(weight))
}

fn empty(request: Builder) -> Request<String> {
    request.body(String::new()).unwrap()
}

/// A pace layer around a fake that answers as the request's `Reply` extension says.
struct Rig {
    layer: PaceLayer,
    fake: Fake,
}

impl Rig {
    fn new(config: PaceConfig) -> Self {
        Self::of(config.build().unwrap())
    }

    fn of(layer: PaceLayer) -> Self {
        let fake =
            Fake::new("a").script(|call| call.extensions.get().cloned().unwrap_or_else(Reply::ok));
        Self { layer, fake }
    }

    /// Calls the layer now; the reply comes when the future is awaited.
    fn send(&self, request: Builder) -> impl Future<Output = Outcome> + use<> {
        self.layer.layer(self.fake.clone()).call(empty(request))
    }

    /// Has the layer see this reply.
    async fn hear(&self, reply: Reply) {
        self.send(get().extension(reply)).await.unwrap();
    }

    fn spawn(&self, count: usize, request: impl Fn() -> Builder) -> Vec<JoinHandle<Outcome>> {
        (0..count).map(|_| tokio::spawn(self.send(request()))).collect()
    }

    /// Sends requests together, and returns how many milliseconds later each reached the server.
    /// They get no response, and so teach nothing. Refused ones are left out.
    async fn burst(&self, count: usize, request: impl Fn() -> Builder) -> Vec<u64> {
        let start = tokio::time::Instant::now();
        let timed = service_fn(move |_: Request<String>| {
            let waited = Waited(start.elapsed().as_millis() as u64);
            async move { Err::<Response<FakeBody>, _>(waited) }
        });
        let mut client = self.layer.layer(timed);
        let calls: Vec<_> =
            (0..count).map(|_| tokio::spawn(client.call(empty(request())))).collect();
        let mut times = Vec::new();
        for call in calls {
            let error = call.await.unwrap().unwrap_err();
            let waited = std::error::Error::source(&error).and_then(|source| source.downcast_ref());
            times.extend(waited.map(|&Waited(millis)| millis));
        }
        times
    }

    /// What a request is told under failover, which waits elsewhere: `None` if it is let through,
    /// or else why not and for how many milliseconds. It is never answered.
    fn hold(&self, request: Builder) -> Option<(ErrorKind, u64)> {
        let mut context = RequestContext::default();
        context.placement = Some(Placement::default());
        let mut call = Box::pin(self.send(request.extension(Reply::hang()).extension(context)));
        let mut cx = std::task::Context::from_waker(std::task::Waker::noop());
        let std::task::Poll::Ready(outcome) = call.as_mut().poll(&mut cx) else {
            return None;
        };
        let error = outcome.unwrap_err();
        assert_eq!(error.verdict().class(), Class::Throttled);
        Some((error.kind(), (error.retry_after().unwrap().as_secs_f64() * 1e3).round() as u64))
    }

    /// How many such requests are let through at once, up to 2000.
    fn allowance(&self, request: impl Fn() -> Builder) -> usize {
        let mut count = 0;
        while count < 2000 && self.hold(request()).is_none() {
            count += 1;
        }
        count
    }

    /// Sends a request that an inner layer ends with this error.
    async fn end_in(&self, request: Builder, error: fn() -> Error) {
        let inner = service_fn(move |_| async move { Outcome::Err(error()) });
        let got = self.layer.layer(inner).oneshot(empty(request)).await.unwrap_err();
        assert_eq!(got.kind(), error().kind());
    }
}

#[derive(Debug)]
struct Waited(u64);

impl std::fmt::Display for Waited {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "sent after {} ms", self.0)
    }
}

impl std::error::Error for Waited {}

fn circuit_open() -> Error {
    Error::new(ErrorKind::CircuitOpen, Class::Throttled)
}

const fn cooling(millis: u64) -> Option<(ErrorKind, u64)> {
    Some((ErrorKind::CoolingDown, millis))
}

const fn limited(millis: u64) -> Option<(ErrorKind, u64)> {
    Some((ErrorKind::RateLimited, millis))
}

#[test]
fn nonsense_is_rejected_by_name() {
    let cases = [
        (config().requests_per_minute(Some(0)), "requests_per_minute"),
        (config().tokens_per_minute(Some(0)), "tokens_per_minute"),
        (config().max_cooldown(ms(0)), "max_cooldown"),
    ];
    for (config, name) in cases {
        assert_eq!(config.build().unwrap_err().setting(), name);
    }
}
