use std::{io::ErrorKind, time::Duration};

use backstop_test::*;
use http::Response;
use http_body_util::BodyExt;
use serde_json::{Value, json};
use tokio::time::{Instant, timeout};
use tower::ServiceExt;

const SECOND: Duration = Duration::from_secs(1);

async fn stream(fake: &Fake, reply: Reply) -> std::io::Result<Response<FakeBody>> {
    fake.always(reply).oneshot(stream_request("")).await
}

async fn chunks(reply: Reply) -> Vec<bytes::Bytes> {
    let mut response = stream(&Fake::new("a"), reply).await.unwrap();
    let mut chunks = Vec::new();
    while let Some(frame) = response.frame().await {
        chunks.push(frame.unwrap().into_data().unwrap());
    }
    chunks
}

#[tokio::test]
async fn each_api_gives_the_same_text_whole_and_streamed() {
    for (path, whole, delta) in [
        ("/v1/chat/completions", "/choices/0/message/content", "/choices/0/delta/content"),
        ("/v1/responses", "/output/0/content/0/text", "/delta"),
        ("/v1/messages", "/content/0/text", "/delta/text"),
    ] {
        let ask = async |stream| {
            let request = post_json(path, json!({"model": "m", "stream": stream}));
            read_body(Fake::new("a").oneshot(request).await.unwrap()).await
        };
        let answer = ask(false).await.json();
        assert_eq!(answer.pointer(whole).unwrap(), "Hello from a");
        assert_eq!(answer["model"], "m");
        let said: String = (ask(true).await.text().lines())
            .filter_map(|line| serde_json::from_str::<Value>(line.strip_prefix("data: ")?).ok())
            .filter_map(|event| Some(event.pointer(delta)?.as_str()?.to_owned()))
            .collect();
        assert_eq!(said, "Hello from a");
    }
}

#[tokio::test]
async fn failures_before_the_head_have_their_kind() {
    let fake = Fake::new("a");
    for (reply, kind) in [
        (Reply::refuse(), ErrorKind::ConnectionRefused),
        (Reply::reset(), ErrorKind::ConnectionReset),
        (Reply::status(7), ErrorKind::InvalidInput),
        (Reply::ok().header("a b", 1), ErrorKind::InvalidInput),
        (Reply::ok().chunks_of(0), ErrorKind::InvalidInput),
    ] {
        assert_eq!(stream(&fake, reply).await.unwrap_err().kind(), kind);
    }
    assert_eq!((fake.count(), fake.in_flight(), fake.abandoned()), (5, 0, 0));
}

#[tokio::test(start_paused = true)]
async fn leaving_a_hang_or_a_stall_abandons_the_call() {
    let fake = Fake::new("a");
    timeout(SECOND, stream(&fake, Reply::hang())).await.unwrap_err();
    let response = stream(&fake, Reply::stream_stall(1, SECOND)).await.unwrap();
    assert_eq!((fake.in_flight(), fake.abandoned()), (1, 1));
    timeout(SECOND * 60, read_body(response)).await.unwrap_err();
    assert_eq!((fake.in_flight(), fake.abandoned()), (0, 2));
}

#[tokio::test(start_paused = true)]
async fn rechunking_keeps_the_bytes_and_the_pauses() {
    let whole = chunks(Reply::ok()).await.concat();
    assert_eq!(chunks(Reply::ok().chunks_of(7)).await, Vec::from_iter(whole.chunks(7)));
    assert_eq!(chunks(Reply::ok().split_at(200)).await, [&whole[..200], &whole[200..]]);

    let start = Instant::now();
    assert_eq!(chunks(Reply::ok().delay(SECOND).gap(SECOND).chunks_of(7)).await.concat(), whole);
    assert_eq!(start.elapsed(), SECOND * 6);
}

#[tokio::test]
async fn hosts_route_by_name_and_counts_outlive_the_log() {
    let (a, b) = (Fake::new("a"), Fake::new("b").log_limit(2));
    let hosts = Hosts::new([&a, &b]);
    for _ in 0..3 {
        hosts.clone().oneshot(chat_request("https://b:8443")).await.unwrap();
    }
    assert_eq!((a.count(), b.count()), (0, 3));
    assert_eq!(Vec::from_iter(b.calls().iter().map(|call| call.index)), [1, 2]);
    let unknown = hosts.oneshot(chat_request("http://c")).await.unwrap_err();
    assert_eq!(unknown.kind(), ErrorKind::ConnectionRefused);
}
