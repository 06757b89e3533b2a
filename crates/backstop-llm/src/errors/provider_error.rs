//! Reads a provider's error, in any of the shapes that they use.

use std::{borrow::Cow, time::Duration};

use http::HeaderMap;
use jiff::SignedDuration;

use super::markers::IMPLIED_STATUSES;
use crate::{
    answer::{is_block, is_error},
    json::Json,
};

#[derive(Default)]
pub(crate) struct ProviderError<'a> {
    /// Its `code` first, if that is text, and then its other labels.
    pub(crate) codes: Vec<Cow<'a, str>>,
    pub(crate) message: Cow<'a, str>,
    /// The field of the request that it is about.
    pub(crate) param: Cow<'a, str>,
    /// What a router's own provider said.
    relayed: Cow<'a, str>,
    /// The status that it states.
    pub(crate) status: Option<u16>,
    /// The error as it was written, unless the text holds none.
    pub(crate) original: Option<Json<'a>>,
    pub(crate) retry_delay: Option<Duration>,
}

/// More labels than this are not read.
const MAX_CODES: usize = 32;

impl<'a> ProviderError<'a> {
    /// Finds the error in a whole body or event.
    pub(crate) fn find(text: &'a [u8]) -> Self {
        let mut outer = Json::default();
        // Gemini's OpenAI-compatible path wraps it in an array.
        Json::parse(text).for_each(|item| outer = item);
        let [error, response, groq, choices] =
            outer.pick(["error", "response", "x_groq", "choices"]);
        let (mut in_choice, mut block) = (Json::default(), None);
        choices.for_each(|choice| {
            block = choice.get("native_finish_reason").text().filter(|reason| is_block(reason));
            in_choice = Some(choice.get("error")).filter(|&e| is_error(e)).unwrap_or(in_choice)
        });
        let places = [error, response.get("error"), groq.get("error"), in_choice];
        let mut reported = match places.into_iter().find(|&error| is_error(error)) {
            Some(error) => Self { original: Some(error), ..Self::read(error) },
            None => {
                let reported = Self::read(outer);
                Self { original: (!reported.message.is_empty()).then_some(outer), ..reported }
            }
        };
        // A router reports its provider's block as an error of its own.
        if let Some(reason) = block {
            reported.codes.extend([reason, "moderation".into()]);
            reported.status = None;
        }
        reported
    }

    fn read(error: Json<'a>) -> Self {
        let [code, kind, status, message, capital, param, details, metadata] = error
            .pick(["code", "type", "status", "message", "Message", "param", "details", "metadata"]);
        let [detail, generation] = error.pick(["detail", "failed_generation"]);
        let number = |value: Json<'_>| value.count().or_else(|| value.word().parse().ok());
        let mut reported = Self {
            message: [error, message, capital, detail]
                .into_iter()
                .find_map(Json::text)
                .unwrap_or_default(),
            param: param.word(),
            status: [code, status]
                .into_iter()
                .filter_map(number)
                .find(|n| (400..600).contains(n))
                .map(|n| n as u16),
            ..Self::default()
        };
        let [source, error_type, reasons, patterns, relayed] =
            metadata.pick(["limit_source", "error_type", "reasons", "patterns", "raw"]);
        reported.relayed = relayed.word();
        reported
            .codes
            .extend([code, kind, status, source, error_type].into_iter().filter_map(Json::text));
        // Some servers have numbers for codes, which an operator's rule may name.
        reported.codes.extend(code.count().map(|number| number.to_string().into()));
        if reasons.is_set() || patterns.is_set() {
            reported.codes.push("moderation".into());
        }
        if generation.is_set() {
            reported.codes.push("failed_generation".into());
        }
        details.for_each(|detail| {
            let [code, reason, delay] = detail.pick(["error_code", "reason", "retryDelay"]);
            reported.codes.extend([code, reason].into_iter().filter_map(Json::text));
            reported.codes.truncate(MAX_CODES);
            reported.retry_delay = reported.retry_delay.or_else(|| duration(&delay.word()));
        });
        reported
    }

    /// Adds Bedrock's class of error, which comes in a header.
    pub(crate) fn with_headers(mut self, headers: &'a HeaderMap) -> Self {
        let class = headers.get("x-amzn-errortype").and_then(|value| value.to_str().ok());
        self.codes.extend(class.and_then(|class| class.split(':').next()).map(Cow::Borrowed));
        self
    }

    pub(crate) fn has_code(&self, code: &str) -> bool {
        self.codes.iter().any(|own| own.eq_ignore_ascii_case(code))
    }

    pub(crate) fn has_in_code(&self, part: &str) -> bool {
        self.conditions().any(|own| own.contains(part))
    }

    pub(crate) fn has_code_ending(&self, end: &str) -> bool {
        self.conditions().any(|own| own.ends_with(end))
    }

    /// Its codes in lower case, but for those that end in the name of a field.
    fn conditions(&self) -> impl Iterator<Item = String> {
        let names_field = |code: &String| {
            ["invalid_", "missing_", "unknown_", "unsupported_"]
                .iter()
                .any(|start| code.starts_with(start))
        };
        self.codes
            .iter()
            .map(|code| code.to_ascii_lowercase())
            .filter(move |code| !names_field(code))
    }

    /// All that it says, in lower case: its message, and then its codes as words.
    pub(crate) fn wording(&self) -> String {
        let codes = self.codes.iter().map(|code| code.replace('_', " "));
        let messages = [&self.message, &self.relayed].map(|message| message.to_string());
        messages.into_iter().chain(codes).collect::<Vec<_>>().join(" .\n").to_ascii_lowercase()
    }

    /// The status that it would have had, had it not come inside a 200.
    pub(crate) fn implied_status(&self) -> Option<u16> {
        let by_code =
            || IMPLIED_STATUSES.iter().find(|(code, _)| self.has_code(code)).map(|row| row.1);
        self.status.or_else(by_code)
    }

    /// The wait in a message such as "Please try again in 1.5s."
    pub(crate) fn wait_in_prose(&self) -> Option<Duration> {
        let message = self.message.to_ascii_lowercase();
        let (_, rest) = ["try again in ", "retry in ", "retry after "]
            .iter()
            .find_map(|lead| message.split_once(lead))?;
        let words: Vec<_> = rest.split_whitespace().take(2).collect();
        (1..=words.len())
            .rev()
            .find_map(|count| duration(words[..count].join(" ").trim_end_matches(['.', ',', ')'])))
    }
}

fn duration(text: &str) -> Option<Duration> {
    text.parse::<SignedDuration>().ok()?.try_into().ok()
}
