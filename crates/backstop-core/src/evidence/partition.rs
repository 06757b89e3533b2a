//! The evidence about one partition of an endpoint.

use std::{ops::RangeInclusive, time::Duration};

use tokio::time::Instant;

use super::{
    call::{EvidenceConfig, Phase, SentCall, Workload, outlives},
    density::{DISCOUNT, Densities, LOST_DISCOUNT, Mark, OVERDUE_DISCOUNT},
    history::History,
    outage::OutageDetector,
    trouble::{Advice, Setback, Symptom, Trouble},
    waits::Waits,
    workload::WorkloadRecord,
};

/// The good canaries in a row that bring traffic back. Each relapse doubles it, up to the most.
const STREAK: u32 = 8;
const MAX_STREAK: u32 = 64;

/// Trouble that comes back within this many calls is a relapse. A rescue or a poison request is
/// remembered for as many.
const RECENT: u64 = 100;

/// A caller who leaves after a wait that is rarer than this has lost its answer to the endpoint.
const UNUSUAL: f64 = 0.5;

/// A new history lacks the long waits, which have yet to end. An overdue call counts once its
/// workload is this many times older than it is.
const WARM_UP: u32 = 5;

/// Calls that were all sent this long ago keep no request from finding out how things are now.
const STALE: Duration = Duration::from_secs(300);

/// Silent calls that were all sent within this may be one batch of long ones.
const BATCH: Duration = Duration::from_secs(1);

#[derive(Debug, Default)]
pub(super) struct PartitionRecord {
    next: u64,
    /// Calls before this one belong to trouble that is over.
    floor: u64,
    pub(super) last_sent: Option<Instant>,
    /// There are at most 3 kinds of 33 sizes.
    workloads: Vec<WorkloadRecord>,
    pub(super) outage: OutageDetector,
    densities: Densities,
    pub(super) trouble: Option<Trouble>,
    /// The streak that ended the last trouble.
    last_streak: u32,
    /// When the calls of the latest silence were sent, unless one has had its answer in the end.
    hang: Option<RangeInclusive<Instant>>,
    latest_answer: Option<u64>,
    /// The latest failure that a resend cured, and the latest that was the request's own.
    pub(super) last_rescue: Option<u64>,
    pub(super) last_poison: Option<u64>,
}

fn bit(index: usize) -> u64 {
    1 << index.min(63)
}

impl PartitionRecord {
    fn index_of(&mut self, Workload { kind, size, .. }: Workload) -> usize {
        self.workloads.iter().position(|known| known.key == (kind, size)).unwrap_or_else(|| {
            self.workloads.push(WorkloadRecord::new((kind, size)));
            self.workloads.len() - 1
        })
    }

    pub(super) fn workload(&mut self, workload: Workload) -> &mut WorkloadRecord {
        let index = self.index_of(workload);
        &mut self.workloads[index]
    }

    pub(super) fn waits(&mut self, workload: Workload, phase: Phase) -> &mut Waits {
        self.workload(workload).waits_mut(phase)
    }

    pub(super) fn is_recent(&self, number: Option<u64>) -> bool {
        number.is_some_and(|number| self.next.saturating_sub(number) <= RECENT)
    }

    pub(super) fn is_failing(&self) -> bool {
        self.trouble.is_some() || self.outage.failures_in_a_row() > 0
    }

    /// The trouble, unless this workload has had no part in it and has been served since.
    fn trouble_for(&mut self, workload: Workload) -> Option<&mut Trouble> {
        self.trouble.as_ref()?;
        let index = self.index_of(workload);
        let served = self.workloads[index].latest_success;
        self.trouble.as_mut().filter(|trouble| {
            trouble.workloads & bit(index) != 0 || served <= Some(trouble.first_number)
        })
    }

    pub(super) fn advise(&mut self, workload: Workload, may_scout: bool, now: Instant) -> Advice {
        let alive = self.latest_answer;
        let is_stale = self.last_sent.is_some_and(|at| now - at >= STALE);
        match self.trouble_for(workload) {
            Some(trouble) if is_stale => Advice::Canary(trouble.severity()),
            Some(trouble) => trouble.advise(now),
            None if is_stale => Advice::Ready,
            None => {
                let scouts = may_scout
                    && (self.waits(workload, Phase::First).takes_scout(alive, now)
                        || self.waits(workload, Phase::Rest).takes_scout(None, now));
                if scouts { Advice::Avoid(0.0) } else { Advice::Ready }
            }
        }
    }

    pub(super) fn review_canaries(&mut self, now: Instant) {
        if self.trouble.as_mut().is_some_and(|trouble| trouble.review(now)) {
            self.recover();
        }
    }

