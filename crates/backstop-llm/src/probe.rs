use bytes::Bytes;
use http::{HeaderValue, Method, Request, header};
use serde::Deserialize;

use crate::{
    AdaptLayer, Dialect, TokenLimit, adapt::path_segment, api::Operation, request::Analysis,
};

/// The least that every API accepts.
const PROBE_TOKENS: u64 = 16;

/// How to ask an endpoint whether it is well, while real traffic does not tell.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Probe {
    /// List its models, which is free. Bedrock has no such list, and is not probed.
    #[default]
    Models,
    /// Ask its model for at most 16 tokens, which is billed.
    Completion,
    /// Do not ask.
    Off,
}

/// Marks a request as a probe.
#[derive(Clone, Copy)]
pub(crate) struct Probing;

impl AdaptLayer {
    /// The endpoint's probe, to be sent through its rewrite and this layer.
    pub fn probe_request(&self) -> Option<Request<Bytes>> {
        const MESSAGES: &str =
            r#"{"messages":[{"role":"user","content":"Say OK."}],"stream":false}"#;
        let provider = &self.upstream.provider;
        let model = path_segment(provider.dialect, provider.model.as_deref().unwrap_or_default());
        let (path, body) = match (provider.probe, provider.dialect) {
            (Probe::Off, _) | (Probe::Models, Dialect::Bedrock) => return None,
            (Probe::Models, Dialect::Ollama) => ("/api/tags".into(), ""),
            (Probe::Models, Dialect::Gemini) => ("/v1beta/models".into(), ""),
            (Probe::Models, _) => ("/v1/models".into(), ""),
            (Probe::Completion, Dialect::OpenAi) => ("/v1/chat/completions".into(), MESSAGES),
            (Probe::Completion, Dialect::Anthropic) => ("/v1/messages".into(), MESSAGES),
            (Probe::Completion, Dialect::Ollama) => ("/api/chat".into(), MESSAGES),
            (Probe::Completion, Dialect::Gemini) => (
                format!("/v1beta/models/{model}:generateContent"),
                r#"{"contents":[{"role":"user","parts":[{"text":"Say OK."}]}]}"#,
            ),
            (Probe::Completion, Dialect::Bedrock) => (
                format!("/model/{model}/converse"),
                r#"{"messages":[{"role":"user","content":[{"text":"Say OK."}]}]}"#,
            ),
        };
        let mut request =
            Request::get(path).extension(Probing).body(Bytes::from_static(body.as_bytes())).ok()?;
        if !body.is_empty() {
            *request.method_mut() = Method::POST;
            request
                .headers_mut()
                .insert(header::CONTENT_TYPE, HeaderValue::from_static("application/json"));
            request.extensions_mut().insert(TokenLimit(PROBE_TOKENS));
        }
        let mut analysis = Analysis::of_head(&request, Operation::of(&request));
        if !body.is_empty() {
            analysis.read(request.body()).ok()?;
        }
        analysis.attach(request.extensions_mut());
        Some(request)
    }
}
