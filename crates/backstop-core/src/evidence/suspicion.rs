//! A failure that may be the request's own, until the request's other attempts have told.

use std::{
    fmt,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use tokio::time::Instant;

use super::{Extent, FailureKind, Phase, SentCall, call::outlives};
use crate::Gate;

/// A failure that does not count yet. It goes with the result to retry and failover.
///
/// It counts if another attempt does better, or if there is none. If another fails in the same way
/// while the endpoint's other calls go well, the request was at fault.
#[derive(Clone)]
pub struct Suspicion(Arc<Case>);

struct Case {
    gate: Gate,
    call: SentCall,
    kind: FailureKind,
    failed_at: Instant,
    has_recurred: AtomicBool,
    is_settled: AtomicBool,
}

impl Suspicion {
    pub(super) fn new(gate: Gate, call: SentCall, kind: FailureKind, failed_at: Instant) -> Self {
        // A path that has never taken the credential is at fault, unless it does somewhere else.
        let has_recurred = call.facts.has_failed || kind == FailureKind::Credential;
        let (has_recurred, is_settled) = (has_recurred.into(), false.into());
        Self(Arc::new(Case { gate, call, kind, failed_at, has_recurred, is_settled }))
    }

    /// How long a resend must last to have done better, unless this is settled. One request's
    /// failures differ more than an outage's do, hence the margin. A resend may also hang, so
    /// where that would excuse poison, only its answer tells.
    pub(crate) fn proof_time(&self) -> Option<Duration> {
        (!self.0.is_settled.load(Relaxed) && !self.resembles_poison())
            .then(|| outlives(self.0.took().saturating_mul(2)))
    }

    /// The request has failed again, in a way that may be its own too.
    pub(crate) fn recur(&self) {
        self.0.has_recurred.store(true, Relaxed);
    }

    /// Another attempt has done better.
    pub(crate) fn confirm(&self) {
        self.0.settle(true);
        let call = &self.0.call;
        self.0.gate.evidence().with_partition(call, |record, _| {
            record.last_rescue = record.last_rescue.max(Some(call.number_in_partition))
        });
    }

    /// The request has failed for good. `first` is the suspicion of its first failure.
    pub(crate) fn close(&self, first: &Self) {
        self.0.settle(!self.0.has_recurred.load(Relaxed) || first.0.is_in_outage());
    }

    /// Whether such failures have lately been their requests' own, and not been cured by a resend.
    pub(crate) fn resembles_poison(&self) -> bool {
        self.0.gate.evidence().with_partition(&self.0.call, |record, _| {
            record.is_recent(record.last_poison) && !record.is_recent(record.last_rescue)
        })
    }

    pub(crate) fn is_endpoint_shedding(&self) -> bool {
        self.0.gate.evidence().is_shedding()
    }

    /// Whether the request fails again and again while others are served, and resends have not
    /// been curing such failures.
    pub(crate) fn is_poison(&self) -> bool {
        let case = &self.0;
        let is_alone = case.gate.evidence().with_partition(&case.call, |record, _| {
            !record.is_recent(record.last_rescue)
                && record.outage.last_in_outage < Some(case.call.number_in_partition)
        });
        case.has_recurred.load(Relaxed)
            && is_alone
            && (self.resembles_poison() || case.have_others_been_served())
    }
}

impl Case {
    fn took(&self) -> Duration {
        self.failed_at - self.call.sent
    }

    fn is_in_outage(&self) -> bool {
        self.gate.evidence().extent(&self.call.facts, self.kind) != Extent::Requests
            && !self.have_others_been_served()
    }

    fn have_others_been_served(&self) -> bool {
        self.gate.evidence().with_partition(&self.call, |record, _| {
            record.has_served_since(&self.call, self.took(), Instant::now())
        })
    }

    fn settle(&self, counts: bool) {
        if self.is_settled.swap(true, Relaxed) {
            return;
        }
        let (evidence, call) = (self.gate.evidence(), &self.call);
        evidence.with(|record| record.settle(call, Phase::First, counts, self.failed_at));
        if !counts {
            evidence.with_partition(call, |record, _| {
                record.last_poison = Some(call.number_in_partition)
            });
        }
    }
}

/// The caller has left, or no layer has taken the matter up.
impl Drop for Case {
    fn drop(&mut self) {
        if !self.is_settled.load(Relaxed) {
            self.settle(
                !self.has_recurred.load(Relaxed)
                    || self.is_in_outage() && !self.call.facts.has_failed,
            );
        }
    }
}

impl fmt::Debug for Suspicion {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Suspicion").field(&self.0.gate).finish()
    }
}
