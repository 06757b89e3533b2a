//! What callers ask, and how an answer is read.

use backstop_test::post_json;
use bytes::Bytes;
use http::Request;
use http_body_util::Full;
use serde_json::{Value, json};

pub(crate) type Call = Request<Full<Bytes>>;

#[derive(Clone, Copy)]
pub(crate) struct Question {
    pub(crate) id: usize,
    pub(crate) streamed: bool,
    /// It deserves a 400.
    pub(crate) mistaken: bool,
}

impl Question {
    pub(crate) fn request(&self) -> Call {
        let body = json!({
            "model": "chat",
            "messages": [{"role": "user", "content": self.id.to_string()}],
            "stream": self.streamed,
            "temperature": if self.mistaken { -1 } else { 1 },
        });
        post_json("/v1/chat/completions", body)
    }

    pub(crate) fn read(body: &Value) -> Option<Self> {
        Some(Self {
            id: body["messages"][0]["content"].as_str()?.parse().ok()?,
            streamed: body["stream"] == true,
            mistaken: body["temperature"] == -1,
        })
    }

    pub(crate) fn answer(&self) -> String {
        format!("This is the answer to {}.", self.id)
    }
}

/// What the body of a 200 amounts to.
pub(crate) enum Reading {
    /// A finished answer with this text.
    Text(String),
    /// A stream with an error event, which an SDK raises.
    ErrorEvent,
    Malformed,
}

impl Reading {
    pub(crate) fn of(body: &[u8]) -> Self {
        if let Ok(whole) = serde_json::from_slice::<Value>(body) {
            let text = whole["choices"][0]["message"]["content"].as_str();
            return text.map_or(Self::Malformed, |text| Self::Text(text.into()));
        }
        let mut text = String::new();
        for data in
            body.split(|byte| *byte == b'\n').filter_map(|line| line.strip_prefix(b"data: "))
        {
            match serde_json::from_slice::<Value>(data) {
                Ok(event) if event["error"].is_object() => return Self::ErrorEvent,
                Ok(event) => text.extend(event["choices"][0]["delta"]["content"].as_str()),
                Err(_) if data == b"[DONE]" => return Self::Text(text),
                Err(_) => break,
            }
        }
        Self::Malformed
    }
}
