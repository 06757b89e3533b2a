//! Against two llama.cpp servers with the key `test`: `SMALL_URL` has a context of 512 tokens, and
//! `LARGE_URL` of 4,096. See `docs/providers.md`.

use backstop::{
    Availability, Reason,
    llm::{Chat, Dialect, Probe},
};
use backstop_test::read_body;

use crate::*;

fn server(name: &str) -> Provider {
    let url =
        std::env::var(format!("{}_URL", name.to_uppercase())).expect("the server's URL is set");
    Provider::openai(url).name(name).key("test").model("any").also(Dialect::Anthropic)
}

#[tokio::test]
#[ignore = "needs real servers"]
async fn an_overflow_fails_over_to_the_larger_context_in_every_api() {
    let client = builder([server("small"), server("large")]).build().unwrap();
    for path in [CHAT, "/v1/messages", "/v1/responses"] {
        for stream in [false, true] {
            for (sentences, expected) in [(1, "small"), (140, "large")] {
                let turns = json!([{"role": "user", "content": "The sky is blue. ".repeat(sentences) + "What colour is the sky?"}]);
                let body = match path {
                    "/v1/responses" => {
                        json!({"input": turns, "max_output_tokens": 16, "temperature": 0, "stream": stream})
                    }
                    _ => {
                        json!({"messages": turns, "max_tokens": 16, "temperature": 0, "stream": stream})
                    }
                };
                let response = post(&client, path, body).await.unwrap();
                let seen = (response.status().as_u16(), backstop::served_by(&response));
                println!(
                    "{path} stream={stream} sentences={sentences}: {seen:?} {:?}",
                    response.extensions().get::<backstop::Ledger>().map(ToString::to_string)
                );
                assert_eq!(seen, (200, Some(expected)));
                assert!(read_body(response).await.error.is_none());
            }
        }
    }
    assert!(client.health().iter().all(|endpoint| endpoint.errors == 0));
    let spend = client.spend().total;
    assert_eq!((spend.served.calls, spend.wasted.calls), (12, 6));
    assert!(spend.served.usage.input_tokens > 5 * 700, "{spend:?}");
}

#[tokio::test]
#[ignore = "needs real servers"]
async fn a_wrong_key_is_parked_and_the_chat_is_answered() {
    let client = builder([server("small").key("wrong"), server("large")]).build().unwrap();
    let chat = Chat::new([Message::user("What is the capital of France?")])
        .max_tokens(16)
        .temperature(0.0);
    let whole = client.chat(chat.clone()).await.unwrap();
    let streamed = client.chat_stream(chat).await.unwrap().finish().await.unwrap();
    println!("{:?} {:?} {:?}", whole.text, streamed.text, streamed.usage);
    assert!(
        whole.text.contains("Paris") && streamed.text.contains("Paris") && streamed.usage.is_some()
    );
    assert_eq!((whole.attempts, streamed.attempts), (2, 1));
    assert!(matches!(
        client.handle().gates()[0].availability(),
        Availability::Shut { reason: Reason::Parked, .. }
    ));
}

#[tokio::test]
#[ignore = "needs real servers"]
async fn what_the_server_cannot_do_is_not_held_against_it() {
    let client = builder([server("small")]).build().unwrap();
    let image = json!([{"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}]);
    for (path, body) in [
        ("/v1/embeddings", json!({"input": "x"})),
        ("/v1/files", json!({})),
        (CHAT, json!({"messages": [{"role": "user", "content": image}]})),
        (CHAT, json!({"messages": "none"})),
        (CHAT, json!({"messages": [{"role": "user", "content": 5}]})),
        (
            CHAT,
            json!({"messages": [{"role": "user", "content": "Hi"}], "tools": [{"type": "function"}]}),
        ),
        (CHAT, json!({"messages": [{"role": "user", "content": "Hi"}], "tool_choice": "never"})),
        (CHAT, json!({"messages": [{"role": "user"}]})),
        ("/v1/messages", json!({"max_tokens": 1})),
        (
            "/v1/messages",
            json!({"max_tokens": 1, "messages": [{"role": "user", "content": [{"type": "text", "text": 5}]}]}),
        ),
    ] {
        let response = post(&client, path, &body).await.unwrap();
        let (status, verdict) = (response.status(), backstop::Verdict::of(Ok(&response)));
        println!("{path} {status} {:?} {}", verdict.class(), read_body(response).await.text());
    }
    assert_eq!(client.health()[0].errors, 0);
}

#[tokio::test]
#[ignore = "needs real servers"]
async fn both_probes_pass() {
    let mut config = backstop::llm::ClientConfig::default();
    config.health.probe_interval = std::time::Duration::from_millis(100);
    let client = builder([server("small"), server("large").probe(Probe::Completion)])
        .config(config)
        .build()
        .unwrap();
    while client.health().iter().any(|endpoint| endpoint.last_probe.is_none()) {
        tokio::time::sleep(std::time::Duration::from_millis(50)).await;
    }
    assert!(
        client
            .health()
            .iter()
            .all(|endpoint| endpoint.last_probe == Some(backstop::health::ProbeResult::Passed))
    );
}
