use std::{convert::Infallible, iter, time::Duration};

use backstop::ErrorKind;
use backstop_test::End;
use bytes::Bytes;
use http_body::Frame;
use http_body_util::StreamBody;

use crate::*;

#[tokio::test(start_paused = true)]
async fn an_endless_request_is_refused_unsent() {
    let (client, a, _) = pair();
    let chunk = Bytes::from(vec![b' '; 1 << 20]);
    let frames =
        futures_util::stream::repeat_with(move || Ok::<_, Infallible>(Frame::data(chunk.clone())));
    let request = http::Request::post(CHAT).body(StreamBody::new(frames)).unwrap();
    let error = client.send(request).await.unwrap_err();
    assert_eq!((error.kind(), a.count()), (ErrorKind::BadRequest, 0));
    assert!(error.to_string().contains("256 MiB"));
}

#[tokio::test(start_paused = true)]
async fn a_field_may_be_repeated_1024_times() {
    let (client, a, _) = pair();
    let body = |times| format!(r#"{{{}"messages":[]}}"#, r#""model":"m","#.repeat(times));
    post(&client, CHAT, body(1024)).await.unwrap();
    assert_eq!(a.calls()[0].body, body(1024).replace(r#""m""#, r#""model-a""#));
    assert_eq!(post(&client, CHAT, body(1025)).await.unwrap_err().kind(), ErrorKind::BadRequest);
}

#[tokio::test(start_paused = true)]
async fn a_stream_that_never_stops_talking_is_not_gathered_without_end() {
    let (client, a, _) = pair();
    let event = format!("data: {}\n\n", chunk(0, json!({"content": "x".repeat(1 << 20)}), None));
    let events = iter::repeat_n((Duration::ZERO, Bytes::from(event)), 1000);
    a.always(Reply::raw(200, events, End::Never));
    let error = client.chat_stream(hello()).await.unwrap().finish().await.unwrap_err();
    assert!(error.to_string().contains("64 MiB"));
}
