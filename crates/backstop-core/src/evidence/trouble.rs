//! A partition that traffic is kept from, and the canaries by which it comes back.

use std::{collections::VecDeque, time::Duration};

use tokio::time::Instant;

use super::call::outlives;

/// No canary goes this soon after a bad one.
const PAUSE: Duration = Duration::from_millis(500);

/// A canary into silence may cost its caller the answer, so the pause grows, up to this.
const MAX_PAUSE: Duration = Duration::from_secs(300);

/// Most outages are over within this, so until then the pause grows more slowly.
const YOUNG: Duration = Duration::from_secs(10);

/// No more canaries than this are followed at once.
const MAX_CANARIES: usize = 64;

/// The weight of one canary in the severity.
const SMOOTHING: f32 = 0.2;

/// From this severity, calls hang or break off, and so cannot be tried elsewhere.
pub const GRAVE: f32 = 0.5;

/// Where to send a request.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Advice {
    /// Here.
    Ready,
    /// Here if it is a first attempt, to find out whether the trouble is over. Otherwise as `Avoid`.
    Canary(f32),
    /// Elsewhere, unless every other endpoint is worse than this severity, from 0 to 1.
    Avoid(f32),
}

/// Why traffic is kept away.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Symptom {
    /// Calls fail.
    Errors,
    /// Calls are silent for far longer than is usual.
    Silence,
}

/// How a canary went badly.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Setback {
    Failed,
    Overdue,
    /// Its caller left with no answer.
    Lost,
    /// Its answer began, and broke off.
    Broken,
}

impl Setback {
    pub(super) fn symptom(self) -> Symptom {
        match self {
            Self::Failed | Self::Broken => Symptom::Errors,
            Self::Overdue | Self::Lost => Symptom::Silence,
        }
    }
}

#[derive(Clone, Debug)]
pub(super) struct Trouble {
    pub(super) symptom: Symptom,
    /// The first bad call.
    pub(super) first_number: u64,
    pub(super) first_sent: Instant,
    /// A bit for each workload that has had a bad call.
    pub(super) workloads: u64,
    /// The good canaries in a row that end it.
    pub(super) needed: u32,
    /// How long after it is sent a call turns out bad.
    pub(super) failure_time: Duration,
    /// Whether calls go bad after their first output, so that a start proves nothing.
    pub(super) strikes_late: bool,
    /// Whether a silent call has got its answer in the end.
    pub(super) is_alive: bool,
    pub(super) last_sent: Instant,
    pub(super) began: Instant,
    streak: u32,
    latest_good: Option<u64>,
    canaries: VecDeque<Canary>,
    paused_until: Instant,
    bad_share: f32,
}

#[derive(Clone, Copy, Debug)]
struct Canary {
    number: u64,
    sent: Instant,
    has_output: bool,
}

impl Trouble {
    pub(super) fn new(
        symptom: Symptom,
        first_number: u64,
        first_sent: Instant,
        now: Instant,
    ) -> Self {
        Self {
            symptom,
            first_number,
            first_sent,
            workloads: 0,
            needed: 1,
            failure_time: Duration::ZERO,
            strikes_late: false,
            is_alive: false,
            last_sent: now,
            began: now,
            streak: 0,
            latest_good: None,
            canaries: VecDeque::new(),
            paused_until: now,
            bad_share: 0.5,
        }
    }

    /// From 0 to 1. An early error lets a request move on, so silence and broken answers are graver.
    pub(super) fn severity(&self) -> f32 {
        match self.symptom {
            Symptom::Errors if !self.strikes_late => self.bad_share * GRAVE * 0.99,
            _ => GRAVE + self.bad_share * 0.49,
        }
    }

    pub(super) fn advise(&self, now: Instant) -> Advice {
        match self.wants_canary(now) {
            true => Advice::Canary(self.severity()),
            false => Advice::Avoid(self.severity()),
        }
    }

    /// Each good canary makes room for one more, so their number doubles while they go well. One
    /// that stays out for long keeps no other back.
    fn wants_canary(&self, now: Instant) -> bool {
        let is_stuck = now >= self.last_sent + ((now - self.began) / 2).clamp(2 * PAUSE, MAX_PAUSE);
        let has_room = self.canaries.len() <= self.streak as usize && !self.awaits_straggler(now);
        now >= self.paused_until && (has_room || is_stuck)
    }

    /// Where only some calls hang, the others would end the trouble before one was overdue.
    fn awaits_straggler(&self, now: Instant) -> bool {
        let is_straggler = |canary: &Canary| {
            Some(canary.number) < self.latest_good && now < canary.sent + 2 * PAUSE
        };
        self.symptom == Symptom::Silence && self.canaries.iter().any(is_straggler)
    }

    pub(super) fn begin(&mut self, number: u64, now: Instant) {
        self.last_sent = now;
        if self.canaries.len() < MAX_CANARIES {
            self.canaries.push_back(Canary { number, sent: now, has_output: false });
        }
    }

    pub(super) fn output(&mut self, number: u64) {
        match self.strikes_late {
            true => self
                .canaries
                .iter_mut()
                .filter(|canary| canary.number == number)
                .for_each(|canary| canary.has_output = true),
            false => self.succeed(number),
        }
    }

    pub(super) fn succeed(&mut self, number: u64) {
        if self.forget(number) {
            self.streak += 1;
            self.latest_good = self.latest_good.max(Some(number));
            self.bad_share *= 1.0 - SMOOTHING;
        }
    }

    /// Returns whether the call was a canary.
    pub(super) fn forget(&mut self, number: u64) -> bool {
        let position = self.canaries.iter().position(|canary| canary.number == number);
        position.and_then(|position| self.canaries.remove(position)).is_some()
    }

    /// Notes a canary that has failed, perhaps through its own fault.
    pub(super) fn suspend(&mut self, number: u64, now: Instant) {
        if self.forget(number) {
            self.pause(PAUSE, now);
        }
    }

    pub(super) fn set_back(&mut self, number: u64, setback: Setback, now: Instant) {
        self.forget(number);
        self.streak = 0;
        self.bad_share += SMOOTHING * (1.0 - self.bad_share);
        let age = now - self.began;
        let pause = match setback {
            Setback::Overdue if !self.is_alive => age / 4,
            Setback::Lost | Setback::Broken => (age / 3).max(age.saturating_sub(YOUNG)),
            _ => PAUSE,
        };
        self.pause(pause, now);
    }

    pub(super) fn pause(&mut self, pause: Duration, now: Instant) {
        self.paused_until = now + pause.clamp(PAUSE, MAX_PAUSE);
    }

    /// A probe has passed, which says nothing of how answers end.
    pub(super) fn offer_canary(&mut self, now: Instant) {
        if !self.strikes_late {
            self.paused_until = self.paused_until.min(now);
        }
    }

    /// Counts the canaries that have outlived the failures, and says whether the trouble is over.
    pub(super) fn review(&mut self, now: Instant) -> bool {
        let is_good = |canary: &&Canary| {
            (canary.has_output || self.symptom == Symptom::Errors && !self.strikes_late)
                && now - canary.sent >= outlives(self.failure_time)
        };
        let good: Vec<_> =
            self.canaries.iter().filter(is_good).map(|canary| canary.number).collect();
        good.into_iter().for_each(|number| self.succeed(number));
        self.streak >= self.needed && !self.awaits_straggler(now)
    }
}
