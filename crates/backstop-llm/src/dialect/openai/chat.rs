//! OpenAI's chat and plain completions, as every compatible provider varies them.

use backstop_validate::Signal;
use memchr::memmem::Finder;

use crate::{
    answer::{Answer, Fault, NOT_JSON, check_error, is_interruption},
    dialect::fast_path::{Words, is_free_of, values},
    json::Json,
};

const OUTPUTS: [&str; 9] = [
    "audio",
    "content",
    "tool_calls",
    "function_call",
    "refusal",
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
        let is_finished = answer.has_output && omits_finish_reason(answer);
        return if is_finished { Ok(()) } else { answer.check_finished() }
            .map(|()| Signal::Complete);
    }
    let had_finished = answer.has_finished_choice();
    let has_output = read(answer, data)?;
    if !had_finished
        && answer.has_finished_choice()
        && !answer.ending.is_interrupted
        && let Some((habits, model)) = answer.habits()
    {
        habits.note_finish_reason(model);
    }
    Ok(answer.signal(has_output))
}

/// Whether a stream that has come to `[DONE]` is from a model that sends no finish reasons. Where
/// one does, a missing one means that the answer was cut.
fn omits_finish_reason(answer: &Answer) -> bool {
    let (habits, ending) = (answer.habits(), &answer.ending);
    ending.has_audio_expiry
        || !answer.has_finished_choice()
            && !habits.is_some_and(|(habits, model)| habits.sends_finish_reasons(model))
            && (!ending.has_reason_field
                || ending.has_closing_usage
                || habits.is_some_and(|(habits, model)| habits.note_unfinished(model)))
}

/// Reads a body or a chunk, and says whether it has output.
fn read(answer: &mut Answer, text: &[u8]) -> Result<bool, Fault> {
    let [choices, usage, error, object, groq] =
        Json::pick_from(text, ["choices", "usage", "error", "object", "x_groq"])
            .ok_or_else(|| not_an_object(text))?;
    let [groq_usage, groq_error] = groq.pick(["usage", "error"]);
    answer.usage.read(usage);
    answer.usage.read(groq_usage);
    answer.ending.has_closing_usage = usage.is_object() && !choices.is_filled();
    let mut finding =
        check_error(error, object).and(check_error(groq_error, Json::default())).map(|()| false);
    choices.for_each(|choice| match (read_choice(answer, choice), &mut finding) {
        (Ok(has_output), Ok(any_output)) => *any_output |= has_output,
        (Err(fault), _) => finding = Err(fault),
        (Ok(_), Err(_)) => {}
    });
    finding
}

fn read_choice(answer: &mut Answer, choice: Json<'_>) -> Result<bool, Fault> {
    let keys = [
        "index",
        "message",
        "delta",
        "messages",
        "text",
        "finish_reason",
        "native_finish_reason",
        "error",
    ];
    let [index, message, delta, messages, text, reason, native_reason, error] = choice.pick(keys);
    answer.ending.has_reason_field |= reason.is_present();
    let mut has_output = text.is_filled();
    // Mistral gives several messages where it has run tools of its own.
    for parts in [message, delta, messages] {
        parts.for_each(|part| {
            let outputs @ [audio, ..] = part.pick(OUTPUTS);
            has_output |= outputs.into_iter().any(holds_output);
            let [id, expiry] = audio.pick(["id", "expires_at"]);
            answer.remember(id);
            answer.ending.has_audio_expiry |= expiry.count().is_some_and(|at| at > 0);
        });
    }
    let reason = reason.word();
    answer.ending.is_interrupted |= !reason.is_empty() && is_interruption(&reason);
    let native_reason = if reason.is_empty() { "".into() } else { native_reason.word() };
    answer.note(index, has_output, &[&reason, &native_reason])?;
    check_error(error, Json::default()).map(|()| has_output)
}

/// Some providers send the shell of a part or a call with nothing in it.
fn holds_output(value: Json<'_>) -> bool {
    value.has_substance(&["type", "index", "format", "expires_at"])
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
    static NOTABLE: Words<4> = Words::new(|| {
        ["\"finish_reason\"", "\"usage\"", "\"error\"", "\"audio\""].map(Finder::new)
    });
    let is_text = |value: Option<&[u8]>| matches!(value, Some([b'"', first, ..]) if *first != b'"');
    TEXTS.iter().any(|key| values(key, data).any(is_text)) && is_free_of(&*NOTABLE, data)
}
