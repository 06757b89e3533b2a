//! OpenAI's chat completions, as every compatible provider varies them.

use backstop_validate::Signal;
use memchr::memmem::Finder;

use super::{
    answer::{Answer, Fault, NOT_JSON, check_error},
    glance::{Words, is_free_of, values},
};
use crate::json::Json;

const OUTPUTS: [&str; 9] = [
    "content",
    "tool_calls",
    "function_call",
    "refusal",
    "audio",
    "images",
    "reasoning",
    "reasoning_content",
    "reasoning_details",
];

pub(super) fn whole(answer: &mut Answer, body: &[u8]) -> Result<(), Fault> {
    read(answer, body)?;
    answer.check_output()
}

pub(super) fn event(answer: &mut Answer, data: &[u8]) -> Result<Signal, Fault> {
    if answer.has_output && answer.choices_asked == 1 && is_plain_delta(data) {
        return Ok(Signal::Output);
    }
    if data.trim_ascii() == b"[DONE]" {
        return answer.check_finished().map(|()| Signal::Complete);
    }
    read(answer, data).map(|has_output| answer.signal(has_output))
}

/// Reads a body or a chunk, and says whether it has output.
fn read(answer: &mut Answer, text: &[u8]) -> Result<bool, Fault> {
    let [choices, usage, error, object, groq] =
        Json::pick_from(text, ["choices", "usage", "error", "object", "x_groq"])
            .ok_or_else(|| not_an_object(text))?;
    let [groq_usage, groq_error] = groq.pick(["usage", "error"]);
    answer.usage.read(usage);
    answer.usage.read(groq_usage);
    let mut finding =
        check_error(error, object).and(check_error(groq_error, Json::default())).map(|()| false);
    choices.for_each(|choice| {
        let [index, message, delta, reason, error] =
            choice.pick(["index", "message", "delta", "finish_reason", "error"]);
        let has_output =
            [message, delta].iter().any(|part| part.pick(OUTPUTS).into_iter().any(holds_output));
        let noted =
            answer.note(index, has_output, &reason.word()).and(check_error(error, Json::default()));
        match (&mut finding, noted) {
            (Ok(any_output), Ok(())) => *any_output |= has_output,
            (_, Err(fault)) => finding = Err(fault),
            (Err(_), Ok(())) => {}
        }
    });
    finding
}

/// Some providers send the shell of a part or a call with nothing in it.
fn holds_output(value: Json<'_>) -> bool {
    value.has_substance(&["type", "index", "format"])
}

/// Gemini's compatible path wraps an error in an array.
fn not_an_object(text: &[u8]) -> Fault {
    if Json::parse(text).any(|item| item.get("error").is_filled()) {
        Fault::Reported
    } else {
        NOT_JSON
    }
}

/// Whether a chunk has text and nothing else of note.
fn is_plain_delta(data: &[u8]) -> bool {
    static TEXTS: Words<3> =
        Words::new(|| ["content\"", "\"reasoning\"", "\"arguments\""].map(Finder::new));
    static NOTABLE: Words<3> =
        Words::new(|| ["\"finish_reason\"", "\"usage\"", "\"error\""].map(Finder::new));
    let is_text = |value: Option<&[u8]>| matches!(value, Some([b'"', first, ..]) if *first != b'"');
    TEXTS.iter().any(|key| values(key, data).any(is_text)) && is_free_of(&*NOTABLE, data)
}