    /// Draws the conclusions that only time has brought.
    pub(super) fn review(&mut self, config: &EvidenceConfig, now: Instant) {
        self.review_canaries(now);
        let runs = self.workloads.iter().enumerate().flat_map(|(index, record)| {
            [Phase::First, Phase::Rest].into_iter().filter_map(move |phase| {
                Some((index, phase, record.waits(phase).silent_run(phase, config, now)?))
            })
        });
        if let Some((index, phase, run)) = { runs }.next() {
            self.workloads[index].waits_mut(phase).end_episode();
            let trouble = self.start_trouble(Symptom::Silence, run.first_number, run.first, now);
            trouble.workloads |= bit(index);
            trouble.strikes_late |= phase == Phase::Rest;
            trouble.failure_time = trouble.failure_time.max(now - run.first);
            if now - run.last >= STALE {
                trouble.offer_canary(now);
            }
            self.extend_hang(run.first..=run.last);
        }
    }

    /// Returns the call's numbers in the partition and in its workload, and its patience.
    pub(super) fn begin(
        &mut self,
        workload: Workload,
        config: &EvidenceConfig,
        now: Instant,
    ) -> ((u64, u64), Option<Duration>) {
        let number = self.next;
        (self.next, self.last_sent) = (number + 1, Some(now));
        self.outage.begin(now);
        let patience = self.waits(workload, Phase::First).begin(number, Phase::First, config, now);
        if let Some(trouble) = self.trouble_for(workload) {
            trouble.begin(number, now);
        }
        let workload = self.workload(workload);
        workload.next += 1;
        workload.first_sent.get_or_insert(now);
        ((number, workload.next - 1), patience)
    }

    /// A wait has ended in output.
    pub(super) fn answer(&mut self, call: &SentCall, phase: Phase) {
        let number = call.number_in_partition;
        self.waits(call.workload(), phase).answer(number, call.sent);
        self.latest_answer = self.latest_answer.max(Some(number));
        if let Some(trouble) = self.trouble.as_mut().filter(|_| phase == Phase::First) {
            trouble.output(number);
        }
    }

    /// Learns the length of a wait that has ended in output.
    pub(super) fn learn(
        &mut self,
        call: &SentCall,
        phase: Phase,
        waited: Duration,
        is_late: bool,
        now: Instant,
    ) {
        let is_new = !self.waits(call.workload(), phase).history.is_known();
        if (is_late || is_new) && self.hang.as_ref().is_some_and(|hang| hang.contains(&call.sent)) {
            self.hang = None;
        }
        let silence = self.trouble.as_mut().filter(|trouble| trouble.symptom == Symptom::Silence);
        let is_new_pace = match silence {
            Some(trouble) if is_late && !is_new => {
                if !std::mem::replace(&mut trouble.is_alive, true) {
                    trouble.pause(Duration::ZERO, now);
                }
                let is_canary = call.sent >= trouble.began;
                is_canary && self.waits(call.workload(), phase).learn_later(waited, now)
            }
            // It was judged by a sibling's pace, and is only slower.
            silence => {
                let was_misjudged = is_new
                    && silence.is_some_and(|trouble| {
                        call.sent <= trouble.began && (phase == Phase::Rest) == trouble.strikes_late
                    });
                self.waits(call.workload(), phase).history.offer(waited, now);
                was_misjudged
            }
        };
        if is_new_pace {
            if phase == Phase::Rest {
                self.workload(call.workload()).gaps = History::default();
            }
            self.recover();
        }
    }

    pub(super) fn succeed(&mut self, call: &SentCall, now: Instant) {
        let number = call.number_in_partition;
        self.workload(call.workload()).succeed(number, now - call.sent);
        self.outage.succeed(number);
        self.trouble.iter_mut().for_each(|trouble| trouble.succeed(number));
    }

    pub(super) fn overdue(&mut self, call: &SentCall, phase: Phase, now: Instant) {
        // Where overdue calls have always been common, they may only be the slow ones.
        let usual_share = self.waits(call.workload(), phase).note_overdue(call.number_in_workload);
        let first_sent = self.workload(call.workload()).first_sent.unwrap_or(now);
        if self.trouble.is_some() || now - first_sent >= (now - call.sent).saturating_mul(WARM_UP) {
            self.mark(call, Setback::Overdue, phase, OVERDUE_DISCOUNT + 3.0 * usual_share, now);
        }
    }

    /// Returns whether the endpoint's silence is to blame.
    pub(super) fn give_up(
        &mut self,
        call: &SentCall,
        phase: Phase,
        waited: Duration,
        is_overdue: bool,
        config: &EvidenceConfig,
        now: Instant,
    ) -> bool {
        let chance =
            self.waits(call.workload(), phase).give_up(call.number_in_partition, waited, config);
        let is_in_silence =
            self.trouble.as_ref().is_some_and(|trouble| trouble.symptom == Symptom::Silence);
        let is_lost = is_overdue || is_in_silence && chance <= UNUSUAL;
        if is_lost {
            self.mark(call, Setback::Lost, phase, LOST_DISCOUNT, now);
        }
        is_lost
    }

    pub(super) fn fail(&mut self, call: &SentCall, phase: Phase, now: Instant) {
        match phase {
            Phase::First => self.mark(call, Setback::Failed, phase, DISCOUNT, now),
            Phase::Rest => self.mark(call, Setback::Broken, phase, LOST_DISCOUNT, now),
        }
    }

