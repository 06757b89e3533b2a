//! A timer that tells the deadline around it when it need not be armed itself.
//!
//! Registering a timer is the dearest step of a healthy call. Every timer here is due no later
//! than the deadline around it, so while one is armed the task is sure to be woken in time.

use std::{
    cell::Cell,
    pin::Pin,
    task::{Context, Poll},
};

use pin_project_lite::pin_project;
use tokio::{
    task::coop::{Unconstrained, unconstrained},
    time::{Instant, Sleep, sleep_until},
};

thread_local! {
    static ARMED: Cell<Option<Instant>> = const { Cell::new(None) };
}

/// Call this before the poll that [`is_armed_by`] is to tell of.
#[inline(always)]
pub(crate) fn forget_armed() {
    ARMED.set(None);
}

/// Whether the last poll left a timer armed that is due by `at`.
#[inline(always)]
pub(crate) fn is_armed_by(at: Instant) -> bool {
    ARMED.get().is_some_and(|due| due <= at)
}

pin_project! {
    #[derive(Debug, Default)]
    pub(crate) struct Timer {
        // Unconstrained, so that an inner future which uses up the task's budget cannot starve it.
        #[pin]
        sleep: Option<Armed>,
    }
}

pin_project! {
    struct Armed {
        #[pin]
        sleep: Unconstrained<Sleep>,
        at: Instant,
    }

    impl PinnedDrop for Armed {
        fn drop(_this: Pin<&mut Self>) {
            // It may be dropped by the very poll that counted on it.
            ARMED.set(None);
        }
    }
}

impl Timer {
    #[inline(always)]
    pub(crate) fn poll_until(self: Pin<&mut Self>, at: Instant, cx: &mut Context<'_>) -> Poll<()> {
        let mut slot = self.project().sleep;
        if slot.as_ref().as_pin_ref().is_none_or(|armed| armed.at != at) {
            slot.set(Some(Armed { sleep: unconstrained(sleep_until(at)), at }));
        }
        let poll = slot.as_pin_mut().map_or(Poll::Pending, |armed| armed.project().sleep.poll(cx));
        ARMED.set(poll.is_pending().then_some(at));
        poll
    }
}

impl std::fmt::Debug for Armed {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.at.fmt(f)
    }
}
