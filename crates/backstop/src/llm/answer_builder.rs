//! Puts an answer together from a body, or from the chunks of a stream.

use std::{borrow::Cow, collections::HashMap, slice};

use backstop_llm::Usage;
use serde_json::Value;

use super::{Answer, ToolCall};

#[derive(Debug, Default)]
pub(super) struct AnswerBuilder {
    pub(super) answer: Answer,
    /// The index of the choice that is being followed.
    choice: Option<u64>,
    /// Where in `tool_calls` each of the provider's indexes is.
    calls: HashMap<Option<u64>, usize>,
    pub(super) size: usize,
}

impl AnswerBuilder {
    pub(super) fn new(answer: Answer) -> Self {
        Self { answer, ..Self::default() }
    }

    /// Adds a body's `message` or a chunk's `delta`, and returns its text.
    pub(super) fn add(&mut self, raw: &Value, part: &str) -> String {
        let answer = &mut self.answer;
        if answer.model.is_empty() {
            answer.model = text(&raw["model"]).to_owned();
        }
        if let Some(usage) =
            [&raw["usage"], &raw["x_groq"]["usage"]].into_iter().find(|usage| usage.is_object())
        {
            answer.usage = Usage::parse(usage.to_string().as_bytes());
        }
        let index = |choice: &Value| choice["index"].as_u64().unwrap_or_default();
        let choices = items(&raw["choices"]);
        self.choice = self.choice.or_else(|| choices.iter().map(index).min());
        let Some(choice) = choices.iter().find(|choice| Some(index(choice)) == self.choice) else {
            return String::new();
        };
        if let Some(reason) = choice["finish_reason"].as_str().filter(|reason| !reason.is_empty()) {
            answer.finish_reason = Some(reason.to_owned());
        }
        let message = &choice[part];
        let parts = items(&message["content"]).iter().map(|part| text(&part["text"]));
        let added: String = parts.chain([text(&message["content"])]).collect();
        let reasoning =
            message["reasoning_content"].as_str().unwrap_or(text(&message["reasoning"]));
        let refusal = text(&message["refusal"]);
        answer.text += &added;
        answer.reasoning += reasoning;
        answer.has_reasoning_content |= message["reasoning_content"].is_string();
        answer.refusal += refusal;
        self.size += added.len() + reasoning.len() + refusal.len();
        items(&message["tool_calls"])
            .iter()
            .for_each(|call| self.add_call(call, part == "message"));
        added
    }

    fn add_call(&mut self, piece: &Value, is_whole: bool) {
        let (calls, index) = (&mut self.answer.tool_calls, piece["index"].as_u64());
        let [id, name] = [&piece["id"], &piece["function"]["name"]].map(text);
        let arguments = match &piece["function"]["arguments"] {
            parsed @ (Value::Object(_) | Value::Array(_)) => Cow::Owned(parsed.to_string()),
            written => text(written).into(),
        };
        // Some providers give every call the same index, or none.
        let known = self
            .calls
            .get(&index)
            .copied()
            .filter(|&at| !is_whole && (id.is_empty() || calls[at].id == id));
        let at = known.unwrap_or_else(|| {
            calls.push(ToolCall { id: id.to_owned(), ..ToolCall::default() });
            self.size += size_of::<ToolCall>() + id.len();
            calls.len() - 1
        });
        self.calls.insert(index, at);
        if calls[at].name != name {
            calls[at].name += name;
        }
        calls[at].arguments += &arguments;
        if let Some(extra) = piece.get("extra_content").filter(|extra| !extra.is_null()) {
            calls[at].extra_content = extra.clone();
            self.size += extra.to_string().len();
        }
        self.size += name.len() + arguments.len();
    }
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// An object stands for a list of itself.
fn items(value: &Value) -> &[Value] {
    match value {
        Value::Array(items) => items,
        Value::Object(_) => slice::from_ref(value),
        _ => &[],
    }
}
