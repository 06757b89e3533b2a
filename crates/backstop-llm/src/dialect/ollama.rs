//! Ollama's own API.

use backstop_validate::{Format, Plan, Signal};
use http::{HeaderMap, Uri};
use serde_json::{Value, json};

use super::{Content, ErrorText, Profile, Protocol};
use crate::{
    Api, LimitField,
    answer::{Answer, Fault, NOT_JSON, check_error},
    api::Purpose,
    json::Json,
};

pub(super) struct Ollama;

impl Protocol for Ollama {
    fn profile(&self) -> &'static Profile {
        &Profile {
            provider_name: "ollama",
            paths: &[
                ("/api/chat", Purpose::Generate, Some(Api::OllamaChat)),
                ("/api/generate", Purpose::Generate, Some(Api::OllamaGenerate)),
                ("/api/embed", Purpose::Embed, None),
                ("/api/embeddings", Purpose::Embed, None),
            ],
            models_path: Some("/api/tags"),
            probe: ("/api/chat", Profile::USUAL.probe.1),
            settings_field: Some("options"),
            ..Profile::USUAL
        }
    }

    fn claims(&self, path: &str, _: &HeaderMap) -> bool {
        path.strip_prefix("/api/").is_some_and(|rest| !rest.contains('/'))
    }

    fn streams_by_default(&self, purpose: Purpose, _: &Uri) -> bool {
        purpose == Purpose::Generate
    }

    fn limit_name(&self, _: Option<Api>, _: LimitField) -> &'static str {
        "num_predict"
    }

    fn plan(&self, _: Api, content: Content, wants_stream: bool) -> Option<Plan> {
        (wants_stream && content != Content::Events(Format::Sse))
            .then_some(Plan::Events(Format::Lines))
    }

    fn judge_whole(&self, _: Api, answer: &mut Answer, body: &[u8]) -> Result<(), Fault> {
        event(answer, body).and_then(|_| answer.check_output())
    }

    fn judge_event(
        &self,
        _: Api,
        answer: &mut Answer,
        _: &[u8],
        data: &[u8],
    ) -> Result<Signal, Fault> {
        event(answer, data)
    }

    fn error_body(&self, ErrorText { message, .. }: ErrorText<'_>) -> Value {
        json!({"error": message})
    }
}

fn event(answer: &mut Answer, text: &[u8]) -> Result<Signal, Fault> {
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
