use backstop::{
    ErrorKind, Route,
    llm::{Chain, Chat, Dialect},
};
use backstop_test::{Reply, post_json, read_body};
use bytes::Bytes;
use http::Request;
use http_body_util::Full;

use crate::*;

const RESPONSES: &str = "/v1/responses";
const EMBEDDINGS: &str = "/v1/embeddings";

#[tokio::test(start_paused = true)]
async fn a_request_goes_only_where_its_dialect_is_spoken() {
    let [a, b, c] = fakes();
    let providers =
        [provider("a"), Provider::anthropic("http://b/v1"), provider("c").also(Dialect::Anthropic)];
    let client = over(builder(providers), [&a, &b, &c]);
    assert_eq!(who_serves(&client, "/v1/messages", "{}").await, "b");
    a.always(Reply::status(503));
    assert_eq!((&*who_serves(&client, CHAT, "{}").await, b.count()), ("c", 1));
    let error = post(&client, "/api/chat", "{}").await.unwrap_err();
    assert!(error.to_string().contains("speaks the ollama dialect"), "{error}");
}

#[tokio::test(start_paused = true)]
async fn a_later_turn_goes_to_the_endpoint_that_served_the_first() {
    let made = json!({"id": "resp_b", "status": "completed", "output": [{"type": "reasoning", "id": "rs_b", "encrypted_content": "sealed"}]});
    let streamed = events([json!({"type": "response.completed", "response": made})]);
    for (first, stream) in [(reply(200, made), false), (streamed, true)] {
        let (client, a, b) = pair();
        a.sequence([Reply::status(503)], Reply::ok());
        b.sequence([first], Reply::ok());
        assert_eq!(who_serves(&client, RESPONSES, json!({"stream": stream})).await, "b");
        let client = over(builder([provider("a"), provider("b")]).resume(&client), [&a, &b]);
        for turn in [
            json!({"previous_response_id": "resp_b"}),
            json!({"input": [{"type": "reasoning", "encrypted_content": "sealed"}]}),
            json!({"input": [{"type": "item_reference", "id": "rs_b"}]}),
        ] {
            assert_eq!(who_serves(&client, RESPONSES, turn).await, "b");
        }
        let read = client
            .send(Request::get("/v1/responses/resp_b").body(Full::<Bytes>::default()).unwrap());
        assert_eq!(backstop::served_by(&read.await.unwrap()), Some("b"));
        assert_eq!(
            who_serves(&client, RESPONSES, json!({"previous_response_id": "other"})).await,
            "a"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_file_is_used_where_it_was_uploaded() {
    let (client, a, b) = pair();
    a.sequence([Reply::refuse()], Reply::ok());
    b.sequence([reply(200, json!({"id": "file-1"}))], Reply::ok());
    assert_eq!(who_serves(&client, "/v1/files", "upload").await, "b");
    let part = json!({"type": "file", "file": {"file_id": "file-1"}});
    assert_eq!(
        who_serves(&client, CHAT, json!({"messages": [{"role": "user", "content": [part]}]})).await,
        "b"
    );
    assert_eq!(who_serves(&client, "/v1/batches", json!({"input_file_id": "file-1"})).await, "b");
}

#[tokio::test(start_paused = true)]
async fn only_a_real_tie_prevents_failover() {
    for (body, is_tied) in [
        (r#"{"previous_response_id":"r"}"#, true),
        (r#"{"input":[{"content":[{"file\u005fid":"f"}]}]}"#, true),
        (r#"{"tools":[{"type":"file_search","vector_store_ids":["v"]}]}"#, true),
        (r#"{"previous_response_id":null,"include":["reasoning.encrypted_content"]}"#, false),
        (r#"{"input":"what is \"file_id\": \"f\"?"}"#, false),
        (r#"{"tools":[{"type":"function","parameters":{"properties":{"file_id":"f"}}}]}"#, false),
    ] {
        let (client, a, b) = pair();
        a.always(Reply::status(503));
        post(&client, RESPONSES, body).await.unwrap();
        assert_eq!(b.count() == 0, is_tied, "{body}");
    }
}

#[tokio::test(start_paused = true)]
async fn embeddings_fail_over_only_to_the_same_model() {
    let [a, b, c] = fakes();
    a.always(Reply::status(503));
    let body = json!({"model": "embed", "input": "x"});
    let undeclared = over(
        builder([provider("a"), provider("b")]).route("*", Chain::default().model("chat")),
        [&a, &b],
    );
    assert_eq!(post(&undeclared, EMBEDDINGS, &body).await.unwrap().status(), 503);

    let declared = [("a", "embed"), ("b", "other"), ("c", "embed")]
        .map(|(name, model)| provider(name).embedding_model(model));
    let client = over(builder(declared), [&a, &b, &c]);
    assert_eq!((&*who_serves(&client, EMBEDDINGS, &body).await, b.count()), ("c", 0));
    assert!(a.calls().iter().chain(&c.calls()).all(|call| call.json() == body));
    let error = post(&client, EMBEDDINGS, json!({"model": "unknown"})).await.unwrap_err();
    assert!(error.to_string().contains("embedding model"), "{error}");
}

#[tokio::test(start_paused = true)]
async fn an_endpoint_that_is_too_small_is_passed_over_without_blame() {
    let [a, b, c] = fakes();
    a.always(Reply::status(503));
    b.always(complaint(400, "context_length_exceeded", ""));
    let long = asking(&"word ".repeat(2000));
    for (small, calls) in [(provider("b").context_tokens(1000), 0), (provider("b"), 1)] {
        let client = over(builder([provider("a"), small, provider("c")]), [&a, &b, &c]);
        assert_eq!(who_serves(&client, CHAT, &long).await, "c");
        assert_eq!((b.count(), client.health()[1].errors), (calls, 0));
    }
    let alone = |tokens| over(builder([provider("c").context_tokens(tokens)]), [&c]);
    assert_eq!(who_serves(&alone(2100), CHAT, &long).await, "c");
    assert!(
        post(&alone(1000), CHAT, &long).await.unwrap_err().to_string().contains("context_tokens")
    );
}

#[tokio::test(start_paused = true)]
async fn a_model_name_picks_a_chain_that_the_callers_route_can_only_narrow() {
    let [a, b, c] = fakes();
    let client = builder([open("a"), open("b"), open("c")])
        .route("fast", Chain::default().endpoint_with("c", "small").endpoint_with("b", "mini"))
        .route("f*", Chain::default().endpoint("a"))
        .route("fa*", Chain::default().endpoint("b"));
    let client = over(client, [&a, &b, &c]);
    let ask = async |model, route| {
        client
            .chat(Chat::new(hello()).model(model).route(route))
            .await
            .map(|it| it.served_by + " " + &it.model)
    };
    assert_eq!(ask("fast", Route::any()).await.unwrap(), "c small");
    assert_eq!(ask("fast", Route::any().only(["a", "b"])).await.unwrap(), "b mini");
    assert_eq!(ask("fancy", Route::any()).await.unwrap(), "b fancy");
    assert_eq!(
        ask("fast", Route::any().only(["a"])).await.unwrap_err().kind(),
        ErrorKind::NoEndpoint
    );

    a.always(Reply::status(503));
    let mut request = post_json(CHAT, asking("Hi"));
    request.extensions_mut().insert(Route::any().only(["a"]));
    assert!(read_body(client.send(request).await.unwrap()).await.json()["error"].is_object());
    assert_eq!((b.count(), c.count()), (2, 1));
}

#[tokio::test(start_paused = true)]
async fn an_endpoint_with_no_key_is_blamed_for_a_refusal_unless_callers_bring_theirs() {
    let refusals = [
        Reply::bad_key(),
        Reply::out_of_quota(),
        Reply::status(403),
        complaint(200, "insufficient_quota", ""),
    ];
    for refusal in refusals {
        for (path, forwards, moves_on) in [
            (CHAT, false, true),
            (CHAT, true, false),
            ("http://a/v1/chat/completions", false, false),
        ] {
            let [a, b, _] = fakes();
            a.always(refusal.clone());
            let mut keyless = backstop::llm::EndpointConfig::from(Provider::openai("http://a/v1"));
            keyless.forward_credentials = forwards;
            let client = over(Client::builder().endpoint(keyless).endpoint(open("b")), [&a, &b]);
            _ = post(&client, path, asking("Hi")).await;
            assert_eq!(b.count() == 1, moves_on, "{path} {forwards} {refusal:?}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn the_model_list_comes_from_an_endpoint_that_has_one() {
    let (client, a, _) = pair();
    a.always(Reply::status(404));
    let list = client.send(Request::get("/v1/models").body(Full::<Bytes>::default()).unwrap());
    assert_eq!(backstop::served_by(&list.await.unwrap()), Some("b"));
}

#[tokio::test(start_paused = true)]
async fn undeclared_embeddings_fail_over_only_while_both_endpoints_confirm_the_model() {
    let vectors = |model| reply(200, json!({"model": model, "data": [{"embedding": [1]}]}));
    let body = json!({"model": "embed", "input": "x"});
    for (first, backup, status) in [
        (vectors("embed"), vectors("embed"), 200),
        (vectors("embed"), vectors("other"), 503),
        (vectors("embed"), vectors("embed").header("server", "llama.cpp"), 503),
        (vectors("embed"), vectors("embed").header("content-encoding", "compress"), 503),
        (vectors("other"), vectors("embed"), 503),
    ] {
        let [a, b, _] = fakes();
        a.sequence([first], Reply::status(503));
        b.always(backup);
        let client = over(builder([open("a"), open("b")]), [&a, &b]);
        assert_eq!(who_serves(&client, EMBEDDINGS, &body).await, "a");
        assert_eq!(post(&client, EMBEDDINGS, &body).await.unwrap().status(), status);
        assert_eq!(client.health()[1].errors, 0);
    }
    let (client, ..) = pair();
    assert_eq!(who_serves(&client, EMBEDDINGS, json!({"model": "model-b"})).await, "b");
}
