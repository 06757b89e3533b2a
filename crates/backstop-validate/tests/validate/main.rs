//! The validator alone, around a fake provider.

mod bodies;
mod caps;
mod compression;
mod splitting;
mod streams;

use std::time::Duration;

use backstop_core::{Class, Error, ErrorKind};
use backstop_test::{End, Fake, FakeBody, Reply, chat_request, read_body};
use backstop_validate::{Event, Flaw, Rules, Signal, ValidateBody, ValidateLayer};
use http::Response;
use tower::{Layer, ServiceExt};

const SECOND: Duration = Duration::from_secs(1);

async fn send<R: Rules>(
    layer: &ValidateLayer<R>,
    fake: &Fake,
) -> Result<Response<ValidateBody<FakeBody, R::Judge>>, Error> {
    layer.layer(fake.clone()).oneshot(chat_request("http://a")).await
}

fn serving(reply: Reply) -> Fake {
    Fake::new("a").always(reply)
}

fn typed(content_type: &str, text: &str, end: End) -> Reply {
    Reply::raw(200, [(Duration::ZERO, text.to_owned())], end).header("content-type", content_type)
}

fn json(text: &str) -> Reply {
    typed("application/json", text, End::Clean)
}

fn sse(text: &str, end: End) -> Reply {
    typed("text/event-stream", text, end)
}

/// Rules for a small dialect: `open` is a preamble, `quota` an error and `done` the end marker.
fn dialect(layer: ValidateLayer) -> ValidateLayer {
    let check = |event: &Event<'_>| match event.data() {
        b"open" => Ok(Signal::Quiet),
        b"quota" => Err(Flaw::new(Class::Unusable, "out of quota")),
        _ => Ok(Signal::Output),
    };
    layer.check_event(check).last_event(|event| event.data() == b"done")
}

/// All that a caller can tell of a response.
#[derive(Clone, Debug, PartialEq)]
enum Seen {
    Refused(ErrorKind, Class),
    Whole(String),
    Broken(String),
}

async fn see<R: Rules>(layer: &ValidateLayer<R>, reply: Reply) -> Seen {
    let received = match send(layer, &serving(reply)).await {
        Ok(response) => read_body(response).await,
        Err(error) => return Seen::Refused(error.kind(), error.verdict().class()),
    };
    let Some(error) = &received.error else { return Seen::Whole(received.text()) };
    assert_eq!(error.kind(), ErrorKind::BrokenStream);
    assert_eq!(error.verdict().class(), Class::BrokenStream);
    Seen::Broken(received.text())
}

/// Checks a reply of `len` bytes whole, cut at every offset, and a byte at a time.
async fn assert_however_cut(layer: &ValidateLayer, reply: Reply, len: usize, expected: Seen) {
    for offset in 0..=len {
        assert_eq!(see(layer, reply.clone().split_at(offset)).await, expected, "cut at {offset}");
    }
    assert_eq!(see(layer, reply.chunks_of(1)).await, expected, "a byte at a time");
}

async fn assert_stream(layer: &ValidateLayer, text: &str, end: End, expected: Seen) {
    assert_however_cut(layer, sse(text, end), text.len(), expected).await;
}

const INVALID: Seen = Seen::Refused(ErrorKind::Rejected, Class::Invalid);
