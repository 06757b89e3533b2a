use backstop_core::{CircuitState, Partition, Reason};
use backstop_health::{ProbeHandle, ProbeResult, Status};
use backstop_test::{End, Fake, Reply, chat_request};
use tokio::time::{Instant, sleep};

use crate::{Rig, SECOND};

/// Probes go to a fake of their own, so that they are counted and scripted apart.
fn probed(reply: Reply) -> (Rig, Fake, ProbeHandle) {
    let (rig, target) = (Rig::new(), Fake::new("a").always(reply));
    let handle = rig.layer.probe(target.clone(), || chat_request("http://a"));
    (rig, target, handle)
}

#[tokio::test(start_paused = true)]
async fn nothing_is_probed_by_default() {
    let rig = Rig::new();
    rig.calls(10, Reply::status(503)).await;
    sleep(3600 * SECOND).await;
    assert_eq!(rig.fake.count(), 10);
}

#[tokio::test(start_paused = true)]
async fn a_probe_is_judged_by_its_response() {
    let cases = [
        (Reply::ok(), ProbeResult::Passed, Status::Healthy),
        (Reply::status(503), ProbeResult::Failed, Status::Unhealthy),
        (Reply::refuse(), ProbeResult::Failed, Status::Unhealthy),
        (Reply::hang(), ProbeResult::Failed, Status::Unhealthy),
        (Reply::stream_cut(1, End::Abrupt), ProbeResult::Failed, Status::Unhealthy),
        (Reply::status(400), ProbeResult::Misconfigured, Status::Healthy),
        (Reply::status(404), ProbeResult::Misconfigured, Status::Healthy),
        (Reply::status(302), ProbeResult::Misconfigured, Status::Healthy),
    ];
    for (reply, result, status) in cases {
        let (rig, ..) = probed(reply.clone());
        sleep(85 * SECOND).await;
        let health = rig.health();
        assert_eq!((health.last_probe, health.status), (Some(result), status), "{reply:?}");
        assert_eq!(health.requests, 0);
    }
}

#[tokio::test(start_paused = true)]
async fn good_traffic_makes_probes_needless() {
    let (rig, target, _) = probed(Reply::ok());
    rig.calls(100, Reply::ok().delay(SECOND)).await;
    assert_eq!(target.count(), 0);
    sleep(65 * SECOND).await;
    assert!((5..=6).contains(&target.count()), "{}", target.count());
}

#[tokio::test(start_paused = true)]
async fn probes_obey_cooldowns_and_waits() {
    let (rig, target, _) = probed(Reply::rate_limited(100 * SECOND));
    rig.gate.cool(Partition::default(), Instant::now() + 55 * SECOND);
    sleep(165 * SECOND).await;
    let times: Vec<_> = target.calls().iter().map(|call| call.at.as_secs()).collect();
    assert_eq!(times, [60, 160]);
}

#[tokio::test(start_paused = true)]
async fn a_probe_that_turns_to_passing_earns_one_trial_and_closes_nothing() {
    let (rig, target, _) = probed(Reply::status(503));
    rig.gate.hold(Reason::CircuitOpen);
    sleep(25 * SECOND).await;
    target.always(Reply::ok());
    sleep(10 * SECOND).await;
    assert_eq!(rig.gate.circuit(), CircuitState::HalfOpen);

    rig.gate.hold(Reason::CircuitOpen);
    sleep(100 * SECOND).await;
    assert_eq!(rig.gate.circuit(), CircuitState::Open);
}

#[tokio::test(start_paused = true)]
async fn probes_stop_and_start_with_their_handle_and_end_with_the_stack() {
    let (rig, target, handle) = probed(Reply::ok());
    handle.stop();
    sleep(35 * SECOND).await;
    assert_eq!(target.count(), 0);
    handle.start();
    sleep(35 * SECOND).await;
    assert_eq!(target.count(), 3);
    drop(rig);
    sleep(35 * SECOND).await;
    assert_eq!((target.count(), handle.is_running()), (3, false));
}
