use backstop_core::Gate;
use tokio::time::Instant;

use super::*;

#[tokio::test(start_paused = true)]
async fn one_requests_wait_holds_back_all_and_ends_by_itself() {
    let replies = [
        Reply::rate_limited(ms(5000)),
        Reply::status(503).header("retry-after", 5),
        Reply::status(403).header("x-ratelimit-remaining", 0).header("x-ratelimit-reset", 5),
    ];
    for reply in replies {
        let rig = Rig::of(PaceLayer::default());
        rig.hear(reply).await;
        sleep(ms(1000)).await;
        assert_eq!(rig.hold(get()), cooling(4000));
        assert_eq!(rig.burst(2, get).await, [4000; 2]);
    }
}

#[tokio::test(start_paused = true)]
async fn other_replies_hold_back_nobody() {
    let rig = Rig::new(config());
    for status in [200, 301, 400, 401] {
        rig.hear(Reply::status(status).header("retry-after", 5)).await;
    }
    rig.hear(Reply::status(503)).await;
    rig.hear(Reply::rate_limited(ms(0))).await;
    assert_eq!(rig.allowance(get), 2000);
}

#[tokio::test(start_paused = true)]
async fn a_wait_inside_an_error_is_obeyed() {
    let rig = Rig::new(config());
    let rejected = || {
        let verdict = Verdict::new(Class::Throttled).with_wait(Some(ms(2000)));
        Error::new(ErrorKind::Rejected, verdict).with_response(Response::new(bytes::Bytes::new()))
    };
    rig.end_in(get(), rejected).await;
    assert_eq!(rig.hold(get()), cooling(2000));
}

#[tokio::test(start_paused = true)]
async fn other_origins_models_and_accounts_are_unaffected() {
    let rig = Rig::new(config());
    let request = |uri, model, key| {
        Request::get(uri).extension(Partition::named(model)).header("x-api-key", key)
    };
    let throttled = request("http://a/", "big", "k1").extension(Reply::rate_limited(ms(5000)));
    rig.send(throttled).await.unwrap();
    assert_eq!(rig.hold(request("http://a/other", "big", "k1")), cooling(5000));
    assert_eq!(rig.hold(request("http://b/", "big", "k1")), None);
    assert_eq!(rig.hold(request("http://a/", "small", "k1")), None);
    assert_eq!(rig.hold(request("http://a/", "big", "k2")), None);
    assert_eq!(rig.hold(request("http://a/?api_key=k3", "big", "k1")), None);
    assert_eq!(rig.hold(request("http://a/?key=user42", "big", "k1")), cooling(5000));
}

#[tokio::test(start_paused = true)]
async fn partitions_can_be_chosen_by_a_closure() {
    let rig = Rig::of(
        PaceLayer::default().partition_by(|all| Partition(all.get().copied().unwrap_or(0))),
    );
    rig.hear(Reply::rate_limited(ms(5000))).await;
    assert_eq!(rig.hold(get().extension(Partition(9))), cooling(5000));
    assert_eq!(rig.hold(get().extension(9u64)), None);
}

#[tokio::test(start_paused = true)]
async fn a_longer_wait_replaces_a_shorter_and_never_the_reverse() {
    let rig = Rig::new(config());
    let calls = [(2000, 2000), (9000, 9000), (1000, 9000)]
        .map(|(wait, then)| (rig.send(get().extension(Reply::rate_limited(ms(wait)))), then));
    for (call, then) in calls {
        call.await.unwrap();
        assert_eq!(rig.hold(get()), cooling(then));
    }
}

#[tokio::test(start_paused = true)]
async fn an_enormous_wait_is_capped() {
    for wait in ["86400", "1e400", "Fri, 31 Dec 9999 23:59:59 GMT"] {
        let rig = Rig::new(config());
        rig.hear(Reply::status(429).header("retry-after", wait)).await;
        assert_eq!(rig.hold(get()), cooling(300_000));
    }
}

#[tokio::test(start_paused = true)]
async fn unexplained_429s_cool_from_the_third_in_a_row() {
    let rig = Rig::new(config());
    for _ in 0..2 {
        for pause in [0, 0, 250, 500, 1000, 2000, 4000, 8000, 10_000, 10_000] {
            rig.hear(Reply::status(429)).await;
            assert_eq!(rig.hold(get()), cooling(pause).filter(|_| pause > 0));
            sleep(ms(20_000)).await;
        }
        rig.hear(Reply::ok()).await;
    }
}

#[tokio::test(start_paused = true)]
async fn one_burst_of_unexplained_429s_is_one_pause() {
    let rig = Rig::new(config());
    for call in [(); 20].map(|()| rig.send(get().extension(Reply::status(429)))) {
        call.await.unwrap();
    }
    assert_eq!(rig.hold(get()), cooling(250));
}

#[tokio::test(start_paused = true)]
async fn cooldowns_are_shared_through_the_gate() {
    let (gate, start) = (Gate::new("a"), Instant::now());
    let rig = Rig::of(PaceLayer::default().gates(&gate));
    gate.cool(Partition::default(), start + ms(1000));
    assert_eq!(rig.burst(4, get).await, [1000, 1000, 1059, 1100]);
    rig.hear(Reply::rate_limited(ms(5000))).await;
    assert_eq!(gate.cooldowns(), [(Partition::default(), Instant::now() + ms(5000))]);
}

#[tokio::test(start_paused = true)]
async fn turned_off_it_holds_nothing_back() {
    let rig = Rig::new(config().enabled(false).requests_per_minute(Some(1)));
    rig.hear(Reply::rate_limited(ms(5000))).await;
    assert_eq!(rig.burst(3, get).await, [0; 3]);
}
