//! A silence of the whole endpoint, which no one of many rare partitions has the calls to show.

use std::{collections::HashSet, time::Duration};

use tokio::time::Instant;

use super::{
    call::{EvidenceConfig, SentCall},
    history::ENOUGH,
    trouble::{Setback, Symptom, Trouble},
};

/// It takes this many calls in a row, to this many partitions.
const CALLS: usize = 16;
const PARTITIONS: usize = 3;

/// What is left of the longest wait after each shorter one.
const DECAY: f64 = 0.98;

#[derive(Debug, Default)]
pub(super) struct Hush {
    /// The first calls since the last answer, and whether each one's caller has waited in vain.
    unanswered: Vec<(SentCall, bool)>,
    answers: usize,
    longest_wait: Duration,
    pub(super) trouble: Option<Trouble>,
}

impl Hush {
    pub(super) fn begin(&mut self, call: SentCall) {
        match &mut self.trouble {
            Some(trouble) => trouble.begin(call.number, call.sent),
            None if self.unanswered.len() < CALLS => self.unanswered.push((call, false)),
            None => {}
        }
    }

    /// One answer ends it, since each partition can then speak for itself.
    pub(super) fn answer(&mut self, call: &SentCall, waited: Duration) {
        self.answers += 1;
        self.longest_wait = self.longest_wait.mul_f64(DECAY).max(waited);
        self.unanswered.clear();
        self.trouble.take_if(|trouble| call.number >= trouble.first_number);
    }

    pub(super) fn give_up(&mut self, call: &SentCall, config: &EvidenceConfig, now: Instant) {
        let waited = now - call.sent;
        if waited < self.longest_wait.max(config.min_overdue / 5) {
            return self.forget(call);
        }
        if let Some(trouble) = self.trouble.as_mut().filter(|trouble| call.sent >= trouble.began) {
            trouble.set_back(call.number, Setback::Lost, now);
        }
        let known = self.unanswered.iter_mut().find(|(known, _)| known.number == call.number);
        known.into_iter().for_each(|(_, is_lost)| *is_lost = true);
    }

    /// Forgets a call that has ended in something other than output or silence.
    pub(super) fn forget(&mut self, call: &SentCall) {
        self.unanswered.retain(|(known, _)| known.number != call.number);
        self.trouble.iter_mut().for_each(|trouble| _ = trouble.forget(call.number));
    }

    pub(super) fn review(&mut self, config: &EvidenceConfig, now: Instant) {
        let is_silent = |&(call, is_lost): &(SentCall, bool)| {
            let age = now - call.sent;
            is_lost
                || self.answers >= ENOUGH
                    && age >= config.min_overdue
                    && age.div_f64(config.overdue_factor) >= self.longest_wait
        };
        if self.unanswered.len() < CALLS || !self.unanswered.iter().rev().all(is_silent) {
            return;
        }
        let partitions = self.unanswered.iter().map(|(call, _)| call.workload().partition);
        if partitions.collect::<HashSet<_>>().len() >= PARTITIONS {
            let (first, _) = self.unanswered[0];
            self.trouble = Some(Trouble::new(Symptom::Silence, first.number, first.sent, now));
        }
        self.unanswered.clear();
    }

    pub(super) fn recover(&mut self) {
        self.unanswered.clear();
        self.trouble = None;
    }
}
