use std::time::Duration;

use backstop_test::{Fake, Reply, chat_request, post_json, read_body};
use hyper_util::{client::legacy::Client, rt::TokioExecutor};
use tower::ServiceExt;

use crate::rig::{Answer, Rig, open, parse, send, until, with};

const QUICK: &str = "retry.attempts = 2\n";

#[tokio::test]
async fn every_api_is_served_over_both_versions_of_http() {
    let rig = Rig::new("").await;
    for is_http2 in [false, true] {
        let client = Client::builder(TokioExecutor::new()).http2_only(is_http2).build_http();
        let paths = ["/v1/chat/completions", "/v1/responses", "/v1/messages"];
        let generations =
            paths.iter().flat_map(|path| [false, true].map(|stream| rig.request(path, stream)));
        for request in
            generations.chain([rig.request("/v1/embeddings", false), rig.get("/v1/models")])
        {
            let path = request.uri().path().to_owned();
            let answer = Answer::of(client.request(request).await.unwrap()).await;
            assert_eq!(answer.status, 200, "{path}: {answer:?}");
            assert_eq!(answer.header("backstop-endpoint"), Some("a"));
            assert_eq!(answer.header("backstop-attempts"), Some("1"));
            assert_eq!(rig.a.last_call().unwrap().uri.path(), path);
        }
    }
}

#[tokio::test]
async fn a_failover_is_told_in_headers_and_uses_the_backups_key_and_model() {
    let rig = Rig::new("").await;
    rig.a.always(Reply::blank());
    let answer = rig.chat().await;
    assert!(answer.text.contains("Hello from b"));
    assert_eq!(answer.header("backstop-endpoint"), Some("b"));
    assert_eq!(answer.header("backstop-attempts"), Some("2"));
    let call = rig.b.last_call().unwrap();
    assert_eq!(call.header("authorization"), Some("Bearer secret-b_KEY"));
    assert_eq!(call.json()["model"], "b-model");
}

#[tokio::test]
async fn the_router_can_be_nested_in_an_app() {
    let rig = Rig::new("").await;
    let app = axum::Router::new().nest("/llm", rig.gateway.router());
    let response = app.oneshot(chat_request("http://localhost/llm")).await.unwrap();
    assert!(read_body(response).await.text().contains("Hello from a"));
    assert_eq!(rig.a.last_call().unwrap().uri, "/v1/chat/completions");
}

#[tokio::test]
async fn nothing_of_the_callers_credentials_goes_upstream() {
    let rig = Rig::new("forward_headers = ['x-title']").await;
    let mut request = rig.request("/v1/messages?key=caller&beta=true", false);
    for name in ["authorization", "x-api-key", "cookie", "openai-project", "x-sso-token"] {
        request = with(request, name, "caller");
    }
    send(with(with(request, "anthropic-beta", "tools"), "x-title", "app")).await;
    let call = rig.a.last_call().unwrap();
    assert!(call.headers.values().all(|value| value != "caller"), "{:?}", call.headers);
    assert_eq!(call.uri, "/v1/messages?beta=true");
    assert_eq!(
        [call.header("anthropic-beta"), call.header("x-title")],
        [Some("tools"), Some("app")]
    );
}

#[tokio::test]
async fn nothing_that_names_the_account_comes_back() {
    let rig = Rig::new("").await;
    let names = ["openai-organization", "anthropic-organization-id", "set-cookie", "x-any-tenant"];
    for reply in [Reply::ok(), Reply::status(400)] {
        let reply = names.iter().fold(reply, |reply, name| reply.header(name, "org-ours"));
        rig.a.always(reply.header("x-request-id", "req-1"));
        let answer = rig.chat().await;
        assert!(answer.headers.values().all(|value| value != "org-ours"), "{answer:?}");
        assert_eq!(answer.header("x-request-id"), Some("req-1"));
    }
}

#[tokio::test]
async fn a_complaint_about_our_key_is_a_502_that_quotes_nothing() {
    let complaints =
        [Reply::bad_key(), Reply::out_of_quota(), Reply::status(402), Reply::status(403)];
    for (complaint, path) in
        complaints.iter().flat_map(|c| ["/v1/responses", "/v1/messages"].map(|p| (c, p)))
    {
        // With the other endpoint dead, the request as a whole is judged worth retrying.
        for is_b_dead in [false, true] {
            let mut rig = Rig::new(QUICK).await;
            rig.both(complaint.clone().text("Your credit balance is too low for sk-ours"));
            if is_b_dead {
                rig.servers[1].close().await;
            }
            let answer = send(rig.request(path, true)).await;
            assert_eq!(answer.status, 502, "{path} {complaint:?} {answer:?}");
            assert!(!answer.text.contains("sk-ours"), "{answer:?}");
        }
    }
}

