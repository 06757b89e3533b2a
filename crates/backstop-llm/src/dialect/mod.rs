//! What differs between providers' APIs. Each dialect is one module that implements [`Protocol`].

mod anthropic;
mod bedrock;
mod fast_path;
mod gemini;
mod ollama;
mod openai;
mod protocol;

use std::fmt;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde::{Deserialize, Serialize};

pub(crate) use self::protocol::{
    Content, ErrorText, InferencePath, Profile, PromptShape, Protocol,
};

const IN_SEGMENT: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');

/// A family of APIs. Backstop does not translate between them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Deserialize, Serialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Dialect {
    /// OpenAI's, which most other providers and servers also speak.
    #[default]
    OpenAi,
    /// Anthropic's Messages.
    Anthropic,
    /// Gemini's own.
    Gemini,
    /// Bedrock's Converse.
    Bedrock,
    /// Ollama's own, under `/api`.
    Ollama,
}

impl Dialect {
    pub(crate) const ALL: [Self; 5] =
        [Self::OpenAi, Self::Anthropic, Self::Gemini, Self::Bedrock, Self::Ollama];

    pub(crate) fn protocol(self) -> &'static dyn Protocol {
        match self {
            Self::OpenAi => &openai::OpenAi,
            Self::Anthropic => &anthropic::Anthropic,
            Self::Gemini => &gemini::Gemini,
            Self::Bedrock => &bedrock::Bedrock,
            Self::Ollama => &ollama::Ollama,
        }
    }

    pub(crate) fn profile(self) -> &'static Profile {
        self.protocol().profile()
    }

    /// Every dialect's paths that run a model.
    pub(crate) fn paths() -> impl Iterator<Item = (Self, &'static InferencePath)> {
        Self::ALL
            .into_iter()
            .flat_map(|dialect| dialect.profile().paths.iter().map(move |path| (dialect, path)))
    }

    /// The start of a request's path that an endpoint's base URL stands for, if any.
    pub fn version_prefix(self) -> Option<&'static str> {
        self.profile().version_prefix
    }

    /// `model` as one segment of a path.
    pub(crate) fn path_segment(self, model: &str) -> String {
        utf8_percent_encode(self.bare_model(model), IN_SEGMENT).to_string()
    }

    /// `model` as a request's body names it.
    pub(crate) fn model_in_body(self, model: &str) -> String {
        [self.profile().model_prefix, self.bare_model(model)].concat()
    }

    fn bare_model(self, model: &str) -> &str {
        model.strip_prefix(self.profile().model_prefix).unwrap_or(model)
    }
}

impl fmt::Display for Dialect {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}
