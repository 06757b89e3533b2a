//! Locks that ignore poisoning, so that one call's panic does not fail every later call.
//!
//! With `--cfg backstop_loom` the mutex and the atomics are loom's, which checks every interleaving.

#[cfg(not(backstop_loom))]
use std::sync as imp;
use std::sync::{PoisonError, RwLockReadGuard, RwLockWriteGuard};

pub use imp::atomic;
#[cfg(backstop_loom)]
use loom::sync as imp;

/// A mutex that is never poisoned.
#[derive(Debug, Default)]
pub struct Mutex<T>(imp::Mutex<T>);

impl<T> Mutex<T> {
    /// An open lock.
    pub fn new(value: T) -> Self {
        Self(imp::Mutex::new(value))
    }

    /// Waits for the lock.
    pub fn lock(&self) -> imp::MutexGuard<'_, T> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[derive(Debug, Default)]
pub(crate) struct RwLock<T>(std::sync::RwLock<T>);

impl<T> RwLock<T> {
    pub(crate) fn read(&self) -> RwLockReadGuard<'_, T> {
        self.0.read().unwrap_or_else(PoisonError::into_inner)
    }

    pub(crate) fn write(&self) -> RwLockWriteGuard<'_, T> {
        self.0.write().unwrap_or_else(PoisonError::into_inner)
    }
}