#[tokio::test]
async fn no_kind_of_error_can_quote_our_key() {
    let in_a_200 = r#"{"error":{"code":400,"message":"we dislike secret-a_KEY"}}"#;
    let replies =
        [400, 422, 500].map(|status| Reply::status(status).text("we dislike secret-a_KEY"));
    for reply in replies.into_iter().chain([Reply::body(200, in_a_200)]) {
        let rig = Rig::new(QUICK).await;
        rig.both(reply);
        let answer = rig.chat().await;
        assert!(answer.status == 502 && !answer.text.contains("secret"), "{answer:?}");
    }
}

#[tokio::test]
async fn a_callers_mistake_comes_back_in_the_providers_words() {
    let rig = Rig::new("").await;
    rig.a.always(Reply::status(400).text("no such role"));
    let answer = rig.chat().await;
    assert_eq!((answer.status, rig.calls()), (400, 1));
    assert_eq!(answer.json["error"]["message"], "no such role");
}

#[tokio::test]
async fn spent_attempts_tell_sdks_not_to_retry_in_each_dialects_shape() {
    let rig = Rig::new(QUICK).await;
    rig.both(Reply::reset());
    let openai = rig.chat().await;
    assert_eq!((openai.status, openai.header("x-should-retry")), (502, Some("false")));
    assert_eq!(openai.header("backstop-attempts"), Some("2"));
    assert_eq!(openai.json["error"]["type"], "server_error");
    let anthropic = send(rig.request("/v1/messages", false)).await;
    assert_eq!([&anthropic.json["type"], &anthropic.json["error"]["type"]], ["error", "api_error"]);
}

#[tokio::test]
async fn with_every_endpoint_cooling_the_soonest_wait_is_given() {
    let rig = Rig::new("deadline = '3s'").await;
    rig.a.always(Reply::rate_limited(Duration::from_secs(200)).text("limit for org-ours"));
    rig.b.always(Reply::rate_limited(Duration::from_secs(70)).text("limit for org-ours"));
    for key in ["one", "another"] {
        let answer = send(with(chat_request(&rig.url), "authorization", key)).await;
        assert_eq!((answer.status, answer.header("x-should-retry")), (429, None), "{answer:?}");
        let wait: u64 = answer.header("retry-after").unwrap().parse().unwrap();
        assert!((40..=70).contains(&wait) && !answer.text.contains("org-ours"), "{answer:?}");
        assert_eq!(answer.json["error"]["code"], "rate_limit_exceeded");
    }
    assert_eq!(rig.calls(), 2);
}

#[tokio::test]
async fn a_deadline_that_passes_is_a_504() {
    let rig = Rig::new("deadline = '300ms'").await;
    rig.both(Reply::hang());
    let answer = rig.chat().await;
    assert_eq!((answer.status, answer.header("backstop-attempts")), (504, Some("1")));
}

#[tokio::test]
async fn bad_requests_reach_no_provider() {
    let rig = Rig::new("").await;
    let chat = format!("{}/v1/chat/completions", rig.url);
    let deep = format!("{{\"messages\":{}", "[".repeat(1_000_000));
    for body in ["", "{", "[]", "null", r#"{"model":"m"} x"#, &deep] {
        let answer = send(post_json(&chat, body)).await;
        assert_eq!(answer.status, 400, "{body:.20}");
        assert_eq!(answer.json["error"]["type"], "invalid_request_error");
    }
    assert_eq!(send(with(post_json(&chat, "{"), "content-encoding", "gzip")).await.status, 415);
    assert_eq!(send(rig.get("/v1/chat/completions")).await.status, 405);
    for path in
        ["/v1/files", "/v1/chat/completions/../../files", "/v1/responses/resp_1", "/x/v1/messages"]
    {
        let answer = send(rig.request(path, false)).await;
        assert_eq!(answer.status, 404, "{path}");
        assert!(answer.json["error"]["message"].is_string(), "{answer:?}");
    }
    assert_eq!(rig.calls(), 0);
}

