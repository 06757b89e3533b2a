//! Synthetic responses of many providers, whose expected verdicts are model-labelled.

use std::time::Duration;

use backstop::{
    Class, Verdict,
    llm::{Dialect, Probe},
};
use backstop_test::{Fake, Reply, read_body};
use serde_json::{Value, json};

use crate::{builder, over, post, provider};

/// The verdict on `reply` from a keyed endpoint, and the bytes that the caller got.
pub(crate) async fn judge(path: &str, request: Value, reply: Reply) -> (Verdict, Vec<u8>) {
    let dialects = [Dialect::Anthropic, Dialect::Gemini, Dialect::Bedrock, Dialect::Ollama];
    let endpoint =
        dialects.into_iter().fold(provider("a").probe(Probe::Off), |all, one| all.also(one));
    let client = over(builder([endpoint]).attempts(1), [&Fake::new("a").always(reply)]);
    match post(&client, path, request).await {
        Err(error) => (error.verdict(), Vec::new()),
        Ok(response) => {
            let verdict = Verdict::of(Ok(&response));
            let body = read_body(response).await;
            (body.error.map_or(verdict, |error| error.verdict()), body.bytes.into())
        }
    }
}

async fn check(case: &Value, cut: impl FnOnce(Reply) -> Reply) {
    let body = case["body"].as_str().unwrap().to_owned();
    let headers = case["headers"].as_object().unwrap();
    let reply = Reply::body(case["status"].as_u64().unwrap() as u16, body.clone());
    let reply = headers
        .iter()
        .fold(reply, |reply, (name, value)| reply.header(name, value.as_str().unwrap()));
    let content_type = case["headers"]["content-type"].as_str().unwrap_or_default();
    let request =
        json!({"stream": content_type.contains("event-stream") || content_type.contains("ndjson")});
    let (verdict, received) = judge(case["path"].as_str().unwrap(), request, cut(reply)).await;

    let expected = case["expect"]["verdict"].as_str().unwrap().trim_start_matches("endpoint_");
    let wait = case["expect"]["wait_ms"].as_u64().map(Duration::from_millis);
    assert_eq!((verdict.class().as_str(), verdict.wait()), (expected, wait), "{}", case["name"]);
    if verdict.class() == Class::Success || case["status"] != 200 {
        assert_eq!(received, body.as_bytes(), "{}", case["name"]);
    }
}

fn cases() -> Vec<Value> {
    include_str!("cases.jsonl").lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

#[tokio::test(start_paused = true)]
async fn every_case_gets_its_verdict_and_wait_whole_or_a_byte_at_a_time() {
    for case in cases() {
        check(&case, |reply| reply).await;
        check(&case, |reply| reply.chunks_of(1)).await;
    }
}

#[tokio::test(start_paused = true)]
async fn every_case_gets_its_verdict_and_wait_wherever_it_is_split() {
    for case in cases() {
        for offset in 1..case["body"].as_str().unwrap().len() {
            check(&case, |reply| reply.split_at(offset)).await;
        }
    }
}
