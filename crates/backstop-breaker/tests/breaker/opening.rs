use super::*;

#[tokio::test(start_paused = true)]
async fn ten_failures_in_a_row_open_it_however_far_apart() {
    let rig = Rig::of(BreakerLayer::default());
    for failures in 0..10 {
        sleep(ms(60_000)).await;
        assert_eq!((rig.state(), rig.stats().failures_in_a_row), (Closed, failures));
        rig.fail(1).await;
    }
    assert_eq!(rig.refusal().await.wait(), Some(ms(500)));
    assert_eq!((rig.state(), rig.fake.count(), rig.stats().failures_in_a_row), (Open, 10, 0));
}

#[tokio::test(start_paused = true)]
async fn a_success_ends_the_run() {
    let rig = Rig::new(config());
    for _ in 0..20 {
        rig.fail(9).await;
        rig.succeed(1).await;
        assert_eq!((rig.state(), rig.stats().failures_in_a_row), (Closed, 0));
    }
}

#[tokio::test(start_paused = true)]
async fn scattered_failures_never_open_it() {
    for config in [config(), config().failure_rate(Some(0.05))] {
        let rig = Rig::new(config);
        for _ in 0..20 {
            rig.succeed(99).await;
            rig.fail(1).await;
        }
        assert_eq!(rig.stats().openings, 0);
    }
}

#[tokio::test(start_paused = true)]
async fn neutral_results_are_skipped() {
    let rig = Rig::new(config().failure_threshold(3));
    rig.fail(1).await;
    rig.run(Reply::status(404), 5).await;
    rig.fail(1).await;
    drop(rig.start(Reply::hang()));
    assert_eq!(rig.state(), Closed);
    rig.fail(1).await;
    assert_eq!(rig.state(), Open);
}

#[tokio::test(start_paused = true)]
async fn the_success_of_an_old_long_call_does_not_end_the_run() {
    let rig = Rig::new(config());
    let old = rig.start(Reply::ok());
    rig.fail(9).await;
    read_body(old.await.unwrap()).await;
    rig.fail(1).await;
    assert_eq!(rig.state(), Open);
}

#[tokio::test(start_paused = true)]
async fn fast_failures_among_slow_successes_are_no_run() {
    let (rig, mut slow) = (Rig::new(config()), Vec::new());
    for _ in 0..30 {
        slow.push(rig.start(Reply::ok()));
        rig.fail(1).await;
    }
    assert_eq!(rig.stats().openings, 0);
}

#[tokio::test(start_paused = true)]
async fn a_run_counts_in_whatever_order_it_completes() {
    for order in [[0, 1, 2, 3], [3, 2, 1, 0], [0, 3, 1, 2], [2, 0, 3, 1], [1, 3, 2, 0]] {
        let rig = Rig::new(config().failure_threshold(4));
        let mut calls = [(); 4].map(|()| Some(rig.start(Reply::status(503))));
        for index in order {
            assert_eq!(rig.state(), Closed);
            calls[index].take().unwrap().await.unwrap();
        }
        assert_eq!(rig.state(), Open, "{order:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn failures_from_before_a_later_success_are_history() {
    let rig = Rig::new(config().failure_threshold(3));
    let old = [(); 3].map(|()| rig.start(Reply::status(503)));
    rig.fail(1).await;
    rig.succeed(1).await;
    for call in old {
        call.await.unwrap();
    }
    assert_eq!((rig.state(), rig.stats().failures_in_a_row), (Closed, 0));
}

#[tokio::test(start_paused = true)]
async fn only_the_latest_4096_runs_are_remembered() {
    for (later_runs, state) in [(4095, Open), (4096, Closed)] {
        let rig = Rig::new(config().failure_threshold(2));
        rig.fail(1).await;
        let (second, mut pending) = (rig.start(Reply::reset()), Vec::new());
        for _ in 0..later_runs {
            pending.push(rig.start(Reply::ok()));
            drop(rig.start(Reply::ok()));
        }
        second.await.unwrap_err();
        assert_eq!(rig.state(), state);
    }
}

#[tokio::test(start_paused = true)]
async fn a_failure_rate_opens_it_too() {
    for (successes, state) in [(7, Open), (8, Closed)] {
        let rig = Rig::new(config().failure_rate(Some(0.3)).rate_window(10));
        rig.succeed(25).await;
        rig.fail(2).await;
        rig.succeed(successes).await;
        assert_eq!(rig.state(), Closed);
        rig.fail(1).await;
        assert_eq!(rig.state(), state);
    }
}

#[tokio::test(start_paused = true)]
async fn the_rate_starts_afresh_when_it_closes() {
    let rig = Rig::new(config().failure_rate(Some(0.5)).rate_window(20)).half_open().await;
    rig.succeed(1).await;
    rig.run(Reply::status(400), 30).await;
    rig.fail(9).await;
    rig.succeed(1).await;
    assert_eq!(rig.state(), Closed);
    rig.fail(1).await;
    assert_eq!(rig.state(), Open);
}

#[tokio::test(start_paused = true)]
async fn answers_that_go_unread_still_dilute_the_rate() {
    let rig = Rig::new(config().failure_rate(Some(0.5)).rate_window(10));
    for _ in 0..20 {
        rig.fail(1).await;
        for _ in 0..3 {
            rig.start(stream(End::Clean)).await.unwrap();
        }
    }
    assert_eq!(rig.stats().openings, 0);
}

#[tokio::test(start_paused = true)]
async fn each_origin_has_its_own_circuit() {
    let rig = Rig::new(config());
    rig.fail(10).await;
    let mut client = rig.layer.layer(rig.fake.clone());
    let cases = [
        ("http://b/", true),
        ("http://A:80/other?q", false),
        ("https://a/", true),
        ("http://user:pass@a/", false),
        ("http://a:81/", true),
        ("/relative", true),
        ("http://a/", false),
    ];
    for (uri, passes) in cases {
        for _ in 0..3 {
            assert_eq!((&mut client).oneshot(get(uri)).await.is_ok(), passes, "{uri}");
        }
    }
    assert_eq!(rig.layer.handle().circuits().len(), 5);
}

#[tokio::test(start_paused = true)]
async fn a_flood_of_origins_is_bounded_and_spares_open_circuits() {
    let rig = Rig::new(config());
    rig.fail(10).await;
    let handle = rig.layer.handle();
    for host in 0..17_000 {
        handle.circuit(&format!("http://{host}/").parse().unwrap());
    }
    assert!(handle.circuits().len() <= 16_384);
    assert_eq!(rig.refusal().await.wait(), Some(ms(500)));
}
