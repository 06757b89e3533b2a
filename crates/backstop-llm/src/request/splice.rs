//! Writes a model and settings into a request, and leaves every other byte as it was.

use std::ops::Range;

use bytes::Bytes;
use serde_json::Value;

use super::Analysis;
use crate::{Api, Dialect, LimitField, json::Json};

/// The names that the limit on output goes by.
const TOKEN_LIMITS: [&str; 7] = [
    "max_tokens",
    "max_completion_tokens",
    "max_output_tokens",
    "maxOutputTokens",
    "maxTokens",
    "num_predict",
    "n_predict",
];

/// The caller's sampling settings, and where more can be written.
#[derive(Default)]
pub(crate) struct Settings {
    pub(crate) token_limit: Option<u64>,
    has_token_limit: bool,
    has_temperature: bool,
    /// Whether it has extended thinking or `top_p`, beside which Anthropic takes no temperature.
    pub(crate) excludes_temperature: bool,
    pub(crate) has_stop: bool,
    /// Whether it only fills a cache, and so asks for no output.
    pub(crate) is_prewarm: bool,
    pub(crate) choices: u64,
    /// Settings that are written as null, at most one of each name.
    nulls: Vec<(&'static str, Range<usize>)>,
    /// The object that holds them, in a dialect that nests them.
    nest: Option<Range<usize>>,
}

/// The field under which a dialect nests its settings.
fn nest_name(dialect: Dialect) -> Option<&'static str> {
    match dialect {
        Dialect::Gemini => Some("generationConfig"),
        Dialect::Bedrock => Some("inferenceConfig"),
        Dialect::Ollama => Some("options"),
        Dialect::OpenAi | Dialect::Anthropic => None,
    }
}

impl Settings {
    pub(super) fn read(&mut self, dialect: Dialect, key: &str, value: Json<'_>, body: &[u8]) {
        match nest_name(dialect) {
            None => self.read_one(key, value, body),
            Some(nest) if key == nest || key == "generation_config" => {
                *self = Self { nest: Some(value.span(body)), ..Self::default() };
                value.for_each_field(|key, value| self.read_one(key, value, body));
            }
            Some(_) => {}
        }
    }

    fn read_one(&mut self, key: &str, value: Json<'_>, body: &[u8]) {
        let name = match key {
            "stop" | "stop_sequences" | "stopSequences" => {
                return self.has_stop = value.is_set() && value.any(|_| true);
            }
            "n" | "candidateCount" | "candidate_count" => {
                return self.choices = value.count().unwrap_or(1);
            }
            "prompt_cache_options" => return self.is_prewarm |= value.get("prewarm").is_filled(),
            "generate" => return self.is_prewarm |= value.as_bytes() == b"false",
            "top_p" => return self.excludes_temperature |= value.is_set(),
            "thinking" => {
                let is_on = value.is_object() && value.get("type").word() != "disabled";
                return self.excludes_temperature |= is_on;
            }
            "temperature" => {
                self.has_temperature = value.is_set();
                "temperature"
            }
            _ => {
                let Some(name) = TOKEN_LIMITS.into_iter().find(|&name| name == key) else { return };
                self.has_token_limit |= value.is_set();
                self.token_limit = value.count().or(self.token_limit);
                name
            }
        };
        self.nulls.retain(|(known, _)| *known != name);
        if !value.is_set() {
            self.nulls.push((name, value.span(body)));
        }
    }
}

/// What one endpoint is to be sent in place of the caller's words.
#[derive(Clone, Copy, Default)]
pub(crate) struct Changes<'a> {
    pub(crate) model: Option<&'a str>,
    pub(crate) token_limit: Option<(LimitField, u64)>,
    pub(crate) temperature: Option<f64>,
}

type Edit = (Range<usize>, String);

