//! The JSON that providers send.

use std::sync::Arc;

use http::StatusCode;
use serde_json::{Value, json};

const CREATED: u64 = 1_700_000_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Api {
    Chat,
    Responses,
    Messages,
    Embeddings,
    Models,
    Plain,
}

impl Api {
    pub(crate) fn of(path: &str) -> Self {
        match path.trim_end_matches('/').rsplit_once('/') {
            Some((parent, "completions")) if parent.ends_with("/chat") => Self::Chat,
            Some((_, "responses")) => Self::Responses,
            Some((_, "messages")) => Self::Messages,
            Some((_, "embeddings")) => Self::Embeddings,
            Some((_, "models")) => Self::Models,
            _ => Self::Plain,
        }
    }

    pub(crate) fn error(self, status: StatusCode, message: Option<&str>) -> Value {
        const INVALID: &str = "invalid_request_error";
        let (anthropic, openai, code, default) = match status.as_u16() {
            401 => ("authentication_error", INVALID, Some("invalid_api_key"), "Invalid API key"),
            403 => ("permission_error", INVALID, None, "Permission denied"),
            404 => ("not_found_error", INVALID, None, "Not found"),
            413 => ("request_too_large", INVALID, None, "The request is too large"),
            429 => {
                ("rate_limit_error", "requests", Some("rate_limit_exceeded"), "Rate limit reached")
            }
            400..500 => (INVALID, INVALID, None, "The request was rejected"),
            529 => ("overloaded_error", "server_error", None, "Overloaded"),
            _ => ("api_error", "server_error", None, "The server had an error"),
        };
        let message = message.unwrap_or(default);
        match self {
            Self::Messages => {
                json!({"type": "error", "error": {"type": anthropic, "message": message}})
            }
            _ => openai_error(openai, code, message),
        }
    }

    pub(crate) fn out_of_quota(self, message: Option<&str>) -> (StatusCode, Value) {
        const QUOTA: &str = "insufficient_quota";
        if self == Self::Messages {
            let message = message.or(Some("Your credit balance is too low to access the API"));
            return (StatusCode::BAD_REQUEST, self.error(StatusCode::BAD_REQUEST, message));
        }
        let message = message.unwrap_or("You exceeded your current quota");
        (StatusCode::TOO_MANY_REQUESTS, openai_error(QUOTA, Some(QUOTA), message))
    }

    pub(crate) fn error_event(self) -> Value {
        let body = self.error(StatusCode::INTERNAL_SERVER_ERROR, None);
        match self {
            Self::Responses => json!({
                "type": "error", "code": "server_error", "param": null,
                "message": body["error"]["message"],
            }),
            _ => body,
        }
    }

    /// Writes a server-sent event. A JSON string stands for its bare text.
    pub(crate) fn frame(self, index: usize, mut event: Value) -> String {
        if self == Self::Responses {
            event["sequence_number"] = index.into();
        }
        match (event.as_str(), event["type"].as_str()) {
            (Some(text), _) => format!("data: {text}\n\n"),
            (_, Some(name)) => format!("event: {name}\ndata: {event}\n\n"),
            _ => format!("data: {event}\n\n"),
        }
    }
}

fn openai_error(kind: &str, code: Option<&str>, message: &str) -> Value {
    json!({"error": {"message": message, "type": kind, "param": null, "code": code}})
}

/// A healthy answer, whole or as events.
pub(crate) struct Answer {
    pub(crate) api: Api,
    pub(crate) request: Value,
    /// What is said, or the arguments if a tool is called.
    pub(crate) text: Arc<str>,
    pub(crate) tool: Option<Arc<str>>,
    pub(crate) input_tokens: u64,
    pub(crate) output_tokens: u64,
}

impl Answer {
    pub(crate) fn is_streamed(&self) -> bool {
        matches!(self.api, Api::Chat | Api::Responses | Api::Messages)
            && self.request["stream"] == true
    }

