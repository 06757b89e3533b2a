//! Draws a stack: any subset of the layers, in the documented order.

use std::time::Duration;

use backstop::{
    BoxClient, BreakerLayer, CallKind, DeadlineLayer, Endpoint, FailoverLayer, Gate, HealthLayer,
    PaceLayer, RetryLayer, TimeoutLayer, ValidateLayer,
    breaker::BreakerHandle,
    failover::{Balance, RewriteLayer},
    health::HealthHandle,
    validate::{Flaw, Signal},
};
use fastrand::Rng;
use http::Request;
use tower::{Layer, buffer::BufferLayer, limit::ConcurrencyLimitLayer};

use crate::providers::{NAMES, Providers, key_of};

const ATTEMPT: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Plumbing {
    None,
    Buffer,
    Limit,
}

#[derive(Clone, Debug)]
pub(crate) struct Shape {
    /// With 0 there is no failover.
    pub(crate) endpoints: usize,
    pub(crate) deadline: Option<Duration>,
    pub(crate) attempts: Option<u32>,
    pub(crate) balance: Option<Balance>,
    pub(crate) plumbing: Plumbing,
    pub(crate) pace: bool,
    retry: bool,
    inner_retry: bool,
    hedge: bool,
    breaker: Option<u32>,
    health: bool,
    probe: bool,
}

/// Each endpoint's handles.
#[derive(Default)]
pub(crate) struct Watch {
    pub(crate) breakers: Vec<BreakerHandle>,
    pub(crate) health: Vec<HealthHandle>,
}

impl Shape {
    pub(crate) fn draw(rng: &mut Rng) -> Self {
        let retry = rng.f32() < 0.8;
        Self {
            endpoints: rng.usize(0..=NAMES.len()),
            deadline: rng
                .choice([None, Some(3), Some(10), Some(30)])
                .unwrap()
                .map(Duration::from_secs),
            attempts: (retry && rng.bool()).then(|| rng.u32(1..7)),
            balance: rng
                .choice([None, None, Some(Balance::RoundRobin), Some(Balance::LeastLoaded)])
                .unwrap(),
            plumbing: rng
                .choice([Plumbing::None, Plumbing::None, Plumbing::Buffer, Plumbing::Limit])
                .unwrap(),
            pace: rng.f32() < 0.7,
            retry,
            inner_retry: rng.f32() < 0.1,
            hedge: rng.f32() < 0.3,
            breaker: (rng.f32() < 0.8).then(|| rng.choice([1, 3, 10]).unwrap()),
            health: rng.f32() < 0.7,
            probe: rng.f32() < 0.1,
        }
    }

    pub(crate) fn build(&self, providers: &Providers) -> (BoxClient, Watch) {
        let mut watch = Watch::default();
        let mut client = if self.endpoints == 0 {
            self.around_endpoint(providers, &Gate::new(NAMES[0]), None, &mut watch)
        } else {
            let endpoint = |name: &&str| {
                Endpoint::new(*name, format!("http://{name}/v1"))
                    .strip_prefix("/v1")
                    .bearer(key_of(name))
                    .credential_parameter("key")
            };
            let failover =
                FailoverLayer::builder().balance(self.balance).hedge(self.hedge).alias("http://a");
            let failover = failover.build(NAMES[..self.endpoints].iter().map(endpoint)).unwrap();
            BoxClient::new(failover.services(|endpoint, rewrite| {
                self.around_endpoint(providers, endpoint.gate(), Some(rewrite), &mut watch)
            }))
        };
        if self.retry {
            client = BoxClient::new(
                RetryLayer::builder().attempts(self.attempts).build().unwrap().layer(client),
            );
        }
        if let Some(limit) = self.deadline {
            client = BoxClient::new(DeadlineLayer::new(limit).unwrap().layer(client));
        }
        (client, watch)
    }

    fn around_endpoint(
        &self,
        providers: &Providers,
        gate: &Gate,
        rewrite: Option<RewriteLayer>,
        watch: &mut Watch,
    ) -> BoxClient {
        // A run is too short to learn this, and without it nothing would be overdue or hedged.
        gate.set_patience(CallKind::Whole, Duration::from_millis(400));
        let timeouts =
            TimeoutLayer::builder().attempt(Some(ATTEMPT)).idle(Some(ATTEMPT)).build().unwrap();
        let mut client = BoxClient::new((timeouts, validator()).layer(providers.hosts()));
        client = match self.plumbing {
            Plumbing::None => client,
            Plumbing::Buffer => BoxClient::new(BufferLayer::new(2).layer(client)),
            Plumbing::Limit => BoxClient::new(ConcurrencyLimitLayer::new(3).layer(client)),
        };
        if let Some(rewrite) = rewrite {
            client = BoxClient::new(rewrite.layer(client));
        }
        if self.health {
            let health = HealthLayer::default().gates(gate);
            if self.probe {
                let uri = format!("http://{}/v1/models", gate.name());
                health.probe(client.clone(), move || {
                    Request::get(&uri).body(Default::default()).unwrap()
                });
            }
            watch.health.push(health.handle());
            client = BoxClient::new(health.layer(client));
        }
        if let Some(threshold) = self.breaker {
            let breaker =
                BreakerLayer::builder().failure_threshold(threshold).build().unwrap().gates(gate);
            watch.breakers.push(breaker.handle());
            client = BoxClient::new(breaker.layer(client));
        }
        if self.pace {
            client = BoxClient::new(PaceLayer::default().gates(gate).layer(client));
        }
        if self.inner_retry {
            client = BoxClient::new(RetryLayer::default().layer(client));
        }
        client
    }
}

/// A whole answer is `<...>`, and a stream is events of text that end in `end`.
fn validator() -> ValidateLayer {
    ValidateLayer::default()
        .check_body(|_, body| {
            if body.starts_with(b"<") && body.ends_with(b">") {
                Ok(())
            } else {
                Err(Flaw::invalid("not whole"))
            }
        })
        .check_event(|event| match event.data() {
            b"error" => Err(Flaw::invalid("an error event")),
            b"open" => Ok(Signal::Quiet),
            _ => Ok(Signal::Output),
        })
        .last_event(|event| event.data() == b"end")
}
