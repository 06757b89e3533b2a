use std::time::Duration;

use backstop::Class::{self, *};
use backstop_test::Reply;
use serde_json::{Value, json};

use crate::{CHAT, chunk, complaint, events, reply, wire::judge};

const GEMINI: &str = "/v1beta/models/m:generateContent";

#[track_caller]
fn expect(class: Class, path: &str, request: Value, reply: Reply) -> impl Future<Output = ()> {
    let line = std::panic::Location::caller().line();
    async move { assert_eq!(judge(path, request, reply).await.0.class(), class, "line {line}") }
}

fn completion(message: Value, finish: &str) -> Reply {
    reply(200, json!({"choices": [{"index": 0, "message": message, "finish_reason": finish}]}))
}

fn streamed() -> Value {
    json!({"stream": true})
}

fn text(index: u32, text: &str) -> Value {
    chunk(index, json!({"content": text}), None)
}

fn finish(index: u32, reason: &str) -> Value {
    chunk(index, json!({}), Some(reason))
}

#[tokio::test(start_paused = true)]
async fn an_answer_that_only_looks_empty_is_a_success() {
    for message in [
        json!({"content": null, "refusal": "No."}),
        json!({"content": "", "reasoning": "Hm."}),
        json!({"content": null, "audio": {"id": "a", "data": "AAAA"}}),
        json!({"content": null, "function_call": {"name": "f"}}),
        json!({"content": [{"type": "text", "text": "Hi"}]}),
    ] {
        expect(Success, CHAT, json!({}), completion(message.clone(), "stop")).await;
        expect(Success, CHAT, streamed(), events([chunk(0, message, None), finish(0, "stop")]))
            .await;
    }
    for (path, body) in [
        (GEMINI, json!({"candidates": [{"finishReason": "MAX_TOKENS"}]})),
        (
            GEMINI,
            json!({"candidates": [{"content": {"parts": [{"functionCall": {"name": "f"}}]}, "finishReason": "STOP"}]}),
        ),
        (
            "/model/m/converse",
            json!({"output": {"message": {"content": [{"toolUse": {"name": "f"}}]}}, "stopReason": "tool_use"}),
        ),
        (
            "/model/m/converse",
            json!({"output": {"message": {"content": []}}, "stopReason": "guardrail_intervened"}),
        ),
        (
            "/v1/responses",
            json!({"status": "completed", "error": null, "output": [{"type": "reasoning", "summary": []}]}),
        ),
        ("/v1/responses", json!({"status": "incomplete", "output": []})),
        ("/v1/messages", json!({"content": [], "stop_reason": "refusal"})),
    ] {
        expect(Success, path, json!({}), reply(200, body)).await;
    }
}

