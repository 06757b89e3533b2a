//! Gemini's own API.

use std::borrow::Cow;

use backstop_validate::Signal;

use super::answer::{Answer, Fault, NOT_JSON, check_error, has_keyed_output};
use crate::json::Json;

pub(super) fn whole(answer: &mut Answer, body: &[u8]) -> Result<(), Fault> {
    // Without `alt=sse`, a stream is one array of chunks.
    if !body.trim_ascii_start().starts_with(b"[") {
        return event(answer, body).and_then(|_| answer.check_output());
    }
    let mut fault = None;
    Json::parse(body)
        .for_each(|chunk| fault = fault.take().or(event(answer, chunk.as_bytes()).err()));
    fault.map_or_else(|| answer.check_finished(), Err)
}

pub(super) fn event(answer: &mut Answer, text: &[u8]) -> Result<Signal, Fault> {
    let keys = ["candidates", "promptFeedback", "usageMetadata", "error"];
    let [candidates, feedback, usage, error] = Json::pick_from(text, keys).ok_or(NOT_JSON)?;
    answer.usage.read(usage);
    check_error(error, Json::default())?;
    if feedback.get("blockReason").is_filled() {
        answer.note(Json::default(), false, &["safety"])?;
    }
    let (was_whole, mut any_output, mut fault) = (answer.is_whole(), false, None);
    candidates.for_each(|candidate| {
        let [index, content, reason] = candidate.pick(["index", "content", "finishReason"]);
        let (mut has_output, mut awaits_tool) = (false, false);
        content.get("parts").for_each(|part| {
            has_output |= has_keyed_output(part);
            awaits_tool = part.pick(["executableCode", "toolCall"]).into_iter().any(Json::is_set);
        });
        any_output |= has_output;
        if has_output {
            answer.reopen(index);
        }
        // The model stops for each tool that Gemini runs for it, and then goes on.
        let reason = finish_reason(reason);
        let reason = if awaits_tool && reason == "STOP" { "" } else { &reason };
        fault = fault.take().or(answer.note(index, has_output, &[reason]).err());
    });
    match fault {
        Some(fault) => Err(fault),
        None if was_whole && !answer.is_whole() => Ok(Signal::Resumed),
        None => Ok(answer.signal(any_output)),
    }
}

/// Google's older SDKs ask for enums as numbers.
fn finish_reason(reason: Json<'_>) -> Cow<'_, str> {
    match reason.count() {
        None | Some(0) => reason.word(),
        Some(1) => "STOP".into(),
        Some(2) => "MAX_TOKENS".into(),
        Some(3 | 4 | 6..=9 | 11) => "SAFETY".into(),
        Some(_) => "OTHER".into(),
    }
}
