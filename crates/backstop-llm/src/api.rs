//! Tells from a request's head what it asks for.

use std::{fmt, ops::Range};

use http::{Method, Request};
use serde::{Deserialize, Serialize};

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

    /// The dialect that a request is in, by its path and else by its headers.
    pub fn of<B>(request: &Request<B>) -> Self {
        Operation::of(request).dialect
    }
}

impl fmt::Display for Dialect {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// An API whose answers Backstop can judge.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Api {
    /// `/chat/completions`.
    Chat,
    /// `/completions`, which came before chat.
    Completions,
    /// `/responses`.
    Responses,
    /// `/embeddings`.
    Embeddings,
    /// Anthropic's `/messages`.
    Messages,
    /// Gemini's `:generateContent` and `:streamGenerateContent`.
    GenerateContent,
    /// Bedrock's `/converse` and `/converse-stream`.
    Converse,
    /// Ollama's `/api/chat`.
    OllamaChat,
    /// Ollama's `/api/generate`.
    OllamaGenerate,
}

impl Api {
    /// The API that a request calls, if it is one of these.
    pub fn of<B>(request: &Request<B>) -> Option<Self> {
        Operation::of(request).api
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Purpose {
    Generate,
    CountTokens,
    Embed,
    /// Inference by a model that is neither for chat nor for embeddings.
    Score,
    ListModels,
    /// Makes, reads or changes something that an account keeps.
    Objects,
    Unknown,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Operation {
    pub(crate) purpose: Purpose,
    pub(crate) dialect: Dialect,
    pub(crate) api: Option<Api>,
}

/// The `POST`s that run a model, by how their paths end. The first match wins.
const INFERENCE: &[(&str, Purpose, Dialect, Option<Api>)] = {
    use {Dialect::*, Purpose::*};
    &[
        ("/chat/completions", Generate, OpenAi, Some(Api::Chat)),
        ("/responses", Generate, OpenAi, Some(Api::Responses)),
        ("/messages", Generate, Anthropic, Some(Api::Messages)),
        ("/api/embeddings", Embed, Ollama, None),
        ("/embeddings", Embed, OpenAi, Some(Api::Embeddings)),
        ("/completions", Generate, OpenAi, Some(Api::Completions)),
        ("/responses/compact", Generate, OpenAi, None),
        ("/responses/input_tokens", CountTokens, OpenAi, None),
        ("/moderations", Score, OpenAi, None),
        ("/rerank", Score, OpenAi, None),
        ("/messages/count_tokens", CountTokens, Anthropic, None),
        (":generateContent", Generate, Gemini, Some(Api::GenerateContent)),
        (":streamGenerateContent", Generate, Gemini, Some(Api::GenerateContent)),
        (":countTokens", CountTokens, Gemini, None),
        (":embedContent", Embed, Gemini, None),
        (":batchEmbedContents", Embed, Gemini, None),
        ("/converse", Generate, Bedrock, Some(Api::Converse)),
        ("/converse-stream", Generate, Bedrock, Some(Api::Converse)),
        ("/api/chat", Generate, Ollama, Some(Api::OllamaChat)),
        ("/api/generate", Generate, Ollama, Some(Api::OllamaGenerate)),
        ("/api/embed", Embed, Ollama, None),
    ]
};

/// Path segments under which an account keeps things.
const COLLECTIONS: &[&str] = &[
    "assistants",
    "async-invoke",
    "batches",
    "cachedContents",
    "completions",
    "containers",
    "conversations",
    "fileSearchStores",
    "files",
    "fine_tuning",
    "responses",
    "sessions",
    "threads",
    "uploads",
    "vector_stores",
    "videos",
];

impl Operation {
    pub(crate) fn of<B>(request: &Request<B>) -> Self {
        let path = request.uri().path().trim_end_matches('/');
        if request.method() == Method::POST
            && let Some(&(_, purpose, dialect, api)) =
                INFERENCE.iter().find(|row| path.ends_with(row.0))
            && !appends_message(path)
        {
            return Self { purpose, dialect, api };
        }
        let has_segment = |names: &[&str]| path.split('/').any(|segment| names.contains(&segment));
        let purpose = if has_segment(COLLECTIONS) {
            Purpose::Objects
        } else if request.method() == Method::GET && has_segment(&["models", "tags"]) {
            Purpose::ListModels
        } else {
            Purpose::Unknown
        };
        let has_header = |name| request.headers().contains_key(name);
        let dialect = if has_header("anthropic-version") || path.contains("/messages/batches") {
            Dialect::Anthropic
        } else if has_header("x-goog-api-key") || path.starts_with("/v1beta/") {
            Dialect::Gemini
        } else if path.starts_with("/model/") || path.starts_with("/async-invoke") {
            Dialect::Bedrock
        } else if path.strip_prefix("/api/").is_some_and(|rest| !rest.contains('/')) {
            Dialect::Ollama
        } else {
            Dialect::OpenAi
        };
        Self { purpose, dialect, api: None }
    }

    pub(crate) fn is_inference(self) -> bool {
        !matches!(self.purpose, Purpose::ListModels | Purpose::Objects | Purpose::Unknown)
    }

    pub(crate) fn takes_chat_model(self) -> bool {
        matches!(self.purpose, Purpose::Generate | Purpose::CountTokens)
    }

    /// Where `path` names the model, as Gemini's, Bedrock's and Azure's older paths do.
    pub(crate) fn model_in(self, path: &str) -> Option<Range<usize>> {
        let after = |marker: &str| path.rfind(marker).map(|at| at + marker.len());
        let (start, end) = match self.dialect {
            _ if !self.is_inference() => return None,
            Dialect::Gemini => (after("/models/")?, path.rfind(':')?),
            Dialect::Bedrock => (after("/model/")?, path.rfind("/converse")?),
            Dialect::OpenAi => {
                let start = after("/deployments/")?;
                (start, start + path[start..].find('/')?)
            }
            Dialect::Anthropic | Dialect::Ollama => return None,
        };
        (start < end).then_some(start..end)
    }
}

/// Whether it is the `/messages` of one of a collection, such as a thread, and so not Anthropic's.
fn appends_message(path: &str) -> bool {
    let mut segments = path.strip_suffix("/messages").unwrap_or_default().rsplit('/');
    let is_version = |id: &str| id.starts_with("v1");
    segments
        .next()
        .zip(segments.next())
        .is_some_and(|(id, collection)| collection.ends_with('s') && !is_version(id))
}

/// The segments of a path that may be the ids of objects.
pub(crate) fn ids_in(path: &str) -> impl Iterator<Item = &str> {
    let segments = path.split('/').skip_while(|segment| !COLLECTIONS.contains(segment));
    let names = segments.map(|segment| segment.split_once(':').map_or(segment, |(id, _verb)| id));
    names.filter(|name| !name.is_empty() && !COLLECTIONS.contains(name))
}
