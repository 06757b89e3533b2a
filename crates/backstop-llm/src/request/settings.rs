use std::ops::Range;

use crate::{Dialect, json::Json};

/// The names that the limit on output goes by.
const TOKEN_LIMITS: [&str; 7] = [
    "max_tokens",
    "max_completion_tokens",
    "max_output_tokens",
    "maxOutputTokens",
    "maxTokens",
    "num_predict",
    "n_predict",
];

/// The caller's sampling settings, and where more can be written.
#[derive(Default)]
pub(crate) struct Settings {
    pub(crate) token_limit: Option<u64>,
    pub(super) has_token_limit: bool,
    pub(super) has_temperature: bool,
    /// Whether it has extended thinking or `top_p`, beside which Anthropic takes no temperature.
    pub(crate) excludes_temperature: bool,
    pub(crate) has_stop: bool,
    /// Whether it only fills a cache, and so asks for no output.
    pub(crate) is_prewarm: bool,
    pub(crate) choices: u64,
    /// Settings that are written as null, at most one of each name.
    pub(super) nulls: Vec<(&'static str, Range<usize>)>,
    /// The object that holds them, in a dialect that nests them.
    pub(super) nest: Option<Range<usize>>,
}

impl Settings {
    pub(super) fn read(&mut self, dialect: Dialect, key: &str, value: Json<'_>, body: &[u8]) {
        match dialect.profile().settings_field {
            None => self.read_one(key, value, body),
            Some(nest) if key == nest || key == "generation_config" => {
                *self = Self { nest: Some(value.span(body)), ..Self::default() };
                value.for_each_field(|key, value| self.read_one(key, value, body));
            }
            Some(_) => {}
        }
    }

    fn read_one(&mut self, key: &str, value: Json<'_>, body: &[u8]) {
        let name = match key {
            "stop" | "stop_sequences" | "stopSequences" => {
                return self.has_stop = value.is_set() && value.any(|_| true);
            }
            "n" | "candidateCount" | "candidate_count" => {
                return self.choices = value.count().unwrap_or(1);
            }
            "prompt_cache_options" => return self.is_prewarm |= value.get("prewarm").is_filled(),
            "generate" => return self.is_prewarm |= value.as_bytes() == b"false",
            "top_p" => return self.excludes_temperature |= value.is_set(),
            "thinking" => {
                let is_on = value.is_object() && value.get("type").word() != "disabled";
                return self.excludes_temperature |= is_on;
            }
            "temperature" => {
                self.has_temperature = value.is_set();
                "temperature"
            }
            _ => {
                let Some(name) = TOKEN_LIMITS.into_iter().find(|&name| name == key) else { return };
                self.has_token_limit |= value.is_set();
                self.token_limit = value.count().or(self.token_limit);
                name
            }
        };
        self.nulls.retain(|(known, _)| *known != name);
        if !value.is_set() {
            self.nulls.push((name, value.span(body)));
        }
    }
}
