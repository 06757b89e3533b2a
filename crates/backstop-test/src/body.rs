use std::{
    fmt, io, iter,
    num::NonZeroUsize,
    pin::Pin,
    task::{Context, Poll, ready},
    time::Duration,
};

use bytes::{Bytes, BytesMut};
use http_body::{Body, Frame, SizeHint};
use tokio::time::{Sleep, sleep};

use crate::{End, record::Flight};

/// Chunks made on demand, each with the pause that comes before it.
pub(crate) type Chunks = Box<dyn Iterator<Item = (Duration, Bytes)> + Send + Sync>;

#[derive(Clone, Copy, Debug)]
pub(crate) enum Cut {
    Every(NonZeroUsize),
    At(usize),
}

impl Cut {
    /// Moves the boundaries between chunks, without changing when any byte is sent.
    pub(crate) fn apply(self, chunks: Chunks) -> Chunks {
        let mut chunks = chunks.peekable();
        let mut rest = Bytes::new();
        let mut sent = 0;
        Box::new(iter::from_fn(move || {
            let mut pause = Duration::ZERO;
            if rest.is_empty() {
                (pause, rest) = chunks.next()?;
            }
            let size = match self {
                Self::Every(size) => size.get() - sent % size,
                Self::At(offset) if sent < offset => offset - sent,
                Self::At(_) => usize::MAX,
            };
            let mut chunk = BytesMut::new();
            loop {
                chunk.extend_from_slice(&rest.split_to(rest.len().min(size - chunk.len())));
                match chunks.next_if(|(pause, _)| pause.is_zero() && chunk.len() < size) {
                    Some((_, next)) => rest = next,
                    None => break,
                }
            }
            sent += chunk.len();
            Some((pause, chunk.freeze()))
        }))
    }
}

pub(crate) struct Plan {
    pub(crate) chunks: Chunks,
    pub(crate) end: End,
    /// The bytes still to send, where the head announces a length.
    pub(crate) length: Option<u64>,
}

impl Plan {
    pub(crate) fn whole(body: impl Into<Bytes>) -> Self {
        let body: Bytes = body.into();
        let length = Some(body.len() as u64);
        let chunk = (!body.is_empty()).then_some((Duration::ZERO, body));
        Self { length, ..Self::open(chunk.into_iter(), End::Clean) }
    }

    pub(crate) fn open(
        chunks: impl Iterator<Item = (Duration, Bytes)> + Send + Sync + 'static,
        end: End,
    ) -> Self {
        Self { chunks: Box::new(chunks), end, length: None }
    }
}

/// The body of a fake's response. A pause begins when the chunk after it is first asked for.
pub struct FakeBody {
    plan: Plan,
    next: Option<(Duration, Bytes)>,
    pause: Option<Pin<Box<Sleep>>>,
    /// How long to wait before an abrupt end.
    pub(crate) linger: Duration,
    flight: Flight,
}

impl FakeBody {
    pub(crate) fn new(plan: Plan, flight: Flight) -> Self {
        let mut body = Self { plan, next: None, pause: None, linger: Duration::ZERO, flight };
        body.advance();
        body
    }

    /// Looks one chunk ahead, since a caller that has every byte need not poll again.
    fn advance(&mut self) -> Option<Bytes> {
        let current = std::mem::replace(&mut self.next, self.plan.chunks.next());
        if self.next.is_none() && self.plan.end == End::Clean {
            self.flight.finish();
        }
        current.map(|(_, chunk)| chunk)
    }

    fn poll_pause(&mut self, pause: Duration, cx: &mut Context<'_>) -> Poll<()> {
        if !pause.is_zero() {
            let timer = self.pause.get_or_insert_with(|| Box::pin(sleep(pause)));
            ready!(timer.as_mut().poll(cx));
            self.pause = None;
        }
        Poll::Ready(())
    }
}

impl Body for FakeBody {
    type Data = Bytes;
    type Error = io::Error;

    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<io::Result<Frame<Bytes>>>> {
        let this = self.get_mut();
        if let Some((pause, chunk)) = &this.next {
            let size = chunk.len() as u64;
            ready!(this.poll_pause(*pause, cx));
            this.plan.length = this.plan.length.map(|left| left - size);
            return Poll::Ready(this.advance().map(|chunk| Ok(Frame::data(chunk))));
        }
        match this.plan.end {
            End::Clean => Poll::Ready(None),
            End::Never => Poll::Pending,
            End::Abrupt => {
                ready!(this.poll_pause(this.linger, cx));
                this.plan.end = End::Clean;
                this.flight.finish();
                Poll::Ready(Some(Err(io::ErrorKind::ConnectionReset.into())))
            }
        }
    }

    fn is_end_stream(&self) -> bool {
        self.plan.length == Some(0)
    }

    fn size_hint(&self) -> SizeHint {
        self.plan.length.map(SizeHint::with_exact).unwrap_or_default()
    }
}

impl fmt::Debug for FakeBody {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("FakeBody").field("end", &self.plan.end).finish_non_exhaustive()
    }
}
