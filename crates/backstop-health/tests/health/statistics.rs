use std::time::Duration;

use backstop_core::{Availability, Partition, Reason};
use backstop_health::{HealthConfig, HealthLayer, Status};
use backstop_test::{End, Fake, Reply, chat_request};
use tokio::time::{Instant, sleep, timeout};
use tower::{Layer, ServiceExt};

use crate::{Rig, SECOND};

#[tokio::test(start_paused = true)]
async fn calls_errors_and_latency_are_counted() {
    let rig = Rig::new();
    rig.calls(8, Reply::ok().delay(SECOND)).await;
    rig.calls(2, Reply::status(503)).await;
    sleep(3 * SECOND).await;
    let health = rig.health();
    assert_eq!((health.requests, health.errors, health.in_flight), (10, 2, 0));
    assert_eq!((health.success_rate, health.consecutive_failures), (Some(0.8), 2));
    assert_eq!((health.latency, health.last_success), (Some(SECOND), Some(3 * SECOND)));
}

#[tokio::test(start_paused = true)]
async fn callers_mistakes_impatience_and_throttling_are_not_errors() {
    let rig = Rig::new();
    rig.calls(20, Reply::status(422)).await;
    rig.calls(20, Reply::status(429)).await;
    for _ in 0..20 {
        assert!(timeout(Duration::from_millis(1), rig.calls(1, Reply::hang())).await.is_err());
    }
    let health = rig.health();
    assert_eq!((health.errors, health.throttled, health.in_flight), (0, 20, 0));
    assert_eq!((health.status, health.success_rate), (Status::Healthy, None));
}

#[tokio::test(start_paused = true)]
async fn a_body_that_breaks_is_an_error() {
    let rig = Rig::new();
    rig.calls(1, Reply::stream_cut(2, End::Abrupt)).await;
    assert_eq!((rig.health().errors, rig.health().success_rate), (1, Some(0.0)));
}

#[tokio::test(start_paused = true)]
async fn status_follows_failures_down_and_successes_up() {
    let rig = Rig::new();
    rig.calls(3, Reply::status(500)).await;
    assert_eq!(rig.health().status, Status::Degraded);
    rig.calls(2, Reply::refuse()).await;
    assert_eq!(rig.health().status, Status::Unhealthy);
    rig.calls(20, Reply::ok()).await;
    assert_eq!((rig.health().status, rig.health().reason), (Status::Healthy, None));
}

#[tokio::test(start_paused = true)]
async fn scattered_failures_do_not_steer_traffic_away() {
    let rig = Rig::new();
    for _ in 0..30 {
        rig.calls(32, Reply::ok()).await;
        rig.calls(1, Reply::status(500)).await;
        assert_eq!(rig.gate.availability(), Availability::Ready);
    }
}

#[tokio::test(start_paused = true)]
async fn hanging_calls_degrade_an_endpoint_before_any_ends() {
    let rig = Rig::new();
    rig.calls(50, Reply::ok().delay(Duration::from_millis(50))).await;
    rig.fake.always(Reply::hang());
    for _ in 0..10 {
        tokio::spawn(rig.service.clone().oneshot(chat_request("http://a")));
    }
    sleep(SECOND).await;
    assert!(matches!(rig.gate.availability(), Availability::Degraded { .. }));
    assert_eq!((rig.health().errors, rig.health().in_flight), (0, 10));
}

#[tokio::test(start_paused = true)]
async fn each_origin_has_its_own_record() {
    let layer = HealthLayer::default();
    let fake = Fake::new("any").script(|call| match call.uri.host() {
        Some("bad") => Reply::status(500),
        _ => Reply::ok(),
    });
    for origin in ["http://good", "http://bad"].repeat(6) {
        layer.layer(fake.clone()).oneshot(chat_request(origin)).await.unwrap();
    }
    let report = layer.handle().report();
    let seen: Vec<_> = report.endpoints.iter().map(|each| (&*each.name, each.status)).collect();
    assert_eq!(seen, [("bad:80", Status::Unhealthy), ("good:80", Status::Healthy)]);
    assert_eq!(report.status, Status::Degraded);
}

#[tokio::test(start_paused = true)]
async fn the_report_says_why_and_for_how_long() {
    let rig = Rig::new();
    rig.calls(4, Reply::ok().delay(SECOND)).await;
    rig.gate.cool(Partition::default(), Instant::now() + 7 * SECOND);
    assert_eq!((rig.health().status, rig.health().back_in), (Status::Degraded, Some(7 * SECOND)));
    rig.gate.hold(Reason::Drained);
    assert_eq!(
        rig.layer.handle().report().to_string(),
        "endpoint  status     circuit      latency  success   requests     errors\n\
         a         unhealthy  closed          1.0s     100%          4          0  \
         an operator has drained it"
    );
}

#[cfg(feature = "serde")]
#[tokio::test(start_paused = true)]
async fn the_report_serializes_with_times_in_milliseconds() {
    let rig = Rig::new();
    rig.calls(1, Reply::ok().delay(SECOND)).await;
    rig.gate.shut(Reason::Parked, Instant::now() + 30 * SECOND);
    let report = serde_json::to_value(rig.layer.handle().report()).unwrap();
    let endpoint = &report["endpoints"][0];
    assert_eq!(report["status"], "unhealthy");
    assert_eq!([&endpoint["availability"], &endpoint["circuit"]], ["parked", "open"]);
    assert_eq!([&endpoint["latency_ms"], &endpoint["back_in_ms"]], [1000.0, 30_000.0]);
}

#[test]
fn a_nonsensical_setting_is_named() {
    let error = HealthConfig::default().probe_interval(Duration::ZERO).build().unwrap_err();
    assert_eq!(error.setting(), "probe_interval");
}
