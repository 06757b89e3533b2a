use std::sync::atomic::AtomicBool;

use crate::{
    habits::Habits,
    objects::{Objects, Ties},
    spend::Meter,
};

/// What has been learned of one endpoint. It outlives a change of settings.
#[derive(Default)]
pub(crate) struct Memory {
    pub(crate) meter: Meter,
    pub(crate) objects: Objects,
    /// The responses whose conversations declare a tool with effects, which later turns inherit.
    pub(crate) responses_with_effects: Objects,
    pub(crate) habits: Habits,
    pub(crate) rejects_max_tokens: AtomicBool,
    /// Whether it has given vectors without confirming that they are of the model asked for.
    pub(crate) ignores_embedding_name: AtomicBool,
    /// llama.cpp hangs up after a stream unannounced, which would fail the next call.
    pub(crate) hangs_up_after_streams: AtomicBool,
}

impl Memory {
    /// Whether a request with these ties goes on with a conversation that has a tool with effects.
    pub(crate) fn has_effects(&self, ties: &Ties) -> bool {
        ties.ids.iter().any(|&id| self.responses_with_effects.has(id))
    }
}
