use std::{
    fmt,
    pin::Pin,
    task::{Context, Poll, ready},
    time::Duration,
};

use backstop_core::{Class, Error, ErrorKind, Progress, ResponseBody, time};
use bytes::Bytes;
use http_body::{Body, Frame, SizeHint};
use tokio::time::{Instant, Sleep, sleep_until};

/// A timer can fire this late without the reader being the cause.
const TIMER_SLACK: Duration = Duration::from_millis(10);

/// A body that fails once it has had no output for too long.
///
/// Only time spent waiting for the server counts, so a slow reader never trips it. Behind a
/// validator, keep-alives are not output.
pub struct IdleBody<B> {
    /// `None` once it has timed out, which hangs up on the server.
    inner: Option<B>,
    limit: Option<Duration>,
    progress: Option<Progress>,
    /// Made at the first wait, which most bodies never have.
    clock: Option<Box<Clock>>,
}

struct Clock {
    sleep: Pin<Box<Sleep>>,
    is_running: bool,
    /// What is left of the limit, while the clock is stopped.
    left: Duration,
    outputs: u64,
}

impl<B> IdleBody<B> {
    #[inline]
    pub(crate) fn new(inner: B, limit: Option<Duration>, progress: Option<Progress>) -> Self {
        Self { inner: Some(inner), limit, progress, clock: None }
    }

    fn stop_clock(&mut self) {
        let (Some(clock), Some(limit)) = (&mut self.clock, self.limit) else { return };
        let outputs = self.progress.as_ref().map(Progress::outputs);
        if outputs != Some(clock.outputs) {
            (clock.left, clock.outputs) = (limit, outputs.unwrap_or(0));
        } else if clock.is_running {
            // Well past the timer, the frame was waiting for the reader, and the gap says nothing.
            let (due, now) = (clock.sleep.deadline(), Instant::now());
            if now <= due + TIMER_SLACK {
                clock.left = due.saturating_duration_since(now);
            }
        }
        clock.is_running = false;
    }

    fn poll_clock(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        let Some(limit) = self.limit else { return Poll::Pending };
        let clock = self.clock.get_or_insert_with(|| {
            let outputs = self.progress.as_ref().map_or(0, Progress::outputs);
            let sleep = Box::pin(sleep_until(Instant::now()));
            Box::new(Clock { sleep, is_running: false, left: limit, outputs })
        });
        // Keep-alives that come faster than the timer ticks would always beat it.
        if clock.left.is_zero() {
            return Poll::Ready(());
        }
        if !clock.is_running {
            clock.is_running = true;
            clock.sleep.as_mut().reset(time::after(Instant::now(), clock.left));
        }
        clock.sleep.as_mut().poll(cx)
    }
}

impl<B: ResponseBody> Body for IdleBody<B> {
    type Data = Bytes;
    type Error = Error;

    #[inline]
    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Error>>> {
        let Some(inner) = &mut self.inner else { return Poll::Ready(None) };
        if let Poll::Ready(frame) = Pin::new(inner).poll_frame(cx).map_err(Error::wrap_body) {
            self.stop_clock();
            return Poll::Ready(frame);
        }
        ready!(self.poll_clock(cx));
        self.inner = None;
        if self.progress.as_ref().is_some_and(Progress::is_complete) {
            return Poll::Ready(None);
        }
        tracing::warn!(limit = ?self.limit, "a body went silent");
        Poll::Ready(Some(Err(Error::new(ErrorKind::IdleTimeout, Class::BrokenStream))))
    }

    #[inline]
    fn is_end_stream(&self) -> bool {
        self.inner.as_ref().is_none_or(B::is_end_stream)
    }

    fn size_hint(&self) -> SizeHint {
        self.inner.as_ref().map(B::size_hint).unwrap_or_default()
    }
}

impl<B> fmt::Debug for IdleBody<B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("IdleBody").field("limit", &self.limit).finish_non_exhaustive()
    }
}
