//! Embeddings, and Gemini's, Bedrock's and Ollama's own APIs.

use std::borrow::Cow;

use backstop_validate::Signal;

use super::answer::{Answer, Fault, NOT_JSON, check_error};
use crate::json::{Cursor, Json};

/// What one pass over megabytes of numbers finds.
#[derive(Default)]
struct Embeddings<'a> {
    items: usize,
    vectors: usize,
    model: Json<'a>,
    usage: Json<'a>,
    error: Json<'a>,
    object: Json<'a>,
}

impl<'a> Embeddings<'a> {
    fn read(&mut self, body: &mut Cursor<'a>) -> Option<()> {
        // llama.cpp's `/embeddings` gives the bare list.
        if body.is_at_array() {
            return self.read_list(body);
        }
        body.fields(|key, field| {
            let slot = match key {
                "data" if field.is_at_array() => return self.read_list(field),
                "model" => &mut self.model,
                "usage" => &mut self.usage,
                "error" => &mut self.error,
                "object" => &mut self.object,
                _ => &mut Json::default(),
            };
            field.value().map(|value| *slot = value)
        })
    }

    fn read_list(&mut self, list: &mut Cursor<'a>) -> Option<()> {
        list.items(|item| {
            let mut has_vector = false;
            item.fields(|key, field| {
                field.value().map(|value| has_vector |= key == "embedding" && is_vector(value))
            })?;
            self.items += 1;
            self.vectors += usize::from(has_vector);
            Some(())
        })
    }
}

/// Returns the model that the answer names.
pub(super) fn embeddings<'a>(
    answer: &mut Answer,
    body: &'a [u8],
    inputs: usize,
) -> Result<Json<'a>, Fault> {
    const NO_VECTOR: Fault = Fault::Invalid("the answer lacks a vector");
    let (mut list, text) = (Embeddings::default(), str::from_utf8(body).map_err(|_| NO_VECTOR)?);
    Cursor::read_all(text, |body| list.read(body)).ok_or(NO_VECTOR)?;
    answer.usage.read(list.usage);
    check_error(list.error, list.object)?;
    if list.items >= inputs.max(1) && list.vectors == list.items {
        Ok(list.model)
    } else {
        Err(NO_VECTOR)
    }
}

/// A model that fails numerically gives NaNs, which are written as nulls.
fn is_vector(value: Json<'_>) -> bool {
    let text = value.as_bytes();
    match value.is_array() {
        true => text.iter().any(u8::is_ascii_digit) && memchr::memchr(b'n', text).is_none(),
        false => value.is_filled(),
    }
}

pub(super) fn gemini_whole(answer: &mut Answer, body: &[u8]) -> Result<(), Fault> {
    // Without `alt=sse`, a stream is one array of chunks.
    if !body.trim_ascii_start().starts_with(b"[") {
        return gemini(answer, body).and_then(|_| answer.check_output());
    }
    let mut fault = None;
    Json::parse(body)
        .for_each(|chunk| fault = fault.take().or(gemini(answer, chunk.as_bytes()).err()));
    fault.map_or_else(|| answer.check_finished(), Err)
}

pub(super) fn gemini(answer: &mut Answer, text: &[u8]) -> Result<Signal, Fault> {
    let keys = ["candidates", "promptFeedback", "usageMetadata", "error"];
    let [candidates, feedback, usage, error] = Json::pick_from(text, keys).ok_or(NOT_JSON)?;
    answer.usage.read(usage);
    check_error(error, Json::default())?;
    if feedback.get("blockReason").is_filled() {
        answer.note(Json::default(), false, "safety")?;
    }
    let (mut any_output, mut fault) = (false, None);
    candidates.for_each(|candidate| {
        let [index, content, reason] = candidate.pick(["index", "content", "finishReason"]);
        let has_output = content.get("parts").any(has_output);
        any_output |= has_output;
        fault = fault.take().or(answer.note(index, has_output, &finish_reason(reason)).err());
    });
    fault.map_or_else(|| Ok(answer.signal(any_output)), Err)
}

/// Google's older SDKs ask for enums as numbers.
fn finish_reason(reason: Json<'_>) -> Cow<'_, str> {
    match reason.count() {
        None | Some(0) => reason.word(),
        Some(2) => "max_tokens".into(),
        Some(3 | 4 | 6..=9 | 11) => "safety".into(),
        Some(_) => "stop".into(),
    }
}

pub(super) fn converse(answer: &mut Answer, body: &[u8]) -> Result<(), Fault> {
    let [output, reason, usage, error] =
        Json::pick_from(body, ["output", "stopReason", "usage", "error"]).ok_or(NOT_JSON)?;
    answer.usage.read(usage);
    check_error(error, Json::default())?;
    answer.note(
        Json::default(),
        output.get("message").get("content").any(has_output),
        &reason.word(),
    )?;
    answer.check_output()
}

/// Whether one of Gemini's or Bedrock's parts, whose key is its type, holds anything.
fn has_output(part: Json<'_>) -> bool {
    let mut found = false;
    part.for_each_field(|key, value| {
        found |= !matches!(key, "thought" | "thoughtSignature") && value.is_filled()
    });
    found
}

pub(super) fn ollama(answer: &mut Answer, text: &[u8]) -> Result<Signal, Fault> {
    let keys = ["message", "done", "done_reason", "error", "prompt_eval_count", "eval_count"];
    let [message, done, reason, error, input, output] =
        Json::pick_from(text, keys).ok_or(NOT_JSON)?;
    answer.usage.read_count("prompt_eval_count", input);
    answer.usage.read_count("eval_count", output);
    check_error(error, Json::default())?;
    let has_output = message
        .pick(["content", "thinking", "tool_calls", "images"])
        .into_iter()
        .any(Json::is_filled);
    let reason = if done.is_filled() { reason.text().unwrap_or("stop".into()) } else { "".into() };
    answer.note(Json::default(), has_output, &reason)?;
    Ok(answer.signal(has_output))
}
