//! The bodies that callers are sent. Each keeps its request's place until it is dropped.

use std::{
    convert::Infallible,
    pin::Pin,
    task::{Context, Poll, ready},
    time::Duration,
};

use backstop::{
    BoxFuture, Class, Error, ErrorKind, Progress, Verdict, counter::CounterGuard, llm, time,
};
use bytes::Bytes;
use http::{Response, StatusCode};
use http_body::{Body, Frame, SizeHint};
use tokio::time::{Instant, Sleep, sleep};

use crate::{failure::Censor, gateway::Live, refusal::Refusal};

/// A chunk of this size is counted as buffered until it has been written.
const LARGE: usize = 64 << 10;

/// Only a chunk of this size is refused for lack of room. A slow reader's backlog makes smaller ones.
const HUGE: usize = 1 << 20;

const HEARTBEAT: Bytes = Bytes::from_static(b": keep-alive\n\n");

/// One answer's part of `max_buffered`.
struct BufferedBytes {
    share: CounterGuard,
    limit: usize,
}

impl BufferedBytes {
    fn new(live: &Live) -> Self {
        Self { share: live.buffered.guard(), limit: live.limits.max_buffered }
    }

    fn reserve(&mut self, size: usize) -> Result<(), Error> {
        let more = size.saturating_sub(self.share.size());
        if more >= LARGE && self.share.add(more) > self.limit && more >= HUGE {
            let verdict = Verdict::new(Class::Unsuitable).with_wait(Some(Duration::from_secs(1)));
            return Err(Error::new(ErrorKind::NoRoom, verdict));
        }
        Ok(())
    }

    /// Trailers are headers too, and are not passed on.
    fn take(&mut self, frame: Option<Result<Frame<Bytes>, Error>>) -> Result<Option<Bytes>, Error> {
        let Some(Ok(chunk)) = frame.transpose()?.map(Frame::into_data) else { return Ok(None) };
        let reserved = self.reserve(chunk.len());
        let chunk = self.share.hand_to(chunk);
        reserved.map(|()| Some(chunk))
    }
}

/// A body that is not a stream of events. If it fails, so does the response.
pub(crate) struct Whole {
    body: backstop::Body,
    room: BufferedBytes,
    _place: CounterGuard,
}

impl Whole {
    /// Fails if there is no room for it, while the caller can still be told by a status.
    pub(crate) fn new(
        body: backstop::Body,
        live: &Live,
        place: CounterGuard,
    ) -> Result<Self, Error> {
        let mut room = BufferedBytes::new(live);
        room.reserve(body.size_hint().lower().min(u32::MAX.into()) as usize)?;
        Ok(Self { body, room, _place: place })
    }
}

impl Body for Whole {
    type Data = Bytes;
    type Error = Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Error>>> {
        let frame = ready!(Pin::new(&mut self.body).poll_frame(cx));
        Poll::Ready(self.room.take(frame)?.map(Frame::data).map(Ok))
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}

/// A stream of events, which ends with an error event if it fails.
pub(crate) struct Events {
    state: State,
    api: llm::Api,
    heartbeat: Option<Heartbeat>,
    censor: Censor,
    room: BufferedBytes,
    _place: CounterGuard,
}

type Opening = Pin<Box<dyn Future<Output = Result<Response<backstop::Body>, Refusal>> + Send>>;

enum State {
    /// The caller has had its 200, while the stack is still looking for an answer.
    Awaiting(Opening),
    Flowing(backstop::Body),
    Over,
}

struct Heartbeat {
    interval: Duration,
    timer: Pin<Box<Sleep>>,
}

impl Events {
    pub(crate) fn flowing(
        body: backstop::Body,
        api: llm::Api,
        live: &Live,
        place: CounterGuard,
    ) -> Self {
        Self::new(State::Flowing(body), api, live, place)
    }

    pub(crate) fn awaiting(
        call: BoxFuture,
        held: CounterGuard,
        api: llm::Api,
        live: &Live,
        place: CounterGuard,
    ) -> Self {
        Self::new(
            State::Awaiting(Box::pin(open(call, held, live.censor.clone()))),
            api,
            live,
            place,
        )
    }

    fn new(state: State, api: llm::Api, live: &Live, place: CounterGuard) -> Self {
        let heartbeat = live.heartbeat.map(|interval| {
            let is_due = matches!(state, State::Awaiting(_));
            Heartbeat {
                interval,
                timer: Box::pin(sleep(if is_due { Duration::ZERO } else { interval })),
            }
        });
        Self {
            state,
            api,
            heartbeat,
            censor: live.censor.clone(),
            room: BufferedBytes::new(live),
            _place: place,
        }
    }

    fn poll_events(&mut self, cx: &mut Context<'_>) -> Poll<Result<Option<Bytes>, Refusal>> {
        Poll::Ready(Ok(match &mut self.state {
            State::Awaiting(opening) => {
                let response = ready!(opening.as_mut().poll(cx))?;
                // It is too late for a header.
                let name = backstop::served_by(&response).unwrap_or_default();
                let comment = format!(": {}: {name}\n\n", backstop::SERVED_BY);
                self.state = State::Flowing(response.into_body());
                Some(comment.into())
            }
            State::Flowing(body) => {
                let frame = ready!(Pin::new(body).poll_frame(cx));
                self.room.take(frame).map_err(|error| self.censor.word(&error))?
            }
            State::Over => None,
        }))
    }
}

async fn open(
    call: BoxFuture,
    _held: CounterGuard,
    censor: Censor,
) -> Result<Response<backstop::Body>, Refusal> {
    match call.await {
        Ok(response) if response.extensions().get::<Progress>().is_some() => Ok(response),
        Ok(response) if response.status().is_success() => {
            let message = "the provider's answer is not a stream of events";
            Err(Refusal::new(StatusCode::BAD_GATEWAY, "invalid_answer", message))
        }
        failed => Err(censor.retell(failed).await),
    }
}

impl Body for Events {
    type Data = Bytes;
    type Error = Infallible;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Infallible>>> {
        let chunk = match self.poll_events(cx) {
            Poll::Ready(Ok(chunk)) => chunk,
            Poll::Ready(Err(refusal)) => {
                self.state = State::Over;
                Some(refusal.0.to_event(self.api))
            }
            Poll::Pending => {
                let Some(heartbeat) = &mut self.heartbeat else { return Poll::Pending };
                ready!(heartbeat.timer.as_mut().poll(cx));
                Some(HEARTBEAT)
            }
        };
        if let Some(Heartbeat { interval, timer }) = &mut self.heartbeat {
            timer.as_mut().reset(time::after(Instant::now(), *interval));
        }
        Poll::Ready(chunk.map(Frame::data).map(Ok))
    }
}
