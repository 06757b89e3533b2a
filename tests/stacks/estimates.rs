//! An estimate of what a request will use may delay it, but never refuses it.

use backstop::llm::{Client, Probe, Provider};
use backstop_test::{Fake, Reply, post_json};
use futures_util::future::join_all;
use serde_json::json;
use tokio::time::Instant;

use crate::support::{secs, served};

#[tokio::test(start_paused = true)]
async fn a_request_that_is_turned_down_uses_none_of_the_token_limit() {
    let fake = Fake::new("a").script(|call| match call.json()["max_tokens"] == 1_000_000 {
        true => Reply::status(400),
        false => Reply::ok()
            .header("x-ratelimit-limit-tokens", 30_000)
            .header("x-ratelimit-remaining-tokens", 12_000)
            .header("x-ratelimit-reset-tokens", "36s"),
    });
    let provider = Provider::openai("http://a/v1").probe(Probe::Off);
    let client = Client::builder().endpoint(provider).build_with(fake).unwrap();
    let send = |max_tokens: u32| {
        client.send(post_json(
            "/v1/chat/completions",
            json!({ "model": "m", "max_tokens": max_tokens }),
        ))
    };
    served(send(10)).await;
    for _ in 0..2 {
        assert_eq!(send(1_000_000).await.unwrap().status(), 400);
    }
    let start = Instant::now();
    join_all((0..46).map(|_| served(send(10)))).await;
    assert_eq!(start.elapsed(), secs(0.0));
}

#[tokio::test(start_paused = true)]
async fn large_prompts_that_are_cached_are_all_served_at_once() {
    let reply = Reply::ok()
        .header("anthropic-ratelimit-input-tokens-limit", 100_000)
        .header("anthropic-ratelimit-input-tokens-remaining", 91_000)
        .header("anthropic-ratelimit-input-tokens-reset", "2026-01-01T00:00:05Z")
        .header("date", "Thu, 01 Jan 2026 00:00:00 GMT");
    let fake = Fake::new("a").always(reply.delay(secs(2.0)));
    let provider = Provider::anthropic("http://a/v1").probe(Probe::Off);
    let client = Client::builder().endpoint(provider).build_with(fake).unwrap();
    let message = json!({ "role": "user", "content": "word ".repeat(20_000) });
    let body = json!({ "model": "m", "max_tokens": 100, "messages": [message] });
    let send = || served(client.send(post_json("/v1/messages", &body)));
    send().await;
    let start = Instant::now();
    join_all((0..20).map(|_| send())).await;
    assert_eq!(start.elapsed(), secs(2.0));
}
