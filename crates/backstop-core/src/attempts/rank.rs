//! Which of a request's failures is of most use to its caller.

use std::cmp::Ordering;

use tokio::time::Instant;

use crate::{Attempt, Class, ErrorKind};

/// From the most use to the least.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Category {
    Success,
    CallerError,
    Throttled,
    Transient,
    Unsuitable,
    Unusable,
    NoResponse,
    /// It would make a failure of the first choice look like the caller's mistake.
    BackupsObjection,
    NoConnection,
    Refused,
    Cancelled,
}

impl Category {
    fn of(attempt: &Attempt) -> Self {
        match (attempt.verdict().class(), attempt.status(), attempt.error()) {
            (Class::Success, ..) => Self::Success,
            (Class::CallerError, _, kind) if kind != Some(ErrorKind::Deadline) => Self::CallerError,
            _ if attempt.verdict().is_backups_objection() => Self::BackupsObjection,
            (Class::Throttled, Some(_), _) => Self::Throttled,
            (Class::Unsuitable, Some(_), _) => Self::Unsuitable,
            (Class::Unusable, Some(_), _) => Self::Unusable,
            (_, Some(_), _) => Self::Transient,
            (_, None, Some(ErrorKind::Connect)) => Self::NoConnection,
            (_, None, Some(kind)) if kind.is_refusal() => Self::Refused,
            (_, None, Some(ErrorKind::Cancelled)) => Self::Cancelled,
            (_, None, _) => Self::NoResponse,
        }
    }
}

/// How one result ranks against the request's others.
pub(super) struct FailureRank {
    /// It would tell the caller that a resend is safe, which another attempt may have made untrue.
    could_mislead: bool,
    rank: Category,
    is_refusal: bool,
    wait_ends: Option<Instant>,
}

impl FailureRank {
    pub(super) fn new(attempt: &Attempt, is_refusal: bool, puts_effects_first: bool) -> Self {
        Self {
            could_mislead: puts_effects_first && !attempt.may_have_been_processed(),
            rank: Category::of(attempt),
            is_refusal,
            wait_ends: attempt.wait_ends(),
        }
    }

    /// Whether a server states a wait here, and any that `kept` states had ended by `sent`.
    pub(super) fn renews_wait(&self, kept: &Self, sent: Instant) -> bool {
        !self.is_refusal
            && self.wait_ends.is_some()
            && kept.wait_ends.is_none_or(|ends| ends <= sent)
    }

    /// Whether this result should take the place of `kept`, which came earlier.
    pub(super) fn beats(&self, kept: &Self, is_kept_stale: bool) -> bool {
        if self.could_mislead != kept.could_mislead {
            return kept.could_mislead;
        }
        is_kept_stale
            || match self.rank.cmp(&kept.rank) {
                // The endpoint that was asked first is the nearest to what the caller meant.
                Ordering::Equal
                    if matches!(self.rank, Category::Unsuitable | Category::BackupsObjection) =>
                {
                    false
                }
                // Among refusals only the latest is still true. Otherwise the sooner wait wins.
                Ordering::Equal => {
                    self.is_refusal || kept.wait_ends.is_none() || self.wait_ends <= kept.wait_ends
                }
                order => order.is_lt(),
            }
    }
}
