use serde::Serialize;

use crate::json::Json;

/// Tokens, as a provider reported them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Usage {
    /// All of the input, cached or not.
    pub input_tokens: u64,
    /// The part of the input that was read from a cache.
    pub cache_read_tokens: u64,
    /// The part of the input that was written to a cache.
    pub cache_write_tokens: u64,
    /// All of the output, reasoning included.
    pub output_tokens: u64,
}

impl Usage {
    /// Reads the JSON of a `usage` object, in any dialect.
    pub fn parse(json: &[u8]) -> Option<Self> {
        let mut reported = Reported::default();
        reported.read(Json::parse(json));
        reported.usage()
    }

    pub(crate) fn add(&mut self, other: Self) {
        self.input_tokens = self.input_tokens.saturating_add(other.input_tokens);
        self.cache_read_tokens = self.cache_read_tokens.saturating_add(other.cache_read_tokens);
        self.cache_write_tokens = self.cache_write_tokens.saturating_add(other.cache_write_tokens);
        self.output_tokens = self.output_tokens.saturating_add(other.output_tokens);
    }
}

/// The latest of each count in one answer. Streams repeat them as running totals.
#[derive(Default)]
pub(crate) struct Reported {
    is_known: bool,
    input: u64,
    cached_in_input: u64,
    /// Anthropic and Bedrock leave these two out of their input.
    cache_read: u64,
    cache_write: u64,
    output: u64,
    /// Gemini leaves these out of its output.
    thoughts: u64,
}

impl Reported {
    pub(crate) fn read(&mut self, usage: Json<'_>) {
        usage.for_each_field(|key, value| self.read_count(key, value));
    }

    pub(crate) fn read_count(&mut self, key: &str, value: Json<'_>) {
        let (count, value) = match key {
            "prompt_tokens" | "input_tokens" | "promptTokenCount" | "inputTokens"
            | "prompt_eval_count" => (&mut self.input, value),
            "completion_tokens"
            | "output_tokens"
            | "candidatesTokenCount"
            | "outputTokens"
            | "eval_count" => (&mut self.output, value),
            "prompt_tokens_details" | "input_tokens_details" => {
                (&mut self.cached_in_input, value.get("cached_tokens"))
            }
            "prompt_cache_hit_tokens" | "cachedContentTokenCount" => {
                (&mut self.cached_in_input, value)
            }
            "cache_read_input_tokens" | "cacheReadInputTokens" => (&mut self.cache_read, value),
            "cache_creation_input_tokens" | "cacheWriteInputTokens" => {
                (&mut self.cache_write, value)
            }
            "thoughtsTokenCount" => (&mut self.thoughts, value),
            _ => return,
        };
        if let Some(value) = value.count() {
            // A closing event may repeat a count as zero.
            *count = if value > 0 { value } else { *count };
            self.is_known = true;
        }
    }

    pub(crate) fn usage(&self) -> Option<Usage> {
        // Proxies that give both kinds of count have the cache in the input already.
        let beside_input = if self.cached_in_input > 0 {
            0
        } else {
            self.cache_read.saturating_add(self.cache_write)
        };
        self.is_known.then(|| Usage {
            input_tokens: self.input.saturating_add(beside_input),
            cache_read_tokens: self.cached_in_input.max(self.cache_read),
            cache_write_tokens: self.cache_write,
            output_tokens: self.output.saturating_add(self.thoughts),
        })
    }
}
