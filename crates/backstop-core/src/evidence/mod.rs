//! What an endpoint's calls have shown, kept in one place for every layer to act on.
//!
//! The health layer reports each call here. Failover asks where to send a request, the breaker
//! what a run of failures concerns, and the timeout whether a silent call has hung. Calls are judged
//! by partition and in the order in which they were sent, and one that is under way is a success
//! so far.

mod call;
mod density;
mod endpoint;
mod history;
mod hush;
mod outage;
mod partition;
mod paths;
mod queries;
mod scope;
mod strain;
mod summary;
mod suspicion;
mod trouble;
mod waits;
mod workload;

use std::{
    sync::{
        OnceLock,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use tokio::time::Instant;

pub use self::{
    call::{CallFacts, CrawlLimit, EvidenceConfig, FailureKind, Phase, SentCall, Workload},
    summary::{Extent, Summary, Totals},
    suspicion::Suspicion,
    trouble::{Advice, GRAVE, Symptom},
};
use self::{endpoint::EndpointRecord, partition::PartitionRecord};
use crate::{Doubt, Gate, sync::Mutex};

/// What a gate keeps for its evidence.
#[derive(Default)]
pub(crate) struct Store {
    record: OnceLock<Mutex<EndpointRecord>>,
    has_failures: AtomicBool,
}

/// The evidence about one endpoint, from [`Gate::evidence`].
///
/// It knows nothing, and advises against nothing, until a health layer [starts](Self::start) it.
#[derive(Clone, Copy, Debug)]
pub struct Evidence<'a>(pub(crate) &'a Gate);

/// A wait that is over.
#[derive(Clone, Copy, Debug)]
pub struct EndedWait {
    /// Which of the call's waits it was.
    pub phase: Phase,
    /// How long it lasted.
    pub waited: Duration,
    /// Whether it has been [reported](Evidence::overdue) as overdue.
    pub is_overdue: bool,
}

impl Evidence<'_> {
    fn with<T>(self, access: impl FnOnce(&mut EndpointRecord) -> T) -> Option<T> {
        let store = self.0.store();
        let mut record = store.record.get()?.lock();
        let result = access(&mut record);
        let has_failures = record.has_failures();
        if has_failures || store.has_failures.load(Relaxed) {
            store.has_failures.store(has_failures, Relaxed);
            self.publish(&mut record);
        }
        Some(result)
    }

    /// Degrades the gate while the trouble concerns every partition.
    fn publish(self, record: &mut EndpointRecord) {
        let severity = record.severity(Instant::now());
        let endpoint = &**self.0.name();
        match (std::mem::replace(&mut record.published, severity), severity) {
            (before, Some(severity)) if before != Some(severity) => {
                if before.is_none() {
                    tracing::warn!(endpoint, "degraded: {}", Doubt::Calls);
                }
                self.0.doubt(Doubt::Calls, severity, None);
            }
            (Some(_), None) => {
                tracing::info!(endpoint, "no longer degraded");
                self.0.trust(Doubt::Calls);
            }
            _ => {}
        }
    }

    fn with_workload<T: Default>(
        self,
        workload: Workload,
        access: impl FnOnce(&mut PartitionRecord, &EvidenceConfig) -> T,
    ) -> T {
        self.with(|record| record.with(workload.partition, access)).unwrap_or_default()
    }

    fn with_partition<T: Default>(
        self,
        call: &SentCall,
        access: impl FnOnce(&mut PartitionRecord, &EvidenceConfig) -> T,
    ) -> T {
        self.with_workload(call.workload(), access)
    }

    pub(crate) fn recover(self) {
        self.with(EndpointRecord::recover);
    }

    pub(crate) fn offer_canaries(self) {
        self.with(|record| record.offer_canaries(Instant::now()));
    }
}

