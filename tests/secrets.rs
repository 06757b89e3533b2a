//! No secret reaches a log, an error or a report. It has a process to itself, to capture the log.

use std::{
    fmt::Write as _,
    io,
    sync::{Arc, Mutex},
    time::Duration,
};

use backstop::{Endpoint, Stack, ValidateLayer, validate::Flaw};
use backstop_test::{End, Fake, Reply, read_body};
use http::Request;
use http_body_util::Full;
use tower::Layer;
use tracing_subscriber::fmt::format::FmtSpan;

#[derive(Clone, Default)]
struct Log(Arc<Mutex<Vec<u8>>>);

impl io::Write for Log {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.lock().unwrap().write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[tokio::test(start_paused = true)]
async fn a_secret_in_a_query_header_or_body_is_never_shown() {
    let log = Log::default();
    let writer = log.clone();
    let subscriber = tracing_subscriber::fmt()
        .with_max_level(tracing::Level::TRACE)
        .with_span_events(FmtSpan::FULL);
    subscriber.with_writer(move || writer.clone()).init();

    let event_stream = |text| {
        Reply::raw(200, [(Duration::ZERO, text)], End::Abrupt)
            .header("content-type", "text/event-stream")
    };
    let failures = [
        Reply::refuse(),
        Reply::reset(),
        Reply::hang(),
        Reply::body(401, "MARKER is wrong"),
        Reply::body(503, "MARKER").header("set-cookie", "MARKER"),
        Reply::body(200, "MARKER").header("x-echo", "MARKER"),
        Reply::rate_limited(Duration::from_secs(1)),
        event_stream("event: error\ndata: MARKER\n\n"),
        event_stream("data: MARKER\n\nevent: error\ndata: MARKER\n\n"),
    ];
    let mut shown = String::new();
    for (reply, has_endpoint) in failures.iter().flat_map(|reply| [(reply, true), (reply, false)]) {
        let validate = ValidateLayer::default().check_body(|_, _| Err(Flaw::invalid("always")));
        let endpoint = Endpoint::new("a", "http://a/v1?key=MARKER")
            .bearer("MARKER")
            .header("x-other", "MARKER");
        let builder =
            if has_endpoint { Stack::builder().endpoint(endpoint) } else { Stack::builder() };
        write!(shown, "{builder:?}").unwrap();
        let stack: Stack =
            builder.build(validate.layer(Fake::new("a").always(reply.clone()))).unwrap();
        for _ in 0..12 {
            let request =
                Request::put("http://me:MARKER@a/x?key=MARKER").header("authorization", "MARKER");
            let error = match stack.send(request.body(Full::from("MARKER")).unwrap()).await {
                Ok(response) => read_body(response).await.error,
                Err(error) => Some(error),
            };
            error.into_iter().for_each(|error| {
                write!(shown, "{error} {error:#?} {:?}", error.ledger()).unwrap()
            });
        }
        write!(shown, "{stack:?} {:?} {:?}", stack.handle(), stack.handle().health().endpoints())
            .unwrap();
    }

    let log = String::from_utf8(log.0.lock().unwrap().clone()).unwrap();
    assert!(log.contains("the circuit opened") && shown.contains("could not connect"));
    for text in [log, shown] {
        assert!(!text.contains("MARKER"), "{text}");
    }
}
