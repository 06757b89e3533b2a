//! Steady traffic through a preset, and who served it.

use std::ops::Range;

use backstop::{
    BoxClient, StackHandle,
    health::{AlertConfig, Monitor},
    llm::{Client, ClientBuilder, Probe, Provider},
};
use backstop_test::{Call, Reply, post_json, read_body};
use bytes::Bytes;
use fastrand::Rng;
use http::Request;
use http_body_util::Full;
use serde_json::json;
use tokio::{
    task::JoinSet,
    time::{Instant, sleep_until, timeout},
};

use crate::support::{Pair, secs};

pub(crate) fn llm(names: &[&str]) -> ClientBuilder {
    let provider =
        |name| Provider::openai(format!("http://{name}/v1")).name(name).probe(Probe::Off);
    names.iter().copied().map(provider).fold(Client::builder(), ClientBuilder::endpoint)
}

pub(crate) fn both(pair: &Pair) -> Client {
    llm(&["a", "b"]).build_with(pair.hosts()).unwrap()
}

pub(crate) fn chat(model: &str, is_stream: bool) -> Request<Full<Bytes>> {
    post_json("/v1/chat/completions", json!({ "model": model, "stream": is_stream }))
}

pub(crate) fn is_for(call: &Call, model: &str) -> bool {
    call.json()["model"] == model
}

pub(crate) fn answer_in(call: &Call, seconds: Range<f64>) -> Reply {
    let share = Rng::with_seed(call.index as u64).f64();
    Reply::ok().delay(secs(seconds.start + share * (seconds.end - seconds.start)))
}

pub(crate) fn monitor(handle: &StackHandle) -> Monitor {
    Monitor::start(handle.health(), AlertConfig::default()).unwrap()
}

/// Requests at a steady rate, whose callers wait for `patience`.
#[derive(Clone, Copy)]
pub(crate) struct Traffic {
    pub(crate) count: usize,
    per_second: f64,
    patience: f64,
}

impl Traffic {
    pub(crate) fn new(count: usize, per_second: f64) -> Self {
        Self { count, per_second, patience: 1000.0 }
    }

    pub(crate) fn leaving_after(self, patience: f64) -> Self {
        Self { patience, ..self }
    }

    /// Who gave each request its whole answer.
    pub(crate) async fn send(
        self,
        client: BoxClient,
        request: impl Fn(usize) -> Request<Full<Bytes>>,
    ) -> Servers {
        let (start, mut requests) = (Instant::now(), JoinSet::new());
        for index in 0..self.count {
            sleep_until(start + secs(index as f64 / self.per_second)).await;
            let response = client.send(request(index));
            let answer = timeout(secs(self.patience), async {
                let response = response.await.ok().filter(|response| response.status() == 200)?;
                let name = backstop::served_by(&response)?.to_owned();
                read_body(response).await.error.is_none().then_some(name)
            });
            requests.spawn(async move { (index, answer.await.ok().flatten()) });
        }
        let mut servers = requests.join_all().await;
        servers.sort();
        Servers(servers.into_iter().map(|(_, name)| name).collect())
    }

    pub(crate) async fn chat(self, client: &Client, model: &str, is_stream: bool) -> Servers {
        self.send(BoxClient::new(client.clone()), |_| chat(model, is_stream)).await
    }
}

pub(crate) struct Servers(Vec<Option<String>>);

impl Servers {
    pub(crate) fn by(&self, name: &str) -> usize {
        self.0.iter().filter(|server| server.as_deref() == Some(name)).count()
    }

    pub(crate) fn lost(&self) -> usize {
        self.0.iter().filter(|server| server.is_none()).count()
    }

    pub(crate) fn after(&self, first: usize) -> Self {
        Self(self.0[first..].to_vec())
    }
}
