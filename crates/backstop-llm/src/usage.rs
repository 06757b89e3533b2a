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
    cache_read_in_input: u64,
    cache_write_in_input: u64,
    /// Anthropic and Bedrock leave these two out of their input.
    cache_read: u64,
    cache_write: u64,
    /// Gemini leaves what its tools feed the model out of its input.
    tool_input: u64,
    /// Mistral leaves these out of its input, and others do not.
    audio_input: u64,
    output: u64,
    /// xAI and Gemini leave these out of their output, and others do not.
    reasoning: u64,
    thoughts: u64,
    total: u64,
    /// The sum of Anthropic's passes. It leaves compaction and advisors out of the other counts.
    iterations: Usage,
}

impl Reported {
    pub(crate) fn read(&mut self, usage: Json<'_>) {
        usage.for_each_field(|key, value| match key {
            "prompt_tokens_details"
            | "input_tokens_details"
            | "completion_tokens_details"
            | "output_tokens_details" => {
                value.for_each_field(|detail, value| self.read_detail(key, detail, value))
            }
            "iterations" if value.is_filled() => {
                self.iterations = Usage::default();
                value.for_each(|iteration| {
                    let mut pass = Self::default();
                    iteration.for_each_field(|key, value| pass.read_count(key, value));
                    self.iterations.add(pass.usage().unwrap_or_default());
                });
            }
            _ => self.read_count(key, value),
        });
    }

    fn read_detail(&mut self, of: &str, key: &str, value: Json<'_>) {
        let count = match (of.starts_with("prompt") || of.starts_with("input"), key) {
            (true, "cached_tokens") => &mut self.cache_read_in_input,
            (true, "cache_write_tokens") => &mut self.cache_write_in_input,
            (true, "audio_tokens") => &mut self.audio_input,
            (false, "reasoning_tokens") => &mut self.reasoning,
            _ => return,
        };
        self.is_known |= update(count, value);
    }

    pub(crate) fn read_count(&mut self, key: &str, value: Json<'_>) {
        let count = match key {
            "prompt_tokens" | "input_tokens" | "promptTokenCount" | "inputTokens"
            | "prompt_eval_count" => &mut self.input,
            "completion_tokens"
            | "output_tokens"
            | "candidatesTokenCount"
            | "outputTokens"
            | "eval_count" => &mut self.output,
            "prompt_cache_hit_tokens" | "cachedContentTokenCount" => &mut self.cache_read_in_input,
            "cache_read_input_tokens" | "cacheReadInputTokens" => &mut self.cache_read,
            "cache_creation_input_tokens" | "cacheWriteInputTokens" => &mut self.cache_write,
            "toolUsePromptTokenCount" => &mut self.tool_input,
            "thoughtsTokenCount" => &mut self.thoughts,
            "total_tokens" => &mut self.total,
            _ => return,
        };
        self.is_known |= update(count, value);
    }

    pub(crate) fn usage(&self) -> Option<Usage> {
        let sum = |counts: &[u64]| counts.iter().copied().fold(0, u64::saturating_add);
        // Proxies that give both kinds of count have the cache in the input already.
        let is_cache_in_input = self.cache_read_in_input > 0 || self.cache_write_in_input > 0;
        let cache = if is_cache_in_input { 0 } else { sum(&[self.cache_read, self.cache_write]) };
        let input = sum(&[self.input, cache, self.tool_input]);
        let output = sum(&[self.output, self.thoughts]);
        // Whatever the total has beyond these two was left out of one of them.
        let missing = match self.total {
            0 if self.reasoning > output => self.reasoning,
            total => total.saturating_sub(sum(&[input, output])),
        };
        // Embeddings may give nothing but the total.
        let missing_input = if input == 0 {
            missing
        } else {
            missing.saturating_sub(self.reasoning).min(self.audio_input)
        };
        let passes = self.iterations;
        self.is_known.then(|| Usage {
            input_tokens: sum(&[input, missing_input]).max(passes.input_tokens),
            cache_read_tokens: self
                .cache_read_in_input
                .max(self.cache_read)
                .max(passes.cache_read_tokens),
            cache_write_tokens: self
                .cache_write_in_input
                .max(self.cache_write)
                .max(passes.cache_write_tokens),
            output_tokens: sum(&[output, missing - missing_input]).max(passes.output_tokens),
        })
    }
}

/// Says whether `value` is a count.
fn update(count: &mut u64, value: Json<'_>) -> bool {
    let Some(value) = value.count() else { return false };
    // A closing event may repeat a count as zero.
    *count = if value > 0 { value } else { *count };
    true
}
