use std::collections::BTreeMap;

use backstop_core::ConfigError;
use http::Uri;
use serde::Deserialize;

use crate::{Auth, Dialect, ErrorRule, LimitField, Price, Secret};

/// The headers in which providers take the name of an account.
pub const ACCOUNT_HEADERS: [&str; 3] =
    ["openai-organization", "openai-project", "anthropic-workspace-id"];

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

/// One endpoint of an LLM provider: where it is, what it speaks and what it serves.
///
/// ```
/// use backstop_llm::{Dialect, Provider};
///
/// let hosted = Provider::openai("https://api.openai.com/v1").key("sk-...").model("gpt-5");
/// let local = Provider::openai("http://localhost:8080/v1").also(Dialect::Anthropic).context_tokens(8192);
/// ```
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
#[must_use]
pub struct Provider {
    /// See [`name`](Self::name()).
    pub name: String,
    /// The base URL. A request for `/v1/X` goes to `url/X`, except in Gemini's dialect.
    pub url: Secret,
    /// Its main dialect, which decides how its key is sent and how it is probed.
    pub dialect: Dialect,
    /// See [`also`](Self::also()).
    pub also: Vec<Dialect>,
    /// See [`key`](Self::key()).
    pub key: Option<Secret>,
    /// See [`auth`](Self::auth()).
    pub auth: Option<Auth>,
    /// See [`header`](Self::header).
    pub headers: BTreeMap<String, Secret>,
    /// See [`model`](Self::model()).
    pub model: Option<String>,
    /// See [`embedding_model`](Self::embedding_model).
    pub embedding_models: Vec<String>,
    /// See [`context_tokens`](Self::context_tokens()).
    pub context_tokens: Option<u64>,
    /// See [`limit_field`](Self::limit_field()).
    pub limit_field: Option<LimitField>,
    /// See [`price`](Self::price()).
    pub price: Option<Price>,
    /// See [`model_price`](Self::model_price).
    pub model_prices: BTreeMap<String, Price>,
    /// See [`probe`](Self::probe()).
    pub probe: Probe,
    /// See [`error_rule`](Self::error_rule).
    pub error_rules: Vec<ErrorRule>,
}

impl Provider {
    /// An endpoint that speaks `dialect`.
    pub fn new(dialect: Dialect, url: impl Into<String>) -> Self {
        Self { dialect, url: Secret::new(url), ..Self::default() }
    }

    /// OpenAI, or anything compatible with it, as in `https://api.openai.com/v1`.
    pub fn openai(url: impl Into<String>) -> Self {
        Self::new(Dialect::OpenAi, url)
    }

    /// Azure OpenAI, as in `https://NAME.openai.azure.com/openai/v1`. A model is a deployment.
    pub fn azure(url: impl Into<String>) -> Self {
        Self::openai(url).auth(Auth::ApiKey)
    }

    /// Anthropic's Messages, as in `https://api.anthropic.com/v1`.
    pub fn anthropic(url: impl Into<String>) -> Self {
        Self::new(Dialect::Anthropic, url)
    }

    /// Gemini's own API, as in `https://generativelanguage.googleapis.com`. Requests name the
    /// version in their paths.
    pub fn gemini(url: impl Into<String>) -> Self {
        Self::new(Dialect::Gemini, url)
    }

    /// Bedrock's Converse with an API key, as in `https://bedrock-runtime.us-east-1.amazonaws.com`.
    pub fn bedrock(url: impl Into<String>) -> Self {
        Self::new(Dialect::Bedrock, url)
    }

    /// Ollama's own API, as in `http://localhost:11434`. For its `/v1`, use [`openai`](Self::openai).
    pub fn ollama(url: impl Into<String>) -> Self {
        Self::new(Dialect::Ollama, url)
    }

    /// Its name in routes, reports and logs. Default: its URL's host and port, numbered if taken.
    pub fn name(self, name: impl Into<String>) -> Self {
        Self { name: name.into(), ..self }
    }

    /// Another dialect that it speaks at the same URL.
    pub fn also(mut self, dialect: Dialect) -> Self {
        self.also.push(dialect);
        self
    }

    /// Its API key. White space around it is ignored.
    pub fn key(self, key: impl Into<String>) -> Self {
        Self { key: Some(Secret::new(key)), ..self }
    }

    /// How its key is sent. Default: as its dialect does.
    pub fn auth(self, auth: Auth) -> Self {
        Self { auth: Some(auth), ..self }
    }

    /// A header for each request to it.
    pub fn header(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.headers.insert(name.into(), Secret::new(value));
        self
    }

    /// The chat model to ask it for, in place of the caller's.
    pub fn model(self, model: impl Into<String>) -> Self {
        Self { model: Some(model.into()), ..self }
    }

    /// An embedding model that it serves. Embeddings fail over among the endpoints that declare
    /// their model.
    pub fn embedding_model(mut self, model: impl Into<String>) -> Self {
        self.embedding_models.push(model.into());
        self
    }

