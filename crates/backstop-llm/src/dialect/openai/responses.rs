//! OpenAI's Responses.

use backstop_validate::Signal;
use memchr::memmem::Finder;

use crate::{
    answer::{Answer, Fault, NO_OUTPUT, NOT_JSON, check_error},
    dialect::fast_path::{Words, is_free_of},
    json::Json,
};

/// Readers go by an event's `type`, whatever its name.
static NOTABLE: Words<4> = Words::new(|| {
    ["\"error\"", "\"response.failed\"", "\"response.completed\"", "\"response.incomplete\""]
        .map(Finder::new)
});

pub(super) fn whole(answer: &mut Answer, body: &[u8]) -> Result<(), Fault> {
    let keys = ["status", "output", "usage", "error", "object", "id"];
    let [status, output, usage, error, object, id] = Json::pick_from(body, keys).ok_or(NOT_JSON)?;
    answer.usage.read(usage);
    check_error(error, object)?;
    match &*status.word() {
        "failed" => return Err(Fault::Reported),
        "queued" | "in_progress" | "incomplete" | "cancelled" => {}
        _ if answer.may_be_empty && output.is_array() => {}
        _ if answer.has_output || output.any(|item| has_output(item, true)) => {}
        _ => return Err(NO_OUTPUT),
    }
    answer.remember_response(id);
    if let Some(objects) = answer.objects() {
        objects.remember_field("output", output, 2);
    }
    Ok(())
}

pub(super) fn event(answer: &mut Answer, name: &[u8], data: &[u8]) -> Result<Signal, Fault> {
    if answer.has_output && name.ends_with(b".delta") && is_free_of(&*NOTABLE, data) {
        return Ok(Signal::Output);
    }
    if data.trim_ascii() == b"[DONE]" {
        return Ok(Signal::Quiet);
    }
    let keys = ["type", "error", "response", "item", "part", "delta", "text"];
    let [kind, error, response, item, part, delta, text] =
        Json::pick_from(data, keys).ok_or(NOT_JSON)?;
    let kind_text = kind.text().unwrap_or_else(|| String::from_utf8_lossy(name));
    // A tool that the provider runs may fail without failing the response.
    check_error(if kind_text.starts_with("response.") { Json::default() } else { error }, kind)?;
    let is_output = match &*kind_text {
        "response.failed" => {
            answer.usage.read(response.get("usage"));
            return Err(Fault::Reported);
        }
        "response.completed" | "response.incomplete" => {
            answer.has_output |= kind_text == "response.incomplete";
            return whole(answer, response.as_bytes()).map(|()| Signal::Complete);
        }
        "response.created" | "response.queued" | "response.in_progress" => {
            answer.remember_response(response.get("id"));
            // The job's id is what its caller waits for.
            return Ok(if answer.is_background { Signal::Output } else { Signal::Quiet });
        }
        "keepalive" | "ping" => return Ok(answer.ping()),
        "response.output_item.added" => {
            answer.open_blocks = answer.open_blocks.saturating_add(1);
            has_output(item, false)
        }
        "response.output_item.done" => {
            answer.open_blocks = answer.open_blocks.saturating_sub(1);
            answer.remember_all_in(item);
            has_output(item, true)
        }
        _ => delta.is_filled() || text.is_filled() || has_text(part),
    };
    answer.has_output |= is_output;
    Ok(if answer.has_output { Signal::Output } else { Signal::Quiet })
}

fn has_output(item: Json<'_>, is_done: bool) -> bool {
    let [kind, content, summary] = item.pick(["type", "content", "summary"]);
    match &*kind.word() {
        "message" | "" => content.any(has_text),
        // Hidden reasoning shows no text, but once it is done it has been billed.
        "reasoning" => is_done || content.any(has_text) || summary.any(has_text),
        _ => true,
    }
}

fn has_text(part: Json<'_>) -> bool {
    part.pick(["text", "refusal", "data"]).into_iter().any(Json::is_filled)
}
