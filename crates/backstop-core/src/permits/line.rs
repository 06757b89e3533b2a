//! The requests that wait for one bulkhead's permits: who goes next, and who is shed.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use tokio::time::Instant;

use super::{QueueLimits, timing::Forecast, waiter::Ticket};
use crate::ErrorKind;

/// A request extension that orders the requests which wait for a bulkhead. The lower are shed first.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Priority {
    /// Work that nobody is waiting for, such as a batch.
    Low,
    /// A request that says nothing.
    #[default]
    Normal,
    /// Work that goes before all other.
    High,
}

const RANKS: usize = 3;

/// A line is long once a turn takes this share of the time that a request has.
const LONG: f64 = 0.4;

/// It is growing while two of its requests have come within this share, or within so many turns.
const FRESH: f64 = 0.1;
const FRESH_TURNS: usize = 3;

#[derive(Clone, Copy, Debug)]
pub(super) struct Place {
    rank: usize,
    since: Instant,
    number: u64,
}

pub(super) struct Entry {
    pub(super) ticket: Arc<Ticket>,
    pub(super) bytes: u64,
    pub(super) since: Instant,
    pub(super) give_up: Instant,
}

#[derive(Default)]
pub(super) struct Line {
    pub(super) limits: QueueLimits,
    /// From the first to be served to the last, and each from its oldest.
    ranks: [BTreeMap<(Instant, u64), Entry>; RANKS],
    len: usize,
    bytes: u64,
    next_number: u64,
    /// How long the caller had waited who last left from the front.
    patience: Option<Duration>,
}

impl Priority {
    pub(super) fn rank(self) -> usize {
        Self::High as usize - self as usize
    }
}

impl Line {
    #[inline]
    pub(super) fn len(&self) -> usize {
        self.len
    }

    /// The requests that would be served before one that joins at `rank`.
    pub(super) fn ahead_of(&self, rank: usize) -> usize {
        self.ranks[..=rank].iter().map(BTreeMap::len).sum()
    }

    pub(super) fn contains(&self, place: Place) -> bool {
        self.ranks[place.rank].contains_key(&(place.since, place.number))
    }

    pub(super) fn push(
        &mut self,
        rank: usize,
        entry: Entry,
        forecast: Forecast,
        now: Instant,
    ) -> Result<Place, ErrorKind> {
        let is_in_time = |ahead| forecast.least_wait(ahead) < entry.give_up - now;
        let (equals, key) = (&self.ranks[rank], (entry.since, self.next_number));
        let higher = self.ahead_of(rank) - equals.len();
        let ahead = higher + count_before(equals, entry.since);
        if !is_in_time(ahead) {
            // Not all can be served, and the one that has the least time left is the likeliest loss.
            let oldest = equals.values().next();
            if oldest.is_none_or(|oldest| oldest.give_up >= entry.give_up) || !is_in_time(higher) {
                return Err(ErrorKind::Overloaded);
            }
            self.dismiss_oldest(rank);
        }
        while self.len >= self.limits.requests
            || self.bytes.saturating_add(entry.bytes) > self.limits.bytes
        {
            let lower = (rank + 1..RANKS).rfind(|&lower| !self.ranks[lower].is_empty());
            let lower = lower.filter(|_| entry.bytes <= self.limits.bytes);
            self.dismiss_oldest(lower.ok_or(ErrorKind::QueueFull)?);
        }
        let place = Place { rank, since: entry.since, number: self.next_number };
        (self.next_number, self.len) = (self.next_number + 1, self.len + 1);
        self.bytes += entry.bytes;
        self.ranks[rank].insert(key, entry);
        Ok(place)
    }

    /// Takes out the request whose turn it is.
    ///
    /// That is the oldest, unless the line is long and requests are still coming faster than they
    /// are served. Then some are likely to be lost, and the others need not wait as well.
    pub(super) fn pop(&mut self, forecast: Forecast, now: Instant) -> Option<Arc<Ticket>> {
        let waiters = self.ranks.iter_mut().find(|waiters| !waiters.is_empty())?;
        let (oldest, newest) = (waiters.values().next()?, waiters.values().next_back()?);
        let time = match self.patience {
            Some(patience) if now - oldest.since <= patience => patience,
            _ => Duration::MAX,
        };
        let time = time.min(newest.give_up - newest.since);
        let is_long = forecast.wait(waiters.len() - 1) > time.mul_f64(LONG);
        let fresh = time.mul_f64(FRESH).max(forecast.wait(FRESH_TURNS));
        let is_growing = waiters.values().nth_back(1).is_some_and(|next| now - next.since < fresh);
        let (_, entry) =
            if is_long && is_growing { waiters.pop_last() } else { waiters.pop_first() }?;
        Some(self.forget(entry))
    }

    pub(super) fn remove(&mut self, place: Place) {
        if let Some(entry) = self.ranks[place.rank].remove(&(place.since, place.number)) {
            self.forget(entry);
        }
    }

    /// Notes that the caller at `place` is leaving, which may show how long callers will wait.
    pub(super) fn note_departure(&mut self, place: Place, now: Instant) {
        if self.ranks[place.rank].keys().next() == Some(&(place.since, place.number)) {
            self.patience = self.patience.max(Some(now - place.since));
        }
    }

    fn dismiss_oldest(&mut self, rank: usize) {
        if let Some((_, entry)) = self.ranks[rank].pop_first() {
            self.forget(entry).ring();
        }
    }

    fn forget(&mut self, entry: Entry) -> Arc<Ticket> {
        (self.len, self.bytes) = (self.len - 1, self.bytes - entry.bytes);
        self.patience.take_if(|_| self.len == 0);
        entry.ticket
    }
}

/// About how many have come before `since`. A resend keeps the place of its first attempt, and to
/// count those ahead of it would take as long as the line is.
fn count_before(waiters: &BTreeMap<(Instant, u64), Entry>, since: Instant) -> usize {
    match waiters.keys().next().zip(waiters.keys().next_back()) {
        Some((&(first, _), &(last, _))) if since < last && first < last => {
            ((since - first).div_duration_f64(last - first) * waiters.len() as f64) as usize
        }
        Some((_, &(last, _))) if since < last => 0,
        _ => waiters.len(),
    }
}
