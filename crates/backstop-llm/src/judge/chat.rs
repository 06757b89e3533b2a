//! OpenAI's chat completions, as every compatible provider varies them.

use std::sync::LazyLock;

use backstop_validate::Signal;
use memchr::memmem::Finder;

use super::answer::{Answer, Fault, NOT_JSON, check_error};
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
            [message, delta].iter().any(|part| part.pick(OUTPUTS).into_iter().any(Json::is_filled));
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

/// Gemini's compatible path wraps an error in an array.
fn not_an_object(text: &[u8]) -> Fault {
    if Json::parse(text).any(|item| item.get("error").is_filled()) {
        Fault::Reported
    } else {
        NOT_JSON
    }
}

/// Whether a chunk has text and nothing else of note, as nearly all do. This parses nothing.
///
/// A quote inside a string is escaped, so generated text cannot pass for one of these keys.
fn is_plain_delta(data: &[u8]) -> bool {
    static KEYS: LazyLock<[Finder<'static>; 6]> = LazyLock::new(|| {
        [
            "content\"",
            "\"reasoning\"",
            "\"arguments\"",
            "\"finish_reason\"",
            "\"usage\"",
            "\"error\"",
        ]
        .map(Finder::new)
    });
    let any_value = |key: &Finder<'_>, holds: fn(&[u8]) -> bool| {
        let mut rest = data;
        while let Some(at) = key.find(rest) {
            rest = &rest[at + key.needle().len()..];
            if rest
                .trim_ascii_start()
                .strip_prefix(b":")
                .is_some_and(|value| holds(value.trim_ascii_start()))
            {
                return true;
            }
        }
        false
    };
    let (texts, endings) = KEYS.split_at(3);
    matches!(data, [b'{', .., b'}'])
        && texts
            .iter()
            .any(|key| any_value(key, |value| matches!(value, [b'"', first, ..] if *first != b'"')))
        && !endings.iter().any(|key| any_value(key, |value| !value.starts_with(b"null")))
}
