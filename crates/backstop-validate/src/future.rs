use std::{
    fmt,
    pin::Pin,
    task::{Context, Poll, ready},
    time::Duration,
};

use backstop_core::{
    BoxError, Class, Error, ErrorKind, ResponseBody, Verdict,
    body::ReadAhead,
    rate_limit::{retry_after, stated_wait},
};
use bytes::Bytes;
use http::{HeaderValue, Response, StatusCode, header, response::Parts};
use pin_project_lite::pin_project;
use tokio::time::{Sleep, sleep};

use crate::{
    Flaw, Format, Judge, Plan, ValidateBody, ValidateConfig,
    body::Kind,
    coding::{Coding, Decoder},
    decoded::Decoded,
    event::begins_as_json,
    hold::HeldBytes,
    stream::{Failure, Stream},
};

/// A failed response is judged by its head alone if its body is larger or slower than this, or
/// finds no room.
const MAX_ERROR_BODY: usize = 1 << 20;
const ERROR_BODY_PATIENCE: Duration = Duration::from_secs(1);

/// A body that opens with this much white space is taken for a stream.
const MAX_OPENING: usize = 4096;

const SSE: HeaderValue = HeaderValue::from_static("text/event-stream");

const DONE: &str = "polled after completion";

type Outcome<B, J> = Result<Response<ValidateBody<B, J>>, Error>;

pin_project! {
    /// The future of [`Validate`](crate::Validate), which completes at the commit point.
    pub struct ValidateFuture<F, B, J> {
        #[pin]
        inner: F,
        config: ValidateConfig,
        state: Option<State<B, J>>,
    }
}

enum State<B, J> {
    Head(J, HeldBytes),
    Undecided {
        head: Parts,
        body: ReadAhead<Decoded<B>>,
        judge: J,
        hold: HeldBytes,
    },
    Body {
        head: Parts,
        body: ReadAhead<Decoded<B>>,
        judge: J,
        hold: HeldBytes,
        patience: Option<Pin<Box<Sleep>>>,
    },
    Events {
        head: Parts,
        stream: Box<Stream<Decoded<B>, J>>,
    },
}

impl<F, B, J> ValidateFuture<F, B, J> {
    pub(crate) fn new(inner: F, judge: J, hold: HeldBytes, config: ValidateConfig) -> Self {
        Self { inner, config, state: Some(State::Head(judge, hold)) }
    }
}

impl<F, B, J, E> Future for ValidateFuture<F, B, J>
where
    F: Future<Output = Result<Response<B>, E>>,
    B: ResponseBody,
    J: Judge,
    E: Into<BoxError> + 'static,
{
    type Output = Outcome<B, J>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let this = self.project();
        if let Some(State::Head(..)) = this.state {
            let (mut head, body) = ready!(this.inner.poll(cx)).map_err(Error::wrap)?.into_parts();
            let Some(State::Head(mut judge, hold)) = this.state.take() else { unreachable!() };
            let (plan, decoder) = make_plan(&mut judge, &mut head);
            let body = ReadAhead::new(Decoded::new(body, decoder));
            *this.state = Some(match plan {
                Ok(Plan::Events(format)) => {
                    let stream = Box::new(Stream::new(body, judge, hold, format, this.config));
                    State::Events { head, stream }
                }
                Ok(Plan::SseUnlessJson) => State::Undecided { head, body, judge, hold },
                Ok(Plan::Body) => State::Body { head, body, judge, hold, patience: None },
                finding => return Poll::Ready(conclude(head, body, hold, finding.map(drop))),
            });
        }
        if let Some(State::Undecided { body, .. }) = this.state {
            let is_json = ready!(poll_is_json(body, cx));
            let Some(State::Undecided { mut head, body, judge, hold }) = this.state.take() else {
                unreachable!()
            };
            *this.state = Some(if is_json {
                State::Body { head, body, judge, hold, patience: None }
            } else {
                if Format::of(&head.headers) != Some(Format::Sse) {
                    head.headers.insert(header::CONTENT_TYPE, SSE);
                }
                let stream = Box::new(Stream::new(body, judge, hold, Format::Sse, this.config));
                State::Events { head, stream }
            });
        }
        let committed = ready!(this.state.as_mut().expect(DONE).poll_commit(this.config, cx));
        Poll::Ready(this.state.take().expect(DONE).into_outcome(this.config, committed))
    }
}

impl<B: ResponseBody, J: Judge> State<B, J> {
    fn poll_commit(
        &mut self,
        config: &ValidateConfig,
        cx: &mut Context<'_>,
    ) -> Poll<Result<(), Failure>> {
        match self {
            Self::Head(..) | Self::Undecided { .. } => unreachable!("the plan is settled"),
            Self::Events { stream, .. } => stream.poll_commit(cx),
            Self::Body { head, body, judge, hold, .. } if head.status.is_success() => {
                ready!(hold.poll_fill(body, judge.max_response_body(config.max_response_body), cx))
                    .map_err(Failure::Transport)?;
                Poll::Ready(body.take_error().map(Failure::Transport).map_or(Ok(()), Err))
            }
            Self::Body { body, hold, patience, .. } => {
                if hold.poll_fill(body, MAX_ERROR_BODY, cx).is_pending() {
                    ready!(
                        patience
                            .get_or_insert_with(|| Box::pin(sleep(ERROR_BODY_PATIENCE)))
                            .as_mut()
                            .poll(cx)
                    );
                }
                Poll::Ready(Ok(()))
            }
        }
    }

