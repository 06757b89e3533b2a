//! Ollama's own API.

use backstop_validate::Signal;

use super::answer::{Answer, Fault, NOT_JSON, check_error};
use crate::json::Json;

pub(super) fn event(answer: &mut Answer, text: &[u8]) -> Result<Signal, Fault> {
    let keys = [
        "message",
        "response",
        "thinking",
        "image",
        "done",
        "done_reason",
        "error",
        "prompt_eval_count",
        "eval_count",
    ];
    let [message, response, thinking, image, done, reason, error, input, output] =
        Json::pick_from(text, keys).ok_or(NOT_JSON)?;
    answer.usage.read_count("prompt_eval_count", input);
    answer.usage.read_count("eval_count", output);
    check_error(error, Json::default())?;
    let has_output = message
        .pick(["content", "thinking", "tool_calls", "images"])
        .into_iter()
        .chain([response, thinking, image])
        .any(Json::is_filled);
    let reason = if done.is_filled() { reason.text().unwrap_or("stop".into()) } else { "".into() };
    answer.note(Json::default(), has_output, &[&reason])?;
    Ok(answer.signal(has_output))
}
