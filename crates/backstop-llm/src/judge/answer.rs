//! What has come of one answer so far, in terms that the dialects share.

use std::sync::Arc;

use backstop_validate::Signal;

use crate::{
    json::Json, objects::Objects, providers::Upstream, request::Settings, usage::Reported,
};

pub(super) enum Fault {
    /// The provider says that it failed.
    Reported,
    Invalid(&'static str),
    /// A sound answer, but not the one that was asked for.
    Unsuitable(&'static str),
}

pub(super) const NOT_JSON: Fault = Fault::Invalid("the answer is not a JSON object");
pub(super) const NO_OUTPUT: Fault = Fault::Invalid("the answer has no output");

/// The finish reasons that explain an answer with no output. Sending it again would not help.
const EXCUSES: &[&str] = &[
    "length",
    "model_length",
    "max_tokens",
    "model_context_window_exceeded",
    "end_turn",
    "stop_sequence",
    "refusal",
    "content_filter",
    "content_filtered",
    "guardrail_intervened",
    "safety",
    "image_safety",
    "recitation",
    "language",
    "blocklist",
    "prohibited_content",
    "image_prohibited_content",
    "image_recitation",
    "sensitive",
    "spii",
    "load",
    "unload",
];

/// The finish reasons that report a failure.
const FAILURES: &[&str] = &["error", "insufficient_system_resource", "abort", "network_error"];

#[derive(Default)]
pub(super) struct Answer {
    pub(super) has_output: bool,
    pub(super) is_excused: bool,
    /// A bit for each choice.
    begun: u128,
    finished: u128,
    pub(super) choices_asked: u64,
    has_stop_sequences: bool,
    pub(super) usage: Reported,
    /// The endpoint, if its objects are to be remembered.
    maker: Option<Arc<Upstream>>,
}

impl Answer {
    pub(super) fn new(settings: Option<&Settings>, maker: Option<Arc<Upstream>>) -> Self {
        Self {
            choices_asked: settings.map_or(1, |settings| settings.choices.max(1)),
            has_stop_sequences: settings.is_some_and(|settings| settings.has_stop),
            maker,
            ..Self::default()
        }
    }

    /// Notes one choice of a body or an event.
    pub(super) fn note(
        &mut self,
        index: Json<'_>,
        has_output: bool,
        reason: &str,
    ) -> Result<(), Fault> {
        // Some providers write "null" as a string on each unfinished chunk.
        let is_finished = !matches!(reason, "" | "null" | "FINISH_REASON_UNSPECIFIED");
        // Gemini's compatible path adds a detail, as in "content_filter: PROHIBITED_CONTENT".
        let reason = reason.split_once(':').map_or(reason, |(reason, _detail)| reason);
        let bit = 1 << index.count().unwrap_or_default().min(127);
        self.has_output |= has_output;
        self.begun |= bit;
        if is_finished {
            self.finished |= bit;
            self.is_excused |= self.has_stop_sequences || is_among(EXCUSES, reason);
        }
        check_reason(reason)
    }

    /// What an event amounts to, once its choices are noted. A finish reason alone never commits.
    pub(super) fn signal(&self, has_output: bool) -> Signal {
        let is_whole = self.begun == self.finished
            && u64::from(self.finished.count_ones()) >= self.choices_asked;
        match (self.has_output && is_whole, has_output) {
            (true, _) => Signal::Complete,
            (false, true) => Signal::Output,
            (false, false) => Signal::Quiet,
        }
    }

    pub(super) fn check_output(&self) -> Result<(), Fault> {
        if self.has_output || self.is_excused { Ok(()) } else { Err(NO_OUTPUT) }
    }

    /// Judges a stream at its end.
    pub(super) fn check_finished(&self) -> Result<(), Fault> {
        self.check_output()?;
        match self.finished != 0 && self.begun == self.finished {
            true => Ok(()),
            false => Err(Fault::Invalid("the stream ended before the answer was finished")),
        }
    }

    pub(super) fn remembers(&self) -> bool {
        self.maker.is_some()
    }

    pub(super) fn objects(&self) -> Option<&Objects> {
        self.maker.as_ref().map(|upstream| &upstream.memory.objects)
    }

    pub(super) fn remember_all_in(&self, object: Json<'_>) {
        if let Some(objects) = self.objects() {
            objects.remember_all_in(object);
        }
    }
}

/// Servers written in Go send an error with every field blank beside a good answer.
pub(super) fn is_error(error: Json<'_>) -> bool {
    error.has_substance(&[])
}

/// Fails if a finish reason reports a failure.
pub(super) fn check_reason(reason: &str) -> Result<(), Fault> {
    if is_among(FAILURES, reason) { Err(Fault::Reported) } else { Ok(()) }
}

fn is_among(reasons: &[&str], reason: &str) -> bool {
    reasons.iter().any(|known| known.eq_ignore_ascii_case(reason))
}

/// Fails if a body's or event's `error` field, or its type, says that it is an error.
pub(super) fn check_error(error: Json<'_>, kind: Json<'_>) -> Result<(), Fault> {
    if is_error(error) || kind.word() == "error" { Err(Fault::Reported) } else { Ok(()) }
}
