//! The answer to a chat, whole or streamed.

use std::{
    collections::{HashMap, VecDeque},
    future::poll_fn,
    pin::Pin,
    task::{Context, Poll, ready},
};

use backstop_core::{Class, Error, ErrorKind, Ledger, Progress, Verdict, kit::Replay, served_by};
use backstop_llm::{Tier, Usage};
use backstop_validate::{Event, Format};
use bytes::Bytes;
use futures_util::Stream;
use http::Response;
use http_body::Body as _;
use serde_json::Value;

use crate::Body;

/// The most that is kept of one answer.
const MAX_ANSWER: usize = 64 << 20;

/// A model's answer. Where several choices were asked for, this is the first.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Answer {
    /// Its text, which is empty if it only calls tools, reasons or refuses.
    pub text: String,
    /// Its reasoning, if the provider shows that.
    pub reasoning: String,
    /// Why it will not answer, if it says so apart from its text.
    pub refusal: String,
    /// The tools that it calls.
    pub tool_calls: Vec<ToolCall>,
    /// Why it ended, such as `stop` or `length`.
    pub finish_reason: Option<String>,
    /// The tokens used, if the provider reported them.
    pub usage: Option<Usage>,
    /// The model that the provider says answered.
    pub model: String,
    /// The name of the endpoint that answered.
    pub served_by: String,
    /// The tier, if one was chosen.
    pub tier: Option<Tier>,
    /// How many calls were made.
    pub attempts: usize,
    /// The whole body. It is null for a stream, whose [`Delta`]s have their own.
    pub raw: Value,
}

/// A call to one of the caller's functions.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct ToolCall {
    /// The id to answer it with.
    pub id: String,
    /// The function's name.
    pub name: String,
    /// Its arguments, as the JSON text that the model wrote.
    pub arguments: String,
}

/// One chunk of a streamed answer.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Delta {
    /// The text that it adds, which may be none.
    pub text: String,
    /// The whole chunk.
    pub raw: Value,
}

impl Answer {
    pub(super) async fn read(response: Response<Body>) -> Result<Self, Error> {
        let answer = Self::begin(&response);
        let response = read_whole(response).await?;
        let json = response.body().strip_prefix("\u{feff}".as_bytes()).unwrap_or(response.body());
        let Ok(raw) = serde_json::from_slice(json) else {
            return Err(unreadable("it is not JSON").with_response(response));
        };
        let mut draft = Draft { answer, ..Draft::default() };
        draft.add(&raw, "message");
        Ok(Self { raw, ..draft.answer })
    }

    fn begin<B>(response: &Response<B>) -> Self {
        Self {
            served_by: served_by(response).unwrap_or_default().to_owned(),
            tier: response.extensions().get().copied(),
            attempts: Ledger::of(Ok(response)).map_or(1, |ledger| ledger.attempts().len()),
            ..Self::default()
        }
    }
}

/// Reads a body, and makes an error of a status other than 2xx.
async fn read_whole(response: Response<Body>) -> Result<Response<Bytes>, Error> {
    let (head, body) = response.into_parts();
    let mut body = Replay::new(body);
    poll_fn(|cx| body.poll_fill(MAX_ANSWER, cx)).await;
    let response = Response::from_parts(head, body.take_held());
    if !response.status().is_success() {
        let error = Error::new(ErrorKind::Rejected, Verdict::of(Ok(&response)))
            .with_reason(format!("status {}", response.status()));
        let error = Ledger::of(Ok(&response)).cloned().into_iter().fold(error, Error::with_ledger);
        return Err(error.with_response(response));
    }
    match body.take_error() {
        Some(error) => Err(error),
        None if body.is_whole() => Ok(response),
        None => Err(unreadable("it is over 64 MiB")),
    }
}

fn unreadable(reason: &'static str) -> Error {
    Error::new(ErrorKind::Rejected, Class::Invalid).with_reason(reason)
}

/// An answer that is being put together.
#[derive(Debug, Default)]
struct Draft {
    answer: Answer,
    /// Where in `tool_calls` each of the provider's indexes is.
    calls: HashMap<Option<u64>, usize>,
    size: usize,
}

impl Draft {
    /// Adds a body's `message` or a chunk's `delta`, and returns its text.
    fn add(&mut self, raw: &Value, part: &str) -> String {
        let answer = &mut self.answer;
        if answer.model.is_empty() {
            answer.model = text(&raw["model"]).to_owned();
        }
        if let Some(usage) =
            [&raw["usage"], &raw["x_groq"]["usage"]].into_iter().find(|usage| usage.is_object())
        {
            answer.usage = Usage::parse(usage.to_string().as_bytes());
        }
        let is_first = |choice: &&Value| choice["index"].as_u64().unwrap_or_default() == 0;
        let Some(choice) = items(&raw["choices"]).iter().find(is_first) else {
            return String::new();
        };
        if let Some(reason) = choice["finish_reason"].as_str().filter(|reason| !reason.is_empty()) {
            answer.finish_reason = Some(reason.to_owned());
        }
        let message = &choice[part];
        let parts = items(&message["content"]).iter().map(|part| text(&part["text"]));
        let added: String = parts.chain([text(&message["content"])]).collect();
        let reasoning =
            message["reasoning_content"].as_str().unwrap_or(text(&message["reasoning"]));
        let refusal = text(&message["refusal"]);
        answer.text += &added;
        answer.reasoning += reasoning;
        answer.refusal += refusal;
        self.size += added.len() + reasoning.len() + refusal.len();
        items(&message["tool_calls"])
            .iter()
            .for_each(|call| self.add_call(call, part == "message"));
        added
    }

    fn add_call(&mut self, piece: &Value, is_whole: bool) {
        let (calls, index) = (&mut self.answer.tool_calls, piece["index"].as_u64());
        let [id, name, arguments] =
            [&piece["id"], &piece["function"]["name"], &piece["function"]["arguments"]].map(text);
        // Some providers give every call the same index, or none.
        let known = self
            .calls
            .get(&index)
            .copied()
            .filter(|&at| !is_whole && (id.is_empty() || calls[at].id == id));
        let at = known.unwrap_or_else(|| {
            calls.push(ToolCall { id: id.to_owned(), ..ToolCall::default() });
            self.size += size_of::<ToolCall>() + id.len();
            calls.len() - 1
        });
        self.calls.insert(index, at);
        if calls[at].name != name {
            calls[at].name += name;
        }
        calls[at].arguments += arguments;
        self.size += name.len() + arguments.len();
    }
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

/// An answer as it is written. It is also a `Stream`, and dropping it stops the generation.
///
/// An answer that breaks off ends with an error, never as if it were whole.
#[derive(Debug)]
pub struct ChatStream {
    /// `None` once it has ended or failed.
    body: Option<Body>,
    ready: VecDeque<Result<Delta, Error>>,
    draft: Draft,
    has_failed: bool,
}

impl ChatStream {
    pub(super) async fn open(response: Response<Body>) -> Result<Self, Error> {
        // Only a judged stream has this, and its frames end where events do.
        if response.extensions().get::<Progress>().is_none() {
            return Err(unreadable("it is not a stream of events")
                .with_response(read_whole(response).await?));
        }
        let draft = Draft { answer: Answer::begin(&response), ..Draft::default() };
        Ok(Self {
            body: Some(response.into_body()),
            ready: VecDeque::new(),
            draft,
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
        for event in Event::all_in(Format::Sse, frame) {
            match serde_json::from_slice(event.data()) {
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
