//! Where one request stands with each endpoint. These rules are given the time.

use std::{
    hash::{DefaultHasher, Hash, Hasher},
    sync::Arc,
    time::Duration,
};

use backstop_core::{
    Affinity, Attempt, Availability, Class, Error, ErrorKind, Gate, Partition, Reason, Route, Stop,
    Verdict, attempts::Outlook, evidence::CallFacts,
};
use tokio::time::Instant;

use crate::{
    pool::{Pick, Pool, Tolerance},
    refusal::{Refusal, SOON},
};

/// A request does not spend its last attempt on a half-open trial until others have had this long.
const COURTESY: Duration = Duration::from_millis(500);

/// Once this many requests have failed in a row, a resend waits for some call to succeed, and
/// looks that often. It waits until as long after its first failure as the SDKs' retries would last.
const RUN: u32 = 3;
const LOOK_AGAIN: Duration = Duration::from_millis(50);
const BLIP: Duration = Duration::from_millis(1500);

#[derive(Clone, Debug, Default)]
struct EndpointState {
    tries: u32,
    is_ruled_out: bool,
    may_have_processed: bool,
    /// The end of a wait that the endpoint stated to this request.
    told: Option<Instant>,
    first_failed: Option<Instant>,
    /// It has the request now, or is being readied for it.
    is_busy: bool,
    /// Its service has failed in `poll_ready`, and must not be polled again.
    is_broken: bool,
    refusal: Option<Refusal>,
}

impl EndpointState {
    fn is_free(&self) -> bool {
        !self.is_ruled_out && !self.is_busy && !self.is_broken
    }

    fn is_untried(&self) -> bool {
        self.tries == 0 && self.is_free()
    }
}

pub(crate) struct EndpointAttempts {
    pool: Arc<Pool>,
    route: Option<Route>,
    affinity: Option<Affinity>,
    facts: CallFacts,
    each: Vec<EndpointState>,
    /// How many of the ledger's attempts have been noted.
    seen: usize,
    untried: u32,
    /// How many endpoints, in order, have had their turn as a last resort.
    last_resorts: usize,
    /// The latest that the request can wait.
    pub(crate) give_up: Instant,
    /// Whether it is down to its last attempt, and so leaves trials to others.
    pub(crate) leaves_trials: bool,
}

impl EndpointAttempts {
    pub(crate) fn new(
        pool: Arc<Pool>,
        route: Option<Route>,
        affinity: Option<Affinity>,
        facts: CallFacts,
        give_up: Instant,
    ) -> Self {
        let is_barred = |name: &str| route.as_ref().is_some_and(|route| !route.allows(name));
        let each = pool.members.iter().map(|member| EndpointState {
            is_ruled_out: is_barred(member.gate.name()),
            ..EndpointState::default()
        });
        let each: Vec<_> = each.collect();
        let untried = each.iter().filter(|state| state.is_untried()).count() as u32;
        Self {
            each,
            pool,
            route,
            affinity,
            facts,
            seen: 0,
            untried,
            last_resorts: 0,
            give_up,
            leaves_trials: false,
        }
    }

    /// Keeps the count of untried endpoints, which every attempt reads, in step with a change.
    fn update(&mut self, index: usize, change: impl FnOnce(&mut EndpointState)) {
        let state = &mut self.each[index];
        self.untried -= u32::from(state.is_untried());
        change(state);
        self.untried += u32::from(state.is_untried());
    }

    /// Catches up with the request's ledger.
    pub(crate) fn note_attempts(&mut self, attempts: &[Attempt]) {
        for attempt in &attempts[self.seen..] {
            let Some(index) = attempt.endpoint().and_then(|name| self.pool.index_of(name)) else {
                continue;
            };
            // A scarce turn is better spent on a request that has not failed.
            let is_outbid =
                attempt.may_be_requests_fault() && self.gate(index).evidence().is_shedding();
            self.update(index, |state| {
                state.tries += 1;
                state.is_ruled_out |= is_outbid;
                state.is_ruled_out |= !attempt.verdict().class().retry_here();
                state.may_have_processed |= attempt.may_have_been_processed();
                state.first_failed.get_or_insert(attempt.ended());
                state.told = state.told.max(attempt.wait_ends());
            });
            if attempt.verdict().class() == Class::Unsuitable {
                self.search_on();
            }
        }
        self.seen = attempts.len();
    }

    fn search_on(&mut self) {
        let Some(route) = self.route.as_ref().and_then(Route::search_on) else { return };
        let next = (0..self.each.len()).find(|&index| route.allows(self.gate(index).name()));
        self.route = Some(route);
        if let Some(next) = next {
            self.update(next, |state| state.is_ruled_out = false);
        }
    }

    /// Whether the caller wrote the request for another endpoint than this one.
    pub(crate) fn is_backup(&self, index: usize) -> bool {
        self.pool.is_backup(index, self.route.as_ref())
    }

    pub(crate) fn set_broken(&mut self, index: usize) {
        self.update(index, |state| state.is_broken = true);
    }

