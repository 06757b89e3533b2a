use std::sync::Mutex;

use super::*;

fn stating(resource: &str, limit: impl ToString, remaining: impl ToString, reset: &str) -> Reply {
    Reply::ok()
        .header(&format!("x-ratelimit-limit-{resource}"), limit)
        .header(&format!("x-ratelimit-remaining-{resource}"), remaining)
        .header(&format!("x-ratelimit-reset-{resource}"), reset)
}

/// A limit of 100, which refills at 10 a second.
fn left(remaining: u64) -> Reply {
    stating("requests", 100, remaining, &format!("{}ms", (99 - remaining) * 100))
}

fn window(remaining: u64) -> Reply {
    Reply::ok().header("ratelimit", format!("\"burst\";r={remaining};t=12"))
}

async fn having_heard(reply: Reply) -> Rig {
    let rig = Rig::new(config());
    rig.hear(reply).await;
    rig
}

#[tokio::test(start_paused = true)]
async fn it_spends_what_remains_but_a_reserve_and_then_keeps_to_the_rate() {
    let rig = having_heard(left(19)).await;
    assert_eq!((rig.allowance(get), rig.hold(get())), (14, limited(100)));
    assert_eq!(rig.burst(3, get).await, [100, 200, 300]);
    sleep(ms(60_000)).await;
    assert_eq!(rig.allowance(get), 95);
}

#[tokio::test(start_paused = true)]
async fn a_long_run_against_a_real_bucket_gets_no_429() {
    let rig = Rig::new(config());
    let bucket = Mutex::new((40.0, Duration::ZERO));
    rig.fake.script(move |call| {
        let (tokens, at) = &mut *bucket.lock().unwrap();
        (*tokens, *at) = (f64::min(40.0, *tokens + (call.at - *at).as_secs_f64() * 20.0), call.at);
        if *tokens < 1.0 {
            return Reply::rate_limited(ms(1000));
        }
        *tokens -= 1.0;
        let reset = format!("{:.3}s", (40.0 - *tokens) / 20.0);
        stating("requests", 40, *tokens as u64, &reset).delay(ms(30 + call.index as u64 * 37 % 200))
    });
    let mut calls = Vec::new();
    for _ in 0..600 {
        calls.extend(rig.spawn(1, get));
        sleep(ms(20)).await;
    }
    for call in calls {
        assert_eq!(call.await.unwrap().unwrap().status(), 200);
    }
    assert!(rig.fake.last_call().unwrap().at < ms(30_000), "the allowance went unused");
}

#[tokio::test(start_paused = true)]
async fn calls_sent_and_time_passed_since_the_reading_are_allowed_for() {
    let rig = Rig::new(config());
    let slow = rig.send(get().extension(left(19).delay(ms(2000))));
    let _in_flight = [(); 7].map(|()| rig.send(get()));
    for _ in 0..3 {
        rig.end_in(get(), circuit_open).await;
    }
    slow.await.unwrap();
    assert_eq!(rig.allowance(get), 14 + 20 - 7);
}

#[tokio::test(start_paused = true)]
async fn an_overdraft_is_at_most_the_reserve() {
    let rig = Rig::new(config());
    let first = rig.send(get().extension(left(19)));
    let _in_flight = [(); 500].map(|()| rig.send(get()));
    first.await.unwrap();
    assert_eq!(rig.hold(get()), cooling(600));
    sleep(ms(400)).await;
    assert_eq!(rig.hold(get()), limited(200));
}

#[tokio::test(start_paused = true)]
async fn paying_back_the_reserve_is_not_taken_for_the_pace() {
    let rig = having_heard(stating("requests", 1000, 0, "60s")).await;
    assert_eq!(rig.burst(500, get).await.len(), 500);
}

#[tokio::test(start_paused = true)]
async fn tokens_are_counted_by_weight() {
    let rig = Rig::new(config());
    let first = rig.send(weighing(77).extension(stating("tokens", 10_000, 1999, "8s")));
    let _in_flight = rig.send(weighing(499));
    rig.end_in(weighing(5000), circuit_open).await;
    first.await.unwrap();
    rig.end_in(weighing(900), circuit_open).await;
    assert_eq!((rig.allowance(|| weighing(300)), rig.hold(weighing(300))), (3, limited(200)));
    assert_eq!(rig.hold(weighing(u64::MAX)), limited(9400));
    assert_eq!(rig.allowance(get), 100);
}

#[tokio::test(start_paused = true)]
async fn the_tightest_limit_decides() {
    let tokens = [("limit", "1000"), ("remaining", "50"), ("reset", "949s")];
    let both = tokens.iter().fold(left(50), |reply, (part, value)| {
        reply.header(&format!("x-ratelimit-{part}-tokens"), value)
    });
    assert_eq!(having_heard(both).await.hold(weighing(7)), limited(7000));
}

