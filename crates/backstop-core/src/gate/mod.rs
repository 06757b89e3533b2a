//! One endpoint's availability, shared by everything that has a say in it.

mod gates;
mod notes;
mod slots;

use std::{
    fmt,
    hash::{Hash, Hasher},
    sync::{Arc, OnceLock, Weak},
    time::Duration,
};

use http::Uri;
use tokio::{sync::broadcast, time::Instant};

use self::slots::{COOLING, DOUBTED, SHUT, Slots};
pub use self::{
    gates::Gates,
    slots::{Availability, CircuitState, Doubt, Reason},
};
use crate::{
    CallKind, Partition,
    evidence::{Evidence, Store},
    permits::Permits,
    sync::{
        Mutex,
        atomic::{AtomicU8, AtomicU64, Ordering::*},
    },
};

/// A subscriber that falls further behind than this loses the oldest changes.
const BACKLOG: usize = 256;

/// A change to a [`Gate`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Change {
    /// It was shut for this reason until this instant.
    Shut(Reason, Instant),
    /// This reason for being shut is gone.
    Lifted(Reason),
    /// A partition must be left alone until this instant.
    Cooling(Partition, Instant),
    /// This doubt has arisen.
    Doubted(Doubt),
    /// This doubt is gone.
    Trusted(Doubt),
}

/// Is told at once whenever a gate changes.
pub(crate) trait Listener: Send + Sync {
    fn gate_changed(&self);
}

/// A cheap shared handle on one endpoint's availability: ready, degraded or shut, and why.
///
/// The breaker, pace, health, operators and other replicas each write a slot of their own, and
/// failover reads them all.
///
/// ```
/// use backstop_core::{Availability, Gate, Reason};
///
/// let gate = Gate::new("primary");
/// gate.hold(Reason::Drained);
/// assert!(matches!(gate.availability(), Availability::Shut { reason: Reason::Drained, .. }));
/// gate.lift(Reason::Drained);
/// assert_eq!(gate.availability(), Availability::Ready);
/// ```
#[derive(Clone)]
pub struct Gate(Arc<Inner>);

struct Inner {
    name: Arc<str>,
    /// A summary of `slots`, so that a healthy call takes no lock.
    flags: AtomicU8,
    slots: Mutex<Slots>,
    evidence: Store,
    permits: Mutex<Option<Permits>>,
    recoveries: AtomicU64,
    /// In microseconds for each kind of call; 0 where it is not known.
    patience: [AtomicU64; CallKind::COUNT],
    /// Unset while any caller's credentials reach the endpoint.
    hides_callers: OnceLock<Option<Uri>>,
    account: AtomicU64,
    changes: OnceLock<broadcast::Sender<Change>>,
    listeners: Mutex<Vec<Weak<dyn Listener>>>,
}

impl Gate {
    /// A gate that is ready.
    pub fn new(name: impl Into<Arc<str>>) -> Self {
        Self(Arc::new(Inner {
            name: name.into(),
            flags: AtomicU8::new(0),
            slots: Mutex::default(),
            evidence: Store::default(),
            permits: Mutex::default(),
            recoveries: AtomicU64::new(0),
            patience: Default::default(),
            hides_callers: OnceLock::new(),
            account: AtomicU64::new(0),
            changes: OnceLock::new(),
            listeners: Mutex::default(),
        }))
    }

    /// The endpoint's name.
    pub fn name(&self) -> &Arc<str> {
        &self.0.name
    }

