use std::time::Duration;

use backstop_test::{End, Reply};

use crate::rig::{Rig, send};

const CHAT: &str = "/v1/chat/completions";
const HEARTBEAT: &str = "heartbeat = '50ms'\n";
const SILENCE: Duration = Duration::from_millis(400);

fn last_event(text: &str) -> serde_json::Value {
    serde_json::from_str(text.rsplit_once("data: ").unwrap().1).unwrap()
}

#[tokio::test]
async fn a_stream_that_breaks_ends_with_an_error_event() {
    let faults = [
        Reply::stream_cut(2, End::Clean),
        Reply::stream_cut(2, End::Abrupt),
        Reply::stream_error(2),
        Reply::stream_stall(2, Duration::from_millis(20)),
    ];
    for path in [CHAT, "/v1/responses", "/v1/messages"] {
        let rig = Rig::new("idle_timeout = '300ms'").await;
        for fault in &faults {
            rig.a.always(fault.clone());
            let answer = send(rig.request(path, true)).await;
            assert_eq!((answer.status, rig.b.count()), (200, 0));
            assert!(answer.text.contains("Hello") && !answer.text.contains("[DONE]"));
            assert!(last_event(&answer.text)["error"]["message"].is_string(), "{answer:?}");
        }
    }
}

#[tokio::test]
async fn a_complaint_about_our_key_inside_a_stream_is_not_quoted() {
    let output = r#"data: {"choices":[{"index":0,"delta":{"content":"Hi"}}]}"#;
    let complaint = r#"data: {"error":{"code":"invalid_api_key","message":"bad key sk-ours"}}"#;
    for body in [format!("{output}\n\n{complaint}\n\n"), format!("{complaint}\n\n")] {
        let rig = Rig::new("retry.attempts = 2").await;
        rig.both(Reply::body(200, body).header("content-type", "text/event-stream"));
        let answer = send(rig.request(CHAT, true)).await;
        assert!(
            answer.text.contains("\"error\"") && !answer.text.contains("sk-ours"),
            "{answer:?}"
        );
    }
}

#[tokio::test]
async fn heartbeats_fill_a_silence_while_failover_still_works() {
    let rig = Rig::new(HEARTBEAT).await;
    rig.a.always(Reply::status(503).delay(SILENCE));
    rig.b.always(Reply::ok().text("one two").gap(SILENCE / 2));
    let answer = send(rig.request(CHAT, true)).await;
    assert!(answer.header("content-type").unwrap().starts_with("text/event-stream"));
    let (before, after) = answer.text.split_once(": backstop-endpoint: b\n\n").unwrap();
    assert!(before.starts_with(": keep-alive\n\n") && after.contains("\n\n: keep-alive\n\n"));
    assert!(after.contains("data: [DONE]\n\n"));
}

#[tokio::test]
async fn a_failure_after_a_heartbeat_is_an_error_event() {
    let cases = [
        (Reply::status(400).text("no such role"), "no such role"),
        (Reply::bad_key().text("sk-ours"), "the provider turned the call away"),
    ];
    for (reply, message) in cases {
        let rig = Rig::new(HEARTBEAT).await;
        rig.both(reply.delay(SILENCE));
        let answer = send(rig.request("/v1/messages", true)).await;
        assert_eq!(answer.status, 200);
        assert_eq!(last_event(&answer.text)["error"]["message"], message);
    }
}

#[tokio::test]
async fn heartbeats_leave_prompt_failures_and_whole_answers_their_status() {
    for (settings, delay, stream) in
        [("heartbeat = '1m'", Duration::ZERO, true), (HEARTBEAT, SILENCE, false)]
    {
        let rig = Rig::new(settings).await;
        rig.a.always(Reply::status(422).delay(delay));
        assert_eq!(send(rig.request(CHAT, stream)).await.status, 422);
    }
}
