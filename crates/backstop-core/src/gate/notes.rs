use std::time::Duration;

use http::Uri;
use tokio::time::Instant;

use super::Gate;
use crate::{
    CallKind, Partition,
    origin::same_origin,
    permits::Permits,
    sync::atomic::Ordering::{Acquire, Relaxed},
};

/// Notes that one endpoint's layers leave for each other. You need these only to write a layer.
impl Gate {
    /// Notes a call that failed or was overdue while degraded, which holds back the next canary.
    pub fn note_bad_call(&self, now: Instant) {
        self.with_slots(|slots| slots.last_bad_call = Some(now));
    }

    /// When a call last failed or was overdue while degraded.
    pub fn last_bad_call(&self) -> Option<Instant> {
        self.with_slots(|slots| slots.last_bad_call)
    }

    /// The permits of the endpoint's bulkhead, if it has one.
    pub fn permits(&self) -> Option<Permits> {
        self.0.permits.lock().clone()
    }

    /// Sets [`permits`](Self::permits).
    pub fn set_permits(&self, permits: Permits) {
        *self.0.permits.lock() = Some(permits);
    }

    /// How often it has [recovered](Self::recover), so that layers can forget what came before.
    pub fn recoveries(&self) -> u64 {
        self.0.recoveries.load(Acquire)
    }

    /// A fixed time after which a call of this kind is overdue, for an endpoint with no health layer.
    #[inline]
    pub fn patience(&self, kind: CallKind) -> Option<Duration> {
        Some(Duration::from_micros(self.0.patience[kind as usize].load(Relaxed)))
            .filter(|limit| !limit.is_zero())
    }

    /// Sets [`patience`](Self::patience).
    pub fn set_patience(&self, kind: CallKind, patience: Duration) {
        self.0.patience[kind as usize]
            .store(patience.as_micros().try_into().unwrap_or(u64::MAX), Relaxed);
    }

    /// Whether the credentials of a request for `uri` reach the endpoint, so that they have rate
    /// limits of their own.
    #[inline]
    pub fn sees_caller_credentials(&self, uri: &Uri) -> bool {
        let is_excepted = |except: &Uri| same_origin(uri, except);
        self.0.hides_callers.get().is_none_or(|except| except.as_ref().is_some_and(is_excepted))
    }

    /// Notes, for good, that callers' credentials are removed, except from requests that are
    /// addressed to the origin of `except`.
    pub fn hide_caller_credentials(&self, except: Option<Uri>) {
        self.0.hides_callers.get_or_init(|| except);
    }

    /// A hash of the endpoint's URL and credentials, which tells other replicas whether their
    /// endpoint of this name has the same limits.
    pub fn account(&self) -> Partition {
        Partition(self.0.account.load(Relaxed))
    }

    /// Sets [`account`](Self::account).
    pub fn set_account(&self, account: Partition) {
        self.0.account.store(account.0, Relaxed);
    }
}
