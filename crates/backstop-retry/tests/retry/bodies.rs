use std::io;

use backstop_core::{ErrorKind, RequestBody};
use futures_util::{StreamExt, stream};
use http::{HeaderValue, Version};
use http_body::Frame;
use http_body_util::{Empty, StreamBody};
use tokio::time::sleep;
use tower::{limit::ConcurrencyLimit, service_fn};

use super::*;

/// A stream of no stated length.
fn slow(frames: impl IntoIterator<Item = io::Result<Frame<Bytes>>>) -> RequestBody {
    RequestBody::new(StreamBody::new(stream::iter(Vec::from_iter(frames)).then(|frame| async {
        sleep(ms(10)).await;
        frame
    })))
}

fn chunks(count: usize) -> RequestBody {
    slow((0..count).map(|_| data()))
}

fn data() -> io::Result<Frame<Bytes>> {
    Ok(Frame::data("0123456789".into()))
}

fn put() -> http::request::Builder {
    Request::put("http://a/things")
}

async fn upload(config: RetryConfig, fake: &Fake, body: RequestBody) -> Outcome {
    let limited = ConcurrencyLimit::new(fake.clone(), 1);
    config.build().unwrap().layer(limited).oneshot(put().body(body).unwrap()).await
}

#[tokio::test(start_paused = true)]
async fn a_resend_is_identical() {
    let mut secret = HeaderValue::from_static("Bearer k");
    secret.set_sensitive(true);
    let request = put()
        .version(Version::HTTP_2)
        .header("authorization", secret)
        .header("x-many", "1")
        .header("x-many", "")
        .header("x-opaque", &[0xff; 70_000][..])
        .extension(7u8);
    let fake = fails_once(Reply::status(503));
    RetryLayer::default()
        .layer(fake.clone())
        .oneshot(request.body(chunks(3)).unwrap())
        .await
        .unwrap();
    let [first, second] = &fake.calls()[..] else { panic!("expected two calls") };
    assert_eq!(
        (&first.method, &first.uri, first.version),
        (&second.method, &second.uri, second.version)
    );
    assert_eq!((&first.headers, &first.body), (&second.headers, &second.body));
    assert_eq!((second.body.len(), second.extensions.get()), (30, Some(&7u8)));
    assert!(second.headers["authorization"].is_sensitive());
}

#[tokio::test(start_paused = true)]
async fn a_resend_keeps_a_uri_of_any_form() {
    let long = format!("http://a/{}", "x".repeat(65_000));
    for uri in [
        "/",
        "*",
        "/path?query",
        "a.example:443",
        "http://a",
        "http://a?query",
        "http://a#fragment",
        "HTTPS://user:word@[::1]:8443/é/%2F{}?a=\u{20ac}&b",
        "unix+http://socket/",
        &long,
    ] {
        let fake = fails_once(Reply::status(503));
        send(exact(), &fake, put().uri(uri).body("".into()).unwrap()).await.unwrap();
        let [first, second] = &fake.calls()[..] else { panic!("expected two calls") };
        assert_eq!(first.uri.to_string(), second.uri.to_string());
    }
}

#[tokio::test(start_paused = true)]
async fn a_5_mib_body_is_resent_by_default() {
    let (fake, body) = (fails_once(Reply::refuse()), Bytes::from(vec![b'x'; 5 << 20]));
    send(exact(), &fake, put().body(body.clone().into()).unwrap()).await.unwrap();
    assert!(fake.count() == 2 && fake.last_call().unwrap().body == body);
}

#[tokio::test(start_paused = true)]
async fn a_body_over_the_cap_is_sent_once_and_whole() {
    for (cap, calls, why) in [(7, 2, None), (6, 1, Some(Stop::BodyNotKept))] {
        let fake = fails_once(Reply::status(503));
        let outcome = send(exact().max_resend_body(cap), &fake, request("PUT")).await;
        assert_eq!((fake.count(), stop(&outcome)), (calls, why));
        assert_eq!(fake.last_call().unwrap().body, "payload");
    }
}

#[tokio::test(start_paused = true)]
async fn a_stream_over_the_cap_is_sent_once_and_whole() {
    for (cap, calls) in [(1000, 2), (999, 1), (5, 1), (0, 1)] {
        let fake = fails_once(Reply::status(503));
        upload(exact().max_resend_body(cap), &fake, chunks(100)).await.unwrap();
        assert_eq!((fake.count(), fake.last_call().unwrap().body.len()), (calls, 1000));
    }
}

#[tokio::test(start_paused = true)]
async fn a_stream_that_cannot_be_kept_is_not_read_ahead() {
    let cases = [
        (0, put()),
        (5, put().header("content-length", 30)),
        (99, put().header("trailer", "x-sum")),
    ];
    for (cap, request) in cases {
        let start = tokio::time::Instant::now();
        let inner = service_fn(|_| async { Response::builder().body(Empty::<Bytes>::new()) });
        let client = exact().max_resend_body(cap).build().unwrap().layer(inner);
        client.oneshot(request.body(chunks(3)).unwrap()).await.unwrap();
        assert_eq!(start.elapsed(), ms(0));
    }
}

#[tokio::test(start_paused = true)]
async fn a_body_that_cannot_be_sent_whole_is_the_callers_error() {
    let fake = Fake::new("a");
    let failing = slow([data(), Err(io::Error::other("gone"))]);
    let error = upload(exact(), &fake, failing).await.unwrap_err();
    assert_eq!((error.kind(), fake.count()), (ErrorKind::BadRequest, 0));
}

#[tokio::test(start_paused = true)]
async fn clonable_bodies_are_resent_within_the_cap() {
    for (cap, calls) in [(4, 2), (3, 1)] {
        let fake = fails_once(Reply::status(503));
        let client =
            exact().max_resend_body(cap).build().unwrap().clone_bodies().layer(fake.clone());
        client.oneshot(put().body(String::from("text")).unwrap()).await.unwrap();
        assert_eq!(fake.count(), calls);
        assert_eq!(fake.last_call().unwrap().body, "text");
    }
    let client = RetryLayer::default().clone_bodies().layer(fails_once(Reply::reset()));
    let response = client.oneshot(put().body(Empty::<Bytes>::new()).unwrap()).await;
    assert_eq!(response.unwrap().status(), 200);
}
