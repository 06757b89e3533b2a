//! The evidence about one endpoint as a whole.

use std::{collections::HashSet, time::Duration};

use tokio::time::Instant;

use super::{
    call::{CallFacts, EvidenceConfig, FailureKind, Phase, SentCall, Workload},
    history::History,
    hush::Hush,
    partition::PartitionRecord,
    paths::Paths,
    strain::Strain,
    summary::{Summary, Totals},
    trouble::{Advice, Symptom, Trouble},
};
use crate::{
    Partition,
    state::{BoundedMap, FailureRuns, FailureWindow},
};

/// The partitions that speak for the endpoint are the latest so many that it has had within this time.
const ACTIVE: usize = 32;
const ACTIVE_FOR: Duration = Duration::from_secs(300);

/// Past this many partitions in trouble, half are forgotten.
const MAX_TROUBLED: usize = 2048;

/// How long the longest run of failures is remembered, so that a monitor sees one that is over.
const PEAK_FOR: Duration = Duration::from_secs(1);

/// The calls that the success rate is taken over.
const RECENT: usize = 100;

#[derive(Debug)]
pub(crate) struct EndpointRecord {
    pub(crate) config: EvidenceConfig,
    pub(super) partitions: BoundedMap<Partition, PartitionRecord>,
    troubled: HashSet<Partition>,
    pub(super) hush: Hush,
    pub(super) totals: Totals,
    runs: FailureRuns,
    peak_run: Option<(u32, Instant)>,
    recent: FailureWindow,
    has_result: bool,
    last_sent: Option<Instant>,
    /// When the latest call that has gone well was sent.
    pub(super) last_good: Option<Instant>,
    /// When a call last gave its first output.
    pub(super) last_answer: Option<Instant>,
    /// How long failures have taken of late.
    pub(super) failure_time: Duration,
    /// How the latest call failed, while any failure stands.
    pub(super) last_failure: Option<FailureKind>,
    /// When a caller last left while its request was waiting for the endpoint.
    pub(super) last_departure: Option<Instant>,
    pub(super) strain: Strain,
    pub(super) paths: Paths,
    /// The severity that the gate was last told.
    pub(super) published: Option<f32>,
}

impl EndpointRecord {
    pub(crate) fn new(config: EvidenceConfig) -> Self {
        Self {
            config,
            partitions: BoundedMap::default(),
            troubled: HashSet::new(),
            hush: Hush::default(),
            totals: Totals::default(),
            runs: FailureRuns::default(),
            peak_run: None,
            recent: FailureWindow::default(),
            has_result: false,
            last_sent: None,
            last_good: None,
            last_answer: None,
            failure_time: Duration::ZERO,
            last_failure: None,
            last_departure: None,
            strain: Strain::default(),
            paths: Paths::default(),
            published: None,
        }
    }

    /// Reads or changes one partition, and keeps track of whether it is in trouble.
    pub(super) fn with<T>(
        &mut self,
        partition: Partition,
        access: impl FnOnce(&mut PartitionRecord, &EvidenceConfig) -> T,
    ) -> T {
        let record = self.partitions.get_or_default(partition);
        let was_troubled = record.trouble.is_some();
        let result = access(record, &self.config);
        match (was_troubled, record.trouble.is_some()) {
            (false, true) => _ = self.troubled.insert(partition),
            (true, false) => _ = self.troubled.remove(&partition),
            _ => {}
        }
        if self.troubled.len() > MAX_TROUBLED && !was_troubled {
            self.expire(Instant::now());
        }
        result
    }

    /// Also says whether a sibling's history would be of use.
    pub(super) fn advise(
        &mut self,
        workload: Workload,
        may_scout: bool,
        now: Instant,
    ) -> (Advice, bool) {
        self.hush.review(&self.config, now);
        if let Some(trouble) = self.hush.trouble.as_ref().filter(|_| self.config.steers) {
            return (trouble.advise(now), false);
        }
        let shared = self.shared_trouble();
        self.with(workload.partition, |record, config| {
            let is_unasked = |trouble: &&Trouble| {
                record.trouble.is_none() && record.last_sent < Some(trouble.began)
            };
            if let Some(trouble) = shared.as_ref().filter(is_unasked) {
                record.inherit(trouble, now);
            }
            record.review(config, now);
            let advice =
                if config.steers { record.advise(workload, may_scout, now) } else { Advice::Ready };
            let is_new = record.waits(workload, Phase::First).wants_history(true)
                || record.waits(workload, Phase::Rest).wants_history(false);
            (advice, is_new)
        })
    }

