//! One caller of the soak, which knows what its own answer must be.

use std::time::Duration;

use backstop_test::post_json;
use bytes::Bytes;
use fastrand::Rng;
use http_body_util::{BodyExt, Full};
use hyper_util::client::legacy::{Client, connect::HttpConnector};
use serde_json::{Value, json};
use tokio::time::{sleep, timeout};

pub(super) type Http = Client<HttpConnector, Full<Bytes>>;

/// Where an API keeps its text, whole and in an event, and how its stream ends.
struct Shape {
    path: &'static str,
    whole: &'static str,
    delta: &'static str,
    last: &'static str,
}

const SHAPES: [Shape; 3] = [
    Shape {
        path: "/v1/chat/completions",
        whole: "/choices/0/message/content",
        delta: "/choices/0/delta/content",
        last: "[DONE]",
    },
    Shape {
        path: "/v1/responses",
        whole: "/output/0/content/0/text",
        delta: "/delta",
        last: "response.completed",
    },
    Shape {
        path: "/v1/messages",
        whole: "/content/0/text",
        delta: "/delta/text",
        last: "message_stop",
    },
];

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Outcome {
    Answered,
    Left,
    ErrorEvent,
    ErrorStatus,
}

/// What `endpoint` says to request `id`: eight words, which for one in 16 make up 256 KiB.
pub(super) fn answer_to(id: u64, endpoint: &str) -> String {
    let padding = "x".repeat(if id.is_multiple_of(16) { 32 << 10 } else { 0 });
    (0..8).map(|word| format!("{endpoint}-{id}-{word}{padding} ")).collect()
}

/// Makes request `id`, and panics if what comes back is wrong.
pub(super) async fn call(http: Http, url: String, id: u64) -> Outcome {
    let mut rng = Rng::with_seed(id);
    let (shape, stream) = (&SHAPES[rng.usize(..SHAPES.len())], rng.bool());
    let pause = Duration::from_millis(if rng.u8(..8) == 0 { rng.u64(..150) } else { 0 });
    let leaves_after = (rng.u8(..8) == 0).then(|| Duration::from_millis(rng.u64(..80)));
    let messages = json!([{"role": "user", "content": "Hello"}]);
    let body = json!({"model": "m", "messages": messages, "user": id, "stream": stream});
    let exchange = async {
        let response = http.request(post_json(&format!("{url}{}", shape.path), body)).await;
        let (head, mut body) = response.unwrap().into_parts();
        let mut bytes = Vec::new();
        while let Some(frame) = body.frame().await {
            bytes.extend_from_slice(frame.unwrap().data_ref().unwrap());
            sleep(pause).await;
        }
        (head, String::from_utf8(bytes).unwrap())
    };
    let Ok((head, text)) = timeout(leaves_after.unwrap_or(Duration::from_secs(60)), exchange).await
    else {
        assert!(leaves_after.is_some(), "request {id} hung");
        return Outcome::Left;
    };
    assert!(!text.contains("key-"), "request {id} was shown a key");
    if !head.status.is_success() {
        assert!(is_error(&text), "request {id}: {} {text}", head.status);
        return Outcome::ErrorStatus;
    }
    let (said, outcome) = match stream {
        true => shape.read_stream(&text),
        false => (text_at(&text, shape.whole), Outcome::Answered),
    };
    // After a heartbeat it is too late for the header.
    let server = head.headers.get("backstop-endpoint").map(|name| name.to_str().unwrap());
    let expected = answer_to(id, server.or(said.get(..1)).unwrap_or_default());
    let is_right =
        if outcome == Outcome::Answered { expected == said } else { expected.starts_with(&said) };
    assert!(is_right, "request {id} got a wrong answer: {text:.2000}");
    outcome
}

impl Shape {
    fn read_stream(&self, text: &str) -> (String, Outcome) {
        let events = Vec::from_iter(text.lines().filter_map(|line| line.strip_prefix("data: ")));
        let said = events.iter().map(|event| text_at(event, self.delta)).collect();
        let (last, others) = events.split_last().expect("a stream had no events");
        assert!(!others.iter().any(|event| is_error(event) || event.contains(self.last)));
        if is_error(last) {
            return (said, Outcome::ErrorEvent);
        }
        assert!(last.contains(self.last), "a stream ended quietly: {text:.2000}");
        (said, Outcome::Answered)
    }
}

fn parse(json: &str) -> Value {
    serde_json::from_str(json).unwrap_or_default()
}

fn is_error(json: &str) -> bool {
    parse(json)["error"]["message"].is_string()
}

fn text_at(json: &str, pointer: &str) -> String {
    parse(json).pointer(pointer).and_then(Value::as_str).unwrap_or_default().to_owned()
}
