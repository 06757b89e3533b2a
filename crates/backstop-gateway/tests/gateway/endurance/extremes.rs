//! The default limits, just under and well over.

use std::{convert::Infallible, iter, time::Duration};

use backstop_test::{End, Reply, chat_request, post_json, read_body, stream_request};
use bytes::Bytes;
use http::Request;
use hyper_util::{client::legacy::Client, rt::TokioExecutor};
use serde_json::json;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
    task::JoinSet,
    time::timeout,
};

use super::Capped;
use crate::rig::{Answer, Outgoing, open, send, until, with};

const MIB: usize = 1 << 20;
const JSON: &str = "application/json";
const SSE: &str = "text/event-stream";
const ANSWER: &str = r#"{"choices":[{"message":{"content":"Hi"}}]}"#;
const DELTA: &str = "data: {\"choices\":[{\"delta\":{\"content\":\"Hi\"}}]}\n\n";
const FINISH: &str = "data: {\"choices\":[{\"finish_reason\":\"stop\"}]}\n\n";

/// 64 GiB, which no run gets to the end of.
const ENDLESS: usize = 1 << 16;

/// Keeps the breaker and the retry budget out of the results.
const ONE_TRY: &str = "retry.attempts = 2\nbreaker.enabled = false\n";

/// A 200 of `start`, about `mib` MiB of `filler`, and `end`.
fn padded(content_type: &str, start: &str, filler: &str, mib: usize, end: &str) -> Reply {
    let filler = iter::repeat_n(Bytes::from(filler.repeat(MIB / filler.len())), mib);
    let chunks = iter::once(start.to_owned().into()).chain(filler).chain([end.to_owned().into()]);
    let chunks = chunks.filter(|chunk| !chunk.is_empty()).map(|chunk| (Duration::ZERO, chunk));
    Reply::raw(200, chunks, End::Clean).header("content-type", content_type)
}

impl Capped {
    fn both(&self, reply: Reply) {
        self.fakes().iter().for_each(|fake| drop(fake.always(reply.clone())));
    }

    fn post(&self, path: &str, body: impl ToString) -> Outgoing {
        post_json(&format!("{}/v1/{path}", self.url), body)
    }

    async fn status_for(&self, reply: Reply) -> u16 {
        self.both(reply);
        open(chat_request(&self.url)).await.status().as_u16()
    }

    async fn stream_fails(&self, reply: Reply) -> bool {
        self.both(reply);
        let answer = send(stream_request(&self.url)).await;
        answer.status != 200 || answer.text.trim_end().lines().last().unwrap().contains("\"error\"")
    }

    async fn connect(&self, head: &str) -> TcpStream {
        let mut socket = TcpStream::connect(&self.url["http://".len()..]).await.unwrap();
        let head = format!("POST /v1/chat/completions HTTP/1.1\r\nhost: localhost\r\n{head}");
        socket.write_all(head.as_bytes()).await.unwrap();
        socket
    }

    /// Sends `head` and then `filler` until it is answered, and returns the status.
    async fn flood(&self, head: &str, filler: &str) -> u16 {
        let mut socket = self.connect(head).await;
        let ((mut reader, mut writer), mut line) = (socket.split(), [0; 12]);
        let flooding = async {
            while writer.write_all(filler.as_bytes()).await.is_ok() {}
            std::future::pending::<Infallible>().await
        };
        tokio::select! {
            heard = reader.read_exact(&mut line) => assert!(heard.is_ok(), "no answer came"),
            never = flooding => match never {},
        }
        str::from_utf8(&line[9..]).unwrap().parse().unwrap()
    }
}

async fn all<T: Send + 'static>(
    calls: impl Iterator<Item = impl Future<Output = T> + Send + 'static>,
) -> Vec<T> {
    JoinSet::from_iter(calls).join_all().await
}

