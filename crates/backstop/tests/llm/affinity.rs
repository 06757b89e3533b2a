//! Conversations stay on one of several equal endpoints.

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use backstop::{Affinity, llm::Chat};
use tower::util::MapRequestLayer;

use crate::{pools::pool, *};

type Request = http::Request<http_body_util::Full<bytes::Bytes>>;

fn five(settings: Value) -> (Client, [Fake; 5]) {
    pool(settings, [1; 5].map(|weight| json!({"weight": weight})))
}

/// A chat whose opening is told apart only by the user's first message.
fn turn(conversation: usize, turn: usize) -> Value {
    let mut messages = vec![
        json!({"role": "system", "content": "Be brief."}),
        json!({"role": "user", "content": format!("Question {conversation}")}),
    ];
    for _ in 0..turn {
        messages.push(json!({"role": "assistant", "content": "So."}));
        messages.push(json!({"role": "user", "content": "Go on."}));
    }
    json!({"model": "m", "messages": messages})
}

/// The key that a new client with this weight on both its endpoints gives to a request.
async fn key_with(weight: Option<u32>, request: Request) -> Option<Affinity> {
    let dialects = [Dialect::Anthropic, Dialect::Gemini, Dialect::Bedrock, Dialect::Ollama];
    let builder = ["a", "b"].into_iter().fold(Client::builder(), |builder, name| {
        let provider = dialects.into_iter().fold(open(name).probe(Probe::Off), Provider::also);
        let mut endpoint = backstop::llm::EndpointConfig::from(provider);
        endpoint.weight = weight;
        builder.endpoint(endpoint)
    });
    let seen = Arc::new(Mutex::new(None));
    let spy = seen.clone();
    let spy = MapRequestLayer::new(move |request: Request| {
        *spy.lock().unwrap() = Some(Affinity::of(&request));
        request
    });
    let _any_answer =
        over(builder.endpoint_layer(move |_| spy.clone()), &fakes()).send(request).await;
    seen.lock().unwrap().expect("the request was sent")
}

async fn key(path: &str, body: impl ToString) -> Option<Affinity> {
    key_with(Some(1), post_json(path, body)).await
}

#[tokio::test(start_paused = true)]
async fn conversations_that_share_a_system_prompt_stay_and_spread() {
    let (client, fakes) = five(json!({}));
    fakes.iter().for_each(|fake| drop(fake.always(Reply::ok().delay(Duration::from_secs(5)))));
    let conversations = (0..20).map(|conversation| {
        let client = client.clone();
        tokio::spawn(async move {
            let mut servers = Vec::new();
            for number in 0..10 {
                servers.push(who_serves(&client, CHAT, turn(conversation, number)).await);
            }
            servers.windows(2).filter(|pair| pair[0] != pair[1]).count()
        })
    });
    let mut moves = 0;
    for conversation in conversations.collect::<Vec<_>>() {
        moves += conversation.await.unwrap();
    }
    let counts = fakes.each_ref().map(Fake::count);
    assert!(moves == 0 && counts.iter().all(|&count| count <= 56), "{moves} {counts:?}");
}

#[tokio::test(start_paused = true)]
async fn a_conversation_waits_out_a_rate_limit_at_one_other_endpoint_and_goes_back() {
    let (client, fakes) = five(json!({}));
    let home = who_serves(&client, CHAT, turn(0, 0)).await;
    let limited = Reply::status(429).header("retry-after", "30");
    fakes.iter().find(|fake| fake.name() == home).unwrap().sequence([limited], Reply::ok());
    let next = who_serves(&client, CHAT, turn(0, 1)).await;
    assert_ne!(next, home);
    for number in 2..6 {
        assert_eq!(who_serves(&client, CHAT, turn(0, number)).await, next);
    }
    tokio::time::sleep(Duration::from_secs(60)).await;
    assert_eq!(who_serves(&client, CHAT, turn(0, 6)).await, home);
}

