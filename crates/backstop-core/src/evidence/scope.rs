//! What a run of failures concerns: the requests, one partition or the whole endpoint.

use std::time::Duration;

use tokio::time::Instant;

use super::{
    CallFacts, Extent, FailureKind, Symptom, endpoint::EndpointRecord, partition::PartitionRecord,
};
use crate::Partition;

/// Paths that have never taken the credential must refuse it for this long before it is blamed.
const LASTING_REFUSAL: Duration = Duration::from_secs(10);

/// The failures of more partitions than this speak for those that have not been tried.
const FEW_PARTITIONS: usize = 8;

impl EndpointRecord {
    pub(super) fn extent(&self, facts: &CallFacts, kind: FailureKind, now: Instant) -> Extent {
        let Some(own) = self.partitions.peek(&facts.workload.partition) else {
            return Extent::Requests;
        };
        let has_errors =
            own.trouble.as_ref().is_some_and(|trouble| trouble.symptom == Symptom::Errors);
        // One failure is no run, unless the endpoint has never worked at all.
        let is_lasting = own.outage.is_lasting(if kind == FailureKind::Credential {
            LASTING_REFUSAL
        } else {
            Duration::ZERO
        }) && (own.outage.failures_in_a_row() > 1 || self.last_good.is_none());
        match self.paths.reconsider(facts, kind) {
            FailureKind::Unreachable | FailureKind::Credential => Extent::Endpoint,
            kind if kind.is_timeout() && self.strain.is_queueing => Extent::Requests,
            FailureKind::Timeout
                if self.last_answer.is_some_and(|at| now - at < self.failure_time) =>
            {
                Extent::Requests
            }
            kind if kind.may_be_requests_fault() && !has_errors && !is_lasting => Extent::Requests,
            _ if self.active(now).all(|(_, record)| record.is_failing()) => Extent::Endpoint,
            _ => Extent::Partition,
        }
    }

    /// Whether the failures so far were all of a few other partitions.
    pub(super) fn spares_partition(&self, partition: Partition, now: Instant) -> bool {
        let failing = self.active(now).filter(|(_, record)| record.is_failing());
        self.last_failure != Some(FailureKind::Unreachable)
            && !self.partitions.peek(&partition).is_some_and(PartitionRecord::is_failing)
            && (1..=FEW_PARTITIONS).contains(&failing.count())
    }
}
