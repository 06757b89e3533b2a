//! How the deadline, the attempt timeout and the idle timeout behave alone.

mod attempt;
mod deadline;
mod idle;

use std::time::Duration;

use backstop_core::{Class, Deadline, Error, ErrorKind};
use backstop_test::{End, Fake, Reply, read_body};
use backstop_timeout::{DeadlineLayer, TimeoutConfig, TimeoutLayer};
use http::Request;
use tokio::time::{Instant, sleep};
use tower::{Layer, Service, ServiceExt};

const fn secs(seconds: u64) -> Duration {
    Duration::from_secs(seconds)
}

fn request() -> Request<String> {
    Request::new(String::new())
}

fn with<T: Clone + Send + Sync + 'static>(extension: T) -> Request<String> {
    Request::builder().extension(extension).body(String::new()).unwrap()
}

fn mute() -> Fake {
    Fake::new("a").always(Reply::hang())
}

fn config() -> TimeoutConfig {
    TimeoutLayer::builder()
}

fn deadline(seconds: u64) -> DeadlineLayer {
    DeadlineLayer::new(secs(seconds)).unwrap()
}

/// Which clock ended the call, with what verdict, and when.
async fn expiry<T>(call: impl Future<Output = Result<T, Error>>) -> (ErrorKind, Class, Duration) {
    let start = Instant::now();
    let error = call.await.err().expect("the call should fail");
    (error.kind(), error.verdict().class(), start.elapsed())
}

#[test]
fn nonsense_is_rejected_by_name() {
    let cases = [
        (config().attempt(Some(secs(0))), "attempt"),
        (config().stream_attempt(Some(secs(0))), "stream_attempt"),
        (config().idle(Some(secs(0))), "idle"),
        (config().attempt_share(Some(0.0)), "attempt_share"),
        (config().attempt_share(Some(1.1)), "attempt_share"),
        (config().attempt_share(Some(f64::NAN)), "attempt_share"),
    ];
    for (config, name) in cases {
        assert_eq!(config.build().unwrap_err().setting(), name);
    }
    assert_eq!(DeadlineLayer::new(secs(0)).unwrap_err().setting(), "deadline");
}

#[tokio::test(start_paused = true)]
async fn enormous_limits_mean_never() {
    let never = Some(Duration::MAX);
    let timeout = config().attempt(never).idle(never).attempt_share(Some(0.9)).build().unwrap();
    let slow = Reply::raw(200, [(secs(9999), "late")], End::Clean).delay(secs(9999));
    let client =
        (DeadlineLayer::new(Duration::MAX).unwrap(), timeout).layer(Fake::new("a").always(slow));
    let response = client.oneshot(with(Deadline::after(Duration::MAX))).await.unwrap();
    assert_eq!(read_body(response).await.text(), "late");
}
