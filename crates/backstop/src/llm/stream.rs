//! The answer to a chat, as it is written.

use std::{
    collections::VecDeque,
    future::poll_fn,
    pin::Pin,
    task::{Context, Poll, ready},
};

use backstop_core::{Class, Error, ErrorKind, Progress};
use backstop_validate::{Event, Format};
use futures_util::Stream;
use http::Response;
use http_body::Body as _;
use serde_json::Value;

use super::{
    Answer,
    answer::{MAX_ANSWER, read_whole, unreadable},
    answer_builder::AnswerBuilder,
    surrogates::SurrogateJoiner,
};
use crate::Body;

/// One chunk of a streamed answer.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Delta {
    /// The text that it adds, which may be none.
    pub text: String,
    /// The whole chunk.
    pub raw: Value,
}

/// An answer as it is written. It is also a `Stream`, and dropping it stops the generation.
///
/// An answer that breaks off ends with an error, never as if it were whole.
#[derive(Debug)]
pub struct ChatStream {
    /// `None` once it has ended or failed.
    body: Option<Body>,
    ready: VecDeque<Result<Delta, Error>>,
    draft: AnswerBuilder,
    format: Format,
    mender: SurrogateJoiner,
    has_failed: bool,
}

impl ChatStream {
    pub(super) async fn open(response: Response<Body>) -> Result<Self, Error> {
        // Only a judged stream has this, and its frames end where events do.
        if response.extensions().get::<Progress>().is_none() {
            return Err(unreadable("it is not a stream of events")
                .with_response(read_whole(response).await?));
        }
        Ok(Self {
            draft: AnswerBuilder::new(Answer::begin(&response)),
            format: Format::of(response.headers()).unwrap_or(Format::Sse),
            body: Some(response.into_body()),
            ready: VecDeque::new(),
            mender: SurrogateJoiner::default(),
            has_failed: false,
        })
    }

    /// The next chunk.
    pub async fn next(&mut self) -> Option<Result<Delta, Error>> {
        poll_fn(|cx| Pin::new(&mut *self).poll_next(cx)).await
    }

    /// The answer so far. Who serves it is known from the start.
    pub fn answer(&self) -> &Answer {
        &self.draft.answer
    }

    /// Reads what is left, and returns the whole answer.
    pub async fn finish(mut self) -> Result<Answer, Error> {
        while self.next().await.transpose()?.is_some() {}
        match self.has_failed {
            true => Err(Error::new(ErrorKind::BrokenStream, Class::BrokenStream)),
            false => Ok(self.draft.answer),
        }
    }

    fn read(&mut self, frame: &[u8]) -> Result<(), Error> {
        let broken =
            |reason| Error::new(ErrorKind::BrokenStream, Class::BrokenStream).with_reason(reason);
        for event in Event::all_in(self.format, frame) {
            match self.mender.parse(event.data()) {
                Ok(raw) => {
                    self.ready.push_back(Ok(Delta { text: self.draft.add(&raw, "delta"), raw }))
                }
                Err(_) if event.data().starts_with(b"{") => {
                    return Err(broken("a chunk is not JSON"));
                }
                // `[DONE]`, or a keep-alive.
                Err(_) => {}
            }
        }
        if self.draft.size > MAX_ANSWER { Err(broken("it is over 64 MiB")) } else { Ok(()) }
    }
}

impl Stream for ChatStream {
    type Item = Result<Delta, Error>;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        while self.ready.is_empty()
            && let Some(body) = &mut self.body
        {
            let Some(frame) = ready!(Pin::new(body).poll_frame(cx)) else {
                self.body = None;
                break;
            };
            if let Err(error) =
                frame.and_then(|frame| self.read(&frame.into_data().unwrap_or_default()))
            {
                self.ready.push_back(Err(error));
                (self.body, self.has_failed) = (None, true);
            }
        }
        Poll::Ready(self.ready.pop_front())
    }
}
