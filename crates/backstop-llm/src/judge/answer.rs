//! What has come of one answer so far, in terms that the dialects share.

use std::sync::Arc;

use backstop_core::Partition;
use backstop_validate::Signal;

use crate::{
    habits::Habits, json::Json, objects::Objects, providers::Upstream, request::Analysis,
    usage::Reported,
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

/// A finish reason with one of these in it says that a limit was reached.
const LIMITS: &[&str] = &["length", "max_tokens", "max_output_tokens", "context_window"];

/// One with one of these in it says that a filter stopped the answer.
const BLOCKS: &[&str] = &[
    "armor",
    "block",
    "escalation",
    "filter",
    "guardrail",
    "jailbreak",
    "language",
    "moderation",
    "policy",
    "prohibited",
    "recitation",
    "safety",
    "sensitive",
    "spii",
];

/// One with one of these in it says that the model chose to say nothing.
const CHOICES: &[&str] = &["end_turn", "stop_sequence", "refusal"];

/// The finish reasons that a stop sequence of the caller's may be behind.
const STOPS: &[&str] = &["stop", "eos", "eos_token", "completed"];

/// The finish reasons that report a failure.
const FAILURES: &[&str] = &["error", "insufficient_system_resource", "abort", "network_error"];

/// What a chat stream has shown of how it ends.
#[derive(Default)]
pub(super) struct Ending {
    /// Whether its chunks have a place for a finish reason, if only a null.
    pub(super) has_reason_field: bool,
    /// Some models give a finish reason only for a limit or a filter, so that teaches nothing.
    pub(super) is_interrupted: bool,
    /// Whether it has had the chunk of usage that comes last.
    pub(super) has_closing_usage: bool,
    /// Audio ends by saying when it expires, in place of a finish reason.
    pub(super) has_audio_expiry: bool,
}

#[derive(Default)]
pub(super) struct Answer {
    pub(super) has_output: bool,
    pub(super) is_excused: bool,
    /// Whether the request may rightly get no output.
    pub(super) may_be_empty: bool,
    /// A bit for each choice.
    begun: u128,
    finished: u128,
    pub(super) choices_asked: u64,
    has_stop_sequences: bool,
    /// The blocks or items of a stream that have begun and not ended.
    pub(super) open_blocks: u32,
    pub(super) ending: Ending,
    pub(super) usage: Reported,
    pub(super) is_thread: bool,
    pub(super) has_effects: bool,
    upstream: Option<Arc<Upstream>>,
    /// Whether the endpoint's objects are to be remembered.
    remembers: bool,
    model: Partition,
}

impl Answer {
    pub(super) fn new(
        analysis: Option<&Analysis>,
        upstream: Option<Arc<Upstream>>,
        model: Option<&str>,
        remembers: bool,
    ) -> Self {
        let mut answer = Self { choices_asked: 1, remembers, ..Self::default() };
        if let Some(analysis @ Analysis { settings, .. }) = analysis {
            answer.choices_asked = settings.choices.max(1);
            answer.has_stop_sequences = settings.has_stop;
            answer.may_be_empty = settings.is_prewarm;
            answer.is_thread = analysis.is_thread;
            answer.has_effects = analysis.has_effects_in_prompt
                || upstream.as_ref().is_some_and(|at| at.memory.has_effects(&analysis.ties));
        }
        Self { upstream, model: Partition::named(model.unwrap_or_default()), ..answer }
    }

    /// Notes one choice of a body or an event. `reasons` are its finish reason and, behind a
    /// router, that of the provider that served it.
    pub(super) fn note(
        &mut self,
        index: Json<'_>,
        has_output: bool,
        reasons: &[&str],
    ) -> Result<(), Fault> {
        // Some providers write "null" as a string on each unfinished chunk.
        let given = reasons
            .iter()
            .filter(|&&reason| !matches!(reason, "" | "null" | "FINISH_REASON_UNSPECIFIED"));
        // Gemini's compatible path adds a detail, as in "content_filter: PROHIBITED_CONTENT".
        let mut given =
            given.map(|reason| reason.split_once(':').map_or(*reason, |(reason, _)| reason));
        self.has_output |= has_output;
        self.begun |= bit(index);
        if given.clone().next().is_none() {
            return Ok(());
        }
        self.finished |= bit(index);
        if !self.has_output {
            let is_stop = given.clone().all(|reason| is_among(STOPS, reason));
            self.is_excused |= is_stop && (self.has_stop_sequences || self.may_be_empty)
                || given.clone().any(is_excuse);
        }
        given.try_for_each(check_reason)
    }

    /// Notes that a choice goes on after its finish reason.
    pub(super) fn reopen(&mut self, index: Json<'_>) {
        self.finished &= !bit(index);
    }

    pub(super) fn is_whole(&self) -> bool {
        self.has_output
            && self.begun == self.finished
            && u64::from(self.finished.count_ones()) >= self.choices_asked
    }

    /// What an event amounts to, once its choices are noted. A finish reason alone never commits.
    pub(super) fn signal(&self, has_output: bool) -> Signal {
        match (self.is_whole(), has_output) {
            (true, _) => Signal::Complete,
            (false, true) => Signal::Output,
            (false, false) => Signal::Quiet,
        }
    }

    /// What a ping amounts to. Inside a block, the model is at work on something it does not show.
    pub(super) fn ping(&self) -> Signal {
        if self.open_blocks > 0 { Signal::Alive } else { Signal::Quiet }
    }

    pub(super) fn has_finished_choice(&self) -> bool {
        self.finished != 0
    }

    /// What is known of the model that answers, and its key there.
    pub(super) fn habits(&self) -> Option<(&Habits, Partition)> {
        Some((&self.upstream.as_ref()?.memory.habits, self.model))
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

    pub(super) fn objects(&self) -> Option<&Objects> {
        self.upstream.as_ref().filter(|_| self.remembers).map(|upstream| &upstream.memory.objects)
    }

    pub(super) fn remember(&self, id: Json<'_>) {
        if let Some(objects) = self.objects() {
            objects.remember(id);
        }
    }

    /// Remembers a response that a later request can go on from.
    pub(super) fn remember_response(&self, id: Json<'_>) {
        self.remember(id);
        if let Some(upstream) = self.upstream.as_ref().filter(|_| self.has_effects) {
            upstream.memory.responses_with_effects.remember(id);
        }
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

fn bit(index: Json<'_>) -> u128 {
    1 << index.count().unwrap_or_default().min(127)
}

/// Whether a finish reason explains an answer with no output, so that a retry would not help.
fn is_excuse(reason: &str) -> bool {
    // Ollama only loads or unloads a model if it is given no prompt.
    is_among(&["load", "unload"], reason) || is_interruption(reason) || has_any(CHOICES, reason)
}

/// Whether a limit or a filter ended the answer.
pub(super) fn is_interruption(reason: &str) -> bool {
    has_any(LIMITS, reason) || is_block(reason)
}

pub(super) fn is_block(reason: &str) -> bool {
    has_any(BLOCKS, reason)
}

fn has_any(parts: &[&str], reason: &str) -> bool {
    let reason = reason.to_ascii_lowercase();
    parts.iter().any(|part| reason.contains(part))
}

fn is_among(reasons: &[&str], reason: &str) -> bool {
    reasons.iter().any(|known| known.eq_ignore_ascii_case(reason))
}

/// Fails if a body's or event's `error` field, or its type, says that it is an error.
pub(super) fn check_error(error: Json<'_>, kind: Json<'_>) -> Result<(), Fault> {
    if is_error(error) || kind.word() == "error" { Err(Fault::Reported) } else { Ok(()) }
}

/// Whether one of Gemini's or Bedrock's parts, whose key is its type, holds anything.
pub(super) fn has_keyed_output(part: Json<'_>) -> bool {
    let mut found = false;
    part.for_each_field(|key, value| {
        found |= !matches!(key, "thought" | "thoughtSignature") && value.is_filled()
    });
    found
}

/// Judges a JSON answer of which no more is known than how it would report an error.
pub(super) fn check_other(answer: &mut Answer, body: &[u8]) -> Result<(), Fault> {
    let body = Some(Json::parse(body)).filter(|body| body.is_set());
    let body = body.ok_or(Fault::Invalid("the answer is not JSON"))?;
    let [error, kind, usage] = body.pick(["error", "type", "usage"]);
    answer.usage.read(usage);
    check_error(error, kind)?;
    if let Some(objects) = answer.objects() {
        objects.remember_field("output", body.get("output"), 1);
    }
    Ok(())
}
