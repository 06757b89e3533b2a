//! A model may think for minutes, with nothing to show.

use std::time::Duration;

use backstop::ErrorKind;
use backstop_test::{End, read_body};
use tokio::time::Instant;

use crate::*;

const SECOND: Duration = Duration::from_secs(1);

/// Events of these types, each after a pause of so many seconds.
fn timed(events: impl IntoIterator<Item = (u32, Value)>) -> Reply {
    let frame = |(pause, event): (u32, Value)| {
        (pause * SECOND, format!("event: {}\ndata: {event}\n\n", event["type"].as_str().unwrap()))
    };
    Reply::raw(200, events.into_iter().map(frame), End::Clean)
        .header("content-type", "text/event-stream")
}

fn named(kind: &str) -> Value {
    json!({"type": kind})
}

fn block(kind: &str, text: &str) -> Value {
    json!({"type": "content_block_start", "content_block": {"type": kind, kind: text}})
}

async fn stream_error(client: &Client, path: &str) -> Option<ErrorKind> {
    let response = post(client, path, json!({"stream": true})).await.unwrap();
    read_body(response).await.error.map(|error| error.kind())
}

#[tokio::test(start_paused = true)]
async fn a_long_silence_is_not_cut_before_the_first_output_or_after_it() {
    for pause in [130, 550] {
        let (client, a, b) = polyglots();
        a.always(Reply::ok().delay(pause * SECOND));
        assert_eq!(client.chat(hello()).await.unwrap().served_by, "a");
        assert_eq!(
            client.chat_stream(hello()).await.unwrap().finish().await.unwrap().served_by,
            "a"
        );

        let pings = (0..pause / 10).map(|_| (10, named("ping")));
        let ending = [(0, block("text", "Hi")), (pause, named("message_stop"))];
        a.always(timed(pings.chain(ending)));
        assert_eq!(stream_error(&client, MESSAGES).await, None);
        assert_eq!((a.count(), b.count()), (3, 0));
    }
}

#[tokio::test(start_paused = true)]
async fn a_silent_call_is_cut_in_time_for_the_backup_once_its_endpoints_probes_fail() {
    let (client, a, _) = pair();
    a.always(Reply::hang());
    let start = Instant::now();
    assert_eq!(client.chat_stream(hello()).await.unwrap().answer().served_by, "b");
    assert_eq!(start.elapsed().as_secs(), 360);
}

#[tokio::test(start_paused = true)]
async fn a_ping_is_a_sign_of_life_only_inside_an_open_block() {
    let pings = |name| (0..30).map(move |_| (4, named(name)));
    let text = [(0, block("text", "Hi")), (0, named("content_block_stop"))];
    let thinking = [(0, block("thinking", ""))];
    let stop = [(0, named("message_stop"))];
    let delta = [(0, json!({"type": "response.output_text.delta", "delta": "Hi"}))];
    let item = [(0, json!({"type": "response.output_item.added", "item": {"type": "reasoning"}}))];
    let completed = [(0, json!({"type": "response.completed", "response": {}}))];
    for (path, before, ping, after, expected) in [
        (MESSAGES, [&text[..], &thinking].concat(), "ping", &stop, None),
        (MESSAGES, text.to_vec(), "ping", &stop, Some(ErrorKind::IdleTimeout)),
        (RESPONSES, [&delta[..], &item].concat(), "keepalive", &completed, None),
        (RESPONSES, delta.to_vec(), "keepalive", &completed, Some(ErrorKind::IdleTimeout)),
    ] {
        let a = Fake::new("a")
            .always(timed(before.into_iter().chain(pings(ping)).chain(after.clone())));
        let endpoint = provider("a").also(Dialect::Anthropic);
        let client = over(builder([endpoint]).idle_timeout(5 * SECOND), [&a]);
        assert_eq!(stream_error(&client, path).await, expected, "{path}");
    }
}

#[tokio::test(start_paused = true)]
async fn many_long_silences_at_once_are_not_cut_while_probes_pass() {
    let (client, a, b) = pair();
    let answer_after = |pause: u32| {
        a.script(move |call| {
            Reply::ok().delay(u32::from(call.uri.path() == CHAT) * pause * SECOND)
        });
    };
    answer_after(2);
    for _ in 0..30 {
        client.chat(hello()).await.unwrap();
    }
    answer_after(400);
    let mut calls = tokio::task::JoinSet::new();
    for client in std::iter::repeat_n(client, 20) {
        calls.spawn(async move { client.chat(hello()).await.unwrap() });
    }
    assert!(calls.join_all().await.iter().all(|answer| answer.served_by == "a"));
    assert!(b.calls().iter().all(|call| call.uri.path() != CHAT));
}
