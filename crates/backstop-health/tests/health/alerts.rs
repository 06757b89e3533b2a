use backstop_core::Reason;
use backstop_health::{
    AlertConfig,
    AlertState::{self, Firing, Resolved},
    Cause, Monitor,
};
use backstop_test::Reply;
use tokio::{sync::broadcast::error::TryRecvError, time::sleep};

use crate::{Rig, SECOND};

fn monitored(config: AlertConfig) -> (Rig, Monitor) {
    let rig = Rig::new();
    let monitor = Monitor::start(rig.layer.handle(), config).unwrap();
    (rig, monitor)
}

async fn alerts(monitor: &Monitor) -> Vec<(AlertState, Cause)> {
    sleep(2 * SECOND).await;
    monitor.alerts().iter().map(|alert| (alert.state, alert.cause)).collect()
}

fn steady() -> Reply {
    Reply::ok().delay(SECOND / 10)
}

#[tokio::test(start_paused = true)]
async fn a_thousand_failures_give_one_alert_and_one_recovery() {
    let (rig, monitor) = monitored(AlertConfig::default());
    let mut subscriber = monitor.subscribe();
    rig.calls(1000, Reply::status(503).delay(SECOND / 10)).await;
    assert_eq!(monitor.firing().len(), 1);
    rig.calls(400, steady()).await;
    let cause = Cause::ConsecutiveFailures;
    assert_eq!(alerts(&monitor).await, [(Firing, cause), (Resolved, cause)]);
    assert!(subscriber.try_recv().unwrap().to_string().ends_with("failed in a row (status 503)"));
    assert_eq!(subscriber.try_recv().unwrap().state, Resolved);
    assert_eq!(monitor.firing(), []);
}

#[tokio::test(start_paused = true)]
async fn a_run_of_failures_is_seen_even_if_it_is_over_at_once() {
    for (run, expected) in [(2, 0), (3, 1)] {
        let (rig, monitor) = monitored(AlertConfig::default());
        rig.calls(run, Reply::status(500)).await;
        rig.calls(100, Reply::ok()).await;
        assert_eq!(alerts(&monitor).await.len(), expected);
    }
}

#[tokio::test(start_paused = true)]
async fn a_rate_that_hovers_at_the_threshold_is_one_incident() {
    let (rig, monitor) = monitored(AlertConfig::default());
    for successes in [12, 28].repeat(3) {
        for _ in 0..20 {
            rig.calls(successes, steady()).await;
            rig.calls(1, Reply::status(500)).await;
        }
    }
    assert_eq!(alerts(&monitor).await, [(Firing, Cause::SuccessRate)]);
}

#[tokio::test(start_paused = true)]
async fn a_few_scattered_failures_raise_nothing() {
    let (rig, monitor) = monitored(AlertConfig::default());
    for _ in 0..30 {
        rig.calls(1, Reply::status(500)).await;
        rig.calls(50, steady()).await;
    }
    assert_eq!(alerts(&monitor).await, []);
}

#[tokio::test(start_paused = true)]
async fn an_endpoint_that_gets_no_more_traffic_has_not_recovered() {
    let (rig, monitor) = monitored(AlertConfig::default());
    rig.calls(3, Reply::status(500)).await;
    sleep(3600 * SECOND).await;
    assert_eq!(alerts(&monitor).await, [(Firing, Cause::ConsecutiveFailures)]);
}

#[tokio::test(start_paused = true)]
async fn latency_above_its_limit_is_an_incident() {
    let (rig, monitor) = monitored(AlertConfig::default().latency(Some(SECOND)));
    rig.calls(20, Reply::ok().delay(2 * SECOND)).await;
    rig.calls(400, steady()).await;
    assert_eq!(alerts(&monitor).await, [(Firing, Cause::Latency), (Resolved, Cause::Latency)]);
}

#[tokio::test(start_paused = true)]
async fn a_slowdown_is_an_incident_with_no_limit_set() {
    let (rig, monitor) = monitored(AlertConfig::default());
    rig.calls(200, steady()).await;
    rig.calls(10, Reply::ok().delay(5 * SECOND)).await;
    assert_eq!(alerts(&monitor).await, [(Firing, Cause::Overdue)]);
}

#[tokio::test(start_paused = true)]
async fn a_parked_key_is_one_alert_which_a_new_stack_can_resolve() {
    let (rig, monitor) = monitored(AlertConfig::default());
    rig.calls(1, Reply::status(500)).await;
    rig.gate.hold(Reason::Parked);
    sleep(600 * SECOND).await;
    assert_eq!(alerts(&monitor).await, [(Firing, Cause::Parked)]);

    let with_new_key = Rig::new();
    monitor.watch(with_new_key.layer.handle(), AlertConfig::default()).unwrap();
    with_new_key.calls(400, steady()).await;
    assert_eq!(alerts(&monitor).await, [(Firing, Cause::Parked), (Resolved, Cause::Parked)]);
}

#[tokio::test(start_paused = true)]
async fn a_stuck_subscriber_loses_old_alerts_and_holds_up_nothing() {
    let (rig, monitor) = monitored(AlertConfig::default().calm(SECOND));
    let mut stuck = monitor.subscribe();
    for _ in 0..150 {
        rig.calls(3, Reply::status(500)).await;
        rig.calls(40, steady()).await;
    }
    assert_eq!(alerts(&monitor).await.len(), 256);
    assert_eq!(stuck.try_recv(), Err(TryRecvError::Lagged(300 - 256)));
}

#[tokio::test(start_paused = true)]
async fn history_covers_the_last_two_minutes() {
    let (rig, monitor) = monitored(AlertConfig::default());
    rig.calls(9, Reply::ok()).await;
    sleep(200 * SECOND).await;
    rig.calls(2, Reply::status(500)).await;
    sleep(2 * SECOND).await;
    let history = monitor.history("a");
    let totals = history.iter().fold((0, 0), |sum, at| (sum.0 + at.successes, sum.1 + at.errors));
    assert_eq!((history.len(), totals), (120, (0, 2)));
}

#[test]
fn a_monitor_that_cannot_start_says_why() {
    let start = |config| Monitor::start(Rig::new().layer.handle(), config).unwrap_err().to_string();
    assert!(start(AlertConfig::default().success_rate(95.0)).contains("success_rate"));
    assert!(start(AlertConfig::default()).contains("tokio runtime"));
}
