//! A provider whose faults are picked by the model's name, for the checks in `tests/sdk`.

use std::time::Duration;

use backstop_test::{Call, End, Fake, Reply};

/// Longer than the heartbeat of the gateway under test.
const SILENCE: Duration = Duration::from_millis(1300);

fn reply(call: &Call) -> Reply {
    match call.json()["model"].as_str().unwrap_or_default() {
        "slow-mistake" => Reply::status(400).text("no such role").delay(SILENCE),
        _ if call.uri.path().starts_with("/down/") => Reply::status(503),
        "slow" => Reply::ok().delay(SILENCE),
        "cut-cleanly" => Reply::stream_cut(2, End::Clean),
        "cut-abruptly" => Reply::stream_cut(2, End::Abrupt),
        "error-event" => Reply::stream_error(2),
        "failing" => Reply::status(500),
        _ => Reply::ok(),
    }
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> std::io::Result<()> {
    let server = Fake::new("the fake").script(reply).log_limit(0).serve().await?;
    eprintln!("listening on {}", server.url());
    std::future::pending().await
}
