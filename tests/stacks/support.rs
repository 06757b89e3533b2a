use std::time::Duration;

use backstop::{Body, Endpoint, Error, Stack, StackBuilder};
use backstop_test::{Fake, Hosts, read_body};
use bytes::Bytes;
use http::{Request, Response};
use http_body_util::Full;

pub(crate) type Outcome = Result<Response<Body>, Error>;

pub(crate) fn secs(count: f64) -> Duration {
    Duration::from_secs_f64(count)
}

/// Two providers in memory: `a` is preferred.
pub(crate) struct Pair {
    pub(crate) a: Fake,
    pub(crate) b: Fake,
}

impl Pair {
    pub(crate) fn new() -> Self {
        Self { a: Fake::new("a"), b: Fake::new("b") }
    }

    pub(crate) fn hosts(&self) -> Hosts {
        Hosts::new([&self.a, &self.b])
    }

    pub(crate) fn builder() -> StackBuilder<Full<Bytes>> {
        Stack::builder().endpoint(endpoint("a")).endpoint(endpoint("b"))
    }

    pub(crate) fn stack(&self) -> Stack {
        Self::builder().build(self.hosts()).unwrap()
    }
}

pub(crate) fn endpoint(name: &str) -> Endpoint {
    Endpoint::new(name, format!("http://{name}")).bearer(format!("key-{name}"))
}

pub(crate) fn get() -> Request<Full<Bytes>> {
    Request::get("/things").body(Full::default()).unwrap()
}

pub(crate) fn post() -> Request<Full<Bytes>> {
    Request::post("/things").body(Full::from("{}")).unwrap()
}

/// Reads a response that must be a whole success, and returns who gave it.
pub(crate) async fn served(outcome: impl Future<Output = Outcome>) -> String {
    let response = outcome.await.unwrap();
    assert!(response.status().is_success(), "{response:?}");
    let name = backstop::served_by(&response).unwrap_or_default().to_owned();
    assert!(read_body(response).await.error.is_none());
    name
}