    pub(crate) fn whole(&self) -> String {
        let body = match self.api {
            Api::Chat => {
                let choice = json!({
                    "index": 0, "message": self.chat_message(&self.text),
                    "finish_reason": self.stop_reason(),
                });
                let mut body = self.completion("chat.completion", json!([choice]));
                body["usage"] = self.usage();
                body
            }
            Api::Responses => self.response("completed", json!([self.item(true)]), self.usage()),
            Api::Messages => {
                self.message(json!([self.block(&self.text)]), Some(self.stop_reason()))
            }
            Api::Embeddings => self.embeddings(),
            Api::Models => json!({
                "object": "list", "has_more": false,
                "first_id": self.model(), "last_id": self.model(),
                "data": [{
                    "id": self.model(), "object": "model", "created": CREATED, "owned_by": "fake",
                    "type": "model", "display_name": "Fake", "created_at": "2023-11-14T22:13:20Z",
                    "lifecycle": "active",
                }],
            }),
            Api::Plain => return self.text.to_string(),
        };
        body.to_string()
    }

    pub(crate) fn opening(&self) -> Vec<Value> {
        match self.api {
            Api::Responses => {
                let response = self.response("in_progress", json!([]), Value::Null);
                let mut events = vec![
                    json!({"type": "response.created", "response": response}),
                    json!({"type": "response.in_progress", "response": response}),
                    json!({"type": "response.output_item.added", "output_index": 0, "item": self.item(false)}),
                ];
                if self.tool.is_none() {
                    events.push(self.item_event("content_part.added", "part", output_text("")));
                }
                events
            }
            Api::Messages => vec![
                json!({"type": "message_start", "message": self.message(json!([]), None)}),
                json!({"type": "content_block_start", "index": 0, "content_block": self.block("")}),
            ],
            _ => vec![self.chunk(self.chat_message(""), None)],
        }
    }

    pub(crate) fn delta(&self, word: &str) -> Value {
        let block = |delta| json!({"type": "content_block_delta", "index": 0, "delta": delta});
        match (self.api, self.tool.is_some()) {
            (Api::Responses, false) => self.item_event("output_text.delta", "delta", word.into()),
            (Api::Responses, true) => {
                self.item_event("function_call_arguments.delta", "delta", word.into())
            }
            (Api::Messages, false) => block(json!({"type": "text_delta", "text": word})),
            (Api::Messages, true) => {
                block(json!({"type": "input_json_delta", "partial_json": word}))
            }
            (_, false) => self.chunk(json!({"content": word}), None),
            (_, true) => {
                let call = json!({"index": 0, "function": {"arguments": word}});
                self.chunk(json!({"tool_calls": [call]}), None)
            }
        }
    }

    pub(crate) fn closing(&self) -> Vec<Value> {
        let text = &*self.text;
        match self.api {
            Api::Responses => {
                let mut events = match self.tool {
                    Some(_) => vec![self.item_event(
                        "function_call_arguments.done",
                        "arguments",
                        text.into(),
                    )],
                    None => vec![
                        self.item_event("output_text.done", "text", text.into()),
                        self.item_event("content_part.done", "part", output_text(text)),
                    ],
                };
                let item = self.item(true);
                let response = self.response("completed", json!([item]), self.usage());
                events.push(
                    json!({"type": "response.output_item.done", "output_index": 0, "item": item}),
                );
                events.push(json!({"type": "response.completed", "response": response}));
                events
            }
            Api::Messages => vec![
                json!({"type": "content_block_stop", "index": 0}),
                json!({
                    "type": "message_delta", "usage": {"output_tokens": self.output_tokens},
                    "delta": {"stop_reason": self.stop_reason(), "stop_sequence": null},
                }),
                json!({"type": "message_stop"}),
            ],
            _ => {
                let mut events = Vec::new();
                let mut last = self.chunk(json!({}), Some(self.stop_reason()));
                // Usage gets a chunk without choices only if the caller is ready for one.
                if self.request["stream_options"]["include_usage"] == true {
                    events.push(last.clone());
                    last["choices"] = json!([]);
                }
                last["usage"] = self.usage();
                events.extend([last, "[DONE]".into()]);
                events
            }
        }
    }

    fn model(&self) -> &str {
        self.request["model"].as_str().unwrap_or("fake-model")
    }

