//! The answer to a chat.

use std::future::poll_fn;

use backstop_core::{
    Class, Error, ErrorKind, Ledger, Progress, Verdict, body::ReadAhead, served_by,
};
use backstop_llm::{Tier, Usage};
use bytes::Bytes;
use http::Response;
use serde_json::Value;

use super::{ChatStream, answer_builder::AnswerBuilder, surrogates::SurrogateJoiner};
use crate::Body;

/// The most that is kept of one answer.
pub(super) const MAX_ANSWER: usize = 64 << 20;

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
    /// The whole body. It is null for a stream, whose [`Delta`](super::Delta)s have their own.
    pub raw: Value,
    /// DeepSeek wants its `reasoning_content` back, and those who send none may reject the field.
    pub(super) has_reasoning_content: bool,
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
    /// What the provider wants sent back with it, such as Gemini's thought signature. Else null.
    pub extra_content: Value,
}

impl Answer {
    pub(super) async fn read(response: Response<Body>) -> Result<Self, Error> {
        // Some servers stream whatever they are asked, and the answer is paid for already.
        if response.extensions().get::<Progress>().is_some() {
            return ChatStream::open(response).await?.finish().await;
        }
        let mut draft = AnswerBuilder::new(Self::begin(&response));
        let response = read_whole(response).await?;
        let json = response.body().strip_prefix("\u{feff}".as_bytes()).unwrap_or(response.body());
        let Ok(raw) = SurrogateJoiner::default().parse(json) else {
            return Err(unreadable("it is not JSON").with_response(response));
        };
        draft.add(&raw, "message");
        Ok(Self { raw, ..draft.answer })
    }

    pub(super) fn begin<B>(response: &Response<B>) -> Self {
        Self {
            served_by: served_by(response).unwrap_or_default().to_owned(),
            tier: response.extensions().get().copied(),
            attempts: Ledger::of(Ok(response)).map_or(1, |ledger| ledger.attempts().len()),
            ..Self::default()
        }
    }
}

/// Reads a body, and makes an error of a status other than 2xx.
pub(super) async fn read_whole(response: Response<Body>) -> Result<Response<Bytes>, Error> {
    let (head, body) = response.into_parts();
    let mut body = ReadAhead::new(body);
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

pub(super) fn unreadable(reason: &'static str) -> Error {
    Error::new(ErrorKind::Rejected, Class::Invalid).with_reason(reason)
}