#[tokio::test(start_paused = true)]
async fn blank_output_is_invalid_unless_stop_sequences_explain_it() {
    for blank in ["", " \n\t", "\u{a0}"] {
        let whole = completion(json!({"content": blank, "tool_calls": []}), "stop");
        let stream = events([text(0, blank), finish(0, "stop"), json!("[DONE]")]);
        expect(Invalid, CHAT, json!({"stop": []}), whole.clone()).await;
        expect(Invalid, CHAT, json!({"stream": true, "stop": null}), stream.clone()).await;
        expect(Success, CHAT, json!({"stop": "\n"}), whole).await;
        expect(Success, CHAT, json!({"stream": true, "stop": ["\n"]}), stream).await;
    }
    for path in [
        CHAT,
        GEMINI,
        "/v1/responses",
        "/v1/messages",
        "/v1/embeddings",
        "/model/m/converse",
        "/api/chat",
    ] {
        for body in ["", "{}", "null", "[]", r#"{"choices":[{"message":{"content":"cut"#] {
            expect(Invalid, path, json!({"stream": false}), Reply::body(200, body)).await;
        }
    }
    expect(
        Invalid,
        "/v1/embeddings",
        json!({}),
        reply(200, json!({"data": [{"embedding": [1]}, {"embedding": []}]})),
    )
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_stream_is_whole_only_when_each_choice_has_finished() {
    let two = json!({"stream": true, "n": 2});
    let begun = || [text(0, "A"), text(1, "B"), finish(0, "stop")].into_iter();
    expect(Success, CHAT, two.clone(), events(begun().chain([finish(1, "length")]))).await;
    expect(BrokenStream, CHAT, two.clone(), events(begun().chain([json!("[DONE]")]))).await;
    expect(
        BrokenStream,
        CHAT,
        two.clone(),
        events([text(0, "A"), finish(0, "stop"), text(1, "B")]),
    )
    .await;
    // A server may ignore `n`.
    expect(Success, CHAT, two, events([text(0, "A"), finish(0, "stop")])).await;
    expect(BrokenStream, CHAT, streamed(), events([text(0, "A"), json!("[DONE]")])).await;
    expect(Invalid, CHAT, streamed(), events([json!("[DONE]")])).await;
}

#[tokio::test(start_paused = true)]
async fn a_finish_reason_alone_does_not_commit() {
    expect(
        Transient,
        CHAT,
        streamed(),
        events([finish(0, "length"), json!({"error": {"message": "x"}})]),
    )
    .await;
}

#[tokio::test(start_paused = true)]
async fn an_error_is_found_in_any_event_and_never_in_generated_text() {
    for bad in [
        json!({"choices": [{"delta": {"content": "x"}}], "error": {"message": "x"}}),
        json!({"choices": [{"delta": {"content": "x"}, "error": {"code": 502}}]}),
        json!({"choices": [], "x_groq": {"error": "over capacity"}}),
        json!({"object": "error", "message": "x"}),
        chunk(0, json!({"content": "x"}), Some("error")),
        json!(r#"{"choices": [{"delta": {"content": "x"}, "finish_reason" : "error"}]}"#),
        json!(r#"{"choices":[{"delta":{"content":"cut"#),
    ] {
        expect(BrokenStream, CHAT, streamed(), events([text(0, "A"), bad, finish(0, "stop")]))
            .await;
    }
    let quoted = text(0, r#"{"error":{"code":500},"finish_reason":"error"}"#);
    expect(Success, CHAT, streamed(), events([quoted.clone(), quoted, finish(0, "stop")])).await;
    let old = Reply::body(
        200,
        "error: {\"code\":400,\"message\":\"the request exceeds the available context size\"}\n\n",
    );
    expect(Unsuitable, CHAT, streamed(), old).await;
}

#[tokio::test(start_paused = true)]
async fn an_error_gets_one_verdict_with_its_status_or_inside_a_200() {
    for (class, status, code, message) in [
        (Unusable, 429, "project_spend_limit_exceeded", ""),
        (Unusable, 400, "", "You have reached your specified API usage limits."),
        (Unusable, 400, "FAILED_PRECONDITION", "User location is not supported."),
        (Unusable, 400, "", "Model Not Exist"),
        (Unusable, 403, "unsupported_country_region_territory", ""),
        (Unusable, 403, "", "Forbidden"),
        (Unsuitable, 402, "", "This request requires more credits, or fewer max_tokens."),
        (Unsuitable, 413, "rate_limit_exceeded", "Request too large for model"),
        (Unsuitable, 400, "", "input length and max_tokens exceed context limit"),
        (Unsuitable, 400, "unsupported_parameter", ""),
        (Unsuitable, 401, "", "Missing scopes: api.responses.write"),
        (Unsuitable, 500, "server_error", "Failed to parse tools: Missing tool function"),
        (Unsuitable, 501, "", ""),
        (Unsuitable, 498, "", ""),
        (CallerError, 400, "string_above_max_length", "Input is too long."),
        (Throttled, 503, "slow_down", ""),
        (Transient, 424, "", ""),
    ] {
        let error = json!({"error": {"code": status, "type": code, "message": message}});
        for answer in [
            reply(status, error.clone()),
            reply(status, json!([error])),
            reply(200, error.clone()),
            events([error.clone()]),
        ] {
            assert_eq!(judge(CHAT, json!({}), answer).await.0.class(), class, "{error}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_wait_in_a_streams_prose_is_read() {
    for (prose, millis) in [
        ("Please try again in 2s.", 2000),
        ("Try again in 1.5 seconds", 1500),
        ("try again in 20ms. Visit", 20),
    ] {
        let error = json!({"type": "error", "code": "rate_limit_exceeded", "message": prose});
        let (verdict, _) = judge("/v1/responses", streamed(), events([error])).await;
        assert_eq!(
            (verdict.class(), verdict.wait()),
            (Throttled, Some(Duration::from_millis(millis)))
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_body_that_cannot_be_judged_passes_untouched() {
    let bytes = || Reply::body(200, &b"\x1f\x8b\x00"[..]);
    for (path, answer) in [
        ("/v1/files/f/content", bytes().header("content-encoding", "gzip")),
        ("/v1/audio/speech", bytes()),
        ("/v1/threads/t/messages", bytes()),
    ] {
        let (verdict, received) = judge(path, json!({}), answer).await;
        assert_eq!((verdict.class(), &*received), (Success, &b"\x1f\x8b\x00"[..]), "{path}");
    }
}

#[tokio::test(start_paused = true)]
async fn what_is_no_answer_is_no_success() {
    expect(Unusable, CHAT, json!({}), Reply::body(302, "").header("location", "/login")).await;
    expect(Unusable, CHAT, json!({}), complaint(500, "", "").header("x-should-retry", "false"))
        .await;
    expect(Unsuitable, CHAT, streamed(), completion(json!({"content": "Hi"}), "stop")).await;
}

#[tokio::test(start_paused = true)]
async fn a_stream_is_known_by_how_it_begins_whatever_its_label() {
    let (first, last) = (text(0, "A"), finish(0, "stop"));
    let quota = json!({"error": {"code": "insufficient_quota"}});
    for label in ["application/json", "application/x-ndjson", "text/plain"] {
        for (class, body) in [
            (Success, format!("data: {first}\n\ndata: {last}\n\n")),
            (Success, format!("\u{feff}\r\n: hello\n\ndata: {first}\n\ndata: {last}\n\n")),
            (BrokenStream, format!("data: {first}\n\n")),
            (Unusable, format!("\n\n{quota}")),
            (Invalid, "dat".to_owned()),
            (Invalid, String::new()),
        ] {
            let reply = Reply::body(200, body).header("content-type", label);
            expect(class, CHAT, streamed(), reply.clone()).await;
            expect(class, CHAT, streamed(), reply.chunks_of(1)).await;
        }
    }
}

#[tokio::test(start_paused = true)]
async fn an_error_or_a_torn_event_that_looks_like_a_plain_delta_breaks_the_stream() {
    let chat = |more: &str| format!(r#"data: {{"choices":[{{"delta":{{"content":"x"}}}}]{more}}}"#);
    let named = |name: &str, more: &str| {
        format!("event: {name}\ndata: {{\"delta\":{{\"text\":\"x\"}}{more}}}")
    };
    let message = |more: &str| named("content_block_delta", more);
    let response = |more: &str| named("response.output_text.delta", more);
    let (chat_end, message_end, response_end) = (
        format!("data: {}", finish(0, "stop")),
        named("message_stop", ""),
        named("response.completed", r#","response":{}"#),
    );
    for (path, delta, end, error) in [
        (CHAT, &chat as &dyn Fn(&str) -> String, &chat_end, r#","object":"error""#),
        (CHAT, &chat, &chat_end, r#","cut":{"a"#),
        ("/v1/messages", &message, &message_end, r#","cut":["#),
        ("/v1/responses", &response, &response_end, r#","cut":{"#),
        (CHAT, &chat, &chat_end, r#","err\u006fr":{"code":500}"#),
        ("/v1/messages", &message, &message_end, r#","type":"error""#),
        ("/v1/messages", &message, &message_end, r#","error":{"code":500}"#),
        ("/v1/responses", &response, &response_end, r#","type":"error""#),
        ("/v1/responses", &response, &response_end, r#","type":"response\u002efailed""#),
    ] {
        for (class, more) in [(Success, r#","error":null"#), (BrokenStream, error)] {
            let body = format!("{}\n\n{}\n\n{end}\n\n", delta(""), delta(more));
            expect(class, path, streamed(), Reply::body(200, body)).await;
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_filter_is_known_with_a_detail_and_an_empty_shell_is_no_output() {
    let filtered = "content_filter: PROHIBITED_CONTENT";
    expect(Success, CHAT, json!({}), completion(json!({}), filtered)).await;
    expect(Success, CHAT, streamed(), events([finish(0, filtered)])).await;
    expect(Success, CHAT, streamed(), events([text(0, "A"), finish(0, ":detail")])).await;
    for shell in [
        json!({"content": [{"type": "text", "text": ""}]}),
        json!({"function_call": {"name": "", "arguments": ""}}),
    ] {
        expect(Invalid, CHAT, json!({}), completion(shell, "stop")).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_failed_response_is_judged_by_its_code() {
    for (class, code, message) in [
        (CallerError, "invalid_image_url", "Error while downloading."),
        (Unsuitable, "rate_limit_exceeded", "Request too large for m on tokens per min"),
    ] {
        let response = json!({"status": "failed", "error": {"code": code, "message": message}});
        let failed = json!({"type": "response.failed", "response": response});
        expect(class, "/v1/responses", streamed(), events([failed])).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_prompt_that_mentions_an_error_does_not_hide_the_real_one() {
    let said = json!({"input": "maximum context length, or prompt is too long"});
    for (class, message) in [
        (Unsuitable, "prompt is too long: 210000 tokens > 200000 maximum"),
        (Unsuitable, "This model's maximum context length is 4096. Lower 'max_tokens'."),
        (CallerError, "Invalid value: 'the maximum context length'."),
    ] {
        expect(class, CHAT, said.clone(), complaint(400, "", message)).await;
    }
    expect(CallerError, CHAT, json!({}), complaint(400, "", "'prompt is too long' is no role"))
        .await;

    let (client, a, _) = crate::pair();
    a.always(complaint(400, "", "Your credit balance is too low."));
    for _ in 0..2 {
        assert_eq!(crate::who_serves(&client, CHAT, r#"{"input":"\u0060code\u0060"}"#).await, "b");
    }
    assert_eq!(a.count(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_403_that_states_a_wait_is_a_rate_limit_whatever_it_mentions() {
    let limited =
        complaint(403, "", "Rate limit exceeded for this model").header("retry-after", "9");
    expect(Throttled, CHAT, json!({}), limited).await;
}

#[tokio::test(start_paused = true)]
async fn loosely_typed_values_neither_hide_a_failure_nor_waste_an_answer() {
    for stream in [json!(0), json!("false")] {
        let whole = completion(json!({"content": "Hi"}), "stop");
        expect(Success, CHAT, json!({"stream": stream}), whole).await;
    }
    let cut = events([chunk(0, json!({"content": "A"}), Some("null"))]);
    expect(BrokenStream, CHAT, streamed(), cut).await;
    for (class, vector) in
        [(Invalid, json!([0.5, null])), (Success, json!([1e-9, -2])), (Success, json!("null"))]
    {
        let vectors = reply(200, json!({"data": [{"embedding": vector}]}));
        expect(class, "/v1/embeddings", json!({}), vectors).await;
    }
}
