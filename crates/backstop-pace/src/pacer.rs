//! One endpoint's lanes, shared between threads.

use std::{sync::Arc, time::Duration};

use backstop_core::{
    Class, Error, ErrorKind, Gate, Partition, Verdict,
    queue::Queue,
    rate_limit,
    state::{BoundedMap, StateRef},
    sync::Mutex,
    time,
};
use http::{HeaderMap, Response};
use tokio::{sync::Notify, time::Instant};

use crate::{
    PaceConfig,
    bucket::Bucket,
    lane::{Admission, Lane},
    limit::{Cost, Delay},
};

/// Timers are no finer than this.
const MIN_WAIT: Duration = Duration::from_millis(1);

pub(crate) struct Pacer {
    pub(crate) gate: Gate,
    pub(crate) queue: Queue,
    state: Mutex<State>,
}

struct State {
    config: PaceConfig,
    /// A partition that is forgotten keeps its cooldown, which is in the gate.
    lanes: BoundedMap<Partition, Lane>,
    /// The limits that were told in advance, which all partitions share.
    requests: Option<Bucket>,
    tokens: Option<Bucket>,
}

impl State {
    fn lane(&mut self, partition: Partition) -> &mut Lane {
        self.lanes.get_or_default(partition)
    }

    fn told(&mut self, Cost { calls, weight }: Cost) -> impl Iterator<Item = (&mut Bucket, u64)> {
        let requests = self.requests.as_mut().map(|bucket| (bucket, calls));
        requests.into_iter().chain(self.tokens.as_mut().map(|bucket| (bucket, weight)))
    }
}

impl Pacer {
    pub(crate) fn new(config: &PaceConfig, gate: Gate) -> Self {
        let queue = Queue::new(config.max_queued, config.max_queued_bytes);
        let state = State {
            config: config.clone(),
            lanes: BoundedMap::default(),
            requests: None,
            tokens: None,
        };
        let pacer = Self { gate, queue, state: Mutex::new(state) };
        pacer.configure(config);
        pacer
    }

    /// Takes new settings. What has been used of the limits stays used.
    pub(crate) fn configure(&self, config: &PaceConfig) {
        self.queue.set_limits(config.max_queued, config.max_queued_bytes);
        let (mut state, now) = (self.state.lock(), Instant::now());
        let bucket = |limit: Option<u64>, earlier: Option<Bucket>| {
            let full = Bucket::per_minute(limit?, config.burst, now);
            Some(earlier.map_or(full, |earlier| full.replacing(earlier, now)))
        };
        state.requests = bucket(config.requests_per_minute, state.requests);
        state.tokens = bucket(config.tokens_per_minute, state.tokens);
        state.config = config.clone();
    }

    pub(crate) fn max_wait(&self) -> Duration {
        self.state.lock().config.max_wait
    }
}

/// A request's claim on an endpoint's limits.
pub(crate) struct Claim {
    pub(crate) pacer: StateRef<Pacer>,
    pub(crate) partition: Partition,
    pub(crate) weight: u64,
    /// An estimate may delay a call, but not refuse it. This is `false` once it would.
    pub(crate) heeds_estimates: bool,
}

impl Claim {
    /// Lets the call go, or says what it must wait for.
    pub(crate) fn admit(&self, now: Instant) -> Result<Admission, Delay> {
        let mut state = self.pacer.state.lock();
        let admission = self.free_lane(&mut state, now)?.admit(self.weight, now);
        state.told(Cost::one(self.weight)).for_each(|(bucket, cost)| bucket.take(cost));
        Ok(admission)
    }

    /// What the call must wait for, if anything.
    pub(crate) fn hold(&self, now: Instant) -> Option<Delay> {
        self.free_lane(&mut self.pacer.state.lock(), now).err()
    }

    /// Rings whenever the call's wait may have become shorter. Only the first of a line asks.
    pub(crate) fn bell(&self) -> Arc<Notify> {
        let bell = Arc::default();
        self.pacer.state.lock().lane(self.partition).bell = Arc::downgrade(&bell);
        bell
    }

    fn free_lane<'a>(&self, state: &'a mut State, now: Instant) -> Result<&'a mut Lane, Delay> {
        let told =
            state.told(Cost::one(self.weight)).map(|(bucket, cost)| bucket.wait(cost, now)).max();
        let told = told.filter(|wait| !wait.is_zero()).map(|wait| (ErrorKind::RateLimited, wait));
        let lane = state.lane(self.partition);
        if let Some(ends) = self.pacer.gate.cooling_until(self.partition, now) {
            lane.cool(ends, now);
            return Err((ErrorKind::CoolingDown, ends - now));
        }
        match told
            .into_iter()
            .chain(lane.hold(self.weight, self.heeds_estimates, now))
            .max_by_key(|&(_, wait)| wait)
        {
            Some((kind, wait)) => Err((kind, wait.max(MIN_WAIT))),
            None => Ok(lane),
        }
    }

    pub(crate) fn settle<B>(&self, admission: &Admission, result: Result<&Response<B>, &Error>) {
        let is_refused = result.is_err_and(|error| error.kind().is_refusal());
        let headers = match result {
            Ok(response) => Some(response.headers()),
            Err(error) => error.response().map(Response::headers),
        };
        // A request that the server has turned down has used no tokens, whatever it asked for.
        if is_refused
            || headers.is_some()
                && matches!(Verdict::of(result).class(), Class::CallerError | Class::Unsuitable)
        {
            self.refund(Cost { calls: is_refused.into(), weight: self.weight });
        }
        if let Some(headers) = headers {
            self.learn(admission, Verdict::of(result), headers);
        }
    }

    fn refund(&self, unused: Cost) {
        let mut state = self.pacer.state.lock();
        state.told(unused).for_each(|(bucket, cost)| bucket.refund(cost));
        state.lane(self.partition).refund(unused);
    }

    fn learn(&self, admission: &Admission, verdict: Verdict, headers: &HeaderMap) {
        let Pacer { gate, state, .. } = &*self.pacer;
        let (quotas, now) = (rate_limit::quotas(headers), Instant::now());
        let mut state = state.lock();
        let max_cooldown = state.config.max_cooldown;
        let lane = state.lane(self.partition);
        // An error page from a proxy has no limit headers, and that says nothing of the limits.
        if !quotas.is_empty() || verdict.class() == Class::Success {
            lane.mirror(admission, &quotas, max_cooldown, now);
        }
        let pause = match verdict.class() {
            Class::Success => return lane.served(),
            Class::Throttled => lane.throttled(
                verdict.wait(),
                gate.cooling_until(self.partition, now).is_some(),
                now,
            ),
            class if class.blames_endpoint() => verdict.wait(),
            // The wait is about this request, such as one that is larger than the rate limit.
            _ => None,
        };
        if let Some(pause) = pause.filter(|pause| !pause.is_zero()) {
            tracing::info!(endpoint = &**gate.name(), ?pause, "cooling down");
            let ends = time::after(now, pause.min(max_cooldown));
            gate.cool(self.partition, ends);
            lane.cool(gate.cooling_until(self.partition, now).unwrap_or(ends), now);
        }
    }
}
