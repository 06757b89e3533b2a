//! How an answer ends, and whether it is whole then.

use backstop::Class::*;
use backstop_test::read_body;

use crate::{wire::judge, *};

const GEMINI: &str = "/v1beta/models/m:streamGenerateContent?alt=sse";
const CONVERSE: &str = "/model/m/converse-stream";

fn streaming() -> Value {
    json!({"stream": true})
}

fn candidate(part: Value, reason: Option<&str>) -> Value {
    json!({"candidates": [{"content": {"parts": [part]}, "finishReason": reason}]})
}

/// A message of an AWS event stream, with checksums of zero.
fn frame(header: &str, name: &str, payload: Value) -> Vec<u8> {
    let flag = [&[2, b'o', b'k', 0][..], &[header.len() as u8], header.as_bytes()].concat();
    let headers = [&flag[..], &[7, 0, name.len() as u8], name.as_bytes()].concat();
    let payload = payload.to_string();
    let lengths = [16 + headers.len() + payload.len(), headers.len()]
        .map(|length| (length as u32).to_be_bytes());
    [lengths.as_flattened(), &[0; 4], &headers, payload.as_bytes(), &[0; 4]].concat()
}

fn frames(bytes: Vec<u8>) -> Reply {
    Reply::body(200, bytes).header("content-type", "application/vnd.amazon.eventstream")
}

