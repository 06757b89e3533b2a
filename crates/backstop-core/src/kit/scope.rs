use std::{cell::Cell, marker::PhantomData, thread::LocalKey};

use tokio::time::Instant;

thread_local! {
    static SCOPE: Cell<Scope> = const { Cell::new(Scope::UNLIMITED) };
}

/// What outer layers tell inner ones while they poll them.
///
/// A request extension would cost every healthy call several allocations. Read the scope in
/// `poll`, not in `call`: behind a `Buffer` only the future runs in the caller's task.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Scope {
    /// When the whole call must end.
    pub expiry: Option<Expiry>,
    /// The most attempts that the request's ledger may come to hold.
    pub attempts: Option<u32>,
    /// Whether failover has no other endpoint to try if this attempt fails.
    pub is_last_chance: bool,
    /// Whether failover will queue the request, so that inner layers should refuse and not wait.
    pub queues_above: bool,
}

/// A deadline in force.
#[derive(Clone, Copy, Debug)]
pub struct Expiry {
    /// When it passes.
    pub at: Instant,
    /// An attempt that the deadline cuts short is blamed only if it began by this instant.
    /// `None` for a caller's deadline, which blames nobody.
    pub blames_until: Option<Instant>,
}

impl Scope {
    const UNLIMITED: Self =
        Self { expiry: None, attempts: None, is_last_chance: false, queues_above: false };

    /// The scope of the poll under way.
    #[inline]
    pub fn current() -> Self {
        SCOPE.get()
    }

    /// Makes this the current scope while the guard lives.
    #[inline]
    pub fn enter(self) -> Entered<Self> {
        Entered::new(&SCOPE, self)
    }

    /// The lower of the cap in force and a layer's own, where either is set.
    #[inline]
    pub fn cap(&self, own: Option<u32>) -> Option<u32> {
        self.attempts.into_iter().chain(own).min()
    }

    /// `limit`, or the deadline if that is sooner.
    pub fn or_deadline(&self, limit: Instant) -> Instant {
        self.expiry.map_or(limit, |expiry| expiry.at.min(limit))
    }

    /// Whether the deadline has passed.
    pub fn has_expired(&self) -> bool {
        self.expiry.is_some_and(|expiry| expiry.at <= Instant::now())
    }
}

/// Restores a thread's value when it is dropped. It cannot be held across an `await`.
#[derive(Debug)]
#[must_use]
pub struct Entered<V: Copy + 'static> {
    key: &'static LocalKey<Cell<V>>,
    before: V,
    not_send: PhantomData<*const ()>,
}

impl<V: Copy> Entered<V> {
    #[inline]
    pub(super) fn new(key: &'static LocalKey<Cell<V>>, value: V) -> Self {
        Self { key, before: key.replace(value), not_send: PhantomData }
    }
}

impl<V: Copy> Drop for Entered<V> {
    #[inline]
    fn drop(&mut self) {
        self.key.set(self.before);
    }
}