#[tokio::test]
#[ignore = "heavy"]
async fn an_answer_too_large_to_judge_is_an_error() {
    let gateway = Capped::start("large_answers", ONE_TRY).await;
    assert_eq!(gateway.status_for(padded(JSON, "", "\n", 63, ANSWER)).await, 200);
    for broken in [
        padded(JSON, "", "\n", 65, r#"{"error":{"message":"No"}}"#),
        padded(JSON, "", "\n", ENDLESS, ""),
        padded(JSON, r#"{"choices":[{"message":{"content":""#, "x", ENDLESS, ""),
        padded("application/octet-stream", "", "\0", ENDLESS, ""),
    ] {
        assert_eq!(gateway.status_for(broken).await, 502);
    }
    let vector = r#"{"data":[{"embedding":""#;
    for (mib, status) in [(255, 200), (ENDLESS, 502)] {
        gateway.both(padded(JSON, vector, "A", mib, r#""}]}"#));
        assert_eq!(open(gateway.post("embeddings", "{}")).await.status(), status);
    }
    gateway.finish().await;
}

#[tokio::test]
#[ignore = "heavy"]
async fn endless_lines_events_and_keep_alives_end_in_an_error() {
    let gateway = Capped::start("endless_streams", &format!("{ONE_TRY}idle_timeout = '3s'")).await;
    let (start, end) = DELTA.split_once("Hi").unwrap();
    assert!(!gateway.stream_fails(padded(SSE, start, "x", 31, &[end, FINISH].concat())).await);
    for start in ["", DELTA] {
        for filler in ["x", "data: 0123456789012345678901234567890123456789\n", ": keep-alive\n\n"]
        {
            let failing = gateway.stream_fails(padded(SSE, start, filler, ENDLESS, ""));
            let fails = timeout(Duration::from_secs(120), failing).await;
            assert_eq!(fails, Ok(true), "{start:?}, then {filler:?}");
        }
    }
    gateway.finish().await;
}

#[tokio::test]
#[ignore = "heavy"]
async fn many_endless_answers_at_once_fit_in_memory() {
    let gateway = Capped::start("many_endless", ONE_TRY).await;
    for (content_type, request) in [(JSON, chat_request as fn(&str) -> _), (SSE, stream_request)] {
        gateway.both(padded(content_type, "", "x", ENDLESS, ""));
        let answers = all((0..200).map(|_| send(request(&gateway.url)))).await;
        assert!(answers.iter().all(|answer| matches!(answer.status, 502 | 503)));
    }
    assert_eq!(gateway.status_for(Reply::ok()).await, 200);
    gateway.finish().await;
}

#[tokio::test]
#[ignore = "heavy"]
async fn many_large_answers_that_nobody_reads_fit_in_memory() {
    let gateway = Capped::start("many_unread", ONE_TRY).await;
    let (start, end) = ANSWER.split_once("Hi").unwrap();
    gateway.both(padded(JSON, &format!("{start}Hi{end:.3}],\"x\":\""), "x", 30, "\"}"));
    let unread = all((0..200).map(|_| open(chat_request(&gateway.url)))).await;
    let (served, shed): (Vec<_>, Vec<_>) = unread.into_iter().partition(|it| it.status() == 200);
    println!("{} served and {} shed", served.len(), shed.len());
    assert!(!served.is_empty() && shed.iter().all(|response| response.status() == 503));
    for response in served {
        let body = read_body(response).await;
        assert!(body.error.is_none() && body.bytes.len() > 30 * MIB);
    }
    gateway.finish().await;
}

#[tokio::test]
#[ignore = "heavy"]
async fn endless_requests_and_heads_are_refused() {
    let gateway = Capped::start("endless_requests", "").await;
    let (chunked, chunk) =
        ("transfer-encoding: chunked\r\n\r\n", format!("10000\r\n{}\r\n", " ".repeat(1 << 16)));
    assert_eq!(gateway.flood(chunked, &chunk).await, 413);
    assert_eq!(gateway.flood("content-length: 99999999999999\r\n\r\n", &chunk).await, 413);
    assert_eq!(gateway.flood("x-long: ", "xxxxxxxxxxxxxxxx").await, 431);
    assert_eq!(gateway.flood("", "x-many: 1\r\n").await, 431);

    // 200 callers who each send nearly the largest body, and never finish it.
    let (mut hoarders, body) = (Vec::new(), vec![b' '; 32 * MIB - 1]);
    for _ in 0..200 {
        let mut socket = gateway.connect(&format!("content-length: {}\r\n\r\n", 32 * MIB)).await;
        let _refused = socket.write_all(&body).await;
        hoarders.push(socket);
    }
    assert!(gateway.load().await["buffered_bytes"].as_u64().unwrap() <= 1 << 30);
    drop(hoarders);
    until(async || send(chat_request(&gateway.url)).await.status == 200).await;
    gateway.finish().await;
}

#[tokio::test]
#[ignore = "needs over 1,024 open files"]
async fn connections_past_the_limit_are_closed_until_others_end() {
    rlimit::increase_nofile_limit(u64::MAX).unwrap();
    let gateway = Capped::start("connections", "limits.max_requests = 1").await;
    let mut silent = Vec::new();
    for _ in 0..2 + 1024 - 1 {
        silent.push(gateway.connect("").await);
    }
    let mut last = gateway.connect("content-length: 2\r\n\r\n{}").await;
    assert_eq!(last.read_u8().await.unwrap(), b'H');
    assert!(gateway.connect("\r\n").await.read_u8().await.is_err());
    drop((silent, last));
    until(async || gateway.connect("\r\n").await.read_u8().await.is_ok()).await;
    gateway.finish().await;
}

#[tokio::test]
async fn large_heads_pass_and_enormous_ones_are_errors() {
    let gateway = Capped::start("heads", ONE_TRY).await;
    for http2 in [false, true] {
        let client = Client::builder(TokioExecutor::new()).http2_only(http2).build_http();
        for (size, is_served) in [(60_000, true), (MIB, false)] {
            let request = with(chat_request(&gateway.url), "x-long", &"x".repeat(size));
            let result = client.request(request).await;
            assert_eq!(result.is_ok_and(|response| response.status() == 200), is_served);
        }
    }
    let many = |count| (0..count).fold(Reply::ok(), |reply, n| reply.header("x-many", n));
    let long = |size| Reply::ok().header("x-long", "x".repeat(size));
    for (reply, status) in
        [(many(90), 200), (many(9000), 502), (long(60_000), 200), (long(MIB), 502)]
    {
        assert_eq!(gateway.status_for(reply).await, status);
    }
    gateway.finish().await;
}

#[tokio::test]
async fn deep_json_overflows_no_stack() {
    let gateway = Capped::start("deep", &format!("{ONE_TRY}heartbeat = '1m'")).await;
    for (open, close) in [("[", "]"), (r#"{"content":["base64","#, "]}")] {
        let (opened, closed) = (open.repeat(20_000), close.repeat(20_000));
        gateway.both(Reply::ok());
        for (closed, status) in [(&*closed, 200), ("", 400)] {
            let body = format!(r#"{{"messages":{}{closed}}}"#, opened.trim_end_matches(','));
            assert_eq!(send(gateway.post("chat/completions", body)).await.status, status);
        }
        let deep = opened.trim_end_matches(',').to_owned() + &closed;
        let answer = ANSWER.replace(r#""Hi""#, &deep);
        assert_eq!(gateway.status_for(Reply::body(200, answer)).await, 200);
        let error = format!(r#"{{"error":{{"details":{deep}}}}}"#);
        assert!(gateway.stream_fails(Reply::body(200, format!("{DELTA}data: {error}\n\n"))).await);
        for broken in [opened, error] {
            assert_eq!(gateway.status_for(Reply::body(200, broken)).await, 502);
        }
    }
    gateway.finish().await;
}

#[tokio::test]
async fn an_enormous_wait_is_passed_on_and_cools_an_endpoint_for_five_minutes_at_most() {
    for wait in ["18446744073709551616", "1e308", "Fri, 31 Dec 9999 23:59:59 GMT"] {
        let gateway = Capped::start("enormous_wait", "").await;
        gateway.both(Reply::status(429).header("retry-after", wait));
        let chat = async || {
            let answer = send(chat_request(&gateway.url)).await;
            assert_eq!(answer.status, 429);
            answer.header("retry-after").unwrap().parse::<u64>().unwrap()
        };
        assert!(chat().await >= 290);
        assert!((200..=300).contains(&chat().await));
        assert_eq!(gateway.fakes().map(|fake| fake.count()), [1, 1]);
        assert_eq!(gateway.get("/metrics").await.status, 200);
        gateway.finish().await;
    }
}

#[tokio::test]
#[ignore = "heavy"]
async fn distinct_model_names_do_not_pile_up() {
    let gateway = Capped::start("models", "").await;
    // Only an endpoint with no model of its own keeps callers' models apart.
    let settings = format!("[[endpoint]]\nurl = '{}/v1'", gateway.servers[0].url());
    crate::program::write("models", &settings);
    crate::program::signal(&gateway.child, "HUP").await;
    until(async || send(chat_request(&gateway.url)).await.json["model"] == "test-model").await;
    gateway.both(Reply::rate_limited(Duration::from_secs(200)));
    let (client, mut resident) = (Client::builder(TokioExecutor::new()).build_http(), Vec::new());
    for batch in 0..1000 {
        let calls = (0..50).map(|n| {
            let model = format!("{batch}-{n}-{}", "m".repeat(1000));
            let call = client.request(gateway.post("chat/completions", json!({"model": model})));
            async { Answer::of(call.await.unwrap()).await.status }
        });
        assert_eq!(all(calls).await, [429; 50]);
        resident.push(gateway.kib("RssAnon:"));
    }
    println!("KiB after 25,000 and 50,000 names: {}, {}", resident[499], resident[999]);
    assert!(resident[999] < resident[499] + (8 << 10));
    assert!(gateway.get("/metrics").await.text.len() < 100_000);
    gateway.finish().await;
}

#[tokio::test]
#[ignore = "heavy"]
async fn past_the_bounds_on_the_queue_and_on_requests_callers_are_shed_at_once() {
    let waiting = Reply::rate_limited(Duration::from_secs(280));
    let patient = "failover.max_wait = '5m'\nretry.max_wait = '5m'\npace.max_wait = '5m'";
    // A provider that never answers would need a socket for each request, so both bounds are
    // reached by waiting.
    for (name, queue, bound) in [("queue", 10_000, 10_000), ("requests", 100_000, 16_384)] {
        let gateway =
            Capped::start(name, &format!("{patient}\nfailover.max_queued = {queue}")).await;
        gateway.both(waiting.clone());
        let first = tokio::spawn(open(chat_request(&gateway.url)));
        until(async || gateway.fakes().iter().all(|fake| fake.count() == 1)).await;
        first.abort();
        let mut callers = JoinSet::new();
        for _ in 0..25 {
            let client = Client::builder(TokioExecutor::new()).http2_only(true).build_http();
            let greeting = Request::get(format!("{}/healthz", gateway.url)).body("".into());
            client.request(greeting.unwrap()).await.unwrap();
            (0..1000).for_each(|_| _ = callers.spawn(client.request(chat_request(&gateway.url))));
        }
        for _ in bound..25_000 {
            let shed = timeout(Duration::from_secs(60), callers.join_next()).await.unwrap();
            assert_eq!(shed.unwrap().unwrap().unwrap().status(), 503);
        }
        until(async || gateway.load().await["requests"] == bound).await;
        drop(callers);
        gateway.finish().await;
    }
}