/// Reporting calls.
impl Evidence<'_> {
    /// Starts gathering evidence, or goes on under new settings.
    pub fn start(self, config: EvidenceConfig) {
        self.0.store().record.get_or_init(|| Mutex::new(EndpointRecord::new(config)));
        self.with(|record| record.config = config);
    }

    /// Notes a call that is being sent, and returns it with its [patience](Self::patience).
    pub fn begin(self, facts: CallFacts, now: Instant) -> Option<(SentCall, Option<Duration>)> {
        self.with(|record| record.begin(facts, now))
    }

    /// Notes that a call which has had output is waiting for more, for the first time. Returns its
    /// patience, and the pace at which it would be crawling.
    pub fn wait_for_more(
        self,
        call: &SentCall,
        now: Instant,
    ) -> (Option<Duration>, Option<CrawlLimit>) {
        self.with_partition(call, |record, config| {
            let waits = record.waits(call.workload(), Phase::Rest);
            let patience = waits.begin(call.number_in_partition, Phase::Rest, config, now);
            (patience, record.workload(call.workload()).crawl_limit(config))
        })
    }

    /// Notes the first output of a phase.
    pub fn output(self, call: &SentCall, wait: EndedWait, now: Instant) {
        self.with(|record| {
            record.last_answer = Some(now);
            if wait.phase == Phase::First {
                record.hush.answer(call, wait.waited);
            }
            record.with(call.workload().partition, |record, _| {
                record.answer(call, wait.phase);
                if wait.phase == Phase::First {
                    record.learn(call, wait.phase, wait.waited, wait.is_overdue, now);
                }
            });
        });
    }

    /// Notes the longest gap in a call's output and the mean of the others, once it has ended.
    pub fn gaps(self, call: &SentCall, wait: EndedWait, mean: Option<Duration>, now: Instant) {
        self.with_partition(call, |record, _| {
            if let Some(mean) = mean.filter(|_| !wait.is_overdue || record.trouble.is_none()) {
                record.workload(call.workload()).gaps.offer(mean, now);
            }
            record.learn(call, wait.phase, wait.waited, wait.is_overdue, now)
        });
    }

    /// Notes that a call has waited for longer than its patience.
    pub fn overdue(self, call: &SentCall, phase: Phase, now: Instant) {
        self.with_partition(call, |record, _| record.overdue(call, phase, now));
    }

    /// Notes a call that has ended well, or whose caller has left while output was coming.
    pub fn succeed(self, call: &SentCall, now: Instant) {
        self.with(|record| record.succeed(call, now));
    }

    /// Notes a call that was given up during a wait.
    pub fn give_up(self, call: &SentCall, wait: EndedWait, now: Instant) {
        self.with(|record| {
            if wait.phase == Phase::First {
                record.hush.give_up(call, &record.config, now);
            }
            let is_lost = record.with(call.workload().partition, |record, config| {
                record.give_up(call, wait.phase, wait.waited, wait.is_overdue, config, now)
            });
            match (is_lost, wait.phase) {
                (false, Phase::Rest) => record.succeed(call, now),
                _ => record.skip(call),
            }
            if is_lost {
                record.lose();
            }
        });
    }

    /// Notes a call that has ended in `phase` in a way that says nothing of the endpoint.
    pub fn skip(self, call: &SentCall, phase: Phase) {
        self.with_partition(call, |record, _| {
            record.waits(call.workload(), phase).forget(call.number_in_partition)
        });
        self.with(|record| {
            record.hush.forget(call);
            record.skip(call);
        });
    }

    /// Notes a call that has timed out with no output, if others were answered meanwhile, and returns
    /// whether they were. Such a call may have been behind them in a queue, so it is only silent.
    pub fn excuse_timeout(self, call: &SentCall, now: Instant) -> bool {
        let is_excused = self.with(|record| record.last_answer > Some(call.sent)) == Some(true);
        if is_excused {
            let waited = now - call.sent;
            self.with(|record| record.note_failure_time(waited));
            self.give_up(call, EndedWait { phase: Phase::First, waited, is_overdue: true }, now);
        }
        is_excused
    }

    /// Notes a failure. If it may be the request's own, it counts only once the suspicion that is
    /// returned is settled or dropped.
    pub fn fail(
        self,
        call: &SentCall,
        phase: Phase,
        kind: FailureKind,
        now: Instant,
    ) -> Option<Suspicion> {
        self.with_partition(call, |record, _| {
            record.waits(call.workload(), phase).forget(call.number_in_partition)
        });
        let is_suspect = self.with(|record| {
            let is_suspect = record.fail(call, kind, now)
                && phase == Phase::First
                && !call.facts.has_failed_here;
            if !is_suspect {
                record.settle(call, phase, !call.facts.has_failed_here, now);
            }
            is_suspect
        })?;
        is_suspect.then(|| Suspicion::new(self.0.clone(), *call, kind, now))
    }
}
