//! The waits between one body's outputs. Only time spent waiting for the server counts, so a slow
//! reader makes no gap.

use std::{pin::Pin, time::Duration};

use backstop_core::{evidence::CrawlLimit, time};
use tokio::time::{Instant, Sleep};

#[derive(Default)]
pub(crate) struct Gaps {
    pub(crate) waiting_since: Option<Instant>,
    /// How often output had come when the current wait began.
    pub(crate) outputs: Option<u64>,
    pub(crate) crawl: Option<CrawlLimit>,
    pub(crate) timer: Option<Pin<Box<Option<Sleep>>>>,
    pub(crate) longest: Option<Duration>,
    total: Duration,
    count: u32,
}

impl Gaps {
    pub(crate) fn add(&mut self, gap: Duration) {
        self.longest = self.longest.max(Some(gap));
        (self.total, self.count) = (self.total + gap, self.count.saturating_add(1));
    }

    /// The mean of all but the longest, since one pause is no crawl.
    pub(crate) fn mean(&self) -> Option<Duration> {
        (self.total - self.longest?).checked_div(self.count - 1)
    }

    /// When the current wait would show the body to be crawling, if it can.
    pub(crate) fn crawls_at(&self) -> Option<Instant> {
        let (CrawlLimit { gap, total }, longest) = (self.crawl?, self.longest?);
        let for_mean = gap.saturating_mul(self.count).saturating_sub(self.total - longest);
        let wait = for_mean.max(total.saturating_sub(self.total));
        Some(time::after(self.waiting_since.filter(|_| wait <= longest)?, wait))
    }
}
