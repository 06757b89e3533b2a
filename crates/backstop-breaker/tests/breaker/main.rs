//! How the circuit breaker behaves alone.

mod blame;
mod control;
mod opening;
mod pauses;
mod readiness;
mod trials;

use std::time::Duration;

use backstop_breaker::{BreakerBody, BreakerConfig, BreakerLayer, CircuitHandle, CircuitStats};
use backstop_core::{
    CircuitState::{self, Closed, HalfOpen, Open},
    Class, Error, ErrorKind, Gate, Verdict,
};
use backstop_test::{End, Fake, FakeBody, Reply, read_body};
use http::{Request, Response, Uri};
use tokio::time::sleep;
use tower::{Layer, Service, ServiceExt, service_fn};

const fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

fn config() -> BreakerConfig {
    BreakerLayer::builder()
}

fn get(uri: &str) -> Request<String> {
    Request::get(uri).body(String::new()).unwrap()
}

/// A fake that answers as the request's `Reply` extension says.
fn obedient() -> Fake {
    Fake::new("a").script(|call| call.extensions.get().cloned().unwrap_or_else(Reply::ok))
}

fn asking_for(reply: Reply) -> Request<String> {
    Request::get("http://a/").extension(reply).body(String::new()).unwrap()
}

/// A good head and a first chunk, and then `end`.
fn stream(end: End) -> Reply {
    Reply::raw(200, [(ms(0), "one"), (ms(0), "two")], end)
}

type Outcome = Result<Response<BreakerBody<FakeBody>>, Error>;

/// A breaker in front of one origin.
struct Rig {
    layer: BreakerLayer,
    fake: Fake,
    circuit: CircuitHandle,
}

impl Rig {
    fn new(config: BreakerConfig) -> Self {
        Self::of(config.build().unwrap())
    }

    /// As inside failover, where another endpoint may be usable.
    fn bound(config: BreakerConfig) -> Self {
        Self::of(config.build().unwrap().gates(Gate::new("a")))
    }

    fn of(layer: BreakerLayer) -> Self {
        let circuit = layer.handle().circuit(&Uri::from_static("http://a/"));
        Self { layer, fake: obedient(), circuit }
    }

    fn send(&self, request: Request<String>) -> impl Future<Output = Outcome> + use<> {
        let mut client = self.layer.layer(self.fake.clone());
        let mut cx = std::task::Context::from_waker(std::task::Waker::noop());
        assert!(Service::<Request<String>>::poll_ready(&mut client, &mut cx).is_ready());
        client.call(request)
    }

    /// Asks the breaker now; the reply comes when the future is awaited.
    fn start(&self, reply: Reply) -> impl Future<Output = Outcome> + use<> {
        self.send(asking_for(reply))
    }

    async fn run(&self, reply: Reply, times: usize) {
        for _ in 0..times {
            if let Ok(response) = self.start(reply.clone()).await {
                read_body(response).await;
            }
        }
    }

    async fn fail(&self, times: usize) {
        self.run(Reply::status(503), times).await;
    }

    async fn succeed(&self, times: usize) {
        self.run(Reply::ok(), times).await;
    }

    /// Sends a call that an inner layer ends with this error.
    async fn end_in(&self, kind: ErrorKind, verdict: impl Into<Verdict>) {
        let verdict = verdict.into();
        let inner = service_fn(move |_: Request<String>| async move {
            Err::<Response<FakeBody>, _>(Error::new(kind, verdict))
        });
        let client = self.layer.layer(inner);
        assert_eq!(client.oneshot(get("http://a/")).await.unwrap_err().kind(), kind);
    }

    async fn bad_key(&self) {
        self.end_in(ErrorKind::Rejected, Verdict::bad_account().with_class(Class::Unusable)).await;
    }

    /// The verdict with which the next call is refused.
    async fn refusal(&self) -> Verdict {
        let error = self.start(Reply::ok()).await.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::CircuitOpen);
        error.verdict()
    }

    /// Sits out the pause that a refusal names, and returns it in milliseconds.
    async fn wait(&self) -> u128 {
        let wait = self.refusal().await.wait().unwrap();
        sleep(wait).await;
        wait.as_millis()
    }

    async fn half_open(self) -> Self {
        self.fail(10).await;
        self.wait().await;
        assert_eq!(self.state(), HalfOpen);
        self
    }

    fn stats(&self) -> CircuitStats {
        self.circuit.stats()
    }

    fn state(&self) -> CircuitState {
        self.stats().state
    }
}
