//! The default way to pick a tier.

use std::{borrow::Cow, sync::LazyLock};

use regex::bytes::{Regex, RegexBuilder};

use crate::{Tier, json::Json, request::Analysis};

/// Prose of more characters than this is standard.
const SHORT: usize = 1000;

/// What code looks like, and the words that ask for it.
const CODE: &[&str] = &[
    r"```",
    r"\b(fn|def|func|function) +\w+ *[(<]",
    r"\b\w\w+\(\)",
    r"\w\.\w\w+\([\w'\x22]{2}",
    r"\w\(['\x22]",
    r"\) *(\{|;[ \t\r]*$)",
    r"\w::\w",
    r"</\w+>",
    r"^ *#include *[<\x22]|^#!/",
    r"^ *(import [\w.]+( as \w+)?;?[ \r]*$|from [\w.]+ import )",
    r"\b(class|struct|enum|interface|impl) +[A-Z]\w* *(\{|(\(\w*\))?:[ \r]*$)",
    r"\bSELECT\b.+\bFROM\b|\b(INSERT INTO|CREATE TABLE|DELETE FROM)\b|(?i:\bselect \* from\b)",
    r"(?i:\b(javascript|typescript|golang|sql|regex|refactor|algorithm|segfault|stack ?trace|traceback)\b|\bc\+\+)",
    r"(?i:\b(in|with|using) python\b|\b(python|rust|java|bash|shell) (code|script|function|program|class)\b)",
    r"(?i:\b(write|implement|debug|fix|review) (a|an|the|this|my) (\w+ )?(function|code|unit test)\b)",
];

/// What mathematics looks like. Dates, fractions in prose and phone numbers are not.
const MATHEMATICS: &[&str] = &[
    r"[\w)\]] *([-+*/<>!:=]?=|===|=>) *[-\w(\['\x22]",
    r"\d *[+*^] *[\d(]|\d +/ +\d|\b[a-z] *\^ *[\w(]|\d[a-z] *[+*] *\d",
    r"(?u:[∫∑∏√∂∇∞≤≥≠∈∀∃]|[0-9] *[×÷] *[0-9])",
    r"\\(frac|sum|int|sqrt|lim|prod|begin)\b",
    r"(?i:\b(theorem|equations?|polynomial|eigenvalues?|logarithm|calculus|solve for [a-z]|(derivative|integral|square root) of)\b)",
];

fn compile(pattern: &str) -> Regex {
    RegexBuilder::new(pattern)
        .unicode(false)
        .multi_line(true)
        .build()
        .expect("the patterns are valid")
}

static COMPLEX: LazyLock<Regex> =
    LazyLock::new(|| compile(&[CODE, MATHEMATICS].concat().join("|")));
static URL: LazyLock<Regex> =
    LazyLock::new(|| compile(r"(://|\bwww\.|\bmailto:|\.[a-z]{2,6}[/?]|/[\w.-]*\?)\S+"));

/// A request's prompt, as a classifier sees it.
#[derive(Debug)]
pub struct Prompt<'a>(pub(crate) &'a Analysis);

impl<'a> Prompt<'a> {
    /// The texts of the user's turns, in order, from string and multi-part content alike.
    pub fn user_texts(&self) -> Vec<Cow<'a, str>> {
        let mut texts = Vec::new();
        for span in &self.0.prompt_spans {
            Json::at(&self.0.body, span.clone()).for_each(|turn| {
                let [role, content, parts] = turn.pick(["role", "content", "parts"]);
                if !matches!(&*role.word(), "" | "user") {
                    return;
                }
                texts.extend(turn.text());
                for pieces in [content, parts] {
                    pieces.for_each(|piece| {
                        texts.extend(piece.text().or_else(|| piece.get("text").text()))
                    });
                }
            });
        }
        texts
    }

    /// The whole request body, which is a JSON object.
    pub fn body(&self) -> &'a [u8] {
        &self.0.body
    }
}

/// The default classifier, which reads the user's turns.
///
/// Code or mathematics is complex, over 1,000 characters is standard, and the rest is simple.
pub fn classify(prompt: &Prompt<'_>) -> Tier {
    let texts = prompt.user_texts();
    // Most prose matches nowhere, and then need not be searched for URLs.
    let is_complex = |text: &[u8]| {
        COMPLEX.is_match(text) && URL.split(text).any(|prose| COMPLEX.is_match(prose))
    };
    if texts.iter().any(|text| is_complex(text.as_bytes())) {
        Tier::Complex
    } else if texts.iter().flat_map(|text| text.chars()).nth(SHORT).is_some() {
        Tier::Standard
    } else {
        Tier::Simple
    }
}
