//! Where a URL and a model's name lead.

use backstop::{ErrorKind, llm::Chain};
use http::Request;

use crate::*;

#[tokio::test(start_paused = true)]
async fn an_absolute_url_is_an_api_call_for_any_endpoint_or_is_refused() {
    let [a, b, _] = fakes();
    a.always(Reply::status(503));
    let first = Provider::openai("http://a/api/v1").key("key-a");
    let client = over(builder([first, provider("b")]), [&a, &b]);
    for url in ["https://api.openai.com/v1/chat/completions", "http://a/api/v1/chat/completions"] {
        assert_eq!(who_serves(&client, url, asking("Hi")).await, "b");
        assert_eq!(a.last_call().unwrap().uri, "http://a/api/v1/chat/completions");
        assert_eq!(b.last_call().unwrap().uri, "http://b/v1/chat/completions");
    }
    let blob = Request::get("http://other/blob").body(String::new()).unwrap();
    assert_eq!(client.send(blob).await.unwrap_err().kind(), ErrorKind::BadRequest);
    assert_eq!(a.count() + b.count(), 4);
}

#[tokio::test(start_paused = true)]
async fn a_stored_object_is_asked_for_where_its_url_says() {
    let (client, ..) = polyglots();
    for (method, url, expected) in [
        ("GET", "http://b/v1/files?after=file-9", Some("b")),
        ("DELETE", "http://b/v1/files/file-9", Some("b")),
        ("DELETE", "https://api.openai.com/v1/files/file-8", Some("a")),
        ("DELETE", "https://blobs.example/v1/files/file-8", None),
    ] {
        let request = Request::builder().method(method).uri(url).body(String::new()).unwrap();
        let response = client.send(request).await.ok();
        assert_eq!(response.as_ref().and_then(backstop::served_by), expected, "{url}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_callers_key_in_the_query_reaches_no_provider() {
    let (client, a, _) = pair();
    post(&client, &format!("{CHAT}?key=theirs&beta=true&access_token=t"), asking("Hi"))
        .await
        .unwrap();
    assert_eq!(a.last_call().unwrap().uri.query(), Some("beta=true"));
}

#[tokio::test(start_paused = true)]
async fn a_routes_model_replaces_the_deployment_in_an_azure_url() {
    let [a, ..] = fakes();
    let azure = Provider::azure("http://a/openai/deployments/prod-big?api-version=1").key("key");
    let client = over(
        builder([azure.model("gpt-big")]).route("cheap", Chain::default().model("prod-mini")),
        [&a],
    );
    for (model, deployment) in [("cheap", "prod-mini"), ("other", "prod-big")] {
        post(&client, CHAT, json!({"model": model})).await.unwrap();
        let expected =
            format!("http://a/openai/deployments/{deployment}/chat/completions?api-version=1");
        assert_eq!(a.last_call().unwrap().uri.to_string(), expected);
    }
}

#[tokio::test(start_paused = true)]
async fn a_routes_temperature_is_left_out_where_it_would_be_refused() {
    let [a, ..] = fakes();
    let endpoint = open("a").also(Dialect::Anthropic);
    let client = over(builder([endpoint]).route("*", Chain::default().temperature(0.5)), [&a]);
    for (version, body, is_sent) in [
        ("2023-06-01", json!({"model": "m"}), true),
        ("2026-10-21", json!({"model": "m"}), false),
        ("2027-02-01", json!({"model": "m"}), false),
        ("2023-06-01", json!({"model": "m", "thinking": {"type": "adaptive"}}), false),
    ] {
        let mut request = post_json(MESSAGES, body);
        request.headers_mut().insert("anthropic-version", version.parse().unwrap());
        client.send(request).await.unwrap();
        assert_eq!(a.last_call().unwrap().json()["temperature"] == 0.5, is_sent, "{version}");
    }

    a.always(complaint(400, "", "In function 'get_temperature', 'oneOf' is not supported."));
    post(&client, CHAT, json!({"model": "plain"})).await.unwrap();
    a.sequence(
        [complaint(400, "unsupported_value", "'temperature' does not support 0.5.")],
        Reply::ok(),
    );
    for (model, is_sent) in [("reasoner", true), ("reasoner", false), ("plain", true)] {
        post(&client, CHAT, json!({"model": model})).await.unwrap();
        assert_eq!(a.last_call().unwrap().json()["temperature"] == 0.5, is_sent, "{model}");
    }
}

#[test]
fn a_key_that_names_a_variable_is_refused() {
    let build = |key| builder([open("a").key(key)]).build_with(Fake::new("a"));
    for key in [
        "${OPENAI_API_KEY}",
        "$OPENAI_API_KEY",
        "os.environ/KEY_1",
        "%KEY%",
        "{{ key }}",
        "env:KEY",
    ] {
        assert_eq!(build(key).unwrap_err().setting(), "key", "{key}");
    }
    assert!(build("$2b$10$abcDEF").is_ok());
}
