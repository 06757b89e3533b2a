use backstop_core::{Reason, RequestContext, context::Placement};

use super::*;

async fn pauses(rig: &Rig, count: usize) -> Vec<u128> {
    rig.fail(10).await;
    let mut pauses = Vec::new();
    for _ in 0..count {
        pauses.push(rig.wait().await);
        rig.fail(1).await;
    }
    pauses
}

#[tokio::test(start_paused = true)]
async fn pauses_stay_short_while_the_outage_is_young_and_then_double() {
    let pauses = pauses(&Rig::bound(config()), 19).await;
    assert_eq!(pauses[..12], [[500].as_slice(), &[900; 11]].concat());
    assert_eq!(pauses[12..], [1800, 3600, 7200, 14_400, 28_800, 30_000, 30_000]);
}

#[tokio::test(start_paused = true)]
async fn with_nowhere_else_to_go_a_trial_comes_every_5_s() {
    assert_eq!(pauses(&Rig::new(config()), 17).await[12..], [1800, 3600, 5000, 5000, 5000]);
}

#[tokio::test(start_paused = true)]
async fn a_chosen_pause_is_never_shortened() {
    assert_eq!(pauses(&Rig::new(config().open_for(ms(60_000))), 3).await, [60_000; 3]);
}

#[tokio::test(start_paused = true)]
async fn a_refusal_is_worth_waiting_out_only_in_a_young_outage() {
    let rig = Rig::bound(config().open_for(ms(20_000)));
    rig.fail(10).await;
    sleep(ms(9999)).await;
    assert_eq!(rig.refusal().await, Verdict::new(Class::Throttled).with_wait(Some(ms(10_001))));
    sleep(ms(1)).await;
    assert_eq!(rig.refusal().await, Verdict::new(Class::Unsuitable).with_wait(Some(ms(10_000))));
}

#[tokio::test(start_paused = true)]
async fn a_new_outage_starts_from_the_first_pause() {
    let rig = Rig::bound(config());
    pauses(&rig, 15).await;
    rig.wait().await;
    rig.succeed(1).await;
    assert_eq!(pauses(&rig, 2).await, [500, 900]);
}

#[tokio::test(start_paused = true)]
async fn a_refused_key_parks_it_at_once_and_for_long() {
    let rig = Rig::bound(config());
    for seconds in [30, 60, 120, 240, 480, 600, 600] {
        rig.bad_key().await;
        assert_eq!(rig.refusal().await.class(), Class::Unsuitable);
        assert_eq!(rig.wait().await, seconds * 1000);
    }
    rig.succeed(1).await;
    assert_eq!((rig.state(), rig.stats().failures), (Closed, 7));
}

#[tokio::test(start_paused = true)]
async fn a_trial_decides_why_it_is_open() {
    let rig = Rig::bound(config()).half_open().await;
    rig.bad_key().await;
    assert_eq!(rig.circuit.gate().shut_until(Reason::CircuitOpen), None);
    assert_eq!(rig.wait().await, 30_000);
    rig.fail(1).await;
    assert_eq!(rig.circuit.gate().shut_until(Reason::Parked), None);
    assert_eq!(rig.wait().await, 500);
}

#[tokio::test(start_paused = true)]
async fn the_last_usable_endpoint_is_tried_even_when_parked() {
    let rig = Rig::bound(config());
    let last_resort = || {
        let mut request = Request::new(String::new());
        RequestContext::of_mut(&mut request).placement =
            Some(Placement { is_last_resort: true, ..Placement::default() });
        request
    };
    rig.bad_key().await;
    assert_eq!(rig.send(last_resort()).await.unwrap_err().retry_after(), Some(ms(5000)));
    sleep(ms(5000)).await;
    assert_eq!(rig.refusal().await.wait(), Some(ms(25_000)));
    let trial = rig.send(last_resort());
    assert_eq!(rig.state(), HalfOpen);
    trial.await.unwrap();
    assert_eq!(rig.state(), Closed);
}

#[tokio::test(start_paused = true)]
async fn enormous_pauses_do_not_panic() {
    let rig = Rig::new(config().open_for(Duration::MAX).max_open_for(Duration::MAX));
    rig.fail(10).await;
    rig.circuit.gate().offer_trial();
    rig.fail(1).await;
    assert!(rig.refusal().await.wait() > Some(ms(1 << 39)));
}

#[tokio::test(start_paused = true)]
async fn pauses_that_the_user_has_set_are_never_cut_short() {
    let rig = Rig::new(config().open_for(ms(1000)).max_open_for(ms(20_000)));
    assert_eq!(pauses(&rig, 7).await, [1000, 2000, 4000, 8000, 16_000, 20_000, 20_000]);

    let rig = Rig::new(config().park_for(ms(60_000)));
    rig.bad_key().await;
    sleep(ms(59_000)).await;
    assert!(!rig.circuit.takes_last_resort());
    assert_eq!(rig.wait().await, 1000);
}
