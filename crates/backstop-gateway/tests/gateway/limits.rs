use std::time::Duration;

use backstop_test::{Reply, post_json, read_body};
use hyper_util::{client::legacy::Client, rt::TokioExecutor};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
    time::timeout,
};

use crate::rig::{Outgoing, Rig, open, send, until};

const HEAD: &str = "POST /v1/chat/completions HTTP/1.1\r\nhost: localhost\r\nconnection: close\r\n";

fn request_of(rig: &Rig, bytes: usize) -> Outgoing {
    let (start, end) = (r#"{"messages":[{"role":"user","content":""#, r#""}]}"#);
    let body = [start, &"x".repeat(bytes - start.len() - end.len()), end].concat();
    post_json(&format!("{}/v1/chat/completions", rig.url), body)
}

async fn begin(rig: &Rig, text: &str) -> TcpStream {
    let mut stream = TcpStream::connect(rig.address).await.unwrap();
    stream.write_all(text.as_bytes()).await.unwrap();
    stream
}

async fn hear(mut stream: TcpStream) -> String {
    let mut heard = Vec::new();
    let _reset = timeout(Duration::from_secs(30), stream.read_to_end(&mut heard)).await.unwrap();
    String::from_utf8(heard).unwrap()
}

#[tokio::test]
async fn a_body_of_32_mib_is_served_and_one_more_byte_is_not() {
    let rig = Rig::new("").await;
    assert_eq!(send(request_of(&rig, 32 << 20)).await.status, 200);
    let answer = send(request_of(&rig, (32 << 20) + 1)).await;
    assert_eq!((answer.status, rig.calls()), (413, 1));
    assert_eq!(answer.json["error"]["code"], "request_too_large");
}

#[tokio::test]
async fn a_body_of_no_declared_length_is_cut_off_at_the_limit() {
    let rig = Rig::new("limits.max_body = 1000").await;
    let chunks = format!("100\r\n{}\r\n", " ".repeat(256)).repeat(4);
    let stream = begin(&rig, &format!("{HEAD}transfer-encoding: chunked\r\n\r\n{chunks}")).await;
    assert!(hear(stream).await.starts_with("HTTP/1.1 413"));
}

#[tokio::test]
async fn a_caller_who_dawdles_is_timed_out() {
    let rig = Rig::new("limits.read_timeout = '200ms'").await;
    for silence_after in ["", "P", HEAD, "PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"] {
        let mut stream = begin(&rig, silence_after).await;
        let _reset =
            timeout(Duration::from_secs(30), stream.read_to_end(&mut Vec::new())).await.unwrap();
    }
    let stream = begin(&rig, &format!("{HEAD}content-length: 100\r\n\r\n{{")).await;
    assert!(hear(stream).await.starts_with("HTTP/1.1 408"));
    rig.a.always(Reply::ok().delay(Duration::from_millis(600)));
    assert_eq!(rig.chat().await.status, 200);
}

#[tokio::test]
async fn past_the_limit_on_requests_load_is_shed_until_one_ends() {
    let rig = Rig::new("limits.max_requests = 2").await;
    rig.a.sequence(vec![Reply::stream_stall(1, Duration::from_secs(600)); 2], Reply::ok());
    let stream = || open(rig.request("/v1/chat/completions", true));
    let (first, _second) = (stream().await, stream().await);
    let shed = rig.chat().await;
    assert_eq!((shed.status, shed.header("retry-after"), rig.calls()), (503, Some("1"), 2));
    assert_eq!(send(rig.get("/healthz")).await.status, 200);
    drop(first);
    until(async || rig.chat().await.status == 200).await;
}

#[tokio::test]
async fn buffered_bytes_are_those_that_arrive_and_not_those_declared() {
    let rig = Rig::new("limits = { max_body = 10000, max_buffered = 10000 }").await;
    let load = async || send(rig.get("/report")).await.json["load"].clone();
    let mut hoarder = begin(&rig, &format!("{HEAD}content-length: 10000\r\n\r\n")).await;
    until(async || load().await["requests"] == 1).await;
    assert_eq!(send(request_of(&rig, 5000)).await.status, 200);

    hoarder.write_all(&[b' '; 9000]).await.unwrap();
    until(async || load().await["buffered_bytes"] == 9000).await;
    assert_eq!(send(request_of(&rig, 5000)).await.status, 503);
    drop(hoarder);
    until(async || load().await == serde_json::json!({"requests": 0, "buffered_bytes": 0})).await;
}

#[tokio::test]
async fn an_answer_that_is_too_large_or_oddly_typed_is_not_passed_unjudged() {
    let rig = Rig::new("validate.max_response_body = 1000\nretry.attempts = 2").await;
    let padded = |json: &str, size: usize| Reply::body(200, format!("{json:\n>size$}"));
    let (chat, vector) =
        (r#"{"choices":[{"message":{"content":"Hi"}}]}"#, r#"{"data":[{"embedding":[1]}]}"#);
    let binary = |text| Reply::body(200, text).header("content-type", "application/octet-stream");
    for (path, reply, status) in [
        ("/v1/chat/completions", padded(chat, 1000), 200),
        ("/v1/chat/completions", padded(r#"{"error":"No"}"#, 1001), 502),
        ("/v1/embeddings", padded(vector, 4000), 200),
        ("/v1/embeddings", padded("", 4001), 502),
        ("/v1/chat/completions", binary(chat), 200),
        ("/v1/chat/completions", binary(""), 502),
    ] {
        rig.both(reply);
        assert_eq!(send(rig.request(path, false)).await.status, status);
    }
}

#[tokio::test]
async fn an_http2_caller_who_stops_reading_loses_only_that_stream() {
    let rig = Rig::new("limits.read_timeout = '1s'").await;
    let mut client = Client::builder(TokioExecutor::new());
    let client = client.http2_only(true).http2_initial_stream_window_size(1 << 16).build_http();
    let load = async || send(rig.get("/report")).await.json["load"].clone();
    let text = format!("{} ", "x".repeat(100_000)).repeat(5);
    for stream in [false, true] {
        rig.a.sequence(
            [Reply::ok().text(&text)],
            Reply::ok().text(&text).delay(Duration::from_secs(2)),
        );
        let request = || client.request(rig.request("/v1/chat/completions", stream));
        let unread = request().await.unwrap();
        let read = read_body(request().await.unwrap()).await;
        assert!(read.error.is_none() && read.bytes.len() > text.len());
        until(async || load().await == serde_json::json!({"requests": 0, "buffered_bytes": 0}))
            .await;
        assert!(read_body(unread).await.error.is_some());
    }
}

#[tokio::test]
async fn a_huge_answer_needs_room_in_max_buffered() {
    let rig = Rig::new("limits = { max_body = 1000, max_buffered = 3000000 }").await;
    for (size, fits) in [(2_000_000, true), (3_000_000, false)] {
        rig.both(Reply::ok().text("x".repeat(size)));
        assert_eq!(rig.chat().await.status, if fits { 200 } else { 503 });
        let stream = send(rig.request("/v1/chat/completions", true)).await;
        assert_eq!(stream.text.ends_with("[DONE]\n\n"), fits);
        assert_eq!(stream.text.contains("overloaded"), !fits);
    }
}

#[tokio::test]
async fn an_endless_error_keeps_its_status_and_loses_its_words() {
    let rig = Rig::new("").await;
    let chunk = (Duration::ZERO, bytes::Bytes::from(vec![b'x'; 1 << 16]));
    rig.both(Reply::raw(400, vec![chunk; 10_000], backstop_test::End::Never));
    let answer = rig.chat().await;
    assert_eq!((answer.status, &answer.json["error"]["code"]), (400, &"upstream_error".into()));
}
