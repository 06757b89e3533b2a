//! Ends the HTTP/2 streams whose callers have stopped reading.
//!
//! Their connection stays healthy, so TCP cannot tell, and hyper does not poll a body whose window
//! is shut. So the body leaves word for its task, which is dropped if nothing more is taken.

use std::{
    mem,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, ready},
    time::Duration,
};

use axum::body::Body;
use backstop::sync::Mutex;
use bytes::Bytes;
use http_body::{Frame, SizeHint};
use tokio::time::{Instant, sleep_until};

/// hyper queues a chunk whole, out of its task's reach, so a larger one is handed over in pieces.
const PIECE: usize = 16 << 10;

/// When hyper took a piece of one stream's body, unless it has asked for more since.
#[derive(Clone, Default)]
pub(crate) struct LastTaken(Arc<Mutex<Option<Instant>>>);

/// Runs each stream of one connection as a task, which ends once its caller has read nothing for
/// `patience`.
#[derive(Clone)]
pub(crate) struct StreamExecutor {
    patience: Duration,
    /// hyper calls the service for a stream, and at once hands over the task that will answer it.
    next: Arc<Mutex<LastTaken>>,
}

impl StreamExecutor {
    pub(crate) fn new(patience: Duration) -> Self {
        Self { patience, next: Arc::default() }
    }

    /// The clock of the stream that the service is being called for.
    pub(crate) fn next_stream(&self) -> LastTaken {
        self.next.lock().clone()
    }
}

impl<F: Future<Output = ()> + Send + 'static> hyper::rt::Executor<F> for StreamExecutor {
    fn execute(&self, stream: F) {
        let (patience, LastTaken(taken)) = (self.patience, mem::take(&mut *self.next.lock()));
        let stalled = async move {
            loop {
                let since = *taken.lock();
                sleep_until(since.unwrap_or_else(Instant::now) + patience).await;
                if since.is_some() && since == *taken.lock() {
                    return tracing::debug!("a caller stopped reading");
                }
            }
        };
        tokio::spawn(async {
            tokio::select! {
                biased;
                () = stream => {}
                () = stalled => {}
            }
        });
    }
}

impl LastTaken {
    /// Keeps this clock by the reader of `body`.
    pub(crate) fn watch(self, body: Body) -> Body {
        Body::new(Watched { body, rest: Bytes::new(), taken: self })
    }
}

struct Watched {
    body: Body,
    rest: Bytes,
    taken: LastTaken,
}

impl http_body::Body for Watched {
    type Data = Bytes;
    type Error = axum::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, axum::Error>>> {
        *self.taken.0.lock() = None;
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
        *self.taken.0.lock() = Some(Instant::now());
        Poll::Ready(frame.map(Ok))
    }

    fn is_end_stream(&self) -> bool {
        self.rest.is_empty() && self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        if self.rest.is_empty() { self.body.size_hint() } else { SizeHint::new() }
    }
}