    /// A copy of a history that has more than `known` samples.
    pub(super) fn history(
        &mut self,
        workload: Workload,
        phase: Phase,
        known: usize,
    ) -> Option<History> {
        let history =
            &self.partitions.peek_mut(&workload.partition)?.waits(workload, phase).history;
        (history.len() > known).then(|| history.clone())
    }

    /// The trouble that several partitions have, while no call has gone well since it began.
    fn shared_trouble(&self) -> Option<Trouble> {
        if self.troubled.len() < 2 {
            return None;
        }
        let troubles =
            self.partitions.iter().take(ACTIVE).filter_map(|(_, record)| record.trouble.as_ref());
        troubles.filter(|trouble| self.last_good < Some(trouble.first_sent)).nth(1).cloned()
    }

    pub(super) fn begin(&mut self, facts: CallFacts, now: Instant) -> (SentCall, Option<Duration>) {
        let number = self.totals.sent;
        (self.totals.sent, self.last_sent) = (number + 1, Some(now));
        self.recent.add(false, RECENT);
        let ((number_in_partition, number_in_workload), patience) =
            self.with(facts.workload.partition, |record, config| {
                record.review(config, now);
                record.begin(facts.workload, config, now)
            });
        let call = SentCall { facts, sent: now, number, number_in_partition, number_in_workload };
        self.hush.begin(call);
        (call, patience)
    }

    pub(super) fn succeed(&mut self, call: &SentCall, now: Instant) {
        self.runs.forget_before(call.number);
        (self.last_good, self.has_result) = (self.last_good.max(Some(call.sent)), true);
        self.last_failure.take_if(|_| self.runs.is_empty());
        self.paths.accept(call.facts.path);
        self.with(call.facts.workload.partition, |record, _| {
            record.succeed(call, now);
            record.review_canaries(now);
        });
    }

    /// Notes a call that says nothing of the endpoint.
    pub(super) fn skip(&mut self, call: &SentCall) {
        self.settle(call, Phase::First, false, call.sent);
        self.with(call.facts.workload.partition, |record, _| {
            record.outage.skip(call.number_in_partition);
            record
                .trouble
                .iter_mut()
                .for_each(|trouble| _ = trouble.forget(call.number_in_partition));
        });
    }

    /// Notes a call whose caller has waited in vain. That is no error, but no success either.
    pub(super) fn lose(&mut self) {
        self.recent.add(true, RECENT);
        self.has_result = true;
    }

    pub(super) fn note_failure_time(&mut self, took: Duration) {
        self.failure_time = (self.failure_time / 2).max(took);
    }

    /// Notes a failure, and returns whether it may be the request's own. It counts once it is settled.
    pub(super) fn fail(&mut self, call: &SentCall, kind: FailureKind, now: Instant) -> bool {
        let kind = self.paths.reconsider(&call.facts, kind);
        match kind {
            FailureKind::Timeout => self.hush.give_up(call, &self.config, now),
            _ => self.hush.forget(call),
        }
        self.note_failure_time(now - call.sent);
        self.last_failure = Some(kind);
        if kind == FailureKind::Credential {
            self.paths.refuse(call.facts.path);
        }
        let is_ambiguous = kind.may_be_requests_fault();
        self.with(call.facts.workload.partition, |record, _| {
            let number = call.number_in_partition;
            record.waits(call.workload(), Phase::First).shows_life |=
                matches!(kind, FailureKind::Declared | FailureKind::Crash);
            match call.facts.has_failed_here || call.facts.has_failed && is_ambiguous {
                true => record.outage.skip(number),
                false => record.outage.fail(number, call.sent),
            }
            record.trouble.iter_mut().for_each(|trouble| trouble.suspend(number, now));
        });
        is_ambiguous
    }

    /// Decides whether a call that has not succeeded counts against the endpoint.
    pub(super) fn settle(
        &mut self,
        call: &SentCall,
        phase: Phase,
        counts: bool,
        failed_at: Instant,
    ) {
        self.recent.retract_success();
        let run = self.runs.add(call.number, counts);
        if !counts {
            self.totals.unjudged += 1;
            return;
        }
        self.totals.faults += 1;
        self.lose();
        let now = Instant::now();
        if self.peak_run.is_none_or(|(peak, at)| run >= peak || now > at + PEAK_FOR) {
            self.peak_run = Some((run, now));
        }
        self.with(call.facts.workload.partition, |record, _| record.fail(call, phase, failed_at));
    }

    pub(super) fn active(
        &self,
        now: Instant,
    ) -> impl Iterator<Item = (&Partition, &PartitionRecord)> {
        let is_active = move |record: &PartitionRecord| {
            record.last_sent.is_some_and(|at| now - at < ACTIVE_FOR)
        };
        self.partitions.iter().take(ACTIVE).filter(move |(_, record)| is_active(record))
    }

