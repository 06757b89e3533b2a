//! A circuit that is not closed.

use std::{collections::VecDeque, time::Duration};

use backstop_core::{Partition, Reason};
use tokio::time::Instant;

use crate::BreakerConfig;

/// Most outages are over within this, so trials come often and requests may wait for them.
pub(crate) const YOUNG: Duration = Duration::from_secs(10);
pub(crate) const YOUNG_PAUSE: Duration = Duration::from_millis(900);

/// With nowhere else to go, a trial is let through this often, unless the user has set the pauses.
pub(crate) const LAST_RESORT: Duration = Duration::from_secs(5);

/// After this many partitions have had a trial, the turns start again.
const MAX_TURNS: usize = 16;

#[derive(Debug)]
pub(crate) struct Outage {
    pub(crate) reason: Reason,
    pub(crate) began: Instant,
    /// When it last opened or let a trial through.
    pub(crate) last_tried: Instant,
    pub(crate) pause: Duration,
    /// The trials that hold a slot, oldest first.
    pub(crate) trials: VecDeque<(u64, Instant)>,
    /// When a request with nowhere else to go last asked.
    pub(crate) last_needed: Option<Instant>,
    pub(crate) passes: u32,
    /// Counted in inconclusive trials.
    pub(crate) credit: u32,
    pub(crate) turns: TrialTurns,
}

/// Gives each partition its turn at a trial, since one may stay broken when the others are well.
#[derive(Debug, Default)]
pub(crate) struct TrialTurns {
    tried: Vec<Partition>,
    is_another_waiting: bool,
}

impl TrialTurns {
    /// Notes who is asking, and returns whether it should let another partition go first.
    pub(crate) fn must_yield(&mut self, partition: Partition) -> bool {
        let has_had_turn = self.tried.contains(&partition);
        self.is_another_waiting |= !has_had_turn;
        has_had_turn && self.is_another_waiting
    }

    pub(crate) fn take(&mut self, partition: Partition) {
        if self.tried.contains(&partition) || self.tried.len() == MAX_TURNS {
            self.tried.clear();
        }
        self.tried.push(partition);
        self.is_another_waiting = false;
    }
}

impl Outage {
    pub(crate) fn new(reason: Reason, began: Instant, now: Instant, pause: Duration) -> Self {
        Self {
            reason,
            began,
            last_tried: now,
            pause,
            trials: VecDeque::new(),
            last_needed: None,
            passes: 0,
            credit: 0,
            turns: TrialTurns::default(),
        }
    }

    /// When a request with nowhere else to go may make a trial, in a pause that lasts `until`.
    pub(crate) fn last_resort_due(
        &self,
        until: Instant,
        config: &BreakerConfig,
        has_evidence: bool,
    ) -> Instant {
        let spacing = if has_evidence && self.reason == Reason::CircuitOpen {
            YOUNG_PAUSE
        } else {
            LAST_RESORT
        };
        match config.pauses(self.reason).are_defaults {
            true => until.min(self.last_tried + spacing),
            false => until,
        }
    }

    pub(crate) fn is_young(&self, now: Instant) -> bool {
        self.reason == Reason::CircuitOpen && now < self.began + YOUNG
    }
}
