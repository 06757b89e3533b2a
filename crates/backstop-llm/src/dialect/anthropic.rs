//! Anthropic's Messages.

use backstop_validate::Signal;
use http::{HeaderMap, HeaderValue};
use memchr::memmem::Finder;
use serde_json::{Value, json};

use super::{
    ErrorText, Profile, PromptShape, Protocol,
    fast_path::{Words, is_free_of},
};
use crate::{
    Api, Auth, LimitField,
    answer::{Answer, Fault, NO_OUTPUT, NOT_JSON, check_error, check_reason},
    api::Purpose,
    json::Json,
};

/// The first `anthropic-version` that takes no sampling settings. Versions are dates, and so sort.
const NO_SAMPLING_FROM: &[u8] = b"2026-10-21";

pub(super) struct Anthropic;

impl Protocol for Anthropic {
    fn profile(&self) -> &'static Profile {
        &Profile {
            provider_name: "anthropic",
            paths: &[
                ("/messages", Purpose::Generate, Some(Api::Messages)),
                ("/messages/count_tokens", Purpose::CountTokens, None),
            ],
            probe: ("/v1/messages", Profile::USUAL.probe.1),
            auth: Auth::XApiKey,
            ..Profile::USUAL
        }
    }

    fn claims(&self, path: &str, headers: &HeaderMap) -> bool {
        headers.contains_key("anthropic-version") || path.contains("/messages/batches")
    }

    fn prompt_shape(&self, _: Option<Api>) -> PromptShape {
        PromptShape::Messages
    }

    fn limit_name(&self, _: Option<Api>, _: LimitField) -> &'static str {
        "max_tokens"
    }

    fn takes_temperature(&self, headers: &HeaderMap, has_other_sampling: bool) -> bool {
        !has_other_sampling
            && headers.get("anthropic-version").map(HeaderValue::as_bytes) < Some(NO_SAMPLING_FROM)
    }

    fn add_headers(&self, headers: &mut HeaderMap) {
        headers
            .entry("anthropic-version")
            .or_insert(const { HeaderValue::from_static("2023-06-01") });
    }

    fn judge_whole(&self, _: Api, answer: &mut Answer, body: &[u8]) -> Result<(), Fault> {
        let keys = ["type", "error", "content", "stop_reason", "usage", "container", "id"];
        let [kind, error, content, reason, usage, container, id] =
            Json::pick_from(body, keys).ok_or(NOT_JSON)?;
        answer.usage.read(usage);
        check_error(error, kind)?;
        check_reason(&reason.word())?;
        answer.remember_all_in(container);
        remember_thread(answer, id);
        let mut has_output = false;
        content.for_each(|block| has_output |= read_block(answer, block));
        // An empty turn is documented, and comes again if it is resent.
        if has_output || (content.is_array() && reason.is_filled()) {
            Ok(())
        } else {
            Err(NO_OUTPUT)
        }
    }

    fn judge_event(
        &self,
        _: Api,
        answer: &mut Answer,
        name: &[u8],
        data: &[u8],
    ) -> Result<Signal, Fault> {
        if answer.has_output && name == b"content_block_delta" && is_free_of(&*NOTABLE, data) {
            return Ok(Signal::Output);
        }
        if data.trim_ascii() == b"[DONE]" {
            return Ok(Signal::Quiet);
        }
        let keys = ["type", "error", "message", "content_block", "delta", "usage"];
        let [kind, error, message, block, delta, usage] =
            Json::pick_from(data, keys).ok_or(NOT_JSON)?;
        check_error(error, kind)?;
        let is_output = match &*kind.text().unwrap_or_else(|| String::from_utf8_lossy(name)) {
            "message_stop" => return answer.check_output().map(|()| Signal::Complete),
            "message_start" | "message_delta" => {
                let [first_usage, container, id] = message.pick(["usage", "container", "id"]);
                remember_thread(answer, id);
                [first_usage, usage].into_iter().for_each(|usage| answer.usage.read(usage));
                let [later_container, reason] = delta.pick(["container", "stop_reason"]);
                check_reason(&reason.word())?;
                answer.is_excused |= reason.is_filled();
                [container, later_container]
                    .into_iter()
                    .for_each(|made| answer.remember_all_in(made));
                false
            }
            "content_block_start" => {
                answer.open_blocks = answer.open_blocks.saturating_add(1);
                read_block(answer, block)
            }
            "content_block_stop" => {
                answer.open_blocks = answer.open_blocks.saturating_sub(1);
                false
            }
            "content_block_delta" => delta
                .pick(["text", "thinking", "partial_json", "signature", "citation"])
                .into_iter()
                .any(Json::is_filled),
            _ => false,
        };
        answer.has_output |= is_output;
        // An empty delta of thinking that is not shown is as good as a ping.
        Ok(if is_output { Signal::Output } else { answer.ping() })
    }

    fn error_body(&self, ErrorText { status, message, .. }: ErrorText<'_>) -> Value {
        let kind = match status {
            401 => "authentication_error",
            403 => "permission_error",
            404 => "not_found_error",
            413 => "request_too_large",
            429 => "rate_limit_error",
            503 => "overloaded_error",
            504 => "timeout_error",
            500.. => "api_error",
            _ => "invalid_request_error",
        };
        json!({"type": "error", "error": {"type": kind, "message": message}})
    }

    fn error_event(&self, _: Api, _: ErrorText<'_>, body: Value) -> String {
        format!("event: error\ndata: {body}\n\n")
    }
}

/// Readers go by an event's `type`, whatever its name.
static NOTABLE: Words<2> = Words::new(|| ["\"error\"", "\"message_stop\""].map(Finder::new));

fn remember_thread(answer: &Answer, id: Json<'_>) {
    if answer.is_thread {
        answer.remember(id);
    }
}

/// Says whether a block has output.
fn read_block(answer: &Answer, block: Json<'_>) -> bool {
    let [kind, text, thinking, data] = block.pick(["type", "text", "thinking", "data"]);
    answer.remember(data);
    text.is_filled() || thinking.is_filled() || !matches!(&*kind.word(), "text" | "thinking" | "")
}
