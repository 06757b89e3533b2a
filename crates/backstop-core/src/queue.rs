//! Where requests wait when nothing can take them yet.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
    time::Duration,
};

use tokio::{
    sync::Notify,
    time::{Instant, timeout_at},
};

use crate::{
    Class, Error, ErrorKind, Gate, Verdict,
    gate::Listener,
    sync::{
        Mutex,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::after,
};

/// How often a line is searched for waiters that cannot be served in time.
const SWEEP_INTERVAL: Duration = Duration::from_millis(500);

/// Lines that are first in, first out until a caller leaves one, and together bounded in requests and bytes.
///
/// Requests that can be served by the same things share a line. Only the first of a line tries
/// again, so the end of a wait starts no stampede.
#[derive(Clone, Debug)]
pub struct Queue(Arc<WaitLists>);

#[derive(Debug)]
struct WaitLists {
    requests: AtomicUsize,
    state: Mutex<State>,
}

#[derive(Debug, Default)]
struct State {
    max_requests: usize,
    max_bytes: u64,
    lines: HashMap<u64, WaitList>,
    bytes: u64,
    next_ticket: u64,
}

#[derive(Debug, Default)]
struct WaitList {
    waiters: BTreeMap<u64, Waiter>,
    bytes: u64,
    forecast: Option<Forecast>,
    swept: Option<Instant>,
    /// The ticket of the one whose turn it is.
    first: u64,
    serves_newest: bool,
}

#[derive(Debug)]
struct Waiter {
    bytes: u64,
    give_up: Instant,
    is_hopeless: bool,
    bell: Arc<Notify>,
}

/// What the first of a line was last told.
#[derive(Clone, Copy, Debug)]
struct Forecast {
    kind: ErrorKind,
    wait: Duration,
    next: Instant,
    spacing: Duration,
    bytes: u64,
}

impl Forecast {
    /// When the turn comes of a request that has `count` others, of `bytes` in all, ahead of it.
    ///
    /// The limit may be on calls or on their size, so this takes the reading that is sooner. A
    /// heavy request at the front then turns no light ones away.
    fn turn(&self, count: usize, bytes: u64) -> Instant {
        let turns = (count as f64).min(bytes as f64 / self.bytes as f64);
        let wait = Duration::try_from_secs_f64(self.spacing.as_secs_f64() * turns);
        after(self.next, wait.unwrap_or(Duration::MAX))
    }
}

impl WaitList {
    /// The turn of a request that joins now.
    fn last_turn(&self) -> Option<Instant> {
        Some(self.forecast?.turn(self.waiters.len(), self.bytes))
    }

    fn refusal(&self) -> Error {
        let kind = self.forecast.map_or(ErrorKind::QueueFull, |forecast| forecast.kind);
        let wait = self.last_turn().map(|turn| turn.saturating_duration_since(Instant::now()));
        Error::new(kind, Verdict::new(Class::Throttled).with_wait(wait))
    }

    fn ring_first(&self) {
        if let Some(first) = self.waiters.get(&self.first) {
            first.bell.notify_one();
        }
    }

    fn dismiss_hopeless(&mut self, forecast: Forecast, now: Instant) {
        if self.swept.is_some_and(|swept| now < swept + SWEEP_INTERVAL) {
            return;
        }
        self.swept = Some(now);
        let (mut count, mut bytes) = (0, 0);
        for waiter in self.waiters.values_mut() {
            if count > 0 && forecast.turn(count, bytes) >= waiter.give_up {
                waiter.is_hopeless = true;
                waiter.bell.notify_one();
            } else {
                (count, bytes) = (count + 1, bytes + waiter.bytes);
            }
        }
    }
}

impl Listener for WaitLists {
    fn gate_changed(&self) {
        self.state.lock().lines.values().for_each(WaitList::ring_first);
    }
}

impl Queue {
    /// A queue that holds at most this many requests, and bytes of their bodies.
    pub fn new(max_requests: usize, max_bytes: u64) -> Self {
        Self(Arc::new(WaitLists {
            requests: AtomicUsize::new(0),
            state: Mutex::new(State { max_requests, max_bytes, ..State::default() }),
        }))
    }

    /// Changes its limits, for the requests that join from now on.
    pub fn set_limits(&self, max_requests: usize, max_bytes: u64) {
        let mut state = self.0.state.lock();
        (state.max_requests, state.max_bytes) = (max_requests, max_bytes);
    }

    /// Makes the first of each line look again whenever `gate` changes.
    pub fn watch(&self, gate: &Gate) {
        gate.add_listener(Arc::<WaitLists>::downgrade(&self.0));
    }

    /// How many requests are waiting.
    #[inline]
    pub fn len(&self) -> usize {
        self.0.requests.load(Relaxed)
    }

    /// Whether no request is waiting.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Whether any request is waiting in this line.
    pub fn has_line(&self, line: u64) -> bool {
        !self.is_empty() && self.0.state.lock().lines.contains_key(&line)
    }

    /// Notes that a caller has left this line. It is too long for them, so until it is empty the
    /// newest request goes next: that one has the most time left to use its turn. Returns what the
    /// line is waiting for.
    pub fn note_departure(&self, line: u64) -> Option<ErrorKind> {
        let mut state = self.0.state.lock();
        let line = state.lines.get_mut(&line)?;
        line.serves_newest = true;
        Some(line.forecast?.kind)
    }

    /// Joins a line and waits to be its first.
    ///
    /// Fails if the queue is full, or as soon as it is clear that the turn will not come before
    /// `give_up`.
    pub async fn join(&self, line: u64, bytes: u64, give_up: Instant) -> Result<QueueSlot, Error> {
        let place = self.enter(line, bytes, give_up)?;
        while !place.is_first()? {
            let _timed_out = timeout_at(give_up, place.bell.notified()).await;
        }
        Ok(place)
    }

    fn enter(&self, key: u64, bytes: u64, give_up: Instant) -> Result<QueueSlot, Error> {
        let mut state = self.0.state.lock();
        let line = state.lines.get(&key);
        let turn = line.and_then(WaitList::last_turn);
        if self.len() >= state.max_requests || state.bytes.saturating_add(bytes) > state.max_bytes {
            let wait = turn.map(|turn| turn.saturating_duration_since(Instant::now()));
            return Err(Error::new(
                ErrorKind::QueueFull,
                Verdict::new(Class::Unsuitable).with_wait(wait),
            ));
        }
        if let Some(line) = line.filter(|_| turn.is_some_and(|turn| turn >= give_up)) {
            return Err(line.refusal());
        }
        let (ticket, bell) = (state.next_ticket, Arc::new(Notify::new()));
        state.next_ticket += 1;
        state.bytes += bytes;
        self.0.requests.fetch_add(1, Relaxed);
        let line = state
            .lines
            .entry(key)
            .or_insert_with(|| WaitList { first: ticket, ..WaitList::default() });
        line.bytes += bytes;
        line.waiters
            .insert(ticket, Waiter { bytes, give_up, is_hopeless: false, bell: bell.clone() });
        Ok(QueueSlot { lines: self.0.clone(), key, ticket, bytes, give_up, bell })
    }
}

/// A place in a line. Dropping it lets the next request through.
#[derive(Debug)]
pub struct QueueSlot {
    lines: Arc<WaitLists>,
    key: u64,
    ticket: u64,
    bytes: u64,
    give_up: Instant,
    bell: Arc<Notify>,
}

impl QueueSlot {
    /// The line that it is in.
    pub fn line(&self) -> u64 {
        self.key
    }

    /// Sits out a refusal's wait, or less if a gate changes. Returns `false`, at once, if the wait
    /// is too long.
    pub async fn pause(&self, kind: ErrorKind, wait: Duration) -> bool {
        let now = Instant::now();
        let next = after(now, wait);
        if let Some(line) = self.lines.state.lock().lines.get_mut(&self.key) {
            // Under a rate limit each turn takes about as long as this one. The smaller of two
            // readings keeps one long wait from turning the others away.
            let spacing = match (kind, line.forecast) {
                (ErrorKind::RateLimited, Some(last)) if last.kind == kind => wait.min(last.wait),
                (ErrorKind::RateLimited, _) => wait,
                _ => Duration::ZERO,
            };
            let forecast = Forecast { kind, wait, next, spacing, bytes: self.bytes };
            line.forecast = Some(forecast);
            line.dismiss_hopeless(forecast, now);
        }
        let fits = next < self.give_up;
        if fits {
            let _timed_out = timeout_at(next, self.bell.notified()).await;
        }
        fits
    }

    fn is_first(&self) -> Result<bool, Error> {
        let state = self.lines.state.lock();
        let line = &state.lines[&self.key];
        let is_first = line.first == self.ticket;
        let is_hopeless = !is_first && line.waiters[&self.ticket].is_hopeless;
        if is_hopeless || self.give_up <= Instant::now() {
            Err(line.refusal())
        } else {
            Ok(is_first)
        }
    }
}

impl Drop for QueueSlot {
    fn drop(&mut self) {
        let mut state = self.lines.state.lock();
        state.bytes -= self.bytes;
        self.lines.requests.fetch_sub(1, Relaxed);
        let Some(line) = state.lines.get_mut(&self.key) else { return };
        line.waiters.remove(&self.ticket);
        line.bytes -= self.bytes;
        let mut tickets = line.waiters.keys();
        match if line.serves_newest { tickets.next_back() } else { tickets.next() } {
            Some(&next) if line.first == self.ticket => {
                line.first = next;
                line.ring_first();
            }
            Some(_) => {}
            None => drop(state.lines.remove(&self.key)),
        }
    }
}
