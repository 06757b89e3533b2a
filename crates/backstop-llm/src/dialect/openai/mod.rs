//! OpenAI's APIs, which most other providers and servers also speak.

mod chat;
mod embeddings;
mod responses;

use backstop_validate::{Plan, Signal};
use serde_json::{Value, json};

use super::{Content, ErrorText, Profile, PromptShape, Protocol};
use crate::{
    Api, LimitField,
    answer::{Answer, Fault},
    api::Purpose,
};

pub(super) struct OpenAi;

impl Protocol for OpenAi {
    fn profile(&self) -> &'static Profile {
        &Profile {
            provider_name: "openai",
            paths: &[
                ("/chat/completions", Purpose::Generate, Some(Api::Chat)),
                ("/completions", Purpose::Generate, Some(Api::Completions)),
                ("/responses", Purpose::Generate, Some(Api::Responses)),
                ("/responses/compact", Purpose::Generate, None),
                ("/responses/input_tokens", Purpose::CountTokens, None),
                ("/embeddings", Purpose::Embed, Some(Api::Embeddings)),
                ("/moderations", Purpose::Score, None),
                ("/rerank", Purpose::Score, None),
            ],
            // Azure's older paths.
            model_in_path: Some(("/deployments/", "/")),
            ..Profile::USUAL
        }
    }

    fn prompt_shape(&self, api: Option<Api>) -> PromptShape {
        match api {
            Some(Api::Responses) | None => PromptShape::Responses,
            Some(_) => PromptShape::Chat,
        }
    }

    fn limit_name(&self, api: Option<Api>, field: LimitField) -> &'static str {
        match (api, field) {
            (Some(Api::Chat), LimitField::MaxCompletionTokens) => "max_completion_tokens",
            (Some(Api::Responses), _) => "max_output_tokens",
            _ => "max_tokens",
        }
    }

    fn plan(&self, api: Api, content: Content, _: bool) -> Option<Plan> {
        match (api, content) {
            // vLLM can send raw vectors.
            (Api::Embeddings, Content::Binary) => Some(Plan::Pass),
            (Api::Embeddings, Content::Events(_)) => Some(Plan::Body),
            _ => None,
        }
    }

    fn judge_whole(&self, api: Api, answer: &mut Answer, body: &[u8]) -> Result<(), Fault> {
        match api {
            Api::Responses => responses::whole(answer, body),
            Api::Embeddings => embeddings::whole(answer, body, answer.inputs)
                .map(|model| answer.named_model = model.word().into()),
            _ => chat::whole(answer, body),
        }
    }

    fn judge_event(
        &self,
        api: Api,
        answer: &mut Answer,
        name: &[u8],
        data: &[u8],
    ) -> Result<Signal, Fault> {
        match api {
            Api::Responses => responses::event(answer, name, data),
            _ => chat::event(answer, data),
        }
    }

    fn error_body(&self, ErrorText { status, code, message }: ErrorText<'_>) -> Value {
        let kind = match status {
            401 => "authentication_error",
            403 => "permission_error",
            429 => "rate_limit_error",
            500.. => "server_error",
            _ => "invalid_request_error",
        };
        json!({"error": {"message": message, "type": kind, "param": null, "code": code}})
    }

    fn error_event(&self, api: Api, error: ErrorText<'_>, body: Value) -> String {
        if api != Api::Responses {
            return format!("data: {body}\n\n");
        }
        // The event is documented flat, but the SDK raises only on a nested `error`.
        let event = json!({
            "type": "error",
            "code": error.code,
            "message": error.message,
            "param": null,
            "sequence_number": 0,
            "error": body["error"],
        });
        format!("event: error\ndata: {event}\n\n")
    }
}