    fn stop_reason(&self) -> &'static str {
        match (self.api, self.tool.is_some()) {
            (Api::Messages, false) => "end_turn",
            (Api::Messages, true) => "tool_use",
            (_, false) => "stop",
            (_, true) => "tool_calls",
        }
    }

    fn usage(&self) -> Value {
        let (input, output) = (self.input_tokens, self.output_tokens);
        match self.api {
            Api::Responses => json!({
                "input_tokens": input, "output_tokens": output, "total_tokens": input + output,
                "input_tokens_details": {"cached_tokens": 0, "cache_write_tokens": 0},
                "output_tokens_details": {"reasoning_tokens": 0},
            }),
            _ => {
                json!({"prompt_tokens": input, "completion_tokens": output, "total_tokens": input + output})
            }
        }
    }

    fn completion(&self, object: &str, choices: Value) -> Value {
        json!({
            "id": "chatcmpl-fake", "object": object, "created": CREATED,
            "model": self.model(), "choices": choices,
        })
    }

    fn chunk(&self, delta: Value, finish: Option<&str>) -> Value {
        let choice = json!({"index": 0, "delta": delta, "finish_reason": finish});
        self.completion("chat.completion.chunk", json!([choice]))
    }

    fn chat_message(&self, text: &str) -> Value {
        match self.tool.as_deref() {
            None => json!({"role": "assistant", "content": text}),
            Some(name) => json!({"role": "assistant", "content": null, "tool_calls": [{
                "index": 0, "id": "call_fake", "type": "function",
                "function": {"name": name, "arguments": text},
            }]}),
        }
    }

    fn response(&self, status: &str, output: Value, usage: Value) -> Value {
        json!({
            "id": "resp_fake", "object": "response", "created_at": CREATED, "model": self.model(),
            "status": status, "output": output, "usage": usage, "error": null,
            "parallel_tool_calls": true, "tool_choice": "auto", "tools": [],
        })
    }

    fn item(&self, done: bool) -> Value {
        let (status, text) = if done { ("completed", &*self.text) } else { ("in_progress", "") };
        match self.tool.as_deref() {
            None => json!({
                "type": "message", "id": "item_fake", "status": status, "role": "assistant",
                "content": Vec::from_iter(done.then(|| output_text(text))),
            }),
            Some(name) => json!({
                "type": "function_call", "id": "item_fake", "status": status,
                "call_id": "call_fake", "name": name, "arguments": text,
            }),
        }
    }

    fn item_event(&self, name: &str, field: &str, value: Value) -> Value {
        let mut event = json!({
            "type": format!("response.{name}"), "item_id": "item_fake", "output_index": 0,
            field: value,
        });
        match self.tool.as_deref() {
            Some(tool) => event["name"] = tool.into(),
            None => (event["content_index"], event["logprobs"]) = (json!(0), json!([])),
        }
        event
    }

    fn message(&self, content: Value, stop_reason: Option<&str>) -> Value {
        let output_tokens = stop_reason.map_or(0, |_| self.output_tokens);
        json!({
            "id": "msg_fake", "type": "message", "role": "assistant", "model": self.model(),
            "content": content, "stop_reason": stop_reason, "stop_sequence": null,
            "usage": {"input_tokens": self.input_tokens, "output_tokens": output_tokens},
        })
    }

    fn block(&self, text: &str) -> Value {
        match self.tool.as_deref() {
            None => json!({"type": "text", "text": text}),
            Some(name) => {
                let input = serde_json::from_str(text).unwrap_or_else(|_| json!({}));
                json!({"type": "tool_use", "id": "toolu_fake", "name": name, "input": input})
            }
        }
    }

    fn embeddings(&self) -> Value {
        // A list of numbers is one input, given as tokens.
        let inputs =
            self.request["input"].as_array().filter(|list| !list.iter().any(Value::is_number));
        let data = (0..inputs.map_or(1, Vec::len))
            .map(|index| json!({"object": "embedding", "index": index, "embedding": [0.5, -0.5, 0.5, -0.5]}));
        json!({
            "object": "list", "model": self.model(), "data": Vec::from_iter(data),
            "usage": {"prompt_tokens": self.input_tokens, "total_tokens": self.input_tokens},
        })
    }
}

fn output_text(text: &str) -> Value {
    json!({"type": "output_text", "text": text, "annotations": []})
}
