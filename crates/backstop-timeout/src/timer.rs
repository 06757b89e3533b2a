use std::{
    pin::Pin,
    task::{Context, Poll},
};

use pin_project_lite::pin_project;
use tokio::time::{Instant, Sleep, sleep_until};

pin_project! {
    /// A timer that is armed only once a call has to wait.
    #[derive(Debug, Default)]
    pub(crate) struct Timer {
        #[pin]
        sleep: Option<Sleep>,
    }
}

impl Timer {
    pub(crate) fn poll_until(self: Pin<&mut Self>, at: Instant, cx: &mut Context<'_>) -> Poll<()> {
        let mut slot = self.project().sleep;
        if slot.as_ref().as_pin_ref().is_none_or(|sleep| sleep.deadline() != at) {
            slot.set(Some(sleep_until(at)));
        } else if at <= Instant::now() {
            // The clock decides, since a task that has used up its budget finds every `Sleep` pending.
            return Poll::Ready(());
        }
        slot.as_pin_mut().map_or(Poll::Pending, |sleep| sleep.poll(cx))
    }
}
