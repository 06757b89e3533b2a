use std::{fmt, ops::Range};

use backstop_core::Partition;
use bytes::Bytes;

use super::settings::Settings;
use crate::{objects::Ties, operation::Operation};

/// What one reading of a request has learned.
pub(crate) struct Analysis {
    pub(crate) operation: Operation,
    /// Empty if it was not read.
    pub(crate) body: Bytes,
    /// The model that the caller named.
    pub(crate) model: Option<Box<str>>,
    pub(crate) has_model_in_path: bool,
    pub(super) model_spans: Vec<Range<usize>>,
    pub(crate) settings: Settings,
    /// Where the conversation is.
    pub(crate) prompt_spans: Vec<Range<usize>>,
    /// Where the system prompt is, if it stands apart from the conversation.
    pub(crate) system_span: Option<Range<usize>>,
    /// Where its `prompt_cache_key` is.
    pub(crate) cache_key_span: Option<Range<usize>>,
    pub(crate) prompt_tokens: u64,
    /// How many vectors a list of texts asks for.
    pub(crate) inputs: usize,
    pub(crate) is_stream: bool,
    pub(crate) is_background: bool,
    pub(super) has_effects: bool,
    /// Whether the conversation itself declares a tool with effects, which later turns inherit.
    pub(crate) has_effects_in_prompt: bool,
    /// Whether the provider is to keep the answer as a thread, under its id.
    pub(crate) is_thread: bool,
    /// Set if it asks for a speed or service tier that has rate limits of its own.
    pub(crate) service_class: Option<Partition>,
    /// Set if the caller has a `key` in its query.
    pub(crate) query_key: Option<Partition>,
    pub(crate) ties: Ties,
    /// Whether its URI or headers may spell out an error's phrase.
    pub(super) head_may_have_phrase: bool,
}

impl fmt::Debug for Analysis {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Analysis").field("operation", &self.operation).finish_non_exhaustive()
    }
}
