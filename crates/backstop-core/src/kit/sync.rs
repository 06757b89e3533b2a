//! The locks and atomics of shared state. With `--cfg backstop_loom` they are loom's, so that
//! every interleaving can be checked.

#[cfg(backstop_loom)]
pub use loom::sync::atomic;
#[cfg(not(backstop_loom))]
pub use {parking_lot::Mutex, std::sync::atomic};

/// loom's lock, with the interface of parking_lot's.
#[cfg(backstop_loom)]
#[derive(Debug, Default)]
pub struct Mutex<T>(loom::sync::Mutex<T>);

#[cfg(backstop_loom)]
impl<T> Mutex<T> {
    /// An open lock.
    pub fn new(value: T) -> Self {
        Self(loom::sync::Mutex::new(value))
    }

    /// Waits for the lock.
    pub fn lock(&self) -> loom::sync::MutexGuard<'_, T> {
        self.0.lock().expect("a panic has already failed the model")
    }
}