    /// The severity of the trouble, if every partition that is in use has it.
    pub(super) fn severity(&self, now: Instant) -> Option<f32> {
        if !self.config.steers || self.troubled.is_empty() || self.hush.trouble.is_some() {
            return self
                .hush
                .trouble
                .as_ref()
                .filter(|_| self.config.steers)
                .map(Trouble::severity);
        }
        let mut severities =
            self.active(now).map(|(_, record)| record.trouble.as_ref().map(Trouble::severity));
        let first = severities.next().unwrap_or(self.published)?;
        severities.try_fold(first, |least, severity| Some(least.min(severity?)))
    }

    pub(super) fn has_failures(&self) -> bool {
        !self.troubled.is_empty() || self.hush.trouble.is_some() || self.runs.latest() > 0
    }

    /// Forgets the silence and the timeouts so far, since they were a queue's. Returns whether the
    /// latest failure may have been one of them.
    pub(super) fn excuse_queue(&mut self) -> bool {
        self.strain.is_queueing = true;
        self.hush.recover();
        let may_be_timeouts = self.last_failure.is_some_and(FailureKind::is_timeout);
        let active = self.partitions.iter().take(ACTIVE).map(|(&partition, _)| partition);
        for partition in active.collect::<Vec<_>>().into_iter().rev() {
            self.with(partition, |record, _| {
                if may_be_timeouts
                    || record
                        .trouble
                        .as_ref()
                        .is_none_or(|trouble| trouble.symptom == Symptom::Silence)
                {
                    record.recover();
                }
            });
        }
        may_be_timeouts
    }

    pub(super) fn is_idle_for(&self, time: Duration, now: Instant) -> bool {
        self.last_sent.is_none_or(|at| now - at >= time)
    }

    /// Forgets the trouble of partitions that nobody asks for any more, while others are served.
    fn expire(&mut self, now: Instant) {
        let is_over = self.troubled.len() > MAX_TROUBLED;
        let (partitions, last_good, mut kept) = (&mut self.partitions, self.last_good, 0);
        self.troubled.retain(|partition| {
            let Some(record) = partitions.peek_mut(partition) else { return false };
            let last_sent = record.trouble.as_ref().map(|trouble| trouble.last_sent);
            let is_stale =
                last_sent.is_none_or(|at| now - at >= 2 * ACTIVE_FOR && last_good > Some(at));
            let is_kept = !is_stale && (!is_over || kept < MAX_TROUBLED / 2);
            kept += usize::from(is_kept);
            if !is_kept {
                record.recover();
            }
            is_kept
        });
    }

    pub(super) fn summary(&mut self, now: Instant) -> Summary {
        self.expire(now);
        self.hush.review(&self.config, now);
        let active: Vec<_> = self.active(now).map(|(&partition, _)| partition).collect();
        for partition in active.into_iter().rev() {
            self.with(partition, |record, config| record.review(config, now));
        }
        let symptoms = self.troubled.iter().filter_map(|partition| {
            Some(self.partitions.peek(partition)?.trouble.as_ref()?.symptom)
        });
        Summary {
            totals: self.totals,
            failures_in_a_row: self.runs.latest(),
            peak_run: self.peak_run.map_or(0, |(run, _)| run),
            success_rate: self
                .recent
                .failure_rate()
                .filter(|_| self.has_result)
                .map(|rate| 1.0 - rate),
            symptom: symptoms
                .chain(self.hush.trouble.as_ref().map(|trouble| trouble.symptom))
                .max_by_key(|&symptom| symptom == Symptom::Silence)
                .filter(|_| self.config.steers),
        }
    }

    pub(super) fn offer_canaries(&mut self, now: Instant) {
        self.hush.trouble.iter_mut().for_each(|trouble| trouble.offer_canary(now));
        for partition in &self.troubled {
            let trouble =
                self.partitions.peek_mut(partition).and_then(|record| record.trouble.as_mut());
            trouble.into_iter().for_each(|trouble| trouble.offer_canary(now));
        }
    }

    /// Forgets every bad call so far.
    pub(crate) fn recover(&mut self) {
        self.runs.forget_before(self.totals.sent);
        self.hush.recover();
        (self.last_failure, self.published) = (None, None);
        self.paths.forget_refusals();
        let active = self.partitions.iter().take(ACTIVE).map(|(&partition, _)| partition);
        for partition in self.troubled.drain().chain(active).collect::<HashSet<_>>() {
            self.partitions.peek_mut(&partition).into_iter().for_each(PartitionRecord::recover);
        }
    }
}
