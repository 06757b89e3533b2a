//! What callers are told of a provider's errors.

use std::io::Write;

use backstop_test::{Reply, post_json};
use flate2::{Compression, write::GzEncoder};
use serde_json::{Value, json};

use crate::rig::{Rig, send, with};

const FAST: &str = "retry.backoff = '1ms'";

fn json_reply(status: u16, body: Value) -> Reply {
    Reply::body(status, body.to_string()).header("content-type", "application/json")
}

fn after_text(api: &str, error: &Value) -> Reply {
    let text = match api {
        "messages" => json!({"type": "content_block_delta", "delta": {"text": "Hi"}}),
        "responses" => json!({"type": "response.output_text.delta", "delta": "Hi"}),
        _ => json!({"choices": [{"delta": {"content": "Hi"}}]}),
    };
    Reply::body(200, format!("data: {text}\n\ndata: {error}\n\n"))
        .header("content-type", "text/event-stream")
}

/// The `error` of the last event of a stream that ends in the provider's `event`.
async fn relayed_error(api: &str, event: Value) -> Value {
    let rig = Rig::new("").await;
    rig.a.always(after_text(api, &event));
    let text = send(rig.request(&format!("/v1/{api}"), true)).await.text;
    serde_json::from_str::<Value>(text.rsplit_once("data: ").unwrap().1).unwrap()["error"].take()
}

#[tokio::test]
async fn an_error_in_mid_stream_keeps_its_fields() {
    let groq = json!({"type": "invalid_request_error", "code": "tool_use_failed", "message": "No.", "failed_generation": "{", "param": "tools"});
    assert_eq!(relayed_error("chat/completions", json!({"error": groq})).await, groq);

    let overloaded = json!({"type": "overloaded_error", "message": "Overloaded"});
    assert_eq!(
        relayed_error("messages", json!({"type": "error", "error": overloaded})).await,
        overloaded
    );

    let policy = json!({"code": "cyber_policy", "message": "No."});
    let failed = json!({"type": "response.failed", "response": {"error": policy}});
    let flat = json!({"type": "error", "code": "cyber_policy", "message": "No."});
    for event in [failed, flat] {
        let error = relayed_error("responses", event).await;
        assert_eq!([&error["code"], &error["message"]], [&policy["code"], &policy["message"]]);
    }
}

#[tokio::test]
async fn an_error_in_mid_stream_is_censored_as_others_are() {
    let account = "org-abcdefghijklmnopqrstuvwx";
    for (error, code, hidden) in [
        (
            json!({"code": "oops", "message": "No.", "failed_generation": "secret-a_KEY"}),
            "upstream_unusable",
            "secret",
        ),
        (json!({"code": "secret-a_KEY", "message": "No."}), "upstream_unusable", "secret"),
        (json!({"code": "oops", "message": "No.", "owner": account}), "oops", account),
        (
            json!({"code": "insufficient_quota", "message": "Acme owes us."}),
            "upstream_unusable",
            "Acme",
        ),
        (
            json!({"code": "rate_limit_exceeded", "message": "Acme is too fast."}),
            "rate_limit_exceeded",
            "Acme",
        ),
    ] {
        let told = relayed_error("chat/completions", json!({"error": error})).await;
        assert!(told["code"] == code && !told.to_string().contains(hidden), "{told}");
    }
}

#[tokio::test]
async fn a_compressed_error_is_judged_and_keeps_the_key_to_itself() {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder
        .write_all(br#"{"error": {"message": "secret-a_KEY and secret-b_KEY failed"}}"#)
        .unwrap();
    let error = encoder.finish().unwrap();
    for (status, path) in
        [(200, "/v1/chat/completions"), (500, "/v1/chat/completions"), (200, "/v1/models")]
    {
        let rig = Rig::new(FAST).await;
        let reply = Reply::body(status, error.clone()).header("content-type", "application/json");
        rig.both(reply.header("content-encoding", "gzip"));
        let answer =
            send(if path == "/v1/models" { rig.get(path) } else { rig.request(path, false) }).await;
        assert_eq!(
            (answer.status, &answer.json["error"]["code"]),
            (502, &json!("upstream_unusable"))
        );
    }
}

#[tokio::test]
async fn an_sdk_is_told_not_to_retry_only_if_the_gateway_has_or_the_provider_says_so() {
    let overloaded = || Reply::status(529);
    for (tool, reply, attempts, should_retry) in [
        ("code_execution_20260120", overloaded(), "1", None),
        (
            "code_execution_20260120",
            overloaded().header("x-should-retry", "false"),
            "1",
            Some("false"),
        ),
        ("custom", overloaded(), "4", Some("false")),
    ] {
        let rig = Rig::new(FAST).await;
        rig.both(reply);
        let answer = send(post_json(
            &format!("{}/v1/messages", rig.url),
            json!({"tools": [{"type": tool}]}),
        ))
        .await;
        assert_eq!(
            ["backstop-attempts", "x-should-retry"].map(|name| answer.header(name)),
            [Some(attempts), should_retry]
        );
        assert_eq!(answer.headers.get_all("backstop-endpoint").iter().count(), 1);
    }
}

#[tokio::test]
async fn one_customers_spend_limit_reaches_that_customer_alone() {
    let rig = Rig::new("").await;
    let error =
        json!({"error": {"details": {"error_code": "linked_organization_spend_limit_reached"}}});
    rig.a.sequence([json_reply(402, error.clone())], Reply::ok());
    let answer =
        send(with(rig.request("/v1/messages", false), "anthropic-user-profile-id", "uprof_1"))
            .await;
    assert_eq!((answer.status, answer.json), (402, error));
    assert_eq!(rig.a.last_call().unwrap().header("anthropic-user-profile-id"), Some("uprof_1"));
    assert_eq!(rig.chat().await.header("backstop-endpoint"), Some("a"));
}

#[tokio::test]
async fn the_settings_can_teach_it_an_error() {
    let rig = Rig::new("[[error_rules]]\nphrase = 'no room'\ncause = 'too_large'").await;
    rig.a.always(Reply::status(400).text("There is no room."));
    assert_eq!(rig.chat().await.header("backstop-endpoint"), Some("b"));
}

#[tokio::test]
async fn a_reload_hands_out_no_new_allowance() {
    let settings =
        "pace.requests_per_minute = 1\nfailover.max_wait = '1ms'\nretry.max_wait = '1ms'";
    let rig = Rig::new(settings).await;
    for expected in [200, 200, 429] {
        assert_eq!(rig.chat().await.status, expected);
        rig.reload(settings);
    }
}
