use std::time::Duration;

use backstop_core::{Availability, Class, Error, ErrorKind, Gate, Reason, Verdict};
use tokio::time::Instant;

/// A breaker that opens for no longer than this is worth waiting for.
pub(crate) const SOON: Duration = Duration::from_secs(1);

/// An endpoint's "not now".
#[derive(Clone, Copy, Debug)]
pub(crate) struct Refusal {
    pub(crate) kind: ErrorKind,
    pub(crate) until: Option<Instant>,
    pub(crate) is_worth_waiting: bool,
}

impl Refusal {
    /// The endpoint's service has failed.
    pub(crate) const BROKEN: Self =
        Self { kind: ErrorKind::Connect, until: None, is_worth_waiting: false };

    /// The refusal that a gate amounts to, if it is shut.
    pub(crate) fn of(gate: &Gate, now: Instant) -> Option<Self> {
        let Availability::Shut { reason, until } = gate.availability() else { return None };
        let (kind, until) = match reason {
            Reason::Drained => (ErrorKind::NoEndpoint, None),
            Reason::ForcedOpen => (ErrorKind::CircuitOpen, None),
            _ => (ErrorKind::CircuitOpen, Some(until)),
        };
        Some(Self { kind, until, is_worth_waiting: until.is_some_and(|until| until <= now + SOON) })
    }

    pub(crate) fn worth_waiting(kind: ErrorKind, until: Instant) -> Self {
        Self { kind, until: Some(until), is_worth_waiting: true }
    }

    pub(crate) fn wait(&self, now: Instant) -> Option<Duration> {
        self.until.map(|until| until.saturating_duration_since(now))
    }

    pub(crate) fn error(&self, now: Instant) -> Error {
        let class = if self.is_worth_waiting { Class::Throttled } else { Class::Unsuitable };
        Error::new(self.kind, Verdict::new(class).with_wait(self.wait(now)))
    }
}
