use backstop_core::{Change, Reason};
use tokio::time::Instant;

use super::*;

#[tokio::test(start_paused = true)]
async fn statistics_count_calls_failures_refusals_and_openings() {
    let rig = Rig::new(config().failure_threshold(2));
    rig.succeed(3).await;
    rig.fail(6).await;
    rig.wait().await;
    rig.fail(1).await;
    let stats = rig.stats();
    assert_eq!((stats.calls, stats.failures, stats.refused, stats.openings), (6, 3, 5, 2));
}

#[tokio::test(start_paused = true)]
async fn subscribers_hear_it_open_and_close_once() {
    let (rig, start) = (Rig::new(config()), Instant::now());
    let mut changes = rig.circuit.subscribe();
    rig.fail(100).await;
    sleep(ms(600)).await;
    rig.succeed(5).await;
    let heard: Vec<_> = std::iter::from_fn(|| changes.try_recv().ok()).collect();
    assert_eq!(
        heard,
        [Change::Shut(Reason::CircuitOpen, start + ms(500)), Change::Lifted(Reason::CircuitOpen)]
    );
}

#[tokio::test(start_paused = true)]
async fn forced_open_it_has_no_trials_until_it_is_reset() {
    let rig = Rig::new(config());
    rig.circuit.force_open();
    sleep(ms(86_400_000)).await;
    assert_eq!((rig.refusal().await, rig.state()), (Class::Unsuitable.into(), Open));
    rig.circuit.reset();
    assert!(rig.start(Reply::ok()).await.is_ok());
}

#[tokio::test(start_paused = true)]
async fn a_reset_forgets_failures_and_calls_in_flight() {
    let rig = Rig::new(config().failure_threshold(2));
    let late = [(); 2].map(|()| rig.start(Reply::status(503)));
    rig.fail(2).await;
    rig.circuit.reset();
    for call in late {
        call.await.unwrap();
    }
    rig.fail(1).await;
    rig.circuit.reset();
    rig.fail(1).await;
    assert_eq!(rig.state(), Closed);
    rig.fail(1).await;
    assert_eq!(rig.state(), Open);
}

#[tokio::test(start_paused = true)]
async fn turned_off_only_an_operator_opens_it() {
    let rig = Rig::new(config().enabled(false));
    rig.fail(50).await;
    rig.bad_key().await;
    assert_eq!(rig.state(), Closed);
    rig.circuit.force_open();
    rig.refusal().await;
}

#[tokio::test(start_paused = true)]
async fn it_follows_what_others_write_to_its_gate() {
    let rig = Rig::bound(config());
    let gate = rig.circuit.gate();
    gate.hold(Reason::Drained);
    assert_eq!(rig.start(Reply::ok()).await.unwrap_err().kind(), ErrorKind::NoEndpoint);
    gate.lift(Reason::Drained);

    let earlier = rig.start(Reply::ok());
    gate.shut(Reason::CircuitOpen, Instant::now() + ms(500));
    earlier.await.unwrap();
    assert_eq!(rig.refusal().await.class(), Class::Throttled);
    gate.shut(Reason::Parked, Instant::now() + ms(40_000));
    assert_eq!(rig.refusal().await, Verdict::new(Class::Unsuitable).with_wait(Some(ms(40_000))));

    gate.offer_trial();
    rig.bad_key().await;
    assert_eq!(rig.refusal().await.wait(), Some(ms(80_000)));
    gate.recover();
    rig.fail(9).await;
    assert_eq!(rig.state(), Closed);
}

#[test]
fn nonsense_is_rejected_by_name() {
    let cases = [
        (config().failure_threshold(0), "failure_threshold"),
        (config().rate_window(0), "rate_window"),
        (config().rate_window(u32::MAX), "rate_window"),
        (config().success_threshold(0), "success_threshold"),
        (config().trials(0), "trials"),
        (config().open_for(ms(0)), "open_for"),
        (config().max_open_for(ms(0)), "max_open_for"),
        (config().park_for(ms(0)), "park_for"),
        (config().max_park_for(ms(0)), "max_park_for"),
        (config().failure_rate(Some(0.0)), "failure_rate"),
        (config().failure_rate(Some(1.1)), "failure_rate"),
        (config().failure_rate(Some(f64::NAN)), "failure_rate"),
    ];
    for (config, name) in cases {
        assert_eq!(config.build().unwrap_err().setting(), name);
    }
}
