use backstop_validate::{Format, Plan, Signal};
use http::{HeaderMap, Uri};
use serde_json::Value;

use crate::{
    Api, Auth, LimitField,
    answer::{Answer, Fault},
    api::Purpose,
};

/// How the path of a `POST` that runs a model ends, and what it is for. The longest match wins.
pub(crate) type InferencePath = (&'static str, Purpose, Option<Api>);

/// The facts about a dialect.
pub(crate) struct Profile {
    /// Its `gen_ai.provider.name` in OpenTelemetry.
    pub(crate) provider_name: &'static str,
    /// The `gen_ai.operation.name` of a generation.
    pub(crate) operation_name: &'static str,
    pub(crate) paths: &'static [InferencePath],
    /// The start of a path that an endpoint's base URL stands for.
    pub(crate) version_prefix: Option<&'static str>,
    /// Where its models are listed.
    pub(crate) models_path: Option<&'static str>,
    /// The path and body of the smallest generation. `{model}` stands for the model.
    pub(crate) probe: (&'static str, &'static str),
    pub(crate) auth: Auth,
    /// The text before and after a model that a path names.
    pub(crate) model_in_path: Option<(&'static str, &'static str)>,
    /// What a body puts before a model's name, and a path does not.
    pub(crate) model_prefix: &'static str,
    /// The field that holds the sampling settings, unless they are at the top.
    pub(crate) settings_field: Option<&'static str>,
}

impl Profile {
    /// What a dialect has unless it says otherwise.
    pub(super) const USUAL: Self = Self {
        provider_name: "",
        operation_name: "chat",
        paths: &[],
        version_prefix: Some("/v1"),
        models_path: Some("/v1/models"),
        probe: (
            "/v1/chat/completions",
            r#"{"messages":[{"role":"user","content":"Say OK."}],"stream":false}"#,
        ),
        auth: Auth::Bearer,
        model_in_path: None,
        model_prefix: "",
        settings_field: None,
    };
}

/// The ways in which a prompt can be written.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum PromptShape {
    Chat,
    Responses,
    Messages,
    Other,
}

/// An error that is to be written in a dialect.
#[derive(Clone, Copy)]
pub(crate) struct ErrorText<'a> {
    pub(crate) status: u16,
    pub(crate) code: &'a str,
    pub(crate) message: &'a str,
}

/// One dialect's rules. `api` is always one of those in its [`Profile::paths`].
pub(crate) trait Protocol {
    fn profile(&self) -> &'static Profile;

    /// Whether a request that runs no model is in this dialect.
    fn claims(&self, _path: &str, _headers: &HeaderMap) -> bool {
        false
    }

    /// Whether the answer is a stream, unless the body says otherwise.
    fn streams_by_default(&self, _purpose: Purpose, _uri: &Uri) -> bool {
        false
    }

    fn prompt_shape(&self, _api: Option<Api>) -> PromptShape {
        PromptShape::Other
    }

    /// The name of the limit on output.
    fn limit_name(&self, api: Option<Api>, field: LimitField) -> &'static str;

    /// Whether a temperature may be added to a request that has thinking or `top_p`, or neither.
    fn takes_temperature(&self, _headers: &HeaderMap, _has_other_sampling: bool) -> bool {
        true
    }

    /// Adds the headers that its servers insist on.
    fn add_headers(&self, _headers: &mut HeaderMap) {}

    /// How to read an answer, where that is not as JSON or as server-sent events.
    fn plan(&self, _api: Api, _content: Content, _wants_stream: bool) -> Option<Plan> {
        None
    }

    fn judge_whole(&self, api: Api, answer: &mut Answer, body: &[u8]) -> Result<(), Fault>;

    fn judge_event(
        &self,
        api: Api,
        answer: &mut Answer,
        name: &[u8],
        data: &[u8],
    ) -> Result<Signal, Fault>;

    /// The JSON in an event that reports an error, and a code that its framing gives.
    fn unframe<'a>(&self, event: &'a [u8]) -> (&'a [u8], Option<&'a str>) {
        (event, None)
    }

    fn error_body(&self, error: ErrorText<'_>) -> Value;

    /// The event that ends a broken stream with `body`.
    fn error_event(&self, _api: Api, _error: ErrorText<'_>, body: Value) -> String {
        format!("{body}\n")
    }
}

/// What an answer's `Content-Type` says.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Content {
    Json,
    /// Text of another kind, or no type at all.
    Text,
    Binary,
    Events(Format),
}
