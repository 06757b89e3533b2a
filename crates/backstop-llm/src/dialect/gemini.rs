//! Gemini's own API.

use std::borrow::Cow;

use backstop_validate::{Plan, Signal};
use http::{HeaderMap, Uri};
use serde_json::{Value, json};

use super::{Content, ErrorText, Profile, Protocol};
use crate::{
    Api, Auth, LimitField,
    answer::{Answer, Fault, NOT_JSON, check_error, has_keyed_output},
    api::Purpose,
    json::Json,
};

pub(super) struct Gemini;

impl Protocol for Gemini {
    fn profile(&self) -> &'static Profile {
        &Profile {
            provider_name: "gcp.gemini",
            operation_name: "generate_content",
            paths: &[
                (":generateContent", Purpose::Generate, Some(Api::GenerateContent)),
                (":streamGenerateContent", Purpose::Generate, Some(Api::GenerateContent)),
                (":countTokens", Purpose::CountTokens, None),
                (":embedContent", Purpose::Embed, None),
                (":batchEmbedContents", Purpose::Embed, None),
            ],
            version_prefix: None,
            models_path: Some("/v1beta/models"),
            probe: (
                "/v1beta/models/{model}:generateContent",
                r#"{"contents":[{"role":"user","parts":[{"text":"Say OK."}]}]}"#,
            ),
            auth: Auth::XGoogApiKey,
            model_in_path: Some(("/models/", ":")),
            model_prefix: "models/",
            settings_field: Some("generationConfig"),
        }
    }

    fn claims(&self, path: &str, headers: &HeaderMap) -> bool {
        headers.contains_key("x-goog-api-key") || path.starts_with("/v1beta/")
    }

    fn streams_by_default(&self, _: Purpose, uri: &Uri) -> bool {
        uri.query().is_some_and(|query| query.split('&').any(|pair| pair == "alt=sse"))
    }

    fn limit_name(&self, _: Option<Api>, _: LimitField) -> &'static str {
        "maxOutputTokens"
    }

    /// It can answer in protobuf.
    fn plan(&self, _: Api, content: Content, _: bool) -> Option<Plan> {
        (content == Content::Binary).then_some(Plan::Pass)
    }

    fn judge_whole(&self, _: Api, answer: &mut Answer, body: &[u8]) -> Result<(), Fault> {
        // Without `alt=sse`, a stream is one array of chunks.
        if !body.trim_ascii_start().starts_with(b"[") {
            return event(answer, body).and_then(|_| answer.check_output());
        }
        let mut fault = None;
        Json::parse(body)
            .for_each(|chunk| fault = fault.take().or(event(answer, chunk.as_bytes()).err()));
        fault.map_or_else(|| answer.check_finished(), Err)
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

    fn error_body(&self, ErrorText { status, message, .. }: ErrorText<'_>) -> Value {
        let name = match status {
            401 => "UNAUTHENTICATED",
            403 => "PERMISSION_DENIED",
            404 => "NOT_FOUND",
            429 => "RESOURCE_EXHAUSTED",
            503 => "UNAVAILABLE",
            504 => "DEADLINE_EXCEEDED",
            500.. => "INTERNAL",
            _ => "INVALID_ARGUMENT",
        };
        json!({"error": {"code": status, "message": message, "status": name}})
    }

    fn error_event(&self, _: Api, _: ErrorText<'_>, body: Value) -> String {
        format!("data: {body}\n\n")
    }
}

fn event(answer: &mut Answer, text: &[u8]) -> Result<Signal, Fault> {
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