    /// Keeps a request with an `Idempotency-Key` to the endpoint that knows the key.
    pub(crate) fn pin(&mut self) {
        for index in 0..self.each.len() {
            self.update(index, |state| state.is_ruled_out |= !state.may_have_processed);
        }
    }

    pub(crate) fn set_busy(&mut self, index: usize, is_busy: bool) {
        self.update(index, |state| state.is_busy = is_busy);
    }

    pub(crate) fn refuse(&mut self, index: usize, refusal: Refusal) {
        self.each[index].refusal = Some(refusal);
    }

    pub(crate) fn forget_refusals(&mut self) {
        self.each.iter_mut().for_each(|state| state.refusal = None);
        self.last_resorts = 0;
    }

    pub(crate) fn untried(&self) -> u32 {
        self.untried
    }

    pub(crate) fn has_begun_last_resorts(&self) -> bool {
        self.last_resorts > 0
    }

    /// Whether any endpoint is left at all.
    pub(crate) fn has_any(&self) -> bool {
        self.remaining().next().is_some()
    }

    /// Whether an endpoint that has been tried is worth trying again.
    pub(crate) fn can_repeat(&self) -> bool {
        self.remaining().any(|index| self.each[index].tries > 0)
    }

    /// Requests that could go to the same endpoints, on the same terms, share a line.
    pub(crate) fn line(&self, partition: Partition, now: Instant) -> u64 {
        let mut hasher = DefaultHasher::new();
        (partition, self.facts.workload().partition(), self.seen > 0, self.leaves_trials)
            .hash(&mut hasher);
        for state in &self.each {
            (state.is_ruled_out, state.told.is_some_and(|told| now < told)).hash(&mut hasher);
        }
        hasher.finish()
    }

    /// Chooses an endpoint, among those that the request has tried least.
    pub(crate) fn pick(
        &self,
        tolerance: Tolerance,
        allows_repeat: bool,
        now: Instant,
    ) -> Option<Pick> {
        let most =
            if allows_repeat { self.each.iter().map(|state| state.tries).max()? } else { 0 };
        (0..=most).find_map(|tries| {
            self.pool.pick(self.route.as_ref(), self.affinity, &self.facts, tolerance, |index| {
                let state = &self.each[index];
                state.tries == tries
                    && state.is_free()
                    && state.refusal.is_none()
                    && self.own_wait(index, now).is_none()
            })
        })
    }

    /// Chooses the endpoint whose permit the request has waited for, unless that has since been shut
    /// by an operator. Also says whether it is a last resort.
    pub(crate) fn pick_granted(&mut self, index: usize, now: Instant) -> Option<(Pick, bool)> {
        let is_last_resort = is_shut_by_breaker(self.gate(index));
        let is_open = is_last_resort || Refusal::of(self.gate(index), now).is_none();
        if !is_open || !self.each[index].is_free() || self.own_wait(index, now).is_some() {
            return None;
        }
        // Asked again without its permit, it would only be full again.
        self.last_resorts = self.each.len();
        Some((self.pool.take(index), is_last_resort))
    }

    /// Chooses an endpoint that a breaker has shut, since that breaker may allow an early trial.
    pub(crate) fn pick_last_resort(&mut self, now: Instant) -> Option<Pick> {
        let index = (self.last_resorts..self.each.len()).find(|&index| {
            let state = &self.each[index];
            let is_paced =
                state.refusal.is_some_and(|refusal| refusal.kind != ErrorKind::CircuitOpen);
            state.is_free()
                && !is_paced
                && is_shut_by_breaker(self.gate(index))
                && self.own_wait(index, now).is_none()
        })?;
        self.last_resorts = index + 1;
        Some(self.pool.take(index))
    }

    /// The refusal to wait for, or to report: the soonest, of those worth waiting for if any are.
    pub(crate) fn soonest(&self, now: Instant) -> Option<Refusal> {
        let refusals = self.remaining().filter_map(|index| self.obstacle(index, now));
        refusals.min_by_key(|refusal| {
            (!refusal.is_worth_waiting, refusal.until.is_none(), refusal.until)
        })
    }

    /// The soonest of the refusals that say when they end.
    pub(crate) fn soonest_stated(&self, now: Instant) -> Option<Refusal> {
        let refusals = self.remaining().filter_map(|index| self.obstacle(index, now));
        refusals.filter(|refusal| refusal.until.is_some()).min_by_key(|refusal| refusal.until)
    }