    fn into_outcome(
        self,
        config: &ValidateConfig,
        committed: Result<(), Failure>,
    ) -> Outcome<B, J> {
        match (self, committed) {
            (Self::Head(..) | Self::Undecided { .. }, _) => unreachable!("the plan is settled"),
            // A head came, so the request arrived. Nothing was handed over, so no stream is broken.
            (_, Err(Failure::Transport(error)))
                if error.kind() == ErrorKind::Connect
                    || error.verdict().class() == Class::BrokenStream =>
            {
                Err(match error.kind().is_timeout() {
                    true => error.with_verdict(Class::Transient.into()),
                    false => Error::new(ErrorKind::Transport, Class::Transient).with_source(error),
                })
            }
            (_, Err(Failure::Transport(error))) => Err(error),
            (
                Self::Events { head, .. } | Self::Body { head, .. },
                Err(Failure::Flaw(flaw, bytes)),
            ) => Err(reject(head, bytes, flaw)),
            (Self::Events { mut head, stream }, Ok(())) => {
                head.extensions.insert(stream.progress.clone());
                // With a length, a stream that is cut at an error could not be told from a whole one.
                head.headers.remove(header::CONTENT_LENGTH);
                Ok(Response::from_parts(head, ValidateBody(Kind::Stream(stream))))
            }
            (Self::Body { head, body, mut judge, hold, .. }, Ok(())) => {
                let is_success = head.status.is_success();
                // A body over the cap may have come whole too, but only by luck of its chunks.
                let cap = if is_success {
                    judge.max_response_body(config.max_response_body)
                } else {
                    MAX_ERROR_BODY
                };
                let finding = match (body.is_whole() && body.held_len() <= cap, is_success) {
                    (true, _) => judge.body(&head, body.held()),
                    (false, false) => judge.body(&head, &[]),
                    (false, true) => {
                        let finding = judge.oversized();
                        return match finding {
                            Ok(()) => conclude(head, body, hold, finding),
                            Err(flaw) => Err(reject(head, Bytes::new(), flaw)),
                        };
                    }
                };
                conclude(head, body, hold, finding)
            }
        }
    }
}

/// How to read the body, and the decoder that it takes. A decoded body is handed over decoded.
fn make_plan(
    judge: &mut impl Judge,
    head: &mut Parts,
) -> (Result<Plan, Flaw>, Option<Box<dyn Decoder>>) {
    let is_success = head.status.is_success();
    let plan = match judge.head(head) {
        Ok(Plan::Events(_)) if !is_success => return (Ok(Plan::Pass), None),
        Ok(Plan::SseUnlessJson) if !is_success => Plan::Body,
        Ok(plan) if plan != Plan::Pass => plan,
        finding => return (finding, None),
    };
    match Coding::of(&head.headers) {
        Coding::Identity => (Ok(plan), None),
        // A range of a coded body cannot be decoded by itself.
        _ if head.status == StatusCode::PARTIAL_CONTENT => (Ok(Plan::Pass), None),
        Coding::Known(decoder) => {
            head.headers.remove(header::CONTENT_ENCODING);
            head.headers.remove(header::CONTENT_LENGTH);
            (Ok(plan), Some(decoder))
        }
        Coding::Unknown if is_success => {
            let reason = "the body has a content coding that cannot be decoded";
            (Err(Flaw::new(Class::Unsuitable, reason)), None)
        }
        Coding::Unknown => (judge.body(head, &[]).map(|()| Plan::Pass), None),
    }
}

/// Reads just enough to tell.
fn poll_is_json<B: ResponseBody>(body: &mut ReadAhead<B>, cx: &mut Context<'_>) -> Poll<bool> {
    loop {
        let seen = body.held_len();
        match begins_as_json(&body.held()[..seen.min(MAX_OPENING)]) {
            None if seen < MAX_OPENING => ready!(body.poll_fill(seen, cx)),
            is_json => return Poll::Ready(is_json == Some(true)),
        }
        if body.held_len() == seen {
            return Poll::Ready(false);
        }
    }
}

fn conclude<B: ResponseBody, J>(
    mut head: Parts,
    mut body: ReadAhead<Decoded<B>>,
    mut hold: HeldBytes,
    finding: Result<(), Flaw>,
) -> Outcome<B, J> {
    match finding {
        Err(flaw) if head.status.is_success() => {
            return Err(reject(head, hold.follow(body.take_held()), flaw));
        }
        Err(flaw) => drop(head.extensions.insert(verdict(&head, &flaw))),
        Ok(()) => {}
    }
    Ok(Response::from_parts(head, ValidateBody(Kind::Plain(body, hold))))
}

fn reject(head: Parts, bytes: Bytes, flaw: Flaw) -> Error {
    Error::new(ErrorKind::Rejected, verdict(&head, &flaw))
        .with_reason(flaw.reason)
        .with_response(Response::from_parts(head, bytes))
}

fn verdict(head: &Parts, flaw: &Flaw) -> Verdict {
    let class = flaw.verdict.class();
    let status = head.status.as_u16();
    tracing::debug!(status, class = class.as_str(), reason = %flaw.reason, "judged a failure");
    // The rate-limit headers of a 2xx are not about its failure, unless that is a throttle.
    let stated = || match !head.status.is_success() || class == Class::Throttled {
        true => stated_wait(&head.headers),
        false => retry_after(&head.headers),
    };
    flaw.verdict.with_wait(flaw.verdict.wait().or_else(stated))
}

impl<F, B, J> fmt::Debug for ValidateFuture<F, B, J> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ValidateFuture").finish_non_exhaustive()
    }
}