#[tokio::test]
async fn a_caller_who_leaves_cancels_the_call() {
    let rig = Rig::new("").await;
    rig.a.always(Reply::hang());
    let waiting = tokio::spawn(open(chat_request(&rig.url)));
    until(async || rig.a.in_flight() == 1).await;
    waiting.abort();
    until(async || rig.a.abandoned() == 1).await;

    rig.a.always(Reply::stream_stall(2, Duration::from_secs(600)));
    drop(open(rig.request("/v1/chat/completions", true)).await);
    until(async || rig.a.abandoned() == 2).await;
    assert_eq!((rig.b.count(), rig.gateway.monitor().report().endpoints[0].errors), (0, 0));
}

#[tokio::test]
async fn a_reload_keeps_health_and_open_streams() {
    let rig = Rig::new("").await;
    rig.a.always(Reply::bad_key());
    rig.b.always(Reply::ok().gap(Duration::from_millis(50)));
    let stream = open(rig.request("/v1/chat/completions", true)).await;
    rig.reload("deadline = '5s'");
    assert!(Answer::of(stream).await.text.ends_with("data: [DONE]\n\n"));
    assert_eq!(rig.chat().await.header("backstop-attempts"), Some("1"));
    assert_eq!(rig.gateway.monitor().report().endpoints[1].requests, 2);
}

#[tokio::test]
async fn no_error_names_the_account_or_tells_of_its_credit() {
    let error = |code: u16, message: &str| {
        serde_json::json!({"error": {"code": code, "message": message}}).to_string()
    };
    let too_large = error(413, "Request too large in organization `org_01hxyzabcdefghijklmnopqrs`");
    let no_credit = error(402, "You can only afford 12 tokens");
    let rig = Rig::new("").await;
    for (status, body, told, secret) in [
        (413, &too_large, 413, "org_01"),
        (200, &too_large, 413, "org_01"),
        (402, &no_credit, 502, "afford"),
        (200, &no_credit, 502, "afford"),
    ] {
        rig.both(Reply::body(status, body.clone()));
        let answer = rig.chat().await;
        assert!(answer.status == told && !answer.text.contains(secret), "{answer:?}");
        assert!(answer.json["error"]["message"].is_string(), "{answer:?}");
    }
}

#[tokio::test]
async fn a_backup_that_is_too_small_does_not_hide_the_wait_for_the_primary() {
    let rig = Rig::new("deadline = '3s'").await;
    rig.a.always(Reply::rate_limited(Duration::from_secs(200)));
    rig.b.always(Reply::status(413));
    for _ in 0..2 {
        let answer = rig.chat().await;
        assert_eq!((answer.status, answer.header("x-should-retry")), (429, None), "{answer:?}");
        assert!(answer.header("retry-after").unwrap().parse::<u64>().unwrap() > 100);
    }
}

#[tokio::test]
async fn a_whole_answer_in_place_of_a_stream_is_not_blamed_on_the_caller() {
    let rig = Rig::new("").await;
    let whole = r#"{"choices":[{"message":{"content":"Hi"},"finish_reason":"stop"}]}"#;
    rig.both(Reply::body(200, whole).header("content-type", "application/json"));
    assert_eq!(send(rig.request("/v1/chat/completions", true)).await.status, 502);
}

#[tokio::test]
async fn a_key_is_recognised_however_its_punctuation_is_escaped() {
    let words = r#"{"error":{"message":"odd header Q1w2E3r4T5y6U7i8\/o9%2B"}}"#;
    let server = Fake::new("a").always(Reply::body(400, words)).serve().await.unwrap();
    let settings = format!("[[endpoint]]\nurl = '{}'\nkey = 'Q1w2E3r4T5y6U7i8/o9+'", server.url());
    let rig = Rig::new("").await;
    rig.gateway.reload(parse(&settings).unwrap()).unwrap();
    let answer = rig.chat().await;
    assert_eq!((answer.status, answer.text.contains("Q1w2")), (502, false));
}

#[tokio::test]
async fn a_providers_page_cannot_run_on_the_gateways_origin() {
    let rig = Rig::new("").await;
    rig.both(Reply::body(200, "<script></script>").header("content-type", "text/html"));
    let answer = send(rig.get("/v1/models")).await;
    assert!(answer.header("content-security-policy").unwrap().starts_with("sandbox"));
}