    /// Whether some endpoint is worth another attempt, and after what wait.
    pub(crate) fn outlook(&self, now: Instant) -> Outlook {
        let obstacles = self.remaining().map(|index| self.obstacle(index, now));
        let obstacles =
            obstacles.filter(|obstacle| obstacle.is_none_or(|refusal| refusal.is_worth_waiting));
        // `None`, which is no obstacle at all, is the least.
        let soonest = obstacles.min_by_key(|obstacle| obstacle.map(|refusal| refusal.until));
        Ok(match soonest.ok_or(Stop::NotRetryable)? {
            None => Class::Transient.into(),
            // The request will wait here, where it hears at once if the circuit closes.
            Some(refusal) if refusal.kind == ErrorKind::CircuitOpen => {
                let is_open = |index| self.gate(index).shut_until(Reason::CircuitOpen).is_some();
                if self.remaining().all(is_open) { Class::Throttled } else { Class::Transient }
                    .into()
            }
            Some(refusal) => Verdict::new(Class::Throttled).with_wait(refusal.wait(now)),
        })
    }

    /// The endpoints that the request never reached, and why.
    pub(crate) fn skipped(&self, now: Instant) -> impl Iterator<Item = (Arc<str>, Error)> {
        let untried = self.remaining().filter(|&index| self.each[index].tries == 0);
        untried.filter_map(move |index| {
            Some((self.gate(index).name().clone(), self.obstacle(index, now)?.error(now)))
        })
    }

    /// The first endpoint that is left to the request, and is not shut.
    pub(crate) fn first_open(&self) -> Option<usize> {
        self.remaining().find(|&index| !self.gate(index).may_be_shut())
    }

    /// Tells the endpoints that the request was waiting for that it never got a turn.
    pub(crate) fn note_shed(&self) {
        let open =
            self.remaining().map(|index| self.gate(index)).filter(|gate| !gate.may_be_shut());
        open.for_each(|gate| gate.evidence().note_shed());
    }

    /// The endpoints that are not ruled out.
    fn remaining(&self) -> impl Iterator<Item = usize> {
        (0..self.each.len()).filter(|&index| !self.each[index].is_ruled_out)
    }

    /// A wait that binds this request alone.
    fn own_wait(&self, index: usize, now: Instant) -> Option<Refusal> {
        if let Some(told) = self.each[index].told.filter(|&told| now < told) {
            return Some(Refusal::worth_waiting(ErrorKind::CoolingDown, told));
        }
        if let Some(refusal) = self.better_wait(index) {
            return Some(refusal);
        }
        let our_turn = self.end_of_blip(index, now).or_else(|| self.end_of_courtesy(index, now))?;
        Some(Refusal::worth_waiting(ErrorKind::CircuitOpen, our_turn))
    }

    /// The last attempt does not go to a backup that has failed, if a first choice only needs a wait.
    fn better_wait(&self, index: usize) -> Option<Refusal> {
        if !self.leaves_trials || self.each[index].tries == 0 || !self.is_backup(index) {
            return None;
        }
        let first_choices = self.remaining().filter(|&other| !self.is_backup(other));
        first_choices.filter_map(|other| self.each[other].refusal).find(|refusal| {
            refusal.kind.is_paced() && refusal.until.is_some_and(|until| until < self.give_up)
        })
    }

    /// Quick resends into a run of failures would spend the request's attempts before it is over.
    fn end_of_blip(&self, index: usize, now: Instant) -> Option<Instant> {
        let failed = self.each[index].first_failed?;
        let end = failed + BLIP.min(self.give_up.saturating_duration_since(failed) / 2);
        let evidence = self.gate(index).evidence();
        (now < end && evidence.failures_in_a_row(self.facts.workload()) >= RUN)
            .then(|| end.min(now + LOOK_AGAIN))
    }

    fn end_of_courtesy(&self, index: usize, now: Instant) -> Option<Instant> {
        let trial =
            self.gate(index).shut_until(Reason::CircuitOpen).filter(|_| self.leaves_trials)?;
        let end = trial + COURTESY;
        (trial <= now + SOON && now < end && end < self.give_up).then_some(end)
    }

    /// How long the request's answer may take, at the first endpoint that is left to it.
    pub(crate) fn answer_time(&self) -> Duration {
        let first = self.remaining().next().map(|index| self.gate(index).evidence());
        first.map_or(Duration::ZERO, |evidence| evidence.answer_time(self.facts.workload()))
    }

    /// Why the endpoint will not take the request now, if that is known.
    fn obstacle(&self, index: usize, now: Instant) -> Option<Refusal> {
        if self.each[index].is_broken {
            return Some(Refusal::BROKEN);
        }
        self.own_wait(index, now)
            .or(self.each[index].refusal)
            .or_else(|| Refusal::of(self.gate(index), now))
    }

    fn gate(&self, index: usize) -> &Gate {
        &self.pool.members[index].gate
    }
}

/// Whether a breaker, and no operator, keeps requests away.
fn is_shut_by_breaker(gate: &Gate) -> bool {
    // An operator's hold may end sooner than the breaker's, as a peer's drain does.
    gate.shut_until(Reason::Drained).is_none()
        && match gate.availability() {
            Availability::Shut { reason, .. } => {
                reason.needs_trial() || reason == Reason::PeerParked
            }
            Availability::OnTrial { .. } => true,
            Availability::Ready | Availability::Degraded { .. } => false,
        }
}
