//! Failover alone, around fake providers. Gates are worked by hand, in place of other layers.

mod addressing;
mod affinity;
mod balancing;
mod hedging;
mod moving_on;
mod readiness;
mod resending;
mod rewriting;
mod settings;
mod waiting;

use std::time::Duration;

use backstop_core::{Error, ErrorKind, Gate, Ledger, Reason, Route, Stop, served_by};
use backstop_failover::{Endpoint, Failover, FailoverConfig, FailoverLayer, Rewrite};
use backstop_test::{Fake, Hosts, Reply, read_body};
use bytes::Bytes;
use http::Response;
use http_body_util::Full;
use tokio::time::{Instant, sleep};
use tower::{Layer, ServiceExt};

type Request = http::Request<Full<Bytes>>;

const SECOND: Duration = Duration::from_secs(1);
const MILLI: Duration = Duration::from_millis(1);

/// `N` endpoints behind one failover, with a fake for each.
struct Rig<const N: usize> {
    fakes: [Fake; N],
    gates: [Gate; N],
    service: Failover<Rewrite<Hosts>>,
}

impl<const N: usize> Rig<N> {
    /// Endpoints named `a`, `b` and so on.
    fn new(config: FailoverConfig) -> Self {
        Self::of(config, std::array::from_fn(|index| at(&"abcdefgh"[index..=index])))
    }

    fn of(config: FailoverConfig, endpoints: [Endpoint; N]) -> Self {
        let fakes = endpoints.each_ref().map(|endpoint| Fake::new(endpoint.name()));
        let gates = endpoints.each_ref().map(|endpoint| endpoint.gate().clone());
        let service = config.build(endpoints).unwrap().layer(Hosts::new(&fakes));
        Self { fakes, gates, service }
    }

    /// Reads the whole response.
    fn send(
        &self,
        request: Request,
    ) -> impl Future<Output = Result<Response<Bytes>, Error>> + use<N> {
        let response = self.service.clone().oneshot(request);
        async move {
            let (head, body) = response.await?.into_parts();
            Ok(Response::from_parts(head, read_body(body).await.bytes))
        }
    }

    /// The endpoint that gave a good answer.
    async fn served(&self, request: Request) -> String {
        let response = self.send(request).await.unwrap();
        assert_eq!(response.status(), 200);
        served_by(&response).unwrap().to_owned()
    }

    fn counts(&self) -> [usize; N] {
        self.fakes.each_ref().map(Fake::count)
    }
}

fn defaults() -> FailoverConfig {
    FailoverLayer::builder()
}

fn at(name: &str) -> Endpoint {
    Endpoint::new(name, format!("http://{name}"))
}

fn get(uri: &str) -> Request {
    http::Request::get(uri).body(Full::default()).unwrap()
}

fn post(body: impl Into<Bytes>) -> Request {
    http::Request::post("/").body(Full::new(body.into())).unwrap()
}

fn with(mut request: Request, extension: impl Clone + Send + Sync + 'static) -> Request {
    request.extensions_mut().insert(extension);
    request
}

fn with_header(mut request: Request, name: &'static str, value: &str) -> Request {
    request.headers_mut().append(name, value.parse().unwrap());
    request
}

fn stop(result: &Result<Response<Bytes>, Error>) -> Option<Stop> {
    Ledger::of(result.as_ref())?.stop()
}
