use std::convert::Infallible;

use backstop_core::{
    Collected, ErrorKind, RequestBody,
    resend::{PendingSnapshot, Snapshot},
};
use bytes::Bytes;
use futures_util::stream;
use http::{HeaderMap, Request, request::Builder};
use http_body::{Body, Frame};
use http_body_util::{BodyExt, StreamBody};

/// A body as its first attempt gets it, and the snapshot for later ones.
async fn record(
    request: Builder,
    frames: Vec<Frame<Bytes>>,
    cap: usize,
) -> (RequestBody, Snapshot<RequestBody, Collected>) {
    let frames = stream::iter(frames.into_iter().map(Ok::<_, Infallible>));
    let mut request = request.body(RequestBody::new(StreamBody::new(frames))).unwrap();
    let snapshot = PendingSnapshot::new(cap).finish(&mut request).await.unwrap().unwrap();
    (request.into_body(), snapshot)
}

fn data(chunks: &[Bytes]) -> Vec<Frame<Bytes>> {
    chunks.iter().cloned().map(Frame::data).collect()
}

async fn bytes(body: RequestBody) -> Bytes {
    body.collect().await.unwrap().to_bytes()
}

#[tokio::test]
async fn a_resend_is_whole_wherever_earlier_attempts_stopped() {
    let mut rng = fastrand::Rng::with_seed(1);
    for _ in 0..200 {
        let chunks: Vec<Bytes> = (0..rng.u8(..12))
            .map(|byte| vec![byte; rng.choice([0, 1, 4095, 4096, 70_000]).unwrap()].into())
            .collect();
        let (mut body, snapshot) = record(Request::put("/"), data(&chunks), usize::MAX).await;
        for _ in 0..3 {
            for _ in 0..rng.u8(..8) {
                body.frame().await.transpose().unwrap();
            }
            body = snapshot.request().unwrap().into_body();
        }
        assert!(bytes(body).await == chunks.concat());
    }
}

#[tokio::test]
async fn an_attempt_that_was_replaced_fails_and_does_not_end_short() {
    let chunks = ["one", "two"].map(Bytes::from);
    let (mut first, snapshot) = record(Request::put("/"), data(&chunks), 100).await;
    first.frame().await;
    let second = snapshot.request().unwrap().into_body();
    assert!(first.frame().await.unwrap().is_err());
    assert_eq!(bytes(second).await, "onetwo");
}

#[tokio::test]
async fn a_complete_recording_plays_to_several_at_once_with_its_trailers() {
    let trailers = HeaderMap::from_iter([("x-sum".parse().unwrap(), 1.into())]);
    let frames = vec![Frame::data("one".into()), Frame::trailers(trailers.clone())];
    let request = Request::put("/").header("content-length", 3).header("trailer", "x-sum");
    let (first, snapshot) = record(request, frames, 100).await;
    assert!(!snapshot.is_complete());
    bytes(first).await;
    for request in [snapshot.request(), snapshot.request()] {
        let collected = request.unwrap().collect().await.unwrap();
        assert_eq!(collected.trailers(), Some(&trailers));
        assert_eq!(collected.to_bytes(), "one");
    }
}

#[tokio::test]
async fn a_body_goes_on_past_the_cap_and_is_then_not_resent() {
    for (cap, is_intact) in [(6, true), (5, false)] {
        let (body, snapshot) =
            record(Request::put("/"), data(&["one".into(), "two".into()]), cap).await;
        assert_eq!(bytes(body).await, "onetwo");
        assert_eq!([snapshot.is_intact(), snapshot.request().is_some()], [is_intact; 2]);
    }
}

#[tokio::test]
async fn a_declared_length_is_passed_on_and_held_to() {
    let declaring = || Request::put("/").header("content-length", 100_000);
    let (body, _) = record(declaring(), data(&[vec![0; 100_000].into()]), 1 << 20).await;
    assert_eq!(body.size_hint().exact(), Some(100_000));
    for length in [5, 100_001] {
        let (body, _) = record(declaring(), data(&[vec![0; length].into()]), 1 << 20).await;
        assert_eq!(body.collect().await.unwrap_err().kind(), ErrorKind::BadRequest);
    }
}
