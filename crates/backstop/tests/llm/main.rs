//! The LLM client, through its public API.

mod addressing;
mod affinity;
mod blame;
mod chat;
mod effects;
mod endings;
mod errors;
mod incidents;
mod limits;
mod pools;
mod probes;
mod real;
mod requests;
mod routing;
mod settings;
mod shells;
mod sockets;
mod spend;
mod state;
mod thinking;
mod tiers;
mod verdicts;
mod wire;

use backstop::{
    Body, Class, Error,
    health::Status,
    llm::{Client, ClientBuilder, Dialect, Message, Probe, Provider},
};
use backstop_test::{Fake, Hosts, Reply, post_json};
use http::Response;
use serde_json::{Value, json};

const CHAT: &str = "/v1/chat/completions";
const MESSAGES: &str = "/v1/messages";
const RESPONSES: &str = "/v1/responses";

/// The fakes `a`, `b` and `c`.
fn fakes() -> [Fake; 3] {
    ["a", "b", "c"].map(Fake::new)
}

/// An endpoint with a key, and no model of its own.
fn open(name: &str) -> Provider {
    Provider::openai(format!("http://{name}/v1")).key(format!("key-{name}"))
}

fn provider(name: &str) -> Provider {
    open(name).model(format!("model-{name}"))
}

fn builder(providers: impl IntoIterator<Item = Provider>) -> ClientBuilder {
    providers.into_iter().fold(Client::builder(), ClientBuilder::endpoint)
}

fn over<'a>(builder: ClientBuilder, fakes: impl IntoIterator<Item = &'a Fake>) -> Client {
    builder.build_with(Hosts::new(fakes)).unwrap()
}

/// A client that prefers `a` to `b`.
fn pair() -> (Client, Fake, Fake) {
    let [a, b, _] = fakes();
    (over(builder([provider("a"), provider("b")]), [&a, &b]), a, b)
}

/// The same, where both speak every dialect and neither is probed.
fn polyglots() -> (Client, Fake, Fake) {
    let dialects = [Dialect::Anthropic, Dialect::Gemini, Dialect::Bedrock, Dialect::Ollama];
    let endpoint =
        |name| dialects.into_iter().fold(provider(name).probe(Probe::Off), Provider::also);
    let [a, b, _] = fakes();
    (over(builder(["a", "b"].map(endpoint)), [&a, &b]), a, b)
}

/// The class of the verdict on `reply`, once its body has been read.
async fn class(path: &str, request: Value, reply: Reply) -> Class {
    wire::judge(path, request, reply).await.0.class()
}

fn assert_untouched(client: &Client) {
    for health in client.health() {
        assert_eq!((health.status, health.errors), (Status::Healthy, 0), "{health:?}");
    }
}

fn hello() -> [Message; 1] {
    [Message::user("Hello")]
}

fn asking(text: &str) -> Value {
    json!({"model": "asked", "messages": [{"role": "user", "content": text}]})
}

async fn post(client: &Client, path: &str, body: impl ToString) -> Result<Response<Body>, Error> {
    client.send(post_json(path, body)).await
}

async fn who_serves(client: &Client, path: &str, body: impl ToString) -> String {
    backstop::served_by(&post(client, path, body).await.unwrap()).unwrap().to_owned()
}

fn reply(status: u16, body: Value) -> Reply {
    Reply::body(status, body.to_string()).header("content-type", "application/json")
}

fn complaint(status: u16, code: &str, message: &str) -> Reply {
    reply(status, json!({"error": {"code": code, "message": message}}))
}

/// A stream of these events' data. A string stands as it is.
fn events(data: impl IntoIterator<Item = Value>) -> Reply {
    let text = |data: Value| data.as_str().map_or_else(|| data.to_string(), str::to_owned);
    let body: String = data.into_iter().map(|data| format!("data: {}\n\n", text(data))).collect();
    Reply::body(200, body).header("content-type", "text/event-stream")
}

fn chunk(index: u32, delta: Value, finish: Option<&str>) -> Value {
    json!({"choices": [{"index": index, "delta": delta, "finish_reason": finish}]})
}
