//! What has come of one answer so far, in terms that the dialects share.

use std::sync::Arc;

use backstop_core::Partition;
use backstop_validate::Signal;

use crate::{habits::Habits, json::Json, memory::Memory, objects::Objects, usage::Reported};

pub(crate) enum Fault {
    /// The provider says that it failed.
    Reported,
    Invalid(&'static str),
    /// A sound answer, but not the one that was asked for.
    Unsuitable(&'static str),
}

pub(crate) const NOT_JSON: Fault = Fault::Invalid("the answer is not a JSON object");
pub(crate) const NO_OUTPUT: Fault = Fault::Invalid("the answer has no output");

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
pub(crate) struct Ending {
    /// Whether its chunks have a place for a finish reason, if only a null.
    pub(crate) has_reason_field: bool,
    /// Some models give a finish reason only for a limit or a filter, so that teaches nothing.
    pub(crate) is_interrupted: bool,
    /// Whether it has had the chunk of usage that comes last.
    pub(crate) has_closing_usage: bool,
    /// Audio ends by saying when it expires, in place of a finish reason.
    pub(crate) has_audio_expiry: bool,
}

#[derive(Default)]
pub(crate) struct Answer {
    pub(crate) has_output: bool,
    pub(crate) is_excused: bool,
    /// Whether the request may rightly get no output.
    pub(crate) may_be_empty: bool,
    /// A bit for each choice.
    begun: u128,
    finished: u128,
    pub(crate) choices_asked: u64,
    pub(crate) has_stop_sequences: bool,
    /// How many vectors were asked for.
    pub(crate) inputs: usize,
    /// The model that an answer with vectors names.
    pub(crate) named_model: String,
    pub(crate) is_background: bool,
    /// The blocks or items of a stream that have begun and not ended.
    pub(crate) open_blocks: u32,
    pub(crate) ending: Ending,
    pub(crate) usage: Reported,
    pub(crate) is_thread: bool,
    pub(crate) has_effects: bool,
    memory: Option<Arc<Memory>>,
    /// Whether the endpoint's objects are to be remembered.
    remembers: bool,
    model: Partition,
}

impl Answer {
    /// `remembers` says whether the objects that it names are to go into `memory`.
    pub(crate) fn new(memory: Option<Arc<Memory>>, model: Partition, remembers: bool) -> Self {
        Self { choices_asked: 1, memory, model, remembers, ..Self::default() }
    }

    /// Notes one choice of a body or an event. `reasons` are its finish reason and, behind a
    /// router, that of the provider that served it.
    pub(crate) fn note(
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
    pub(crate) fn reopen(&mut self, index: Json<'_>) {
        self.finished &= !bit(index);
    }

    pub(crate) fn is_whole(&self) -> bool {
        self.has_output
            && self.begun == self.finished
            && u64::from(self.finished.count_ones()) >= self.choices_asked
    }

    /// What an event amounts to, once its choices are noted. A finish reason alone never commits.
    pub(crate) fn signal(&self, has_output: bool) -> Signal {
        match (self.is_whole(), has_output) {
            (true, _) => Signal::Complete,
            (false, true) => Signal::Output,
            (false, false) => Signal::Quiet,
        }
    }

    /// What a ping amounts to. Inside a block, the model is at work on something it does not show.
    pub(crate) fn ping(&self) -> Signal {
        if self.open_blocks > 0 { Signal::Alive } else { Signal::Quiet }
    }

    pub(crate) fn has_finished_choice(&self) -> bool {
        self.finished != 0
    }

    /// What is known of the model that answers, and its key there.
    pub(crate) fn habits(&self) -> Option<(&Habits, Partition)> {
        Some((&self.memory.as_ref()?.habits, self.model))
    }

    pub(crate) fn check_output(&self) -> Result<(), Fault> {
        if self.has_output || self.is_excused { Ok(()) } else { Err(NO_OUTPUT) }
    }

    /// Judges a stream at its end.
    pub(crate) fn check_finished(&self) -> Result<(), Fault> {
        self.check_output()?;
        match self.finished != 0 && self.begun == self.finished {
            true => Ok(()),
            false => Err(Fault::Invalid("the stream ended before the answer was finished")),
        }
    }

    pub(crate) fn objects(&self) -> Option<&Objects> {
        self.memory.as_ref().filter(|_| self.remembers).map(|memory| &memory.objects)
    }

    pub(crate) fn remember(&self, id: Json<'_>) {
        if let Some(objects) = self.objects() {
            objects.remember(id);
        }
    }

    /// Remembers a response that a later request can go on from.
    pub(crate) fn remember_response(&self, id: Json<'_>) {
        self.remember(id);
        if let Some(memory) = self.memory.as_ref().filter(|_| self.has_effects) {
            memory.responses_with_effects.remember(id);
        }
    }

    pub(crate) fn remember_all_in(&self, object: Json<'_>) {
        if let Some(objects) = self.objects() {
            objects.remember_all_in(object);
        }
    }
}

/// Servers written in Go send an error with every field blank beside a good answer.
pub(crate) fn is_error(error: Json<'_>) -> bool {
    error.has_substance(&[])
}

/// Fails if a finish reason reports a failure.
pub(crate) fn check_reason(reason: &str) -> Result<(), Fault> {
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
pub(crate) fn is_interruption(reason: &str) -> bool {
    has_any(LIMITS, reason) || is_block(reason)
}

pub(crate) fn is_block(reason: &str) -> bool {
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
pub(crate) fn check_error(error: Json<'_>, kind: Json<'_>) -> Result<(), Fault> {
    if is_error(error) || kind.word() == "error" { Err(Fault::Reported) } else { Ok(()) }
}

/// Whether one of Gemini's or Bedrock's parts, whose key is its type, holds anything.
pub(crate) fn has_keyed_output(part: Json<'_>) -> bool {
    let mut found = false;
    part.for_each_field(|key, value| {
        found |= !matches!(key, "thought" | "thoughtSignature") && value.is_filled()
    });
    found
}

/// Judges a JSON answer of which no more is known than how it would report an error.
pub(crate) fn check_other(answer: &mut Answer, body: &[u8]) -> Result<(), Fault> {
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
