use backstop_core::{Budget, CallKind, Doubt, Partition};

use super::*;

/// The first endpoint takes 10 s, and is overdue after one.
fn slow_first<const N: usize>(config: FailoverConfig) -> Rig<N> {
    let rig = Rig::new(config);
    rig.gates[0].set_patience(CallKind::Whole, SECOND);
    rig.fakes[0].always(Reply::ok().delay(10 * SECOND));
    rig
}

fn hedging() -> FailoverConfig {
    defaults().hedge(true)
}

#[tokio::test(start_paused = true)]
async fn an_overdue_call_starts_another_and_the_loser_is_dropped() {
    let (rig, start) = (slow_first::<3>(hedging()), Instant::now());
    assert_eq!(rig.served(get("/")).await, "b");
    assert_eq!((start.elapsed(), rig.counts(), rig.fakes[0].abandoned()), (SECOND, [1, 1, 0], 1));
}

#[tokio::test(start_paused = true)]
async fn the_first_call_can_still_win_and_outlives_a_failed_hedge() {
    for reply in [Reply::hang(), Reply::status(503), Reply::refuse()] {
        let rig = slow_first::<2>(hedging());
        rig.fakes[1].always(reply);
        assert_eq!(rig.served(get("/")).await, "a");
        assert_eq!((rig.counts(), rig.fakes[1].in_flight()), ([1, 1], 0));
    }
}

#[tokio::test(start_paused = true)]
async fn a_hedge_that_fails_or_hangs_is_followed_by_another() {
    // A backup with no patience of its own borrows the first endpoint's.
    for (reply, takes) in [(Reply::status(503), SECOND), (Reply::hang(), 2 * SECOND)] {
        let (rig, start) = (slow_first::<3>(hedging()), Instant::now());
        rig.fakes[1].always(reply);
        assert_eq!((&*rig.served(get("/")).await, start.elapsed()), ("c", takes));
    }
}

#[tokio::test(start_paused = true)]
async fn only_a_harmless_overdue_call_is_hedged_and_only_if_asked() {
    let cases = [
        (defaults(), get("/")),
        (hedging(), post("x")),
        (hedging(), with_header(post("x"), "idempotency-key", "1")),
        (hedging().replayable(true).max_resend_body(1), post("large")),
        (hedging(), with(get("/"), Route::any().only(["a"]))),
        (hedging(), with(get("/"), CallKind::Stream)),
    ];
    for (config, request) in cases {
        let rig = slow_first::<2>(config);
        assert_eq!((&*rig.served(request).await, rig.counts()), ("a", [1, 0]));
    }
}

#[tokio::test(start_paused = true)]
async fn a_hedge_goes_only_to_an_untroubled_endpoint() {
    let rig = slow_first::<5>(hedging());
    rig.gates[1].doubt(Doubt::Calls, 0.1, None);
    rig.gates[2].cool(Partition::default(), Instant::now() + 5 * SECOND);
    rig.gates[3].shut(Reason::CircuitOpen, Instant::now());
    assert_eq!((&*rig.served(get("/")).await, rig.counts()), ("e", [1, 0, 0, 0, 1]));
}

#[tokio::test(start_paused = true)]
async fn hedges_stay_within_the_budget() {
    let mut rig = slow_first::<2>(hedging());
    let endpoints = [at("a"), at("b")];
    endpoints[0].gate().set_patience(CallKind::Whole, SECOND);
    let layer = hedging().build(endpoints).unwrap().hedge_budget(&Budget::new(0.5, 3, 10).unwrap());
    rig.service = layer.layer(Hosts::new(&rig.fakes));
    for _ in 0..10 {
        rig.served(get("/")).await;
    }
    assert_eq!(rig.counts(), [10, 3]);
}

#[tokio::test(start_paused = true)]
async fn a_caller_that_leaves_drops_every_attempt() {
    let rig = slow_first::<2>(hedging());
    rig.fakes[1].always(Reply::hang());
    assert!(tokio::time::timeout(5 * SECOND, rig.send(get("/"))).await.is_err());
    assert_eq!(rig.fakes.each_ref().map(Fake::abandoned), [1, 1]);
}