#[tokio::test(start_paused = true)]
async fn bedrocks_stream_is_whole_only_with_its_stop_however_it_is_split() {
    let event = |name, payload| frame(":event-type", name, payload);
    let start = event("messageStart", json!({"role": "assistant"}));
    let text = event("contentBlockDelta", json!({"delta": {"text": "Hi"}}));
    let stop = event("messageStop", json!({"stopReason": "end_turn"}));
    let error = |class| frame(":exception-type", class, json!({"message": "No."}));
    for (parts, expected, delivered) in [
        (vec![&start[..], &text, &stop], Success, 3),
        (vec![&start, &text], BrokenStream, 2),
        (vec![&start, &text, &stop[..20]], BrokenStream, 2),
        (vec![&start, &text, &error("modelStreamErrorException")], BrokenStream, 2),
        (vec![&start], Invalid, 0),
        (vec![&start, &error("throttlingException")], Throttled, 0),
        (vec![&start, &error("validationException")], CallerError, 0),
        (vec![&[0, 0, 0, 0]], Invalid, 0),
    ] {
        for size in [1, 7, 1000] {
            let (verdict, received) =
                judge(CONVERSE, json!({}), frames(parts.concat()).chunks_of(size)).await;
            assert_eq!((verdict.class(), received), (expected, parts[..delivered].concat()));
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_plain_completion_may_be_empty_but_not_cut() {
    let lines = |lines: &[Value]| {
        let text: String = lines.iter().map(|line| format!("{line}\n")).collect();
        Reply::body(200, text).header("content-type", "application/x-ndjson")
    };
    let (word, done) =
        (json!({"response": "Hi", "done": false}), json!({"response": "", "done": true}));
    let text =
        |text, reason: Option<&str>| json!({"choices": [{"text": text, "finish_reason": reason}]});
    for (path, answer, expected) in [
        ("/api/generate", lines(&[word.clone(), done.clone()]), Success),
        ("/api/generate", lines(&[done]), Success),
        ("/api/generate", lines(&[word]), BrokenStream),
        ("/v1/completions", events([text("Hi", None), text("", Some("stop"))]), Success),
        ("/v1/completions", events([text("", Some("stop")), "[DONE]".into()]), Success),
        ("/v1/completions", events([text("Hi", None)]), BrokenStream),
    ] {
        assert_eq!(class(path, streaming(), answer).await, expected, "{path}");
    }
}

#[tokio::test(start_paused = true)]
async fn geminis_stop_is_no_ending_if_more_is_to_come() {
    let code = candidate(json!({"executableCode": {"code": "1"}}), Some("STOP"));
    let text = |reason| candidate(json!({"text": "Hi"}), reason);
    for (chunks, expected) in [
        (vec![code.clone(), text(None), text(Some("STOP"))], Success),
        (vec![code.clone()], BrokenStream),
        (vec![code, text(None)], BrokenStream),
        (vec![text(Some("STOP")), text(None)], BrokenStream),
        (vec![text(Some("STOP")), text(None), text(Some("STOP"))], Success),
    ] {
        assert_eq!(class(GEMINI, json!({}), events(chunks.clone())).await, expected, "{chunks:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn an_empty_answer_needs_a_reason_that_explains_it() {
    let with_stop = json!({"stop": ["x"], "generationConfig": {"stopSequences": ["x"]}});
    for (reason, expected) in
        [("STOP", Success), ("MODEL_ARMOR", Success), ("MALFORMED_FUNCTION_CALL", Invalid)]
    {
        let answer = events([candidate(json!({"text": ""}), Some(reason))]);
        assert_eq!(class(GEMINI, with_stop.clone(), answer).await, expected, "{reason}");
    }
    let empty = |native| json!({"choices": [{"message": {"content": ""}, "finish_reason": "stop", "native_finish_reason": native}]});
    let prewarm = json!({"prompt_cache_options": {"prewarm": true}});
    let nothing = json!({"status": "completed", "output": []});
    let messages = json!({"choices": [{"messages": [{"content": "Hi"}], "finish_reason": "stop"}]});
    for (path, request, answer, expected) in [
        (CHAT, json!({}), empty("end_turn"), Success),
        (CHAT, json!({}), empty("stop"), Invalid),
        (CHAT, with_stop, empty("MALFORMED_FUNCTION_CALL"), Invalid),
        (CHAT, prewarm.clone(), empty("stop"), Success),
        (RESPONSES, prewarm, nothing.clone(), Success),
        (RESPONSES, json!({"prompt_cache_options": {"prewarm": false}}), nothing, Invalid),
        (CHAT, json!({}), messages, Success),
    ] {
        assert_eq!(class(path, request, reply(200, answer.clone())).await, expected, "{answer}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_finish_reason_is_missed_only_from_a_model_that_sends_them() {
    let [a, ..] = fakes();
    let client = over(builder([open("a")]), [&a]);
    let is_whole = async |model: &str, chunks: &[Value]| {
        a.always(events(chunks.iter().cloned().chain(["[DONE]".into()])));
        let response = post(&client, CHAT, json!({"model": model, "stream": true})).await.unwrap();
        read_body(response).await.error.is_none()
    };
    let bare = [json!({"choices": [{"delta": {"content": "Hi"}}]})];
    let with_null = [chunk(0, json!({"content": "Hi"}), None)];
    let with_usage =
        [with_null[0].clone(), json!({"choices": [], "usage": {"completion_tokens": 1}})];
    let audio = [json!({"data": "AAAA"}), json!({"expires_at": 1})]
        .map(|audio| chunk(0, json!({"audio": audio}), None));
    assert!(is_whole("never", &[chunk(0, json!({"content": "Hi"}), Some("length"))]).await);
    for _ in 0..20 {
        assert!(is_whole("never", &bare).await && is_whole("never", &with_usage).await);
    }
    assert_untouched(&client);

    assert!(is_whole("usually", &[chunk(0, json!({"content": "Hi"}), Some("stop"))]).await);
    for cut in [&bare[..], &with_null, &with_usage, &audio[..1], &with_null] {
        assert!(!is_whole("usually", cut).await);
    }
    assert!(is_whole("usually", &audio).await);

    // A null in each chunk suggests a model that sends them, until it has shown otherwise.
    for expected in [false, false, false, true, true] {
        assert_eq!(is_whole("null", &with_null).await, expected);
    }
}

#[tokio::test(start_paused = true)]
async fn an_error_in_a_200_fails_on_every_path_that_runs_a_model() {
    for path in
        ["/v1/messages/count_tokens", "/v1/rerank", "/v1/responses/compact", "/v1/completions"]
    {
        assert_eq!(
            class(path, json!({}), complaint(200, "server_error", "")).await,
            Transient,
            "{path}"
        );
    }
    assert_eq!(class("/v1/batches", json!({}), complaint(200, "server_error", "")).await, Success);
}
