use backstop_failover::Balance;

use super::*;

fn least_loaded() -> FailoverConfig {
    fastrand::seed(7);
    defaults().balance(Some(Balance::LeastLoaded))
}

/// Starts `count` requests, one every `gap`, and waits for none.
async fn offer<const N: usize>(rig: &Rig<N>, count: usize, gap: Duration) {
    for _ in 0..count {
        tokio::spawn(rig.send(get("/")));
        sleep(gap).await;
    }
}

#[tokio::test(start_paused = true)]
async fn equals_take_turns_and_a_lower_priority_waits_for_them_all_to_fail() {
    let rig = Rig::of(defaults(), [at("a").priority(1), at("b"), at("c")]);
    offer(&rig, 10, MILLI).await;
    assert_eq!(rig.counts(), [0, 5, 5]);
    rig.fakes[1].always(Reply::refuse());
    rig.fakes[2].always(Reply::refuse());
    assert_eq!(rig.served(get("/")).await, "a");
    assert_eq!(rig.counts(), [1, 6, 6]);
}

#[tokio::test(start_paused = true)]
async fn weights_are_exact_and_turns_are_spread_out() {
    let rig = Rig::of(defaults(), [at("a").weight(70), at("b").weight(20), at("c").weight(10)]);
    offer(&rig, 20, MILLI).await;
    assert!(rig.counts().iter().all(|&count| count > 0));
    offer(&rig, 180, MILLI).await;
    assert_eq!(rig.counts(), [140, 40, 20]);
}

#[tokio::test(start_paused = true)]
async fn a_shut_endpoints_share_is_spread_over_the_rest() {
    let rig = Rig::<3>::new(defaults().balance(Some(Balance::RoundRobin)));
    rig.gates[0].hold(Reason::Drained);
    offer(&rig, 100, MILLI).await;
    assert_eq!(rig.counts(), [0, 50, 50]);
}

#[tokio::test(start_paused = true)]
async fn failing_earns_no_extra_turns() {
    let rig = Rig::<2>::new(defaults().balance(Some(Balance::RoundRobin)));
    rig.fakes[0].always(Reply::status(503));
    offer(&rig, 100, MILLI).await;
    assert_eq!(rig.counts(), [50, 100]);
}

#[tokio::test(start_paused = true)]
async fn least_loaded_favours_the_faster_and_notices_a_change() {
    let rig = Rig::<2>::new(least_loaded());
    rig.fakes[0].always(Reply::ok().delay(500 * MILLI));
    rig.fakes[1].always(Reply::ok().delay(50 * MILLI));
    offer(&rig, 500, 100 * MILLI).await;
    let [slow, _] = rig.counts();
    assert!(slow < 50, "{slow}");
    rig.fakes[0].always(Reply::ok().delay(5 * MILLI));
    offer(&rig, 1000, 100 * MILLI).await;
    assert!(rig.counts()[0] - slow > 500, "{:?}", rig.counts());
}

#[tokio::test(start_paused = true)]
async fn least_loaded_follows_weights_under_load() {
    let rig = Rig::of(least_loaded(), [at("a").weight(3), at("b")]);
    rig.fakes.iter().for_each(|fake| drop(fake.always(Reply::ok().delay(SECOND))));
    offer(&rig, 1000, 10 * MILLI).await;
    assert!((700..=800).contains(&rig.counts()[0]), "{:?}", rig.counts());
}

#[tokio::test(start_paused = true)]
async fn failing_fast_attracts_no_traffic() {
    for gap in [10 * MILLI, 3 * SECOND] {
        let rig = Rig::<2>::new(least_loaded());
        rig.fakes[0].sequence(vec![Reply::ok().delay(MILLI); 10], Reply::status(500).delay(MILLI));
        rig.fakes[1].always(Reply::ok().delay(2 * SECOND));
        offer(&rig, 1000, gap).await;
        assert!(rig.counts()[0] < 100, "{:?}", rig.counts());
    }
}

#[tokio::test(start_paused = true)]
async fn hanging_attracts_no_traffic() {
    let (rig, good) = (Rig::<2>::new(least_loaded()), Reply::ok().delay(50 * MILLI));
    rig.fakes[0].sequence([good.clone()], Reply::hang());
    rig.fakes[1].always(good);
    offer(&rig, 3000, 10 * MILLI).await;
    assert!(rig.counts()[0] < 30, "{:?}", rig.counts());
}

#[test]
fn many_threads_can_compare_loads_at_once() {
    let rig = Rig::<2>::new(least_loaded());
    std::thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| {
                let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
                (0..2000).for_each(|_| drop(runtime.block_on(rig.send(get("/"))).unwrap()));
            });
        }
    });
    assert_eq!(rig.counts().iter().sum::<usize>(), 8000);
}

#[tokio::test(start_paused = true)]
async fn routes_whose_requests_alternate_each_keep_their_shares() {
    let rig = Rig::of(defaults(), [at("a").weight(3), at("b"), at("c"), at("d")]);
    for _ in 0..100 {
        for names in [["a", "b"], ["c", "d"]] {
            rig.served(with(get("/"), Route::any().only(names))).await;
        }
    }
    assert_eq!(rig.counts(), [75, 25, 50, 50]);
}

#[tokio::test(start_paused = true)]
async fn a_small_part_of_a_large_group_keeps_its_shares() {
    let endpoints = std::array::from_fn(|index| at(&format!("e{index}")).weight(1 + index as u32));
    let rig = Rig::<40>::of(defaults(), endpoints);
    for _ in 0..60 {
        rig.served(with(get("/"), Route::any().only(["e0", "e1", "e2"]))).await;
    }
    assert_eq!(rig.counts()[..3], [10, 20, 30]);
}

#[tokio::test(start_paused = true)]
async fn least_loaded_compares_only_what_the_route_allows() {
    let endpoints = std::array::from_fn(|index| at(&format!("e{index}")));
    let rig = Rig::<40>::of(least_loaded(), endpoints);
    rig.fakes.iter().for_each(|fake| drop(fake.always(Reply::hang())));
    for _ in 0..100 {
        tokio::spawn(rig.send(with(get("/"), Route::any().only(["e0", "e1"]))));
        sleep(MILLI).await;
    }
    assert_eq!(rig.counts()[..2], [50, 50]);
}

#[tokio::test(start_paused = true)]
async fn partitions_that_are_used_once_still_take_turns() {
    let rig = Rig::<3>::new(defaults().balance(Some(Balance::RoundRobin)));
    for tenant in 0..100 {
        let request = with(get("/"), backstop_core::Partition(tenant));
        rig.served(with(request, Route::any().only(["b", "c"]))).await;
    }
    assert_eq!(rig.counts(), [0, 50, 50]);
}
