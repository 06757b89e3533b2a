//! Ends the HTTP/2 streams whose callers have stopped reading.
//!
//! Their connection stays healthy, so TCP cannot tell, and hyper does not poll a body whose window
//! is shut. So the body leaves word for its task, which is dropped if nothing more is taken.

use std::{
    cell::Cell,
    pin::Pin,
    task::{Context, Poll, ready},
    time::Duration,
};

use axum::body::Body;
use bytes::Bytes;
use http_body::{Frame, SizeHint};
use tokio::time::{Instant, sleep_until};

/// hyper queues a chunk whole, out of its task's reach, so a larger one is handed over in pieces.
const PIECE: usize = 16 << 10;

tokio::task_local! {
    /// When hyper took a piece, unless it has asked for more since.
    static TAKEN: Cell<Option<Instant>>;
}

/// Runs each stream as a task, which ends once its caller has read nothing for this long.
#[derive(Clone, Copy)]
pub(crate) struct Impatient(pub(crate) Duration);

impl<F: Future<Output = ()> + Send + 'static> hyper::rt::Executor<F> for Impatient {
    fn execute(&self, stream: F) {
        let patience = self.0;
        let stalled = async move {
            loop {
                let since = TAKEN.with(Cell::get);
                sleep_until(since.unwrap_or_else(Instant::now) + patience).await;
                if since.is_some() && since == TAKEN.with(Cell::get) {
                    return tracing::debug!("a caller stopped reading");
                }
            }
        };
        tokio::spawn(TAKEN.scope(Cell::new(None), async {
            tokio::select! {
                biased;
                () = stream => {}
                () = stalled => {}
            }
        }));
    }
}

/// A body whose reader [`Impatient`] watches.
pub(crate) struct Watched {
    body: Body,
    rest: Bytes,
}

impl Watched {
    pub(crate) fn wrap(body: Body) -> Body {
        Body::new(Self { body, rest: Bytes::new() })
    }
}

impl http_body::Body for Watched {
    type Data = Bytes;
    type Error = axum::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, axum::Error>>> {
        TAKEN.with(|taken| taken.set(None));
        let frame = loop {
            if !self.rest.is_empty() {
                // A slice that waits in hyper's queue would keep the whole chunk alive.
                let piece = Bytes::copy_from_slice(&self.rest[..PIECE.min(self.rest.len())]);
                self.rest = self.rest.slice(piece.len()..);
                break Some(Frame::data(piece));
            }
            match ready!(Pin::new(&mut self.body).poll_frame(cx)?) {
                Some(frame) if frame.data_ref().is_some_and(|data| data.len() > PIECE) => {
                    self.rest = frame.into_data().unwrap_or_default();
                }
                frame => break frame,
            }
        };
        TAKEN.with(|taken| taken.set(Some(Instant::now())));
        Poll::Ready(frame.map(Ok))
    }

    fn is_end_stream(&self) -> bool {
        self.rest.is_empty() && self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        if self.rest.is_empty() { self.body.size_hint() } else { SizeHint::new() }
    }
}
