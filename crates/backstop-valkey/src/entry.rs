//! One shared fact, and how two versions of it merge. These rules are given the time.
//!
//! An entry is a stamp and an end. The later stamp wins, and under one stamp the later end. So all
//! replicas come to agree, in whatever order they hear things: a wait only grows, and ending one
//! early takes a new stamp.

use std::time::Duration;

use tokio::time::Instant;

/// Ends that are this close count as the same, since the store keeps whole milliseconds.
const SLACK: Duration = Duration::from_millis(5);

/// A reading of the store's clock, which is the only one that replicas have in common.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Clock {
    /// When the reading was asked for.
    pub(crate) asked: Instant,
    pub(crate) millis: u64,
}

impl Clock {
    /// What the store's clock shows at `instant`, or a little more.
    pub(crate) fn at(self, instant: Instant) -> u64 {
        let later = millis(instant.saturating_duration_since(self.asked));
        let earlier = millis(self.asked.saturating_duration_since(instant));
        self.millis.saturating_add(later + 1).saturating_sub(earlier)
    }
}

/// Rounded up.
pub(crate) fn millis(time: Duration) -> u64 {
    time.as_micros().div_ceil(1000).try_into().unwrap_or(u64::MAX)
}

/// The time that an answer takes blurs an end. Gates get the latest that it can be, so no wait is
/// cut short. The store gets the earliest, so no wait grows by being passed around.
#[derive(Clone, Copy, Debug)]
pub(crate) struct End {
    pub(crate) earliest: Instant,
    pub(crate) latest: Instant,
}

impl End {
    fn at(instant: Instant) -> Option<Self> {
        Some(Self { earliest: instant, latest: instant })
    }

    fn outlasts(self, other: Option<Self>) -> bool {
        other.is_none_or(|other| self.earliest > other.latest + SLACK)
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Version {
    /// When it was last replaced, on the store's clock; 0 if never.
    pub(crate) stamp: u64,
    /// `None` if it is over.
    pub(crate) end: Option<End>,
}

impl Version {
    pub(crate) fn beats(self, other: Self, now: Instant) -> bool {
        let lasts_longer =
            || self.end.is_some_and(|end| now < end.earliest && end.outlasts(other.end));
        self.stamp > other.stamp || self.stamp == other.stamp && lasts_longer()
    }
}

#[derive(Debug, Default)]
pub(crate) struct Entry {
    version: Version,
    /// When this replica replaced it, until that has been made into a stamp.
    replaced: Option<Instant>,
    /// When this replica last asked for it to last, and until when.
    extended: Option<(Instant, Instant)>,
}

impl Entry {
    pub(crate) fn in_force(&self, now: Instant) -> Option<Instant> {
        self.version.end.map(|end| end.latest).filter(|&until| now < until)
    }

    /// Such an entry is kept when it is over, to outrank a replica that missed the news.
    pub(crate) fn was_replaced(&self) -> bool {
        self.version.stamp > 0 || self.replaced.is_some()
    }

    pub(crate) fn replace(&mut self, until: Option<Instant>, now: Instant) {
        self.version.end = until.and_then(End::at);
        (self.replaced, self.extended) = (Some(now), None);
    }

    /// Returns whether that changed it. What was read from the store and comes back from a gate
    /// does not.
    pub(crate) fn extend(&mut self, until: Instant, now: Instant) -> bool {
        self.extended = Some((now, until));
        let is_longer = until > self.in_force(now).unwrap_or(now);
        if is_longer {
            self.version.end = End::at(until);
        }
        is_longer
    }

    /// A replacement is stamped with when it was made, however much later the store hears of it.
    pub(crate) fn version(&mut self, clock: Clock) -> Version {
        if let Some(replaced) = self.replaced.take() {
            self.version.stamp = clock.at(replaced).max(self.version.stamp.saturating_add(1));
        }
        self.version
    }

    /// Returns whether the store's version won.
    pub(crate) fn merge(&mut self, stored: Version, clock: Clock, now: Instant) -> bool {
        let wins = stored.beats(self.version(clock), now);
        if wins {
            self.version = stored;
            // What this replica found after the other's replacement still stands.
            if let Some((at, until)) = self.extended.take_if(|(at, _)| clock.at(*at) > stored.stamp)
            {
                self.extend(until, at);
            }
        }
        wins
    }
}
