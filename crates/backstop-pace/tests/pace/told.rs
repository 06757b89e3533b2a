use super::*;

#[tokio::test(start_paused = true)]
async fn calls_are_spaced_after_the_burst() {
    let rig = Rig::new(config().requests_per_minute(Some(120)));
    assert_eq!(rig.burst(5, get).await, [0, 0, 500, 1000, 1500]);
    sleep(ms(600_000)).await;
    assert_eq!(rig.allowance(get), 2);
}

#[tokio::test(start_paused = true)]
async fn the_burst_is_settable_and_at_least_one_call() {
    for (burst, calls) in [(0, 1), (10_000, 20)] {
        let rig = Rig::new(config().requests_per_minute(Some(120)).burst(ms(burst)));
        assert_eq!(rig.allowance(get), calls);
    }
}

#[tokio::test(start_paused = true)]
async fn partitions_share_the_limit_and_origins_do_not() {
    let rig = Rig::new(config().requests_per_minute(Some(6)));
    assert_eq!(rig.allowance(get), 1);
    assert_eq!(rig.hold(get().extension(Partition(1))), limited(10_000));
    assert_eq!(rig.hold(Request::get("http://b/")), None);
}

#[tokio::test(start_paused = true)]
async fn calls_heavier_than_the_burst_still_keep_to_the_limit() {
    let rig = Rig::new(config().tokens_per_minute(Some(6000)));
    assert_eq!(rig.burst(4, || weighing(1000)).await, [0, 10_000, 20_000, 30_000]);
}

#[tokio::test(start_paused = true)]
async fn an_absurd_weight_costs_one_minute() {
    let rig = Rig::new(config().tokens_per_minute(Some(6000)));
    rig.send(weighing(u64::MAX)).await.unwrap();
    assert_eq!(rig.hold(weighing(u64::MAX)), limited(60_000));
}

#[tokio::test(start_paused = true)]
async fn only_a_call_that_was_never_sent_is_refunded() {
    let rig = Rig::new(config().requests_per_minute(Some(180)).tokens_per_minute(Some(6000)));
    rig.end_in(weighing(5000), circuit_open).await;
    rig.end_in(get(), || Error::new(ErrorKind::Transport, Class::Transient)).await;
    rig.end_in(weighing(10), circuit_open).await;
    assert_eq!(rig.allowance(|| weighing(50)), 2);
    assert_eq!(rig.hold(get()), limited(333));
}

#[tokio::test(start_paused = true)]
async fn enormous_settings_do_not_panic() {
    let most = config().requests_per_minute(Some(u64::MAX)).tokens_per_minute(Some(u64::MAX));
    let rig =
        Rig::new(most.burst(Duration::MAX).max_wait(Duration::MAX).max_cooldown(Duration::MAX));
    assert_eq!(rig.burst(3, || weighing(u64::MAX)).await, [0; 3]);
    rig.hear(Reply::status(429).header("retry-after", "1e99")).await;
    assert_eq!(rig.send(get()).await.unwrap_err().kind(), ErrorKind::CoolingDown);
}
