//! A layer's state: one for its endpoint, or one for each origin that it sees.

use std::{
    collections::HashMap,
    fmt,
    ops::Deref,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};

use http::Uri;
use parking_lot::{Mutex, RwLock};

use super::Origin;
use crate::{Gate, Gates};

/// Past this many origins, those with nothing to remember are forgotten.
const MAX_ORIGINS: usize = 16_384;

/// Keeps one `T` for each [`Gate`]. Clones share the states.
pub struct Table<T> {
    shared: Arc<Shared<T>>,
    last: Option<Last<T>>,
}

type Update<T> = Box<dyn Fn(&T) + Send>;

struct Shared<T> {
    gates: Gates,
    make: Box<dyn Fn(Gate) -> T + Send + Sync>,
    /// The latest [`update_all`](Table::update_all), for the states that are yet to be made.
    update: Mutex<Option<Update<T>>>,
    entries: RwLock<HashMap<Origin, Lease<T>>>,
    only: Option<Lease<T>>,
}

/// The state that this clone used last, which it can reach again without a lock.
struct Last<T> {
    origin: Origin,
    lease: Lease<T>,
    is_private: bool,
}

struct Entry<T> {
    value: T,
    gate: Gate,
    evicted: AtomicBool,
}

/// A call's hold on a state.
///
/// The second `Arc` lets each long-lived service count its calls' references in a cache line of
/// its own, so that threads do not contend for one.
pub struct Lease<T>(Arc<Line<T>>);

#[repr(align(128))]
struct Line<T>(Arc<Entry<T>>);

impl<T> Lease<T> {
    fn new(make: impl Fn(Gate) -> T, gate: Gate) -> Self {
        let entry = Entry { value: make(gate.clone()), gate, evicted: AtomicBool::new(false) };
        Self(Arc::new(Line(Arc::new(entry))))
    }

    #[inline(always)]
    fn entry(&self) -> &Arc<Entry<T>> {
        &self.0.0
    }
}

impl<T> Table<T> {
    /// A table that makes each state from its gate when it is first needed.
    pub fn new(gates: Gates, make: impl Fn(Gate) -> T + Send + Sync + 'static) -> Self {
        let only = gates.single().map(|gate| Lease::new(&make, gate.clone()));
        let (update, entries) = Default::default();
        let shared = Shared { gates, make: Box::new(make), update, entries, only };
        Self { shared: Arc::new(shared), last: None }
    }

    /// The state for a request to `uri`.
    #[inline(always)]
    pub fn lease(&mut self, uri: &Uri) -> Lease<T> {
        if let Some(last) = &mut self.last
            && (self.shared.only.is_some()
                || last.origin.matches(uri) && !last.lease.entry().evicted.load(Relaxed))
        {
            // A clone that is used twice is likely to be used often.
            if !last.is_private {
                last.lease = Lease(Arc::new(Line(last.lease.entry().clone())));
                last.is_private = true;
            }
            return last.lease.clone();
        }
        let (origin, lease) = self.look_up(uri);
        self.last = Some(Last { origin, lease: lease.clone(), is_private: false });
        lease
    }

    /// The state for `uri`, made if need be.
    pub fn get(&self, uri: &Uri) -> Lease<T> {
        self.look_up(uri).1
    }

    /// Every state there is.
    pub fn all(&self) -> Vec<Lease<T>> {
        let entries = self.shared.entries.read();
        self.shared.only.iter().chain(entries.values()).cloned().collect()
    }

    /// Whether there is any state, and `test` holds for every one.
    pub fn are_all(&self, test: impl Fn(&T) -> bool) -> bool {
        let entries = self.shared.entries.read();
        let mut states = self.shared.only.iter().chain(entries.values()).peekable();
        states.peek().is_some() && states.all(|lease| test(lease))
    }

    /// Applies `update` to every state, and to each that is made from now on.
    pub fn update_all(&self, update: impl Fn(&T) + Send + 'static) {
        let entries = self.shared.entries.read();
        self.shared.only.iter().chain(entries.values()).for_each(|lease| update(lease));
        *self.shared.update.lock() = Some(Box::new(update));
    }

    fn look_up(&self, uri: &Uri) -> (Origin, Lease<T>) {
        let shared = &*self.shared;
        if let Some(only) = &shared.only {
            return (Origin::default(), only.clone());
        }
        let origin = Origin::of(uri);
        if let Some(lease) = shared.entries.read().get(&origin) {
            return (origin, lease.clone());
        }
        let mut entries = shared.entries.write();
        if entries.len() >= MAX_ORIGINS {
            evict(&mut entries);
        }
        let make = || {
            let lease = Lease::new(&shared.make, shared.gates.of(&origin));
            shared.update.lock().iter().for_each(|update| update(&lease));
            lease
        };
        let lease = entries.entry(origin.detached()).or_insert_with(make).clone();
        (origin, lease)
    }
}

/// Frees a quarter of the table at once, so that the cost for each new origin stays constant.
fn evict<T>(entries: &mut HashMap<Origin, Lease<T>>) {
    let mut excess = MAX_ORIGINS / 4;
    for spare_troubled in [true, false] {
        entries.retain(|_, lease| {
            let keep = excess == 0 || spare_troubled && !lease.entry().gate.is_untroubled();
            if !keep {
                excess -= 1;
                lease.entry().evicted.store(true, Relaxed);
            }
            keep
        });
    }
}

impl<T> Clone for Table<T> {
    #[inline(always)]
    fn clone(&self) -> Self {
        Self { shared: self.shared.clone(), last: None }
    }
}

impl<T> Clone for Lease<T> {
    #[inline(always)]
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<T> Deref for Lease<T> {
    type Target = T;

    #[inline(always)]
    fn deref(&self) -> &T {
        &self.entry().value
    }
}

impl<T> fmt::Debug for Table<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Table").field("gates", &self.shared.gates).finish_non_exhaustive()
    }
}

impl<T> fmt::Debug for Lease<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Lease").field(&self.entry().gate).finish()
    }
}
