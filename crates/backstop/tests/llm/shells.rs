//! Answers whose form says one thing, and whose substance another.

use std::time::Duration;

use backstop::Class::*;

use crate::{wire::judge, *};

fn whole(message: Value) -> Value {
    json!({"choices": [{"message": message, "finish_reason": "stop"}]})
}

#[tokio::test(start_paused = true)]
async fn a_blank_error_is_none_and_a_blank_part_is_no_output() {
    let mut answer = whole(json!({"content": "Hi"}));
    for (error, expected) in [
        (json!({"message": "", "type": "", "param": null, "code": 0}), Success),
        (json!({"message": "", "metadata": {"raw": "down"}}), Transient),
    ] {
        answer["error"] = error;
        assert_eq!(class(CHAT, json!({}), reply(200, answer.clone())).await, expected);
    }
    for shell in [
        json!({"tool_calls": [{"id": "", "type": "function", "function": {"name": "", "arguments": ""}}]}),
        json!({"reasoning_details": [{"type": "reasoning.text", "text": "", "format": "unknown"}]}),
    ] {
        assert_eq!(class(CHAT, json!({}), reply(200, whole(shell))).await, Invalid);
    }
}

#[tokio::test(start_paused = true)]
async fn an_empty_message_needs_a_reason_that_is_no_failure() {
    for (reason, expected) in
        [(None, Invalid), (Some("end_turn"), Success), (Some("error"), Transient)]
    {
        let message = reply(200, json!({"type": "message", "content": [], "stop_reason": reason}));
        assert_eq!(class("/v1/messages", json!({}), message).await, expected);
        let stream = events([
            json!({"type": "message_start", "message": {}}),
            json!({"type": "message_delta", "delta": {"stop_reason": reason}}),
            json!({"type": "message_stop"}),
        ]);
        assert_eq!(class("/v1/messages", json!({"stream": true}), stream).await, expected);
    }
}

#[tokio::test(start_paused = true)]
async fn each_input_needs_its_vector() {
    for (input, vector, expected) in [
        (json!(["a"]), json!([0.5]), Success),
        (json!([1, 2, 3]), json!([0.5]), Success),
        (json!(["a", "b"]), json!([0.5]), Invalid),
        (json!([[1], [2]]), json!([0.5]), Invalid),
        (json!("a"), json!([[]]), Invalid),
    ] {
        let answer = reply(200, json!({"model": "m", "data": [{"embedding": vector}]}));
        let request = json!({"model": "m", "input": input});
        assert_eq!(class("/v1/embeddings", request, answer).await, expected, "{input}");
    }
}

#[tokio::test(start_paused = true)]
async fn geminis_finish_reason_may_be_a_number_or_unspecified() {
    for (text, reason, expected) in [
        ("Hi", json!(1), Success),
        ("", json!(1), Invalid),
        ("", json!(3), Success),
        ("Hi", json!(0), BrokenStream),
        ("Hi", json!("FINISH_REASON_UNSPECIFIED"), BrokenStream),
    ] {
        let candidate = json!({"content": {"parts": [{"text": text}]}, "finishReason": reason});
        let stream = events([json!({"candidates": [candidate]})]);
        let path = "/v1beta/models/m:streamGenerateContent?alt=sse";
        assert_eq!(class(path, json!({}), stream).await, expected, "{text} {reason}");
    }
}

#[tokio::test(start_paused = true)]
async fn json_that_is_labelled_as_a_stream_is_judged_as_json() {
    for (body, expected) in
        [(whole(json!({"content": "Hi"})), Success), (json!({"error": {"code": 400}}), CallerError)]
    {
        let answer = Reply::body(200, body.to_string()).header("content-type", "text/event-stream");
        assert_eq!(class(CHAT, json!({}), answer.chunks_of(1)).await, expected);
    }
}

#[tokio::test(start_paused = true)]
async fn a_wait_counts_on_any_failed_200_and_in_the_words_of_a_429_alone() {
    let wait = async |reply| {
        judge(CHAT, json!({}), reply).await.0.wait().map(|wait: Duration| wait.as_secs())
    };
    assert_eq!(wait(complaint(200, "503", "Busy.").header("retry-after", 20)).await, Some(20));
    assert_eq!(wait(complaint(429, "", "Try again in 20s.")).await, Some(20));
    assert_eq!(
        wait(complaint(429, "", "Try again in 20s.").header("retry-after", 3)).await,
        Some(3)
    );
    assert_eq!(wait(complaint(400, "", "Try again in 20s.")).await, None);
}
