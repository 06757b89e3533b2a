//! What is compared with what, and Backstop's targets.

use backstop::{
    BreakerLayer, DeadlineLayer, Endpoint, FailoverLayer, HealthLayer, PaceLayer, RetryLayer,
    Stack, TimeoutLayer, ValidateLayer, validate::Flaw,
};
use tower::{Layer, ServiceBuilder, service_fn};

use crate::{
    peers,
    workload::{Batch, Upstream, batch},
};

/// One job, done by Backstop and then by its peers.
pub(crate) struct Row {
    pub(crate) name: &'static str,
    pub(crate) job: &'static str,
    pub(crate) threads: usize,
    /// The most allocations that Backstop may add.
    pub(crate) allocations: Option<u32>,
    pub(crate) backstop: Contender,
    pub(crate) peers: Vec<Contender>,
}

pub(crate) struct Contender {
    pub(crate) name: &'static str,
    pub(crate) batch: Batch,
    /// The same work with no layers.
    pub(crate) bare: Batch,
    /// The most that Backstop may cost, as a share of this contender's cost.
    pub(crate) target: Option<f64>,
}

impl Row {
    fn new(name: &'static str, job: &'static str, backstop: Batch) -> Self {
        let backstop = Contender::new("backstop", backstop, None);
        Self { name, job, threads: 1, allocations: None, backstop, peers: Vec::new() }
    }

    fn peer(mut self, name: &'static str, batch: Batch, target: Option<f64>) -> Self {
        self.peers.push(Contender::new(name, batch, target));
        self
    }

    pub(crate) fn contenders(&self) -> impl Iterator<Item = &Contender> {
        [&self.backstop].into_iter().chain(&self.peers)
    }
}

impl Contender {
    fn new(name: &'static str, layered: Batch, target: Option<f64>) -> Self {
        Self { name, batch: layered, bare: batch(Upstream), target }
    }
}

/// Every row. It must be called inside the runtime, where seatbelt's clock starts a task.
pub(crate) fn all() -> anyhow::Result<Vec<Row>> {
    const HALF: Option<f64> = Some(0.5);
    const NO_SLOWER: Option<f64> = Some(1.0);

    let retry = || RetryLayer::builder().replayable(true).build();
    let breaker = || batch(BreakerLayer::default().layer(Upstream));
    let named = || FailoverLayer::new(["a", "b"].map(Endpoint::named));
    let [a, b] = ["a", "b"]
        .map(|name| move || Endpoint::new(name, format!("https://{name}.example")).bearer(name));

    let endpoints = named()?.services(|endpoint, _| {
        BreakerLayer::default()
            .gates(endpoint.gate())
            .layer(TimeoutLayer::default().layer(Upstream))
    });
    let full = ServiceBuilder::new().layer(DeadlineLayer::default()).layer(retry()?);
    let full = Row::new(
        "full",
        "deadline, retry, failover over 2, breaker, timeout",
        batch(full.service(endpoints)),
    )
    .peer("seatbelt", peers::seatbelt_stack(), HALF)
    .peer("tower-resilience", peers::tower_resilience_stack()?, None);

    let mut alone = Row::new("breaker", "breaker", breaker())
        .peer("failsafe", peers::failsafe(), HALF)
        .peer("recloser", peers::recloser(), None);
    let (per_host, bare) = peers::seatbelt_http();
    alone.peers.push(Contender { name: "seatbelt_http", batch: per_host, bare, target: None });

    let shared = Row::new("shared", "breaker shared by 2 threads", breaker())
        .peer("recloser", peers::recloser(), HALF)
        .peer("failsafe", peers::failsafe(), None);

    let validate = ValidateLayer::default().check_body(|_, body| match body {
        [b'{', .., b'}'] => Ok(()),
        _ => Err(Flaw::invalid("the answer is not an object")),
    });
    let mut rewrites = Vec::new();
    FailoverLayer::builder()
        .alias("https://a.example")
        .build([b()])?
        .services(|_, rewrite| rewrites.push(rewrite));
    let preset = || {
        Stack::builder()
            .alias("https://a.example")
            .endpoint(a())
            .endpoint(b())
            .replayable(true)
            .build(Upstream)
    };
    let sender = preset()?;

    Ok(vec![
        Row { allocations: Some(2), ..full },
        Row { allocations: Some(0), ..alone },
        Row { threads: 2, ..shared },
        Row::new("retry", "retry", batch(retry()?.layer(Upstream))).peer(
            "tower",
            peers::tower_retry(),
            NO_SLOWER,
        ),
        Row::new("timeout", "timeout", batch(TimeoutLayer::default().layer(Upstream))).peer(
            "tower",
            peers::tower_timeout(),
            NO_SLOWER,
        ),
        Row::new("deadline", "deadline", batch(DeadlineLayer::default().layer(Upstream))),
        Row::new("failover", "failover over 2", batch(named()?.services(|_, _| Upstream))),
        Row::new("pace", "pace", batch(PaceLayer::default().layer(Upstream))),
        Row::new("health", "health", batch(HealthLayer::default().layer(Upstream))),
        Row::new("validate", "validate, holding the body", batch(validate.layer(Upstream))),
        Row::new("rewrite", "URL and key rewriting", batch(rewrites[0].layer(Upstream))),
        Row::new("preset", "`Stack` over 2, as a service", batch(preset()?)),
        Row::new("send", "`Stack::send` over 2", batch(service_fn(move |call| sender.send(call)))),
    ])
}
