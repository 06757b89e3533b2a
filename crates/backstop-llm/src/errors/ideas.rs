//! The ideas that each server words in its own way, as patterns for a message in lower case.

use std::sync::LazyLock;

use regex::bytes::{Regex, RegexBuilder};

/// Something that an error may say.
#[derive(Clone, Copy)]
pub(crate) enum Idea {
    Overflow,
    UnknownModel,
    ModelLacksFeature,
    /// Signed or encrypted state, which only the endpoint that made it accepts.
    ForeignState,
    MissingObject,
    PolicyBlock,
    /// A policy block's code, inside the error that a router relays.
    RelayedBlock,
    SuspendedAccount,
    /// A deadline or a rate, whose errors have words in common with an overflow's.
    TimeLimit,
    /// A tool or its sandbox, which may have done some work already.
    RunningTool,
}

const OVERFLOW: &[&str] = &[
    r"\b(context|prompt|input|conversation|messages|tokens?)\b[^.]{0,80}\b(too (long|large|big)|exceed|overflow|(longer|larger|greater) than)",
    r"\b(exceed\w*|over|beyond|(longer|larger|greater|more) than)\b[^.]{0,60}\b(context|tokens?|(prompt|input|sequence|model) length)\b",
    r"\bmax(imum)?( allowed)? (context|prompt|input|sequence|model) (length|size|window|tokens)",
    r"\btoo many (\w+ )?tokens|tokens\S* must be <|\breduce the (length|size) of",
    r"\b(prompt|input) (length|size|tokens) (should|must) be",
];

const UNKNOWN_MODEL: &[&str] = &[
    r"\b(unknown|invalid|unsupported|unrecognized|unavailable|no such|not a valid|could not find|cannot find) (the )?model\b",
    r"\bno model (named|called|with)\b|\b(unable to|cannot|can.t) (access|load|find)( \S+)? model\b",
    r"\bmodel(:| (id|name|identifier))?( \S+){0,2} (is |was |has been )?(not (found|deployed|loaded)|(does )?not exist|doesn.t exist|not (supported|available|served|recognized)( *[.:,]|$)|unavailable|unknown|invalid|deprecated|decommissioned|retired)",
    r"\b(supported|available|valid) (api )?model(s| names| ids)( are| is| include|:)",
];

const MODEL_LACKS_FEATURE: &[&str] = &[
    r"\bmodel( \S+)? (does not|doesn.t) support",
    r"\b(not|un|n.t) ?(supported|enabled|available)\b[^.]{0,30}\b(model|endpoint|account|region)\b",
    r"\bmodel\b.{0,100}(not|n.{1,3}t) (supported|available)",
];

const FOREIGN_STATE: &[&str] = &[
    r"(thought|thinking|reasoning).{0,60}signature|signature.{0,60}(thought|thinking|reasoning)|invalid.{0,2}signature",
    r"\bdecrypt|encrypted|redacted.thinking|reasoning.content|thinking.{0,2} block",
];

const MISSING_OBJECT: &[&str] = &[
    r"not.found|not exist|n.t exist|no such|expired|permission|(unknown|invalid)\b[^.]{0,30}\b(id|file|store)",
];

const POLICY_BLOCK: &[&str] = &[
    r"\b(content|usage|safety)( \w+)? (polic(y|ies)|guidelines|filter)|\bsafety system|\bguardrail\b[^.]{0,40}block|\bcontent exists risk",
];

const RELAYED_BLOCK: &[&str] =
    &[r#""(code|type)": ?"\w*(_policy|content_filter|content_policy_violation)""#];

const SUSPENDED_ACCOUNT: &[&str] = &[
    r"\b(account|organi[sz]ation|project|key|access)\b[^.]{0,60}\b(suspended|terminated|deactivated|banned)\b",
];

const TIME_LIMIT: &[&str] = &[r"deadline|timed? ?out|per (second|minute|hour|day)|rate.limit"];

const RUNNING_TOOL: &[&str] = &[r"\b(mcp|tool|expired)\b"];

impl Idea {
    /// The words in which `text` expresses it.
    pub(crate) fn find(self, text: &str) -> Option<&str> {
        static PATTERNS: LazyLock<[Regex; 10]> = LazyLock::new(|| {
            let ideas = [
                OVERFLOW,
                UNKNOWN_MODEL,
                MODEL_LACKS_FEATURE,
                FOREIGN_STATE,
                MISSING_OBJECT,
                POLICY_BLOCK,
                RELAYED_BLOCK,
                SUSPENDED_ACCOUNT,
                TIME_LIMIT,
                RUNNING_TOOL,
            ];
            ideas.map(|wordings| {
                let pattern = wordings.join("|");
                RegexBuilder::new(&pattern).unicode(false).build().expect("the patterns are valid")
            })
        });
        text.get(PATTERNS[self as usize].find(text.as_bytes())?.range())
    }
}
