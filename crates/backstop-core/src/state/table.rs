//! A layer's state: one for its endpoint, or one for each origin that it sees.

use std::{
    fmt,
    ops::Deref,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};

use http::{Request, Uri};

use super::BoundedMap;
use crate::{
    Gate, Gates, RequestContext,
    origin::Origin,
    sync::{Mutex, RwLock},
};

/// Keeps one `T` for each [`Gate`]. Clones share the states.
///
/// When it is [full](BoundedMap), the states whose gates show no trouble are forgotten first.
pub struct StateTable<T> {
    shared: Arc<Shared<T>>,
    last: Option<LastUsed<T>>,
}

type Update<T> = Box<dyn Fn(&T) + Send>;

struct Shared<T> {
    gates: Gates,
    make: Box<dyn Fn(Gate) -> T + Send + Sync>,
    /// The latest [`update_all`](StateTable::update_all), for the states that are yet to be made.
    update: Mutex<Option<Update<T>>>,
    entries: RwLock<BoundedMap<Key, StateRef<T>>>,
    only: Option<StateRef<T>>,
}

#[derive(PartialEq, Eq, Hash)]
enum Key {
    Origin(Origin),
    /// The endpoint that failover chose, for a layer that was given no gate.
    Endpoint(Gate),
}

/// The state that this clone used last, which it can reach again without a lock.
struct LastUsed<T> {
    key: Key,
    state: StateRef<T>,
    is_private: bool,
}

struct Entry<T> {
    value: T,
    gate: Gate,
    evicted: AtomicBool,
}

/// A call's reference to a state, which keeps it alive.
///
/// The second `Arc` lets each long-lived service count its calls' references in a cache line of
/// its own, so that threads do not contend for one.
pub struct StateRef<T>(Arc<CacheAligned<T>>);

#[repr(align(128))]
struct CacheAligned<T>(Arc<Entry<T>>);

impl<T> StateRef<T> {
    fn new(make: impl Fn(Gate) -> T, gate: Gate) -> Self {
        let entry = Entry { value: make(gate.clone()), gate, evicted: AtomicBool::new(false) };
        Self(Arc::new(CacheAligned(Arc::new(entry))))
    }

    #[inline]
    fn entry(&self) -> &Arc<Entry<T>> {
        &self.0.0
    }
}

impl<T> StateTable<T> {
    /// A table that makes each state from its gate when it is first needed.
    pub fn new(gates: Gates, make: impl Fn(Gate) -> T + Send + Sync + 'static) -> Self {
        let only = gates.single().map(|gate| StateRef::new(&make, gate.clone()));
        let (update, entries) = Default::default();
        let shared = Shared { gates, make: Box::new(make), update, entries, only };
        Self { shared: Arc::new(shared), last: None }
    }

    /// The state for `request`.
    #[inline]
    pub fn for_request<B>(&mut self, request: &Request<B>) -> StateRef<T> {
        let endpoint = || RequestContext::of(request).placement.as_ref()?.gate.as_ref();
        let is_for = |key: &Key| match (key, endpoint()) {
            (Key::Endpoint(known), Some(gate)) => known == gate,
            (Key::Origin(origin), None) => origin.matches(request.uri()),
            _ => false,
        };
        if let Some(last) = &mut self.last
            && (self.shared.only.is_some()
                || is_for(&last.key) && !last.state.entry().evicted.load(Relaxed))
        {
            // A clone that is used twice is likely to be used often.
            if !last.is_private {
                last.state = StateRef(Arc::new(CacheAligned(last.state.entry().clone())));
                last.is_private = true;
            }
            return last.state.clone();
        }
        let key = match (&self.shared.only, endpoint()) {
            (Some(_), _) => Key::Origin(Origin::default()),
            (None, Some(gate)) => Key::Endpoint(gate.clone()),
            (None, None) => Key::Origin(Origin::of(request.uri())),
        };
        let state = self.look_up(&key);
        self.last = Some(LastUsed { key, state: state.clone(), is_private: false });
        state
    }

    /// The state for the origin of `uri`, made if need be.
    pub fn get(&self, uri: &Uri) -> StateRef<T> {
        self.look_up(&Key::Origin(Origin::of(uri)))
    }

    /// Whether all requests share one state.
    pub fn is_single(&self) -> bool {
        self.shared.only.is_some()
    }

    /// Every state there is.
    pub fn all(&self) -> Vec<StateRef<T>> {
        self.states(&self.shared.entries.read()).cloned().collect()
    }

    /// Whether there is any state, and `test` holds for every one.
    pub fn are_all(&self, test: impl Fn(&T) -> bool) -> bool {
        let entries = self.shared.entries.read();
        let mut states = self.states(&entries).peekable();
        states.peek().is_some() && states.all(|state| test(state))
    }

    /// Applies `update` to every state, and to each that is made from now on.
    pub fn update_all(&self, update: impl Fn(&T) + Send + 'static) {
        let entries = self.shared.entries.read();
        self.states(&entries).for_each(|state| update(state));
        *self.shared.update.lock() = Some(Box::new(update));
    }

    fn states<'a>(
        &'a self,
        entries: &'a BoundedMap<Key, StateRef<T>>,
    ) -> impl Iterator<Item = &'a StateRef<T>> {
        self.shared.only.iter().chain(entries.iter().map(|(_, state)| state))
    }

    fn look_up(&self, key: &Key) -> StateRef<T> {
        let shared = &*self.shared;
        if let Some(state) =
            shared.only.clone().or_else(|| shared.entries.read().peek(key).cloned())
        {
            return state;
        }
        let mut entries = shared.entries.write();
        if let Some(state) = entries.peek(key) {
            return state.clone();
        }
        let (key, gate) = match key {
            Key::Origin(origin) => (Key::Origin(origin.detached()), shared.gates.of(origin)),
            Key::Endpoint(gate) => (Key::Endpoint(gate.clone()), gate.clone()),
        };
        let state = StateRef::new(&shared.make, gate);
        shared.update.lock().iter().for_each(|update| update(&state));
        if let Some(old) =
            entries.insert(key, state.clone(), |old| !old.entry().gate.is_untroubled())
        {
            old.entry().evicted.store(true, Relaxed);
        }
        state
    }
}

impl<T> Clone for StateTable<T> {
    #[inline]
    fn clone(&self) -> Self {
        Self { shared: self.shared.clone(), last: None }
    }
}

impl<T> Clone for StateRef<T> {
    #[inline]
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<T> Deref for StateRef<T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        &self.entry().value
    }
}

impl<T> fmt::Debug for StateTable<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("StateTable").field("gates", &self.shared.gates).finish_non_exhaustive()
    }
}

impl<T> fmt::Debug for StateRef<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("StateRef").field(&self.entry().gate).finish()
    }
}
