use std::{fs, path::Path};

use backstop_test::Reply;
use tracing::{Dispatch, Level};
use tracing_subscriber::{filter::Targets, fmt::format::FmtSpan, prelude::*};

use crate::rig::{Rig, send, until, with};

#[tokio::test]
async fn spans_have_opentelemetry_names_and_no_secret() {
    // With only one subscriber, tracing would cache the indifference of other tests' threads.
    let _another = Dispatch::new(tracing_subscriber::registry());
    let path = Path::new(env!("CARGO_TARGET_TMPDIR")).join("spans.log");
    let log = tracing_subscriber::fmt::layer().with_ansi(false).with_span_events(FmtSpan::CLOSE);
    let log = log.with_writer(fs::File::create(&path).unwrap());
    let ours = Targets::new().with_target("backstop", Level::TRACE);
    let _default = tracing_subscriber::registry().with(log).with(ours).set_default();

    let rig = Rig::new("").await;
    rig.a.always(Reply::bad_key().text("secret-a_KEY is wrong"));
    rig.b.always(Reply::ok().usage(12, 34));
    let request = rig.request("/v1/messages?key=secret", true);
    assert_eq!(send(with(request, "authorization", "secret")).await.status, 200);
    let read = || fs::read_to_string(&path).unwrap();
    until(async || read().contains("gen_ai.usage.output_tokens=34")).await;
    let log = read();
    let fields = [
        r#"http.request.method="POST""#,
        "http.response.status_code=401",
        r#"server.address="127.0.0.1""#,
        r#"otel.name="chat b-model""#,
        r#"gen_ai.operation.name="chat""#,
        r#"gen_ai.provider.name="anthropic""#,
        r#"gen_ai.request.model="b-model""#,
        "gen_ai.usage.input_tokens=12",
    ];
    for field in fields {
        assert!(log.contains(field), "no {field} in\n{log}");
    }
    assert!(!log.contains("secret") && !log.contains("Hello"), "{log}");
}