    /// Counts a bad call.
    fn mark(
        &mut self,
        call: &SentCall,
        setback: Setback,
        phase: Phase,
        discount: f64,
        now: Instant,
    ) {
        let (number, workload) = (call.number_in_partition, bit(self.index_of(call.workload())));
        if number < self.floor {
            return;
        }
        let symptom = setback.symptom();
        let mark =
            Mark { number, number_in_partition: number, sent: call.sent, discount, workload };
        let mut marks = vec![mark];
        if self.trouble.is_none() {
            let own = Mark { number: call.number_in_workload, ..mark };
            let crowd = self.workload(call.workload()).densities.add(symptom, own);
            let Some(crowd) = self.densities.add(symptom, mark).or(crowd) else { return };
            // What is lost cannot be tried elsewhere, so only its timing tells one tenant's burst.
            let span = crowd[crowd.len() - 1].sent.max(call.sent) - crowd[0].sent;
            let later = self.next - crowd[0].number_in_partition;
            let may_be_burst = setback == Setback::Broken
                || symptom == Symptom::Silence && self.latest_answer > Some(number);
            if may_be_burst && span < self.outage.gap_before(crowd[0].sent, later) {
                return;
            }
            marks = crowd;
        }
        let trouble = self.start_trouble(symptom, marks[0].number_in_partition, marks[0].sent, now);
        trouble.workloads |= marks.iter().fold(workload, |all, mark| all | mark.workload);
        trouble.strikes_late |= phase == Phase::Rest;
        trouble.failure_time = (trouble.failure_time / 2).max(now - call.sent);
        // The calls that were under way when it began say nothing of whether it is over.
        if call.sent >= trouble.began {
            trouble.set_back(number, setback, now);
        }
        if symptom == Symptom::Silence {
            self.extend_hang(marks[0].sent..=call.sent);
        }
    }

    fn start_trouble(
        &mut self,
        symptom: Symptom,
        number: u64,
        sent: Instant,
        now: Instant,
    ) -> &mut Trouble {
        if self.trouble.is_none() {
            let is_relapse = number.saturating_sub(self.floor) <= RECENT;
            let mut trouble = Trouble::new(symptom, number, sent, now);
            trouble.needed =
                (2 * self.last_streak * u32::from(is_relapse)).clamp(STREAK, MAX_STREAK);
            trouble.pause(Duration::ZERO, now);
            self.trouble = Some(trouble);
        }
        let trouble = self.trouble.as_mut().expect("it has just been set");
        if symptom == Symptom::Silence {
            trouble.symptom = symptom;
        }
        trouble
    }

    fn extend_hang(&mut self, sent: RangeInclusive<Instant>) {
        let (first, last) = sent.into_inner();
        let began = self
            .trouble
            .as_ref()
            .filter(|trouble| !trouble.is_alive)
            .map(|trouble| trouble.first_sent);
        self.hang = began.map(|began| match self.hang.take().filter(|hang| *hang.end() >= began) {
            Some(hang) => first.min(*hang.start())..=last.max(*hang.end()),
            None => first.min(last)..=last.max(first),
        });
    }

    /// Whether a call that was sent then, and is still silent, is one of many that never answer.
    pub(super) fn is_hung(&mut self, workload: Workload, sent: Instant) -> bool {
        let overtaken = self.waits(workload, Phase::First).overtaken();
        let goes_on = self
            .trouble
            .as_ref()
            .is_some_and(|trouble| self.latest_answer < Some(trouble.first_number));
        let mut hangs = self.hang.iter().chain(&overtaken);
        hangs.any(|hang| *hang.end() >= *hang.start() + BATCH && (goes_on || sent <= *hang.end()))
    }

    /// Whether a call that was sent after this one has been served, or is a success so far.
    pub(super) fn has_served_since(
        &self,
        call: &SentCall,
        failure_time: Duration,
        now: Instant,
    ) -> bool {
        let number = call.number_in_partition;
        self.workloads.iter().any(|record| {
            record.latest_success > Some(number)
                || record.waits(Phase::First).has_survivor(number, outlives(failure_time), now)
        })
    }

    /// Takes on the trouble of the endpoint's other partitions, until one canary has gone well.
    pub(super) fn inherit(&mut self, other: &Trouble, now: Instant) {
        let mut trouble = Trouble::new(other.symptom, self.next, other.first_sent, now);
        (trouble.failure_time, trouble.strikes_late, trouble.workloads) =
            (other.failure_time, other.strikes_late, u64::MAX);
        self.trouble = Some(trouble);
    }

    /// Forgets the bad calls so far.
    pub(super) fn recover(&mut self) {
        self.last_streak = self.trouble.take().map_or(0, |trouble| trouble.needed);
        (self.floor, self.densities) = (self.next, Densities::default());
        self.outage.succeed(self.next);
        self.workloads.iter_mut().for_each(WorkloadRecord::recover);
    }
}
