//! The evidence about one workload of a partition.

use std::time::Duration;

use tokio::time::Instant;

use super::{
    call::{CrawlLimit, EvidenceConfig, Phase},
    density::Densities,
    history::History,
    waits::Waits,
};
use crate::CallKind;

/// What is left of the longest answer's time after each shorter one.
const DECAY: f64 = 0.98;

#[derive(Debug, Default)]
pub(super) struct WorkloadRecord {
    pub(super) key: (CallKind, u8),
    pub(super) first_sent: Option<Instant>,
    /// The number of its next call.
    pub(super) next: u64,
    /// Its own, since a rare workload's bad calls are far apart among the partition's.
    pub(super) densities: Densities,
    /// By its number in the partition.
    pub(super) latest_success: Option<u64>,
    pub(super) answer_time: Duration,
    /// The mean gap in each body's output, its longest apart.
    pub(super) gaps: History,
    waits: [Waits; 2],
}

impl WorkloadRecord {
    pub(super) fn new(key: (CallKind, u8)) -> Self {
        Self { key, ..Self::default() }
    }

    pub(super) fn waits(&self, phase: Phase) -> &Waits {
        &self.waits[phase as usize]
    }

    pub(super) fn waits_mut(&mut self, phase: Phase) -> &mut Waits {
        &mut self.waits[phase as usize]
    }

    pub(super) fn crawl_limit(&self, config: &EvidenceConfig) -> Option<CrawlLimit> {
        let usual = self.gaps.p95().filter(|_| self.gaps.is_known())?;
        let gap = Duration::try_from_secs_f64(usual.as_secs_f64() * config.overdue_factor).ok()?;
        Some(CrawlLimit { gap: gap.max(config.min_overdue / 10), total: config.min_overdue })
    }

    pub(super) fn succeed(&mut self, number: u64, took: Duration) {
        self.latest_success = self.latest_success.max(Some(number));
        self.answer_time = self.answer_time.mul_f64(DECAY).max(took);
    }

    /// Forgets the bad calls so far.
    pub(super) fn recover(&mut self) {
        self.densities = Densities::default();
        self.waits.iter_mut().for_each(Waits::end_episode);
    }
}
