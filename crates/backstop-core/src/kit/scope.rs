use std::{cell::Cell, marker::PhantomData, thread::LocalKey};

use tokio::time::Instant;

thread_local! {
    static SCOPE: Cell<Scope> = const { Cell::new(Scope::UNLIMITED) };
    static EXPIRY: Cell<Option<Expiry>> = const { Cell::new(None) };
}

/// What outer layers tell inner ones while they poll them.
///
/// A request extension would cost every healthy call several allocations. Read the scope in
/// `poll`, not in `call`: behind a `Buffer` only the future runs in the caller's task.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Scope {
    /// The most attempts that the request's ledger may come to hold.
    pub attempts: Option<u32>,
    /// Whether failover has no other endpoint to try if this attempt fails.
    pub is_last_chance: bool,
    /// Whether failover will queue the request, so that inner layers should refuse and not wait.
    pub queues_above: bool,
}

/// When the whole call must end. It reaches inner layers as a [`Scope`] does.
#[derive(Clone, Copy, Debug)]
pub struct Expiry {
    /// When it passes.
    pub at: Instant,
    /// An attempt that the deadline cuts short is blamed only if it began by this instant.
    /// `None` for a caller's deadline, which blames nobody.
    pub blames_until: Option<Instant>,
}

impl Scope {
    const UNLIMITED: Self = Self { attempts: None, is_last_chance: false, queues_above: false };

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
}

impl Expiry {
    /// The deadline of the poll under way.
    #[inline]
    pub fn current() -> Option<Self> {
        EXPIRY.get()
    }

    /// Makes this the current deadline while the guard lives.
    #[inline]
    pub fn enter(self) -> Entered<Option<Self>> {
        Entered::new(&EXPIRY, Some(self))
    }

    /// `limit`, or the current deadline if that is sooner.
    pub fn at_most(limit: Instant) -> Instant {
        Self::current().map_or(limit, |expiry| expiry.at.min(limit))
    }

    /// Whether the current deadline has passed.
    pub fn has_passed() -> bool {
        Self::current().is_some_and(|expiry| expiry.at <= Instant::now())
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
