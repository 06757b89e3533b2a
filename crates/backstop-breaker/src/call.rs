//! What a circuit is told of a call, before and after it.

use std::time::Duration;

use backstop_core::Partition;
use tokio::time::Instant;

use crate::outage::YOUNG_PAUSE;

/// A request cannot afford to wait for a trial unless it has this many times as long left.
const AFFORDABLE: u32 = 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Outcome {
    Success,
    /// It began well, and the caller left.
    Abandoned,
    /// A response that is no success and no fault of the endpoint's.
    Declined,
    /// Says nothing of the endpoint.
    Neutral,
    Failure,
    /// A failure that may concern only its request or its partition.
    Inconclusive,
    BadAccount,
}

/// A request that asks to go through.
#[derive(Clone, Copy)]
pub(crate) struct Applicant {
    /// `false` for one that has been turned away or has failed before.
    pub(crate) is_new: bool,
    pub(crate) is_last_resort: bool,
    /// `None` for a breaker that has only its own counts to go by.
    pub(crate) evidence: Option<Testimony>,
}

/// What the endpoint's evidence and the request's context add.
#[derive(Clone, Copy)]
pub(crate) struct Testimony {
    /// What opened the circuit says nothing of this request.
    pub(crate) is_spared: bool,
    pub(crate) partition: Partition,
    pub(crate) has_failed: bool,
    /// Other requests' trials say little, since some fail through their own fault.
    pub(crate) distrusts_trials: bool,
    pub(crate) has_impatient_callers: bool,
    /// How long a trial must last to be a success so far.
    pub(crate) proof_time: Duration,
    pub(crate) arrived: Option<Instant>,
    pub(crate) time_left: Option<Duration>,
}

impl Testimony {
    pub(crate) fn is_pressed(&self) -> bool {
        self.has_impatient_callers
            || self.time_left.is_some_and(|left| left < YOUNG_PAUSE * AFFORDABLE)
    }
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct CallId {
    pub(crate) number: u64,
    pub(crate) is_trial: bool,
}
