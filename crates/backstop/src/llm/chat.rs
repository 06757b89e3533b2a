//! The question in a chat.

use backstop_core::{Affinity, Deadline, Route};
use backstop_llm::{Tier, TokenLimit};
use bytes::Bytes;
use http::{Extensions, HeaderValue, Method, Request, Uri, header};
use http_body_util::Full;
use serde_json::{Map, Value, json};

use super::Answer;

/// One turn of a chat. For any other shape, make one [`From`] its JSON.
#[derive(Clone, Debug, PartialEq)]
pub struct Message(Value);

impl Message {
    /// Instructions for the model.
    pub fn system(content: impl Into<Value>) -> Self {
        Self::new("system", content.into())
    }

    /// The user's turn: text, or an array of parts.
    pub fn user(content: impl Into<Value>) -> Self {
        Self::new("user", content.into())
    }

    /// An earlier turn of the model's. One with tool calls is made [`From`] its [`Answer`].
    pub fn assistant(content: impl Into<Value>) -> Self {
        Self::new("assistant", content.into())
    }

    /// The result of the tool call with this id.
    pub fn tool(call_id: impl Into<String>, content: impl Into<String>) -> Self {
        let mut message = Self::new("tool", content.into().into());
        message.0["tool_call_id"] = call_id.into().into();
        message
    }

    fn new(role: &str, content: Value) -> Self {
        Self([("role", role.into()), ("content", content)].into_iter().collect())
    }
}

impl From<Value> for Message {
    fn from(json: Value) -> Self {
        Self(json)
    }
}

impl From<&Answer> for Message {
    fn from(answer: &Answer) -> Self {
        let mut message = Self::assistant(&*answer.text);
        if !answer.tool_calls.is_empty() {
            let calls = answer.tool_calls.iter().map(|call| {
                let function = json!({"name": call.name, "arguments": call.arguments});
                let mut json = json!({"id": call.id, "type": "function", "function": function});
                if !call.extra_content.is_null() {
                    json["extra_content"] = call.extra_content.clone();
                }
                json
            });
            message.0["tool_calls"] = calls.collect();
            if answer.has_reasoning_content {
                message.0["reasoning_content"] = answer.reasoning.as_str().into();
            }
        }
        message
    }
}

/// Messages, and how to answer them. An array or `Vec` of [`Message`]s converts into one.
///
/// ```
/// use backstop::llm::{Chat, Message};
///
/// let chat = Chat::new([Message::user("Hello")]).max_tokens(100).extra("seed", 7);
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Chat {
    fields: Map<String, Value>,
    extensions: Extensions,
}

impl Chat {
    /// A chat with these messages.
    pub fn new(messages: impl IntoIterator<Item = Message>) -> Self {
        let messages: Value = messages.into_iter().map(|message| message.0).collect();
        Self { fields: Map::new(), extensions: Extensions::new() }.extra("messages", messages)
    }

    /// The model, for the endpoints that set none.
    pub fn model(self, model: impl Into<String>) -> Self {
        self.extra("model", model.into())
    }

    /// The limit on output, written in whichever field each endpoint reads.
    pub fn max_tokens(self, limit: u64) -> Self {
        self.with(TokenLimit(limit))
    }

    /// The sampling temperature.
    pub fn temperature(self, temperature: f64) -> Self {
        self.extra("temperature", temperature)
    }

    /// The share of probability to sample from.
    pub fn top_p(self, share: f64) -> Self {
        self.extra("top_p", share)
    }

    /// Texts at which the answer ends.
    pub fn stop(self, sequences: impl IntoIterator<Item: Into<String>>) -> Self {
        self.extra("stop", sequences.into_iter().map(Into::into).collect::<Vec<String>>())
    }

    /// Offers a function, whose `parameters` are a JSON schema.
    pub fn tool(mut self, name: &str, description: &str, parameters: Value) -> Self {
        let function = json!({"name": name, "description": description, "parameters": parameters});
        let tool = json!({"type": "function", "function": function});
        match self.fields.entry("tools").or_insert(Value::Null) {
            Value::Array(tools) => tools.push(tool),
            none => *none = json!([tool]),
        }
        self
    }

    /// Sets any other field of the request. Null leaves the field out.
    pub fn extra(mut self, name: impl Into<String>, value: impl Into<Value>) -> Self {
        self.fields.insert(name.into(), value.into());
        self
    }

    /// Forces a tier, on a client that has tiers.
    pub fn tier(self, tier: Tier) -> Self {
        self.with(tier)
    }

    /// Limits and orders the endpoints that it may go to.
    pub fn route(self, route: Route) -> Self {
        self.with(route)
    }

    /// Keeps it with the other requests that have this key, in place of the one that is found.
    pub fn affinity(self, key: Affinity) -> Self {
        self.with(key)
    }

    /// A deadline of its own, for the first output.
    pub fn deadline(self, deadline: Deadline) -> Self {
        self.with(deadline)
    }

    fn with<T: Clone + Send + Sync + 'static>(mut self, extension: T) -> Self {
        self.extensions.insert(extension);
        self
    }

    pub(super) fn into_request(mut self, is_stream: bool) -> Request<Full<Bytes>> {
        self.fields.insert("stream".into(), is_stream.into());
        if is_stream {
            self.fields.entry("stream_options").or_insert_with(|| json!({"include_usage": true}));
        }
        self.fields.retain(|_, value| !value.is_null());
        let body = serde_json::to_vec(&self.fields).expect("a JSON value can be written");
        let mut request = Request::new(Full::from(body));
        *request.method_mut() = Method::POST;
        *request.uri_mut() = Uri::from_static("/v1/chat/completions");
        request
            .headers_mut()
            .insert(header::CONTENT_TYPE, HeaderValue::from_static("application/json"));
        *request.extensions_mut() = self.extensions;
        request
    }
}

impl<I: IntoIterator<Item = Message>> From<I> for Chat {
    fn from(messages: I) -> Self {
        Self::new(messages)
    }
}