#[tokio::test(start_paused = true)]
async fn an_older_reading_does_not_replace_a_newer() {
    let rig = Rig::new(config());
    let older = rig.send(get().extension(left(90)));
    rig.hear(left(10)).await;
    older.await.unwrap();
    assert_eq!(rig.allowance(get), 5);
}

#[tokio::test(start_paused = true)]
async fn a_limit_outlives_an_error_page_but_not_a_success_without_headers() {
    for (reply, allowance) in [(Reply::status(502), 4), (Reply::ok(), 2000)] {
        let rig = having_heard(left(10)).await;
        rig.hear(reply).await;
        assert_eq!(rig.allowance(get), allowance);
    }
}

#[tokio::test(start_paused = true)]
async fn a_429s_limit_refills_during_its_cooldown() {
    let headers = [("limit", "100"), ("remaining", "0"), ("reset", "9.9")];
    let reply = headers.iter().fold(Reply::rate_limited(ms(3000)), |reply, (part, value)| {
        reply.header(&format!("x-ratelimit-{part}"), value)
    });
    let rig = having_heard(reply).await;
    sleep(ms(3001)).await;
    assert_eq!(rig.allowance(get), 30 - 5);
}

#[tokio::test(start_paused = true)]
async fn counts_may_have_fractions_and_policies() {
    let rig = having_heard(stating("requests", "100, 100;w=10", "19.0", "8")).await;
    assert_eq!(rig.allowance(get), 14);
}

#[tokio::test(start_paused = true)]
async fn garbled_and_idle_limits_hold_nothing_back() {
    let cases = [
        ("-1", "-1", "0"),
        ("9", "many", "1s"),
        ("9", "0", "soon"),
        ("9", "0", "0s"),
        ("0", "0", "0"),
        ("9", "9", "1s"),
        ("1e99", "1e99", "1e99"),
    ];
    for (limit, remaining, reset) in cases {
        let rig = having_heard(stating("requests", limit, remaining, reset)).await;
        assert_eq!(rig.burst(20, get).await, [0; 20], "{limit} {remaining} {reset}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_wild_limit_is_believed_only_for_max_cooldown() {
    for limit in ["1", "unknown"] {
        let rig = having_heard(stating("requests", limit, 0, "1e300")).await;
        sleep(ms(100_000)).await;
        assert_eq!(rig.hold(get()).unwrap().1, 200_000);
        sleep(ms(200_000)).await;
        assert_eq!(rig.hold(get()), None);
    }
}

#[tokio::test(start_paused = true)]
async fn a_limit_of_no_stated_size_is_spent_and_then_awaited() {
    let rig = Rig::new(config());
    let (first, _in_flight) = (rig.send(get().extension(window(5))), rig.send(get()));
    first.await.unwrap();
    rig.end_in(get(), circuit_open).await;
    assert_eq!((rig.allowance(get), rig.hold(get())), (4, cooling(12_000)));
    let times = rig.burst(64, get).await;
    assert_eq!((times[0], times[3], times[63]), (12_000, 12_100, 12_500));
}

#[tokio::test(start_paused = true)]
async fn a_limit_that_resets_with_room_to_spare_needs_no_slow_start() {
    let rig = having_heard(window(5)).await;
    sleep(ms(12_000)).await;
    assert_eq!(rig.allowance(get), 2000);
}

#[tokio::test(start_paused = true)]
async fn good_news_wakes_the_waiters() {
    let rig = Rig::new(config());
    let bad = rig.send(get().extension(window(1)));
    tokio::spawn(rig.send(get().extension(window(99).delay(ms(300)))));
    bad.await.unwrap();
    assert_eq!(rig.burst(3, get).await, [300; 3]);
}

#[tokio::test(start_paused = true)]
async fn past_16384_partitions_the_longest_unused_are_forgotten() {
    let rig = having_heard(window(0)).await;
    let model = |number| get().extension(Partition(number));
    rig.fake.log_limit(0);
    for number in 1..16_384 {
        if number % 1024 == 1 {
            sleep(ms(1)).await;
        }
        match number {
            4000 | 8000 | 9000 => _ = rig.send(model(number).extension(window(0))).await,
            _ => drop(rig.send(model(number))),
        }
    }
    assert!(rig.hold(get()).is_some());
    (16_384..24_576).for_each(|number| drop(rig.send(model(number))));
    let is_held = [0, 4000, 8000, 9000].map(|number| rig.hold(model(number)).is_some());
    assert_eq!(is_held, [true, false, false, true]);
}
