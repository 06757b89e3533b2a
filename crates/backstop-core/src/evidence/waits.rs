//! One workload's waits in one phase, and whether their silence is unusual.

use std::{collections::VecDeque, ops::RangeInclusive, time::Duration};

use tokio::time::Instant;

use super::{
    call::{EvidenceConfig, Phase},
    history::{ENOUGH, History},
};

/// More unanswered waits in a row than this are counted, but not kept.
const MAX_UNANSWERED: usize = 256;

/// A run of silence is an outage once its chance is under e to the minus this, or one in a million.
const SURPRISE: f64 = 14.0;

/// No single wait is taken to be rarer than this, so it takes five.
const LEAST_CHANCE: f64 = 0.05;

/// With no history, one request goes to a sibling for so many that are silent, or that their
/// callers have given up. One more goes once `MANY` have been silent for `LONG`, and again at
/// each fourfold of that.
const SILENT_PER_SCOUT: u64 = 256;
const GIVEN_UP_PER_SCOUT: u64 = 3;
const MANY: u64 = 16;
const LONG: Duration = Duration::from_secs(30);

/// Late answers become the new usual once there are `ENOUGH`, or a few over this long.
const FEW: usize = 3;
const LASTING: Duration = Duration::from_secs(300);

#[derive(Debug, Default)]
pub(super) struct Waits {
    pub(super) history: History,
    /// A sibling's history, which stands in until this one is known.
    pub(super) borrowed: History,
    /// The waits of calls that were sent after the latest one that got its answer.
    unanswered: VecDeque<Wait>,
    not_kept: u64,
    /// The longest run of calls that a later one has overtaken, until one of them is answered too.
    overtaken: Option<Overtaken>,
    /// The waits that began, less those that ended in a failure or were part of an outage.
    begun: u64,
    answered: u64,
    overdue: u64,
    /// The waits that began with no patience known, and so could not be overdue.
    unlimited: u64,
    /// Whether the endpoint has answered with an error. Then it may only be slower than its siblings.
    pub(super) shows_life: bool,
    scouts: u64,
    /// Learned at once, late answers would make a slow endpoint look well. Never learned, a lasting
    /// change of pace would keep its traffic away for ever.
    late: Vec<(Duration, Instant)>,
}

#[derive(Clone, Copy, Debug)]
struct Wait {
    number: u64,
    began: Instant,
    given_up_after: Option<Duration>,
}

#[derive(Debug)]
struct Overtaken {
    count: u64,
    numbers: RangeInclusive<u64>,
    sent: RangeInclusive<Instant>,
}

/// Waits in a row that have had no answer.
pub(super) struct SilentRun {
    pub(super) first_number: u64,
    pub(super) first: Instant,
    pub(super) last: Instant,
}

impl Waits {
    /// How long a wait may last before it is overdue, if that is known.
    pub(super) fn patience(&self, phase: Phase, config: &EvidenceConfig) -> Option<Duration> {
        let usual = match self.history.is_known() {
            true => self.history.p95(),
            // The sibling may be the quicker one, so a wait that has ended here counts too.
            false => Some(self.borrowed.p95()?.max(self.history.p95().unwrap_or_default())),
        }?;
        let scaled = Duration::try_from_secs_f64(usual.as_secs_f64() * config.overdue_factor);
        Some(scaled.unwrap_or(Duration::MAX).max(least_overdue(phase, config)))
    }

    /// Whether a sibling's history would be of use, where a wait is sure to come or some have begun.
    pub(super) fn wants_history(&self, is_certain: bool) -> bool {
        (is_certain || self.begun > 0) && !self.history.is_known() && self.borrowed.len() < ENOUGH
    }

    /// Notes a wait, and returns its patience.
    pub(super) fn begin(
        &mut self,
        number: u64,
        phase: Phase,
        config: &EvidenceConfig,
        now: Instant,
    ) -> Option<Duration> {
        self.begun += 1;
        if self.unanswered.len() == MAX_UNANSWERED {
            self.not_kept += 1;
        } else {
            let place = self.unanswered.partition_point(|wait| wait.number < number);
            self.unanswered.insert(place, Wait { number, began: now, given_up_after: None });
        }
        let patience = self.patience(phase, config);
        self.unlimited += u64::from(patience.is_none());
        patience
    }

    pub(super) fn answer(&mut self, number: u64, sent: Instant) {
        self.answered += 1;
        self.overtaken.take_if(|run| run.numbers.contains(&number));
        let earlier = self.unanswered.partition_point(|wait| wait.number < number);
        let longest = self.overtaken.as_ref().map_or(MANY - 1, |run| run.count);
        if earlier as u64 > longest {
            let first = self.unanswered[0];
            let (numbers, sent) = (first.number..=number - 1, first.began..=sent);
            self.overtaken = Some(Overtaken { count: earlier as u64, numbers, sent });
        }
        self.unanswered.drain(..self.unanswered.partition_point(|wait| wait.number <= number));
        self.not_kept = 0;
    }

    /// When the calls were sent of a long run that has had no answer, though a later call has.
    pub(super) fn overtaken(&self) -> Option<RangeInclusive<Instant>> {
        self.overtaken.as_ref().map(|run| run.sent.clone())
    }

    /// Forgets a wait that has ended in something other than output or silence.
    pub(super) fn forget(&mut self, number: u64) {
        self.begun = self.begun.saturating_sub(1);
        match self.position(number) {
            Some(position) => _ = self.unanswered.remove(position),
            None => self.not_kept = self.not_kept.saturating_sub(1),
        }
    }

