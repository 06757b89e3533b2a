//! Random arrivals at endpoints that have a capacity, and what their callers got.

use std::{
    ops::Range,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
};

use backstop::{BoxClient, llm::ClientBuilder};
use backstop_test::{End, Fake, Reply, Work, Workers, post_json, read_body};
use bytes::Bytes;
use fastrand::Rng;
use http::Request;
use http_body_util::Full;
use serde_json::json;
use tokio::{
    task::JoinSet,
    time::{Instant, sleep_until},
};
use tower::{Service, service_fn};

use crate::support::secs;

const DELTA: &str = "data: {\"choices\":[{\"delta\":{\"content\":\"Hi\"}}]}\n\n";
const FINISH: &str = "data: {\"choices\":[{\"delta\":{},\"finish_reason\":\"stop\"}]}\n\n";

/// Answers at once, and ends a stream when the rest of its work is done.
pub(crate) fn fake() -> Fake {
    Fake::new("any").log_limit(0).script(|call| match call.extensions.get::<Work>() {
        Some(work) if !work.rest.is_zero() => {
            Reply::raw(200, [(secs(0.0), DELTA), (work.rest, FINISH)], End::Clean)
                .header("content-type", "text/event-stream")
        }
        _ => Reply::ok(),
    })
}

pub(crate) fn slots(count: usize) -> Workers {
    Workers::queueing(&fake(), count)
}

pub(crate) fn cloud() -> Workers {
    slots(usize::MAX)
}

/// One kind of request.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Kind {
    pub(crate) model: &'static str,
    pub(crate) max_tokens: Option<u32>,
    pub(crate) mean: f64,
    /// The standard deviation of the logarithm of its length.
    pub(crate) sigma: f64,
    pub(crate) is_stream: bool,
}

impl Kind {
    pub(crate) fn taking(mean: f64) -> Self {
        Self { model: "m", max_tokens: None, mean, sigma: 0.0, is_stream: false }
    }

    fn request(self, rng: &mut Rng) -> Request<Full<Bytes>> {
        let Self { model, max_tokens, mean, sigma, is_stream } = self;
        let normal = (0..12).map(|_| rng.f64()).sum::<f64>() - 6.0;
        let length = mean * (sigma * normal - sigma * sigma / 2.0).exp();
        let first = if is_stream { length / 20.0 } else { length };
        let body = json!({ "model": model, "max_tokens": max_tokens, "stream": is_stream });
        let mut request = post_json("/v1/chat/completions", body);
        request.extensions_mut().insert(Work { first: secs(first), rest: secs(length - first) });
        request
    }
}

/// Streams of arrivals that run side by side.
#[derive(Clone, Default)]
pub(crate) struct Load(Vec<(Kind, f64, Range<f64>)>);

impl Load {
    pub(crate) fn and(mut self, kind: Kind, per_second: f64, during: Range<f64>) -> Self {
        self.0.push((kind, per_second, during));
        self
    }

    /// Plays it through a client whose endpoints are named `a`, `b` and `c`.
    pub(crate) async fn play(&self, client: ClientBuilder, servers: &[Workers]) -> Results {
        let (servers, calls) = (servers.to_vec(), Arc::new(AtomicUsize::new(0)));
        let counter = calls.clone();
        let hosts = service_fn(move |request: Request<Full<Bytes>>| {
            counter.fetch_add(1, Relaxed);
            let index = request.uri().host().unwrap().as_bytes()[0] - b'a';
            servers[usize::from(index)].clone().call(request)
        });
        let results = self.send(BoxClient::new(client.build_with(hosts).unwrap())).await;
        Results { calls: calls.load(Relaxed), ..results }
    }

    pub(crate) async fn send(&self, client: BoxClient) -> Results {
        fastrand::seed(0);
        let (mut rng, mut arrivals) = (Rng::with_seed(1), Vec::new());
        for (kind, per_second, during) in &self.0 {
            let mut at = during.start;
            while at < during.end {
                arrivals.push((at, *kind, kind.request(&mut rng)));
                at -= (1.0 - rng.f64()).ln() / per_second;
            }
        }
        arrivals.sort_by(|a, b| a.0.total_cmp(&b.0));
        let (start, mut requests) = (Instant::now(), JoinSet::new());
        for (at, kind, request) in arrivals {
            sleep_until(start + secs(at)).await;
            let (response, sent) = (client.send(request), Instant::now());
            requests.spawn(async move {
                let response = response.await.ok().filter(|response| response.status() == 200);
                let waited = sent.elapsed().as_secs_f64();
                let Some(response) = response else {
                    return Outcome { kind, server: None, waited };
                };
                let name = backstop::served_by(&response).unwrap_or("a").to_owned();
                let server = read_body(response).await.error.is_none().then_some(name);
                Outcome { kind, server, waited }
            });
        }
        Results { outcomes: requests.join_all().await, calls: 0 }
    }
}

#[derive(Clone)]
struct Outcome {
    kind: Kind,
    server: Option<String>,
    /// Until its first output.
    waited: f64,
}

pub(crate) struct Results {
    outcomes: Vec<Outcome>,
    calls: usize,
}

impl Results {
    pub(crate) fn of(&self, model: &str) -> Self {
        let outcomes = self.outcomes.iter().filter(|outcome| outcome.kind.model == model);
        Self { outcomes: outcomes.cloned().collect(), calls: 0 }
    }

    pub(crate) fn lost(&self) -> usize {
        self.outcomes.iter().filter(|outcome| outcome.server.is_none()).count()
    }

    pub(crate) fn share_of(&self, name: &str) -> f64 {
        let served = self.outcomes.iter().filter(|outcome| outcome.server.as_deref() == Some(name));
        served.count() as f64 / self.outcomes.len() as f64
    }

    pub(crate) fn calls_per_request(&self) -> f64 {
        self.calls as f64 / self.outcomes.len() as f64
    }

    /// A percentile of the waits of those who were served.
    pub(crate) fn wait(&self, percentile: usize) -> f64 {
        let served = self.outcomes.iter().filter(|outcome| outcome.server.is_some());
        let mut waits: Vec<_> = served.map(|outcome| outcome.waited).collect();
        waits.sort_by(f64::total_cmp);
        waits[(waits.len() - 1) * percentile / 100]
    }
}

impl std::fmt::Debug for Results {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(
            f,
            "{} of {} lost, {:.2} by a, {:.2} calls each, waits of {:.2}, {:.2} and {:.2} s",
            self.lost(),
            self.outcomes.len(),
            self.share_of("a"),
            self.calls_per_request(),
            self.wait(50),
            self.wait(90),
            self.wait(99),
        )
    }
}
