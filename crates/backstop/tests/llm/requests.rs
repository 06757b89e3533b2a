use std::time::Duration;

use backstop::{
    CallKind, ErrorKind, Replayable, Weight,
    llm::{Dialect, InspectLayer, Providers},
};
use backstop_test::{Reply, post_json};
use bytes::Bytes;
use http::Request;
use http_body_util::{BodyExt, Full};
use tower::{Layer, ServiceExt};

use crate::*;

#[tokio::test(start_paused = true)]
async fn only_top_level_models_change() {
    let deep = format!("{}{}", "[".repeat(100_000), "]".repeat(100_000));
    let (client, a, _) = pair();
    for template in [
        r#" { "n" : 1e400, "big":123456789012345678901234567890, "model" : MODEL , "x":{"model":"kept"}} "#.to_owned(),
        r#"{"messages":[{"content":"\"model\":\"kept\" \ud83d"}],"mod\u0065l":MODEL}"#.to_owned(),
        r#"{"model":MODEL,"model":MODEL}"#.to_owned(),
        format!(r#"{{"messages":[{{"file_id":null,"content":{deep}}}],"model":MODEL}}"#),
    ] {
        for asked in [r#""asked""#, "null", r#""a\"b""#] {
            post(&client, CHAT, template.replace("MODEL", asked)).await.unwrap();
            assert!(a.last_call().unwrap().body == template.replace("MODEL", r#""model-a""#));
        }
    }
    for (sent, received) in
        [("{ }", r#"{"model":"model-a" }"#), ("\u{feff}{\"x\":1}", r#"{"model":"model-a","x":1}"#)]
    {
        post(&client, CHAT, sent).await.unwrap();
        assert_eq!(a.last_call().unwrap().body, received);
    }
}

#[tokio::test(start_paused = true)]
async fn a_damaged_body_is_refused_exactly_when_serde_json_rejects_it() {
    let (client, a, _) = pair();
    let whole = r#"{"model":"m","messages":[{"role":"user","content":[{"text":"é\n\"x\""}]}],"n":1,"stop":null}"#;
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..2000 {
        let mut body = whole.as_bytes().to_vec();
        for _ in 0..random.usize(1..3) {
            let at = random.usize(..body.len());
            body.splice(
                at..=at,
                random.choice(b"{}[]\",:\\ 1\xff\0").copied().filter(|_| random.bool()),
            );
        }
        let (before, parsed) = (a.count(), serde_json::from_slice::<Value>(&body));
        let result =
            client.send(Request::post(CHAT).body(Full::<Bytes>::from(body)).unwrap()).await;
        match parsed {
            Ok(mut expected) => {
                expected["model"] = "model-a".into();
                assert_eq!(a.last_call().unwrap().json(), expected);
            }
            Err(_) => {
                assert_eq!((result.unwrap_err().kind(), a.count()), (ErrorKind::BadRequest, before))
            }
        }
    }
}

#[tokio::test(start_paused = true)]
async fn an_unchanged_body_is_not_copied() {
    let (client, ..) = pair();
    let body = Bytes::from(json!({"model": "model-a"}).to_string());
    let seen = tower::service_fn(move |request: Request<Full<Bytes>>| {
        let mut frames = request.into_body();
        async move {
            Ok::<_, Error>(Response::new(Full::new(
                frames.frame().await.unwrap().unwrap().into_data().unwrap(),
            )))
        }
    });
    let stack = (InspectLayer::default(), client.providers().adapt("a").unwrap()).layer(seen);
    let echoed = stack
        .oneshot(Request::post("/v1/rerank").body(Full::new(body.clone())).unwrap())
        .await
        .unwrap();
    assert_eq!(echoed.collect().await.unwrap().to_bytes().as_ptr(), body.as_ptr());
}

#[tokio::test(start_paused = true)]
async fn a_body_that_comes_slowly_is_inspected_whole() {
    /// Yields its pieces, and is pending before each.
    struct Slow(Vec<Bytes>, bool);
    impl From<Bytes> for Slow {
        fn from(bytes: Bytes) -> Self {
            Self(vec![bytes], false)
        }
    }
    impl http_body::Body for Slow {
        type Data = Bytes;
        type Error = Error;
        fn poll_frame(
            mut self: std::pin::Pin<&mut Self>,
            cx: &mut std::task::Context<'_>,
        ) -> std::task::Poll<Option<Result<http_body::Frame<Bytes>, Error>>> {
            self.1 = !self.1;
            if self.1 {
                cx.waker().wake_by_ref();
                return std::task::Poll::Pending;
            }
            self.0.pop().map(http_body::Frame::data).map(Ok).into()
        }
    }
    let [a, ..] = fakes();
    let stack =
        (InspectLayer::default(), Providers::new([provider("a")]).unwrap().adapt("a").unwrap())
            .layer(a.clone());
    let body = Slow(vec!["el\":\"x\"}".into(), "{\"mod".into()], false);
    stack
        .oneshot(Request::post(CHAT).header("content-length", 13).body(body).unwrap())
        .await
        .unwrap();
    let call = a.last_call().unwrap();
    assert_eq!(
        (&*call.body, call.header("content-length")),
        (&br#"{"model":"model-a"}"#[..], Some("19"))
    );
}

#[tokio::test(start_paused = true)]
async fn uploads_pass_untouched_and_compressed_inference_is_refused() {
    let (client, a, _) = pair();
    let send = |path, encoding| {
        let request = Request::post(path).header("content-encoding", encoding);
        client.send(request.body(Full::<Bytes>::from("{model")).unwrap())
    };
    for path in [CHAT, "/v1/embeddings"] {
        let error = send(path, "gzip").await.unwrap_err();
        assert!(error.to_string().contains("compressed") && a.count() == 0, "{error}");
    }
    for (path, encoding) in [("/v1/files", "gzip"), ("/v1/audio/transcriptions", "identity")] {
        send(path, encoding).await.unwrap();
        assert_eq!(a.last_call().unwrap().body, "{model");
    }
}

#[tokio::test(start_paused = true)]
async fn each_provider_gets_its_key_and_model_its_own_way() {
    for (provider, path, header, value, uri) in [
        (
            Provider::openai("http://a/openai/v1/"),
            CHAT,
            "authorization",
            "Bearer k",
            "/openai/v1/chat/completions",
        ),
        (Provider::anthropic("http://a/v1"), "/v1/messages", "x-api-key", "k", "/v1/messages"),
        (
            Provider::anthropic("http://a/v1"),
            "/v1/messages",
            "anthropic-version",
            "2023-06-01",
            "/v1/messages",
        ),
        (
            Provider::azure("http://a?api-version=1"),
            "/openai/deployments/x/chat/completions",
            "api-key",
            "k",
            "/openai/deployments/m%2F1/chat/completions?api-version=1",
        ),
        (
            Provider::gemini("http://a"),
            "/v1beta/models/x:streamGenerateContent?alt=sse&key=mine",
            "x-goog-api-key",
            "k",
            "/v1beta/models/m%2F1:streamGenerateContent?alt=sse",
        ),
        (
            Provider::bedrock("http://a"),
            "/model/x%3A0/converse",
            "authorization",
            "Bearer k",
            "/model/m%2F1/converse",
        ),
    ] {
        let [a, ..] = fakes();
        let client = over(builder([provider.key(" k\n").model("m/1")]).attempts(1), [&a]);
        let mut request = post_json(path, "{}");
        request.headers_mut().insert("authorization", "Bearer mine".parse().unwrap());
        let _the_fake_lacks_some_dialects = client.send(request).await;
        let call = a.last_call().unwrap();
        assert_eq!(
            (call.header(header), call.uri.to_string()),
            (Some(value), format!("http://a{uri}"))
        );
        assert!(call.headers.values().all(|value| value != "Bearer mine"));
        assert_eq!(call.body == "{}", uri.contains("%2F"));
    }
}

#[tokio::test(start_paused = true)]
async fn only_inference_with_no_effects_is_resent_after_a_stall() {
    for (path, body, is_resent) in [
        (
            CHAT,
            json!({"tools": [{"type": "function", "function": {"parameters": {"type": "mcp"}}}]}),
            true,
        ),
        (
            "/v1/responses",
            json!({"background": false, "tools": [{"type": "web_search_preview"}]}),
            true,
        ),
        ("/v1/messages/count_tokens", json!({}), true),
        ("/v1/embeddings", json!({}), true),
        ("/v1/responses", json!({"background": true}), false),
        ("/v1/responses", json!({"conversation": {"id": "conv_1"}}), false),
        ("/v1/responses", json!({"tools": [{"type": "mcp"}]}), false),
        ("/v1/responses", json!({"tools": [{"type": "not_invented_yet"}]}), false),
        ("/v1/messages", json!({"mcp_servers": [{}]}), false),
        ("/v1/messages/batches", json!({}), false),
        ("/v1/threads/t/messages", json!({}), false),
        ("/v1/files", json!({}), false),
    ] {
        let [a, ..] = fakes();
        let client = builder([provider("a").also(Dialect::Anthropic)])
            .attempt_timeout(Duration::from_secs(1));
        let result =
            post(&over(client, [&a.sequence([Reply::hang()], Reply::ok())]), path, &body).await;
        assert_eq!((result.is_ok(), a.count() == 2), (is_resent, is_resent), "{path} {body}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_request_is_marked_with_its_kind_and_the_weight_of_its_text() {
    let (client, a, _) = pair();
    let image = json!({"type": "image_url", "image_url": {"url": format!("data:image/png;base64,{}", "A".repeat(1 << 20))}});
    let body = json!({"stream": true, "max_tokens": 500, "messages": [{"role": "user", "content": [image, {"text": "word".repeat(1000)}]}]});
    post(&client, CHAT, body).await.unwrap();
    let marks = a.last_call().unwrap().extensions;
    assert!((1500..1600).contains(&marks.get::<Weight>().unwrap().0));
    assert_eq!((marks.get(), marks.get()), (Some(&CallKind::Stream), Some(&Replayable)));
    post(&client, "/v1/embeddings", "{}").await.unwrap();
    assert_eq!(a.last_call().unwrap().extensions.get(), Some(&CallKind::Brief));
}

#[tokio::test(start_paused = true)]
async fn a_large_prompt_fails_over_whole() {
    let (client, a, b) = pair();
    a.always(Reply::status(503));
    let mut body = asking(&"x".repeat(5 << 20));
    assert_eq!(who_serves(&client, CHAT, &body).await, "b");
    body["model"] = "model-b".into();
    assert!(b.last_call().unwrap().json() == body);
}

#[tokio::test(start_paused = true)]
async fn a_connection_that_streamed_from_llama_cpp_is_not_used_again() {
    for (server, expected) in [("llama.cpp", Some("close")), ("nginx", None)] {
        let (client, a, _) = pair();
        a.always(Reply::ok().header("server", server));
        for stream in [false, true, false] {
            post(&client, CHAT, json!({"stream": stream})).await.unwrap();
            assert_eq!(a.last_call().unwrap().header("connection"), expected.filter(|_| stream));
        }
    }
}