#[tokio::test(start_paused = true)]
async fn a_key_is_the_text_of_the_opening_in_every_dialect() {
    let marked =
        |text| json!([{"type": "text", "text": text, "cache_control": {"type": "ephemeral"}}]);
    let user = |content: Value| json!({"role": "user", "content": content});
    let (answer, more) = (json!({"role": "assistant", "content": "So."}), user(marked("More")));
    let (gemini, bedrock) = ("/v1beta/models/m:generateContent", "/model/m/converse");
    for (system, question) in [("S".to_owned(), "Q"), ("long é\n".repeat(50_000), "Q")] {
        let (system, first) = (&*system, user(question.into()));
        let rules = json!({"role": "system", "content": system});
        let [system_parts, parts] = [system, question].map(|text| json!([{"text": text}]));
        let expected = key(CHAT, json!({"messages": [rules, first]})).await;
        assert!(expected.is_some());
        let blocks = json!([{"type": "text", "text": system, "cache_control": {}}]);
        for (path, body) in [
            (CHAT, json!({"messages": [rules, user(marked(question)), answer, more]})),
            ("/api/chat", json!({"messages": [rules, first, answer, more]})),
            (MESSAGES, json!({"system": system, "messages": [user(marked(question))]})),
            (MESSAGES, json!({"system": blocks, "messages": [first, answer, more]})),
            (RESPONSES, json!({"instructions": system, "input": question})),
            (
                RESPONSES,
                json!({"instructions": system, "input": [{"type": "x"}, first, answer, more]}),
            ),
            (
                gemini,
                json!({"systemInstruction": {"parts": system_parts}, "contents": [{"parts": parts}, more]}),
            ),
            (bedrock, json!({"system": system_parts, "messages": [user(parts.clone()), answer]})),
        ] {
            assert_eq!(key(path, body).await, expected, "{path}");
        }
        assert_ne!(key(CHAT, json!({"messages": [rules, user("R".into())]})).await, expected);
        assert_ne!(key(CHAT, json!({"messages": [first]})).await, expected);
    }
    let escaped = r#"{"messages": [{"content": "\u00e9", "role": "user"}]}"#;
    assert_eq!(key(CHAT, escaped).await, key(CHAT, asking("é")).await);
}

#[tokio::test(start_paused = true)]
async fn a_callers_key_beats_a_prompt_cache_key_which_beats_the_opening() {
    let mut body = turn(0, 0);
    body["prompt_cache_key"] = "cache".into();
    assert_eq!(key(CHAT, &body).await, Some(Affinity::named("cache")));
    let mut request = post_json(CHAT, &body);
    request.headers_mut().insert(Affinity::HEADER, "own".parse().unwrap());
    assert_eq!(key_with(Some(1), request).await, Some(Affinity::named("own")));

    let (client, fakes) = five(json!({}));
    for number in 0..5 {
        let chat = Chat::new([Message::user(number.to_string())]);
        client.chat(chat.affinity(Affinity::named("own"))).await.unwrap();
    }
    assert!(fakes.iter().any(|fake| fake.count() == 5));
}

#[tokio::test(start_paused = true)]
async fn there_is_no_key_without_a_conversation_or_without_equals() {
    let nested = format!(r#"{{"messages": {}"x"{}}}"#, "[".repeat(5000), "]".repeat(5000));
    assert_eq!(key(CHAT, nested).await, None);
    for (path, body) in [
        ("/v1/embeddings", json!({"input": "text", "prompt_cache_key": "k"})),
        ("/v1/moderations", json!({"input": "text"})),
        ("/v1/messages/count_tokens", asking("text")),
        ("/v1/completions", json!({"prompt": "text"})),
        (CHAT, json!({"messages": [], "prompt_cache_key": ""})),
        (CHAT, json!({"system": 1, "messages": [null, 2, {"role": [], "content": {"text": 3}}]})),
    ] {
        assert_eq!(key(path, body).await, None, "{path}");
    }
    assert_eq!(key_with(None, post_json(CHAT, turn(0, 0))).await, None);
}

#[tokio::test(start_paused = true)]
async fn a_long_request_that_is_repeated_keeps_its_key_unless_affinity_is_off() {
    for (affinity, most) in [(true, 5), (false, 1)] {
        let (client, fakes) = five(json!({"failover": {"affinity": affinity}}));
        for _ in 0..5 {
            who_serves(&client, CHAT, asking(&"word ".repeat(2000))).await;
        }
        assert_eq!(fakes.iter().map(Fake::count).max(), Some(most));
    }
}