    /// Notes that the caller has left, and returns the chance of a wait that long.
    pub(super) fn give_up(
        &mut self,
        number: u64,
        waited: Duration,
        config: &EvidenceConfig,
    ) -> f64 {
        let chance = match self.standard(config) {
            // So brief a wait says nothing, however quick the endpoint is.
            _ if waited < config.min_overdue / 5 => 1.0,
            Some((history, _)) => history.chance_of(waited),
            None => 0.5,
        };
        match self.position(number) {
            Some(position) if chance < 1.0 => {
                self.unanswered[position].given_up_after = Some(waited)
            }
            Some(_) => self.forget(number),
            None => {}
        }
        chance
    }

    /// Counts an overdue wait, and returns the share of those before call `number` that were.
    pub(super) fn note_overdue(&mut self, number: u64) -> f64 {
        self.overdue += 1;
        self.overdue as f64 / (number.saturating_sub(self.unlimited) + 2) as f64
    }

    /// Sets a late answer aside, and returns whether they have become the new usual.
    pub(super) fn learn_later(&mut self, waited: Duration, now: Instant) -> bool {
        self.late.push((waited, now));
        let is_lasting =
            self.late.len() >= ENOUGH || self.late.len() >= FEW && now >= self.late[0].1 + LASTING;
        if is_lasting {
            self.history = History::default();
            self.late.drain(..).for_each(|(waited, _)| self.history.add(waited));
        }
        is_lasting
    }

    /// Starts afresh, since what has happened so far is put down to an outage.
    pub(super) fn end_episode(&mut self) {
        (self.begun, self.overdue, self.not_kept) = (self.answered, 0, 0);
        self.unanswered.clear();
        self.late = Vec::new();
    }

    /// The run of unanswered waits, if it is too unlikely to be chance.
    pub(super) fn silent_run(
        &self,
        phase: Phase,
        config: &EvidenceConfig,
        now: Instant,
    ) -> Option<SilentRun> {
        let (first, last) = (self.unanswered.front()?, self.unanswered.back()?);
        let is_old =
            first.given_up_after.is_some() || now - first.began >= least_overdue(phase, config);
        let (history, stretch) = self.standard(config).filter(|_| is_old)?;
        // The history holds only the waits that have ended, which at first are the quick ones.
        let earlier = self.begun.saturating_sub(self.silent());
        let unanswered = (1 + earlier.saturating_sub(self.answered)) as f64 / (2 + earlier) as f64;
        let least = if self.answered == 0 { LEAST_CHANCE } else { unanswered.max(LEAST_CHANCE) };
        let mut surprise = 0.0;
        let needs_departures = self.shows_life && self.answered == 0;
        for wait in
            self.unanswered.iter().filter(|wait| !needs_departures || wait.given_up_after.is_some())
        {
            // To a caller who has left, it is no excuse that the endpoint is only slower.
            let waited = wait.given_up_after.unwrap_or_else(|| (now - wait.began).div_f64(stretch));
            let chance = history.chance_of(waited);
            surprise -= chance.max(least).ln();
            if chance == 1.0 && wait.given_up_after.is_none() || surprise >= SURPRISE {
                break;
            }
        }
        (surprise >= SURPRISE).then_some(SilentRun {
            first_number: first.number,
            first: first.began,
            last: last.began,
        })
    }

    /// Whether to send a request to a sibling, for a history to compare with. `last_answer` is the
    /// number of the latest call that has shown the endpoint to be alive.
    pub(super) fn takes_scout(&mut self, last_answer: Option<u64>, now: Instant) -> bool {
        let Some(first) = self.unanswered.front().filter(|_| self.answered == 0) else {
            return false;
        };
        let given_up = self.unanswered.iter().take_while(|wait| wait.given_up_after.is_some());
        let allowed = self.silent() / SILENT_PER_SCOUT
            + (given_up.count() as u64 / GIVEN_UP_PER_SCOUT).min(MANY)
            + if self.silent() >= MANY { fourfolds(now - first.began) } else { 0 };
        let takes = self.scouts < allowed
            && !(self.shows_life && first.given_up_after.is_none())
            && last_answer < Some(first.number)
            && !self.borrowed.is_known();
        self.scouts += u64::from(takes);
        takes
    }

    /// Whether a call that was sent after call `number` has lasted `age` and is still under way.
    pub(super) fn has_survivor(&self, number: u64, age: Duration, now: Instant) -> bool {
        let next =
            self.unanswered.get(self.unanswered.partition_point(|wait| wait.number <= number));
        next.is_some_and(|wait| wait.given_up_after.unwrap_or_else(|| now - wait.began) >= age)
    }

    fn silent(&self) -> u64 {
        self.unanswered.len() as u64 + self.not_kept
    }

    /// The history to judge by, and how many times slower a healthy wait may be than that says.
    fn standard(&self, config: &EvidenceConfig) -> Option<(&History, f64)> {
        if self.history.len() > 0 {
            Some((&self.history, config.overdue_factor.midpoint(1.0)))
        } else {
            (self.borrowed.len() > 0).then_some((&self.borrowed, config.overdue_factor))
        }
    }

    fn position(&self, number: u64) -> Option<usize> {
        self.unanswered.binary_search_by_key(&number, |wait| wait.number).ok()
    }
}

fn fourfolds(age: Duration) -> u64 {
    (age.as_secs() / LONG.as_secs()).checked_ilog(4).map_or(0, |power| u64::from(power) + 1)
}

/// An answer that has begun often pauses for far longer than its usual gap.
fn least_overdue(phase: Phase, config: &EvidenceConfig) -> Duration {
    config.min_overdue.saturating_mul(if phase == Phase::First { 1 } else { 4 })
}
