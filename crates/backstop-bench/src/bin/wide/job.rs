//! One row of a table: what is sent, what comes back, and the settings between.

use std::sync::Arc;

use bytes::Bytes;
use http::{StatusCode, Uri};
use serde_json::json;

use crate::upstream::Reply;

const PROSE: &str = "A line of a long prompt, with a \"quoted\" word and a line break.\n";

#[derive(Clone)]
pub(crate) struct Job {
    pub(crate) heading: String,
    /// Requests take these in turn.
    pub(crate) uris: Arc<[Uri]>,
    pub(crate) prompt: Arc<str>,
    /// How many turns the prompt is cut into.
    pub(crate) turns: usize,
    /// Each endpoint's reply. Without failover, the first is every origin's.
    pub(crate) replies: Arc<[Reply]>,
    /// How many of the table's units one call is.
    pub(crate) units: usize,
    /// How many calls are under way at once, over sockets.
    pub(crate) callers: usize,
    pub(crate) mode: Mode,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Mode {
    /// The default settings.
    Plain,
    /// All endpoints share the load.
    Balanced,
    /// The classifier picks a tier.
    Tiered,
    /// No endpoints are set, and requests go where their URIs say.
    Origins,
    /// Failures never shut or degrade an endpoint, so each call meets them, once at each endpoint.
    Forgiving,
    /// So many streams are opened and left open, and memory is measured in place of time.
    Held(usize),
}

impl Job {
    /// A chat with a prompt of 1 KB, which the first of two endpoints answers.
    pub(crate) fn chat(heading: impl Into<String>) -> Self {
        Self {
            heading: heading.into(),
            uris: [Uri::from_static("/v1/chat/completions")].into(),
            prompt: prose(1000),
            turns: 1,
            replies: [completion(), completion()].into(),
            units: 1,
            callers: 32,
            mode: Mode::Plain,
        }
    }

    pub(crate) fn replying(self, reply: Reply) -> Self {
        Self { replies: [reply.clone(), reply].into(), ..self }
    }

    /// The reply that the caller should end up with.
    pub(crate) fn outcome(&self) -> &Reply {
        self.replies.last().expect("a job has a reply")
    }

    pub(crate) fn turns(&self) -> impl Iterator<Item = &str> {
        let turns = self.prompt.as_bytes().chunks(self.prompt.len().div_ceil(self.turns));
        turns.map(|turn| str::from_utf8(turn).expect("a prompt of many turns is ASCII"))
    }

    pub(crate) fn body(&self, model: &str) -> Bytes {
        let body = if self.uris[0].path().ends_with("embeddings") {
            json!({"model": model, "input": *self.prompt})
        } else {
            let turns = self.turns().map(|turn| json!({"role": "user", "content": turn}));
            let messages: Vec<_> = turns.collect();
            json!({"model": model, "messages": messages, "stream": self.outcome().is_stream})
        };
        body.to_string().into()
    }
}

pub(crate) fn prose(bytes: usize) -> Arc<str> {
    PROSE.repeat(bytes / PROSE.len()).into()
}

pub(crate) fn completion() -> Reply {
    completion_of(&"A fixed answer. ".repeat(40))
}

pub(crate) fn completion_of(text: &str) -> Reply {
    let message = json!({"role": "assistant", "content": text});
    let body = json!({
        "id": "chatcmpl-1", "object": "chat.completion", "created": 1, "model": "big",
        "choices": [{"index": 0, "message": message, "finish_reason": "stop"}],
        "usage": {"prompt_tokens": 250, "completion_tokens": 160, "total_tokens": 410},
    });
    Reply::json(StatusCode::OK, body.to_string())
}

pub(crate) fn failure(status: StatusCode) -> Reply {
    Reply::json(status, json!({"error": {"message": "It failed.", "type": "error"}}).to_string())
}

/// Vectors of 1,536 numbers, in about so many bytes.
pub(crate) fn embeddings(bytes: usize) -> Reply {
    let vector: Vec<_> = (1..=1536).map(|place| f64::from(place).sin() as f32 / 50.).collect();
    let vector = serde_json::to_string(&vector).expect("numbers can be written");
    let items = (0..bytes.div_ceil(vector.len()))
        .map(|index| format!(r#"{{"object":"embedding","index":{index},"embedding":{vector}}}"#));
    let data = items.collect::<Vec<_>>().join(",");
    let body = format!(r#"{{"object":"list","data":[{data}],"usage":{{"prompt_tokens":8}}}}"#);
    Reply::json(StatusCode::OK, body)
}

/// A stream of so many events, of about 250 bytes each.
pub(crate) fn events(count: usize) -> Vec<Bytes> {
    let event = |delta: &str, reason: &str| {
        let head = r#""id":"chatcmpl-0123456789abcdefghijklmnopq","object":"chat.completion.chunk","created":1700000000,"model":"big-2025-01-01""#;
        let choice =
            format!(r#"{{"index":0,"delta":{delta},"logprobs":null,"finish_reason":{reason}}}"#);
        Bytes::from(format!("data: {{{head},\"choices\":[{choice}],\"usage\":null}}\n\n"))
    };
    let mut events = vec![event(r#"{"content":" word"}"#, "null"); count - 2];
    events.extend([event("{}", "\"stop\""), Bytes::from_static(b"data: [DONE]\n\n")]);
    events
}
