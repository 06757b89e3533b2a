//! The words in which the dialects are described.

use serde::Deserialize;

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

/// The header in which a key is sent.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Auth {
    /// `Authorization: Bearer`, as most providers want.
    Bearer,
    /// `api-key`, for Azure.
    ApiKey,
    /// `x-api-key`, for Anthropic.
    XApiKey,
    /// `x-goog-api-key`, for Gemini's own API.
    XGoogApiKey,
}

/// The field in which a chat endpoint takes a limit on output.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum LimitField {
    /// `max_tokens`, the only one that Ollama reads.
    MaxTokens,
    /// `max_completion_tokens`, the only one that OpenAI's reasoning models take.
    MaxCompletionTokens,
}
