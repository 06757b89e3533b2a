//! The ideas that each server words in its own way, as patterns for a message in lower case.

use std::sync::LazyLock;

use regex::bytes::{Regex, RegexBuilder};

/// Something that an error may say.
#[derive(Clone, Copy)]
pub(super) enum Idea {
    Overflow,
    UnknownModel,
    ModelLacksFeature,
    /// Signed or encrypted state, which only the endpoint that made it accepts.
    ForeignState,
    MissingObject,
    PolicyBlock,
}

const OVERFLOW: &[&str] = &[
    r"\b(context|prompt|input|conversation|messages|tokens?)\b[^.]{0,80}\b(too (long|large|big)|exceed|overflow|(longer|larger|greater) than)",
    r"\b(exceed\w*|over|beyond|(longer|larger|greater|more) than)\b[^.]{0,60}\b(context|tokens?|(prompt|input|sequence|model) length)\b",
    r"\bmax(imum)?( allowed)? (context|prompt|input|sequence|model) (length|size|window|tokens)",
    r"\btoo many (\w+ )?tokens|tokens\S* must be <|\breduce the (length|size) of",
];

const UNKNOWN_MODEL: &[&str] = &[
    r"\b(unknown|invalid|unsupported|unrecognized|unavailable|no such|not a valid|could not find|cannot find) (the )?model\b",
    r"\bmodel(:| (id|name|identifier))?( \S+){0,2} (is |was |has been )?(not found|(does )?not exist|doesn.t exist|not (supported|available|served|recognized)( *[.:,]|$)|unavailable|unknown|invalid|deprecated|decommissioned|retired)",
    r"\b(supported|available|valid) (api )?model(s| names| ids)( are| is| include|:)",
];

const MODEL_LACKS_FEATURE: &[&str] = &[
    r"\bmodel( \S+)? (does not|doesn.t) support",
    r"\b(not|un|n.t) ?(supported|enabled|available)\b[^.]{0,30}\b(model|endpoint|account|region)\b",
    r"\bmodel\b.{0,100}(not|n.{1,3}t) (supported|available)",
];

const FOREIGN_STATE: &[&str] =
    &[r"signature|\bdecrypt|encrypted|redacted.thinking|reasoning.content|thinking.{0,2} block"];

const MISSING_OBJECT: &[&str] = &[
    r"not.found|not exist|n.t exist|no such|expired|permission|(unknown|invalid)\b[^.]{0,30}\b(id|file|store)",
];

const POLICY_BLOCK: &[&str] = &[
    r"\b(content|usage|safety)( \w+)? (polic(y|ies)|guidelines|filter)|\bsafety system|\bguardrail\b[^.]{0,40}block|\bcontent exists risk",
];

impl Idea {
    /// The words in which `text` expresses it.
    pub(super) fn find(self, text: &str) -> Option<&str> {
        static PATTERNS: LazyLock<[Regex; 6]> = LazyLock::new(|| {
            let ideas = [
                OVERFLOW,
                UNKNOWN_MODEL,
                MODEL_LACKS_FEATURE,
                FOREIGN_STATE,
                MISSING_OBJECT,
                POLICY_BLOCK,
            ];
            ideas.map(|wordings| {
                let pattern = wordings.join("|");
                RegexBuilder::new(&pattern).unicode(false).build().expect("the patterns are valid")
            })
        });
        text.get(PATTERNS[self as usize].find(text.as_bytes())?.range())
    }
}
