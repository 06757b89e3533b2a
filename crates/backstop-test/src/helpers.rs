use std::pin::pin;

use bytes::{BufMut, Bytes, BytesMut};
use http::{Request, header::CONTENT_TYPE};
use http_body::Body;
use http_body_util::{BodyExt, Full};
use serde_json::{Value, json};

/// A `POST` of this JSON.
///
/// # Panics
///
/// If `uri` is invalid.
#[track_caller]
pub fn post_json(uri: &str, json: impl ToString) -> Request<Full<Bytes>> {
    Request::post(uri)
        .header(CONTENT_TYPE, "application/json")
        .body(json.to_string().into())
        .expect("the request's URI should be valid")
}

/// A chat request for `test-model` to `{origin}/v1/chat/completions`. The origin may be empty.
///
/// # Panics
///
/// If that is not a valid URI.
#[track_caller]
pub fn chat_request(origin: &str) -> Request<Full<Bytes>> {
    chat(origin, false)
}

/// Like [`chat_request`], but asks for a stream.
#[track_caller]
pub fn stream_request(origin: &str) -> Request<Full<Bytes>> {
    chat(origin, true)
}

#[track_caller]
fn chat(origin: &str, stream: bool) -> Request<Full<Bytes>> {
    let messages = json!([{"role": "user", "content": "Hello"}]);
    post_json(
        &format!("{}/v1/chat/completions", origin.trim_end_matches('/')),
        json!({"model": "test-model", "messages": messages, "stream": stream}),
    )
}

/// What [`read_body`] read.
#[derive(Debug)]
#[non_exhaustive]
pub struct Received<E> {
    /// Everything that arrived before the end or the error.
    pub bytes: Bytes,
    /// The error that ended the body, if one did.
    pub error: Option<E>,
}

impl<E> Received<E> {
    /// The bytes as text, with invalid UTF-8 replaced.
    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.bytes).into_owned()
    }

    /// The bytes as JSON, or `Value::Null` if they are not JSON.
    pub fn json(&self) -> Value {
        serde_json::from_slice(&self.bytes).unwrap_or_default()
    }
}

/// Reads a body, or a response, to its end or its first error.
pub async fn read_body<B: Body>(body: B) -> Received<B::Error> {
    let mut body = pin!(body);
    let mut bytes = BytesMut::new();
    let error = loop {
        match body.frame().await {
            Some(Ok(frame)) => frame.into_data().into_iter().for_each(|data| bytes.put(data)),
            Some(Err(error)) => break Some(error),
            None => break None,
        }
    };
    Received { bytes: bytes.freeze(), error }
}