impl Analysis {
    /// Drops the settings that the caller has given.
    pub(crate) fn unset_only<'a>(&self, changes: Changes<'a>) -> Changes<'a> {
        Changes {
            token_limit: changes.token_limit.filter(|_| !self.settings.has_token_limit),
            temperature: changes.temperature.filter(|_| !self.settings.has_temperature),
            ..changes
        }
    }

    /// The body with these changes, or `None` if it would be the same.
    pub(crate) fn splice(&self, changes: Changes<'_>) -> Option<Bytes> {
        let body = &*self.body;
        let root = body.iter().position(|&byte| byte == b'{')?;
        let (mut edits, mut at_root) = (Vec::new(), Vec::new());
        if let Some(model) = changes.model {
            self.edit_model(model, &mut edits, &mut at_root);
        }
        self.edit_settings(changes, &mut edits, &mut at_root);
        edits.extend(insert(body, root, &at_root));
        if edits.is_empty() {
            return None;
        }
        edits.sort_unstable_by_key(|(span, _)| span.start);
        let added: usize = edits.iter().map(|(_, text)| text.len()).sum();
        let (mut spliced, mut copied) = (Vec::with_capacity(body.len() + added), 0);
        for (span, text) in edits {
            spliced.extend_from_slice(&body[copied..span.start]);
            spliced.extend_from_slice(text.as_bytes());
            copied = span.end;
        }
        spliced.extend_from_slice(&body[copied..]);
        Some(spliced.into())
    }

    fn edit_model(&self, model: &str, edits: &mut Vec<Edit>, at_root: &mut Vec<String>) {
        if self.model_spans.len() == 1
            && !self.has_model_in_path
            && self.model.as_deref() == Some(model)
        {
            return;
        }
        let name = match self.operation.dialect {
            Dialect::Gemini => {
                Value::from(format!("models/{}", model.trim_start_matches("models/")))
            }
            _ => Value::from(model),
        };
        edits.extend(self.model_spans.iter().map(|span| (span.clone(), name.to_string())));
        if self.model_spans.is_empty() && !self.has_model_in_path {
            at_root.push(format!("\"model\":{name}"));
        }
    }

    fn edit_settings(
        &self,
        changes: Changes<'_>,
        edits: &mut Vec<Edit>,
        at_root: &mut Vec<String>,
    ) {
        let limit =
            changes.token_limit.map(|(field, limit)| (self.limit_name(field), Value::from(limit)));
        let temperature = changes.temperature.map(|value| ("temperature", Value::from(value)));
        let mut fields = Vec::new();
        for (name, value) in limit.into_iter().chain(temperature) {
            match self.settings.nulls.iter().find(|(null, _)| *null == name) {
                Some((_, span)) => edits.push((span.clone(), value.to_string())),
                None => fields.push(format!("\"{name}\":{value}")),
            }
        }
        if fields.is_empty() {
            return;
        }
        let object = || format!("{{{}}}", fields.join(","));
        match (nest_name(self.operation.dialect), self.settings.nest.clone()) {
            (None, _) => at_root.append(&mut fields),
            (Some(name), None) => at_root.push(format!("\"{name}\":{}", object())),
            (_, Some(span)) if &self.body[span.clone()] == b"null" => edits.push((span, object())),
            (_, Some(span)) if self.body[span.start] == b'{' => {
                edits.extend(insert(&self.body, span.start, &fields))
            }
            // The provider will tell the caller what is wrong with it.
            (_, Some(_)) => {}
        }
    }

    fn limit_name(&self, field: LimitField) -> &'static str {
        match (self.operation.api, self.operation.dialect, field) {
            (Some(Api::Chat), _, LimitField::MaxCompletionTokens) => "max_completion_tokens",
            (Some(Api::Responses), ..) => "max_output_tokens",
            (_, Dialect::OpenAi | Dialect::Anthropic, _) => "max_tokens",
            (_, Dialect::Gemini, _) => "maxOutputTokens",
            (_, Dialect::Bedrock, _) => "maxTokens",
            (_, Dialect::Ollama, _) => "num_predict",
        }
    }
}

/// Puts `fields` first in the object whose brace is at `open`.
fn insert(body: &[u8], open: usize, fields: &[String]) -> Option<Edit> {
    let at = open + 1;
    let comma = if body[at..].trim_ascii_start().starts_with(b"}") { "" } else { "," };
    (!fields.is_empty()).then(|| (at..at, fields.join(",") + comma))
}