    /// The size of its context. A prompt that looks larger is not sent to it.
    pub fn context_tokens(self, tokens: u64) -> Self {
        Self { context_tokens: Some(tokens), ..self }
    }

    /// Where to write a token limit that Backstop adds to a chat request. Default:
    /// `max_completion_tokens` for OpenAI, Azure and an endpoint that has asked for it, and
    /// otherwise `max_tokens`.
    pub fn limit_field(self, field: LimitField) -> Self {
        Self { limit_field: Some(field), ..self }
    }

    /// What its chat models cost, unless they have a [price of their own](Self::model_price).
    pub fn price(self, price: Price) -> Self {
        Self { price: Some(price), ..self }
    }

    /// What one model costs, by the name that is sent.
    pub fn model_price(mut self, model: impl Into<String>, price: Price) -> Self {
        self.model_prices.insert(model.into(), price);
        self
    }

    /// How it is probed. Default: by listing its models, which is free.
    pub fn probe(self, probe: Probe) -> Self {
        Self { probe, ..self }
    }

    /// Another way in which it words an error. The first rule that matches wins.
    pub fn error_rule(mut self, rule: ErrorRule) -> Self {
        self.error_rules.push(rule);
        self
    }

    /// The name and value of the header that carries its key.
    pub fn key_header(&self) -> Option<(&'static str, Secret)> {
        let auth = self.auth.unwrap_or(self.dialect.profile().auth);
        let (key_header, scheme) = match auth {
            Auth::Bearer => ("authorization", "Bearer "),
            Auth::ApiKey => ("api-key", ""),
            Auth::XApiKey => ("x-api-key", ""),
            Auth::XGoogApiKey => ("x-goog-api-key", ""),
        };
        Some((key_header, Secret::new(format!("{scheme}{}", self.key.as_ref()?.expose().trim()))))
    }

    pub(crate) fn speaks(&self, dialect: Dialect) -> bool {
        self.dialect == dialect || self.also.contains(&dialect)
    }

    /// Checks the settings, and returns the URL.
    pub(crate) fn check(&self) -> Result<Uri, ConfigError> {
        let url = self.url.expose().trim().parse::<Uri>().ok();
        let url = url.filter(|url| matches!(url.scheme_str(), Some("http" | "https")));
        let url = url.ok_or_else(|| {
            self.mistake("url", "must be a URL that starts with http:// or https://")
        })?;
        let is_blank = self.key.as_ref().is_some_and(|key| key.expose().trim().is_empty());
        self.ensure(!is_blank, "key", "is empty")?;
        let is_placeholder =
            self.key.as_ref().is_some_and(|key| names_variable(key.expose().trim()));
        let problem =
            "looks like the name of a variable; give its value or, in the gateway, `api_key_env`";
        self.ensure(!is_placeholder, "key", problem)?;
        self.error_rules
            .iter()
            .try_for_each(ErrorRule::check)
            .map_err(|error| self.locate(error))?;
        self.ensure(self.model.as_deref() != Some(""), "model", "must not be empty")?;
        self.ensure(self.context_tokens != Some(0), "context_tokens", "must be at least 1")?;
        let problem = "must be a number that is not negative";
        self.ensure(self.price.iter().all(Price::is_sensible), "price", problem)?;
        self.ensure(self.model_prices.values().all(Price::is_sensible), "model_prices", problem)?;
        let can_probe = self.probe != Probe::Completion || self.model.is_some();
        self.ensure(can_probe, "probe", "can be a completion only if `model` is set")?;
        Ok(url)
    }

    fn ensure(&self, holds: bool, setting: &'static str, problem: &str) -> Result<(), ConfigError> {
        if holds { Ok(()) } else { Err(self.mistake(setting, problem)) }
    }

    fn mistake(&self, setting: &'static str, problem: &str) -> ConfigError {
        self.locate(ConfigError::new(setting, problem.to_owned()))
    }

    fn locate(&self, error: ConfigError) -> ConfigError {
        if self.name.is_empty() { error } else { error.at_endpoint(&self.name) }
    }
}

/// Whether `text` refers to a variable, as shells, templates and other gateways write that.
fn names_variable(text: &str) -> bool {
    const FORMS: [(&str, &str); 7] = [
        ("${", "}"),
        ("{{", "}}"),
        ("os.environ/", ""),
        ("env:", ""),
        ("$env:", ""),
        ("$", ""),
        ("%", "%"),
    ];
    let is_name = |name: &str| {
        !name.is_empty()
            && name.bytes().all(|b| b.is_ascii_uppercase() || b.is_ascii_digit() || b == b'_')
    };
    FORMS.iter().any(|&(open, close)| {
        let inside = text.strip_prefix(open).and_then(|rest| rest.strip_suffix(close));
        // A real key may begin with one of the short forms, but has no braces around it.
        inside.is_some_and(|inside| close.ends_with('}') || is_name(inside.trim_start_matches(':')))
    })
}
