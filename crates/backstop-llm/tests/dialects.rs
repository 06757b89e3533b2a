//! Each dialect through this crate's own layers, with no preset around them.

use backstop_core::{Class, Error};
use backstop_llm::{Api, Dialect, InspectLayer, Probe, Problem, Provider, Providers, TokenLimit};
use backstop_test::{Fake, Reply, post_json};
use http::Request;
use serde_json::{Value, json};
use tower::{Layer, ServiceExt};

struct Case {
    dialect: Dialect,
    path: &'static str,
    /// An answer that has this text.
    answer: fn(&str) -> Value,
    /// Where a limit on output goes.
    limit: &'static str,
}

const CASES: [Case; 5] = [
    Case {
        dialect: Dialect::OpenAi,
        path: "/v1/chat/completions",
        answer: |text| json!({"choices": [{"message": {"content": text}}]}),
        limit: "/max_tokens",
    },
    Case {
        dialect: Dialect::Anthropic,
        path: "/v1/messages",
        answer: |text| json!({"content": [{"type": "text", "text": text}]}),
        limit: "/max_tokens",
    },
    Case {
        dialect: Dialect::Gemini,
        path: "/v1beta/models/asked:generateContent",
        answer: |text| json!({"candidates": [{"content": {"parts": [{"text": text}]}}]}),
        limit: "/generationConfig/maxOutputTokens",
    },
    Case {
        dialect: Dialect::Bedrock,
        path: "/model/asked/converse",
        answer: |text| json!({"output": {"message": {"content": [{"text": text}]}}}),
        limit: "/inferenceConfig/maxTokens",
    },
    Case {
        dialect: Dialect::Ollama,
        path: "/api/chat",
        answer: |text| json!({"message": {"content": text}, "done": true}),
        limit: "/options/num_predict",
    },
];

impl Case {
    fn providers(&self) -> Providers {
        let provider = Provider::new(self.dialect, "http://a").name("a").model("own");
        Providers::new([provider.probe(Probe::Completion)]).unwrap()
    }

    async fn send(&self, answer: Value) -> (Fake, Result<(), Error>) {
        let reply = Reply::body(200, answer.to_string()).header("content-type", "application/json");
        let fake = Fake::new("a").always(reply);
        let mut request = post_json(self.path, json!({"stream": false}));
        request.extensions_mut().insert(TokenLimit(9));
        let layers = (InspectLayer::default(), self.providers().adapt("a").unwrap());
        let result = layers.layer(fake.clone()).oneshot(request).await;
        (fake, result.map(drop))
    }
}

#[tokio::test]
async fn the_model_and_the_limit_go_where_each_dialect_reads_them() {
    for case in CASES {
        let (fake, result) = case.send((case.answer)("Hi")).await;
        result.unwrap();
        let (uri, body) = fake.last_call().map(|call| (call.uri.clone(), call.json())).unwrap();
        assert!(uri.path().contains("/own") != (body["model"] == "own"), "{uri} {body}");
        assert_eq!(body.pointer(case.limit), Some(&json!(9)), "{body}");
    }
}

#[tokio::test]
async fn an_empty_answer_is_a_failure_in_each_dialect() {
    for case in CASES {
        let error = case.send((case.answer)("")).await.1.unwrap_err();
        assert_eq!(error.verdict().class(), Class::Invalid, "{}", case.dialect);
    }
}

#[tokio::test]
async fn an_error_that_a_dialect_writes_is_a_failure_to_it() {
    for case in CASES {
        let response = Problem::from_error(&Error::bad_request("no")).to_response(case.dialect);
        let body = serde_json::from_slice(response.body()).unwrap();
        assert!(case.send(body).await.1.is_err(), "{}", case.dialect);
    }
}

#[test]
fn each_dialects_probe_is_a_call_in_that_dialect() {
    for case in CASES {
        let probe = case.providers().adapt("a").unwrap().probe_request().unwrap();
        let call = Request::post(case.path).body(()).unwrap();
        assert_eq!((Dialect::of(&probe), Api::of(&probe)), (case.dialect, Api::of(&call)));
    }
}
