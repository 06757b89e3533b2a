use std::io::Write;

use flate2::{
    Compression,
    write::{GzEncoder, ZlibEncoder},
};
use http_body_util::BodyExt;

use super::*;

/// Each piece is flushed, as a server does with each event.
fn gzip(pieces: &[&str]) -> Vec<Vec<u8>> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    let mut chunks = Vec::new();
    for piece in pieces {
        encoder.write_all(piece.as_bytes()).and_then(|()| encoder.flush()).unwrap();
        chunks.push(std::mem::take(encoder.get_mut()));
    }
    chunks.push(encoder.finish().unwrap());
    chunks
}

fn coded(coding: &str, content_type: &str, bytes: Vec<u8>) -> Reply {
    Reply::body(200, bytes).header("content-type", content_type).header("content-encoding", coding)
}

fn rejecting_errors() -> ValidateLayer {
    ValidateLayer::default().check_body(|_, body| match body {
        b"error" => Err(Flaw::invalid("it is an error")),
        _ => Ok(()),
    })
}

#[tokio::test]
async fn a_body_is_decoded_and_then_judged() {
    for (text, expected) in [("error", INVALID), ("fine", Seen::Whole("fine".into()))] {
        let mut zlib = ZlibEncoder::new(Vec::new(), Compression::fast());
        zlib.write_all(text.as_bytes()).unwrap();
        let (first, second) = text.split_at(2);
        for (coding, bytes) in [
            ("GZip", gzip(&[text]).concat()),
            ("x-gzip", [gzip(&[first]).concat(), gzip(&[second]).concat()].concat()),
            ("deflate", zlib.finish().unwrap()),
            ("Identity", text.into()),
            ("utf-8", text.into()),
        ] {
            let length = bytes.len();
            let reply = coded(coding, "application/json", bytes);
            assert_however_cut(&rejecting_errors(), reply, length, expected.clone()).await;
        }
    }
}

#[cfg(all(feature = "brotli", feature = "zstd"))]
#[tokio::test]
async fn brotli_and_zstd_are_decoded_with_their_features() {
    let (mut brotli, zstd) = (Vec::new(), zstd::encode_all(&b"fine"[..], 0).unwrap());
    brotli::BrotliCompress(&mut &b"fine"[..], &mut brotli, &Default::default()).unwrap();
    for (coding, bytes) in [("br", brotli), ("zstd", zstd)] {
        let whole = coded(coding, "application/json", bytes.clone());
        assert_however_cut(&rejecting_errors(), whole, bytes.len(), Seen::Whole("fine".into()))
            .await;
        let cut = coded(coding, "application/json", bytes[..bytes.len() - 1].into());
        assert!(matches!(see(&rejecting_errors(), cut).await, Seen::Refused(..)), "{coding}");
    }
}

#[tokio::test]
async fn a_body_that_cannot_be_decoded_is_a_failure() {
    let whole = gzip(&["fine"]).concat();
    let damaged = || Seen::Refused(ErrorKind::Transport, Class::Transient);
    for (coding, bytes, expected) in [
        ("gzip", whole[..whole.len() - 1].to_vec(), damaged()),
        ("gzip", b"not gzip at all".to_vec(), damaged()),
        ("gzip", Vec::new(), INVALID),
        ("compress", whole, Seen::Refused(ErrorKind::Rejected, Class::Unsuitable)),
    ] {
        assert_eq!(
            see(&ValidateLayer::default(), coded(coding, "application/json", bytes)).await,
            expected
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_stream_is_decoded_as_it_comes_and_fails_if_it_is_cut() {
    let (layer, text) = (dialect(ValidateLayer::default()), "data: a\n\n");
    let chunks = gzip(&[text, "data: done\n\n"]);
    for cut in [chunks[0].clone(), gzip(&[text]).concat()] {
        let reply = coded("gzip", "text/event-stream", cut.clone());
        assert_however_cut(&layer, reply, cut.len(), Seen::Broken(text.into())).await;
    }

    let reply = Reply::raw(200, chunks.into_iter().map(|chunk| (SECOND, chunk)), End::Clean);
    let reply =
        reply.header("content-type", "text/event-stream").header("content-encoding", "gzip");
    let start = tokio::time::Instant::now();
    let mut response = send(&layer, &serving(reply)).await.unwrap();
    assert_eq!(response.frame().await.unwrap().unwrap().into_data().unwrap(), text);
    assert_eq!((start.elapsed(), response.headers().get("content-encoding")), (SECOND, None));
    let rest = read_body(response).await;
    assert_eq!((&*rest.text(), rest.error.is_none()), ("data: done\n\n", true));
}

#[tokio::test]
async fn the_limits_are_on_decoded_bytes() {
    let layer = ValidateLayer::builder().max_event(100_000).build().unwrap();
    let bomb = gzip(&["data: ", &"a".repeat(2 << 20), "\n\n"]).concat();
    assert!(bomb.len() < 100_000);
    assert_eq!(see(&layer, coded("gzip", "text/event-stream", bomb)).await, INVALID);
}

#[tokio::test]
async fn a_request_keeps_the_codings_that_can_be_decoded_and_a_download_its_bytes() {
    let bytes = gzip(&["a file"]).concat();
    let fake = serving(coded("gzip", "application/octet-stream", bytes.clone()));
    for (asked, sent) in [
        (None, None),
        (Some("gzip, deflate;q=0.5"), Some("gzip, deflate;q=0.5")),
        (Some("compress, gzip;q=0.9, *"), Some("gzip;q=0.9")),
        (Some("compress"), Some("identity")),
    ] {
        let mut request = chat_request("http://a");
        request
            .headers_mut()
            .extend(asked.map(|list| (http::header::ACCEPT_ENCODING, list.parse().unwrap())));
        let response = ValidateLayer::default().layer(fake.clone()).oneshot(request).await.unwrap();
        assert_eq!(fake.last_call().unwrap().header("accept-encoding"), sent);
        assert_eq!(response.headers()["content-encoding"], "gzip");
        assert_eq!(read_body(response).await.bytes, bytes);
    }
}

#[tokio::test(start_paused = true)]
async fn a_large_event_does_not_wait_for_the_next_chunk() {
    for size in (1..100).map(|thousands| thousands * 1000) {
        let chunks = gzip(&[&format!("data: {}\n\n", "a".repeat(size)), "data: done\n\n"]);
        let chunks = chunks.into_iter().map(|chunk| (SECOND, chunk));
        let reply = Reply::raw(200, chunks, End::Clean)
            .header("content-type", "text/event-stream")
            .header("content-encoding", "gzip");
        let client = dialect(ValidateLayer::default()).layer(Fake::new("a").always(reply));
        let start = tokio::time::Instant::now();
        client.oneshot(http::Request::new(String::new())).await.unwrap();
        assert_eq!(start.elapsed(), SECOND, "{size}");
    }
}