    /// What the endpoint's calls have shown.
    #[inline]
    pub fn evidence(&self) -> Evidence<'_> {
        Evidence(self)
    }

    #[inline]
    pub(crate) fn store(&self) -> &Store {
        &self.0.evidence
    }

    /// How the endpoint stands now. Cooldowns apply to partitions, and are read apart.
    pub fn availability(&self) -> Availability {
        if self.is_ready() {
            return Availability::Ready;
        }
        self.with_slots(|slots| slots.availability(Instant::now()))
    }

    /// Whether it is neither shut, on trial nor degraded. This takes no lock, and so may still
    /// be `false` after a hold has run out, until the gate is next read in full.
    #[inline]
    pub fn is_ready(&self) -> bool {
        self.0.flags.load(Acquire) & (SHUT | DOUBTED) == 0
    }

    /// Whether it may be shut or on trial. This takes no lock.
    #[inline]
    pub fn may_be_shut(&self) -> bool {
        self.0.flags.load(Acquire) & SHUT != 0
    }

    /// Whether it is ready and no partition is cooling down.
    pub fn is_untroubled(&self) -> bool {
        self.0.flags.load(Acquire) == 0
            || self.with_slots(|slots| slots.is_untroubled(Instant::now()))
    }

    /// Shuts it for `reason` until an instant, in place of any earlier one for that reason.
    pub fn shut(&self, reason: Reason, until: Instant) {
        self.change(Change::Shut(reason, until), |slots| slots.shut(reason, Some(until)));
    }

    /// Shuts it until `reason` is lifted.
    pub fn hold(&self, reason: Reason) {
        self.shut(reason, crate::time::after(Instant::now(), Duration::MAX));
    }

    /// The state of its breaker.
    pub fn circuit(&self) -> CircuitState {
        let holds = [Reason::CircuitOpen, Reason::Parked, Reason::ForcedOpen];
        match holds.into_iter().filter_map(|reason| self.shut_until(reason)).max() {
            None => CircuitState::Closed,
            Some(until) if Instant::now() < until => CircuitState::Open,
            Some(_) => CircuitState::HalfOpen,
        }
    }

    /// Removes one reason for being shut.
    pub fn lift(&self, reason: Reason) {
        self.change(Change::Lifted(reason), |slots| slots.shut(reason, None));
    }

    /// The instant that it is shut until for `reason`. For a breaker's reasons this stays, in the
    /// past, while the endpoint is on trial.
    pub fn shut_until(&self, reason: Reason) -> Option<Instant> {
        self.may_be_shut()
            .then(|| self.with_slots(|slots| slots.shut_until(reason, Instant::now())))?
    }

    /// Ends a breaker's wait early, so that the next request is a trial.
    pub fn offer_trial(&self) {
        self.evidence().offer_canaries();
        let now = Instant::now();
        for reason in [Reason::CircuitOpen, Reason::Parked] {
            self.change(Change::Shut(reason, now), |slots| {
                slots.shut_until(reason, now).is_some_and(|until| now < until)
                    && slots.shut(reason, Some(now))
            });
        }
    }

    /// Keeps requests for `partition` away until an instant. A cooldown is never shortened.
    pub fn cool(&self, partition: Partition, until: Instant) {
        self.change(Change::Cooling(partition, until), |slots| {
            slots.cool(partition, until, Instant::now())
        });
    }

    /// When the cooldown of `partition` ends, if one is in force at `now`.
    #[inline]
    pub fn cooling_until(&self, partition: Partition, now: Instant) -> Option<Instant> {
        let may_be_cooling = self.0.flags.load(Acquire) & COOLING != 0;
        may_be_cooling.then(|| self.with_slots(|slots| slots.cooling_until(partition, now)))?
    }

    /// The cooldowns in force.
    pub fn cooldowns(&self) -> Vec<(Partition, Instant)> {
        self.with_slots(|slots| slots.cooldowns(Instant::now()))
    }

    /// Degrades it, so that requests prefer other endpoints, until it is trusted again or `until`
    /// passes. `severity`, from 0 to 1, decides between endpoints that are all degraded.
    pub fn doubt(&self, doubt: Doubt, severity: f32, until: Option<Instant>) {
        self.change(Change::Doubted(doubt), |slots| slots.doubt(doubt, Some((severity, until))));
    }

    /// Whether this doubt is in force.
    pub fn has_doubt(&self, doubt: Doubt) -> bool {
        !self.is_ready() && self.with_slots(|slots| slots.has_doubt(doubt, Instant::now()))
    }

    /// Removes one doubt.
    pub fn trust(&self, doubt: Doubt) {
        self.change(Change::Trusted(doubt), |slots| slots.doubt(doubt, None));
    }

    /// Declares the endpoint well again: the breaker's holds and this replica's doubts are removed.
    pub fn recover(&self) {
        self.0.recoveries.fetch_add(1, Release);
        self.evidence().recover();
        self.trust(Doubt::Calls);
        self.trust(Doubt::Probes);
        self.lift(Reason::Parked);
        self.lift(Reason::CircuitOpen);
    }

    /// Follows changes from now on. A slow subscriber delays nothing, and loses all but the
    /// latest 256.
    pub fn subscribe(&self) -> broadcast::Receiver<Change> {
        self.0.changes.get_or_init(|| broadcast::Sender::new(BACKLOG)).subscribe()
    }

    pub(crate) fn add_listener(&self, listener: Weak<dyn Listener>) {
        let mut listeners = self.0.listeners.lock();
        listeners.retain(|known| known.strong_count() > 0 && !known.ptr_eq(&listener));
        listeners.push(listener);
    }

    fn with_slots<T>(&self, access: impl FnOnce(&mut Slots) -> T) -> T {
        let mut slots = self.0.slots.lock();
        let result = access(&mut slots);
        self.0.flags.store(slots.flags(), Release);
        result
    }

    fn change(&self, change: Change, apply: impl FnOnce(&mut Slots) -> bool) {
        let changed = self.with_slots(|slots| {
            let changed = apply(slots);
            // Sent under the lock, so that subscribers see changes in their true order.
            if let Some(changes) = self.0.changes.get().filter(|_| changed) {
                let _nobody_listens = changes.send(change);
            }
            changed
        });
        if changed {
            let listeners = self.0.listeners.lock();
            listeners.iter().filter_map(Weak::upgrade).for_each(|listener| listener.gate_changed());
        }
    }
}

/// Handles are equal if they are on the same gate.
impl PartialEq for Gate {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Eq for Gate {}

impl Hash for Gate {
    fn hash<H: Hasher>(&self, state: &mut H) {
        Arc::as_ptr(&self.0).hash(state);
    }
}

impl fmt::Debug for Gate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Gate").field(self.name()).finish()
    }
}
