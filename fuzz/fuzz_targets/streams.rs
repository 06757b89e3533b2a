//! Any bytes, cut anywhere, through the validator with the LLM rules.
//!
//! The input is a byte each for the dialect, the limits and the ending, four for the sizes of
//! chunks, and then the stream.

#![no_main]

use std::{convert::Infallible, future::ready, io};

use backstop_core::{Error, ErrorKind, Verdict};
use backstop_fuzz::{choose, post};
use backstop_llm::{Api, LlmRules};
use backstop_validate::{Event, Format, Judge, Rules, Signal, ValidateLayer};
use bytes::Bytes;
use futures_util::{FutureExt, stream};
use http::Response;
use http_body::Frame;
use http_body_util::{BodyExt, StreamBody};
use serde_json::Value;
use tower::{Layer, ServiceExt, service_fn};

/// Each dialect's path, and an event with output, after which its fast path is taken.
const DIALECTS: [(&str, &str); 5] = [
    ("/v1/chat/completions", r#"data: {"choices":[{"delta":{"content":"a"}}]}"#),
    ("/v1/responses", r#"data: {"type":"response.output_text.delta","delta":"a"}"#),
    ("/v1/messages", r#"data: {"type":"content_block_delta","delta":{"text":"a"}}"#),
    (
        "/v1beta/models/m:streamGenerateContent?alt=sse",
        r#"data: {"candidates":[{"content":{"parts":[{"text":"a"}]}}]}"#,
    ),
    ("/api/chat", r#"{"message":{"content":"a"}}"#),
];

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let Some((&[dialect, limits, ending, ref sizes @ ..], bytes)) = input.split_first_chunk::<7>()
    else {
        return;
    };
    let (path, output) = choose(dialect, &DIALECTS);
    let (max_preamble, max_event) = choose(limits, &[(1 << 20, 1 << 20), (40, 1 << 20), (9, 90)]);
    let case = Case {
        path,
        format: if output.starts_with("data") { Format::Sse } else { Format::Lines },
        layer: (ValidateLayer::builder().max_preamble(max_preamble).max_event(max_event).build())
            .unwrap(),
        is_reset: choose(ending, &[false, true]),
        bytes: Bytes::copy_from_slice(bytes),
    };

    let whole = case.run(&[usize::MAX]);
    assert!(bytes.starts_with(&whole.delivered), "bytes were made up or reordered");
    assert!(whole.failure.is_some() || case.is_reset || whole.delivered == bytes);
    assert_eq!(whole, case.run(&[1]));
    let [a, b, c, d] = sizes.map(usize::from);
    assert_eq!(whole, case.run(&[a, b, c, d + 1]));
    Event::all_in(case.format, bytes).for_each(|event| case.check_against_serde(output, &event));
});

struct Case {
    path: &'static str,
    format: Format,
    layer: ValidateLayer,
    is_reset: bool,
    bytes: Bytes,
}

#[derive(Debug, Default, PartialEq)]
struct Outcome {
    is_committed: bool,
    delivered: Vec<u8>,
    failure: Option<(ErrorKind, Verdict, String)>,
}

impl Case {
    fn run(&self, sizes: &[usize]) -> Outcome {
        let mut outcome = Outcome::default();
        let reading = async {
            let server = service_fn(|_| ready(Ok::<_, Infallible>(self.response(sizes))));
            let stack = self.layer.clone().rules(LlmRules::default()).layer(server);
            let mut body = stack.oneshot(post(self.path, "")).await?.into_body();
            outcome.is_committed = true;
            while let Some(frame) = body.frame().await {
                outcome.delivered.extend_from_slice(frame?.data_ref().unwrap());
            }
            Ok::<_, Error>(())
        };
        let error = reading.now_or_never().expect("nothing is waited for").err();
        outcome.failure = error.map(|error| (error.kind(), error.verdict(), error.to_string()));
        outcome
    }

    fn response(&self, sizes: &[usize]) -> Response<impl backstop_core::ResponseBody + use<>> {
        let mut rest = self.bytes.clone();
        let chunks = sizes.iter().cycle().map_while(|&size| {
            (!rest.is_empty()).then(|| Ok(Frame::data(rest.split_to(size.min(rest.len())))))
        });
        let reset = self.is_reset.then(|| Err(io::Error::from(io::ErrorKind::ConnectionReset)));
        let body = StreamBody::new(stream::iter(Vec::from_iter(chunks.chain(reset))));
        let is_sse = self.format == Format::Sse;
        let content_type = if is_sse { "text/event-stream" } else { "application/x-ndjson" };
        Response::builder().header("content-type", content_type).body(body).unwrap()
    }

    /// In the middle of an answer, no error may pass, and no ending may go unseen.
    fn check_against_serde(&self, output: &str, event: &Event<'_>) {
        let Ok(value @ Value::Object(_)) = serde_json::from_slice(event.data()) else { return };
        if matches!(event.name(), b"ping" | b"keepalive") {
            return;
        }
        let request = post(self.path, "");
        let mut judge = LlmRules::default().judge(&request);
        let first = judge.event(&Event::parse(self.format, output.as_bytes()).unwrap());
        assert_eq!(first, Ok(Signal::Output));
        let finding = judge.event(event);
        let (is_error, is_ending) = meaning(Api::of(&request).unwrap(), &value);
        assert!(!is_error || finding.is_err(), "an error passed: {value}");
        assert!(!is_ending || finding != Ok(Signal::Output), "an ending passed: {value}");
    }
}

/// Whether an event is an error, and whether it is an ending.
fn meaning(api: Api, event: &Value) -> (bool, bool) {
    let says = |value: &Value| value.as_str().is_some_and(|text| !text.trim().is_empty());
    let has_error = |holder: &Value| {
        let error = &holder["error"];
        says(error) || error.as_object().is_some_and(|fields| fields.values().any(says))
    };
    let ends = |choices: &Value, reason: &str| match choices.as_array().map(Vec::as_slice) {
        Some([only]) => {
            let is_placeholder =
                matches!(only[reason].as_str(), Some("null" | "FINISH_REASON_UNSPECIFIED"));
            only["index"].as_u64().unwrap_or(0) == 0 && says(&only[reason]) && !is_placeholder
        }
        _ => false,
    };
    let kind = event["type"].as_str().unwrap_or_default();
    match api {
        Api::Chat => {
            let choice = &event["choices"][0];
            let is_error = [event, choice, &event["x_groq"]].into_iter().any(has_error)
                || event["object"] == "error"
                || choice["finish_reason"] == "error";
            (is_error, ends(&event["choices"], "finish_reason"))
        }
        // The `error` of one of the `response.` events may be only a tool's.
        Api::Responses => (
            matches!(kind, "error" | "response.failed")
                || (has_error(event) && !kind.is_empty() && !kind.starts_with("response.")),
            matches!(kind, "response.completed" | "response.incomplete"),
        ),
        Api::Messages => (has_error(event) || kind == "error", kind == "message_stop"),
        Api::GenerateContent => (has_error(event), ends(&event["candidates"], "finishReason")),
        _ => (has_error(event), event["done"] == true && event["done_reason"] != ""),
    }
}
