//! Kinds of production failure that take several layers to handle.

use std::time::Duration;

use backstop::{
    BoxClient, BreakerLayer, CircuitState, Deadline, Endpoint, Error, ErrorKind, FailoverLayer,
    Ledger, Member, PaceLayer, Partition, Replayable, RetryLayer, Route, Stack, StackConfig, Stop,
    breaker::BreakerConfig, health::Status, timeout::TimeoutConfig,
};
use backstop_test::{End, Fake, Reply, read_body};
use bytes::Bytes;
use futures_util::future::join_all;
use http::Request;
use http_body_util::Full;
use hyper_util::{client::legacy::Client, rt::TokioExecutor};
use tokio::{
    task::JoinSet,
    time::{Instant, sleep, timeout},
};
use tower::{Layer, ServiceBuilder, ServiceExt, service_fn};

use crate::support::{Pair, endpoint, get, post, secs, served};

fn circuit(stack: &Stack, name: &str) -> backstop::breaker::CircuitStats {
    stack.handle().circuit(name).unwrap().stats()
}

#[tokio::test(start_paused = true)]
async fn ten_thousand_requests_succeed_while_30_percent_of_the_primarys_calls_time_out() {
    let pair = Pair::new();
    let answer = Reply::ok().delay(secs(0.05));
    pair.b.always(answer.clone());
    pair.a.script(move |call| {
        if fastrand::Rng::with_seed(call.index as u64).f32() < 0.3 {
            Reply::hang()
        } else {
            answer.clone()
        }
    });
    let stack = pair.stack();

    let mut requests = JoinSet::new();
    for _ in 0..10_000 {
        requests.spawn(served(stack.send(get())));
        sleep(secs(0.005)).await;
    }
    assert_eq!(requests.join_all().await.len(), 10_000);
    assert!(pair.a.abandoned() > 0);
}

#[tokio::test(start_paused = true)]
async fn a_mute_primary_is_hung_up_on_at_the_attempt_limit() {
    let pair = Pair::new();
    pair.a.always(Reply::hang());
    let stack = Pair::builder().attempt_timeout(secs(2.0)).build(pair.hosts()).unwrap();

    assert_eq!(served(stack.send(get())).await, "b");
    assert_eq!(pair.b.calls()[0].at, secs(2.0));
    assert_eq!((pair.a.in_flight(), circuit(&stack, "a").failures), (0, 1));
}

#[tokio::test(start_paused = true)]
async fn one_deadline_covers_every_attempt_and_sleep() {
    let pair = Pair::new();
    pair.a.always(Reply::hang());
    pair.b.always(Reply::hang());
    let stack = Pair::builder().attempt_timeout(secs(12.0)).build(pair.hosts()).unwrap();

    let start = Instant::now();
    let error = stack.send(get()).await.unwrap_err();
    assert_eq!(start.elapsed(), secs(30.0));
    assert!(error.kind().is_timeout());
    let tried: Vec<_> = error
        .ledger()
        .unwrap()
        .attempts()
        .iter()
        .map(|attempt| attempt.endpoint().unwrap())
        .collect();
    assert_eq!(tried, ["a", "b", "a"]);
}

#[tokio::test(start_paused = true)]
async fn each_endpoint_has_its_own_timeouts_and_thresholds() {
    let pair = Pair::new();
    pair.a.always(Reply::hang());
    pair.b.always(Reply::ok().delay(secs(5.0)));
    let strict = Member::new(endpoint("a"))
        .timeout(TimeoutConfig::default().attempt(Some(secs(1.0))))
        .breaker(BreakerConfig::default().failure_threshold(1));
    let stack =
        Stack::builder().endpoint(strict).endpoint(endpoint("b")).build(pair.hosts()).unwrap();

    assert_eq!(served(stack.send(get())).await, "b");
    assert_eq!(pair.b.calls()[0].at, secs(1.0));
    assert_eq!(circuit(&stack, "a").openings, 1);
}

#[tokio::test(start_paused = true)]
async fn impatient_callers_do_not_bench_a_healthy_endpoint() {
    let pair = Pair::new();
    pair.a.always(Reply::ok().delay(secs(0.1)));
    let stack = pair.stack();

    for _ in 0..50 {
        let mut request = get();
        request.extensions_mut().insert(Deadline::after(secs(0.001)));
        assert_eq!(stack.send(request).await.unwrap_err().kind(), ErrorKind::Deadline);
    }
    assert_eq!(circuit(&stack, "a").failures, 0);
    assert_eq!(stack.handle().health().endpoints()[0].status, Status::Healthy);
    assert_eq!(served(stack.send(get())).await, "a");
}

#[tokio::test]
async fn a_dead_port_is_left_at_once_and_then_no_longer_dialled() {
    let (mut dead, alive) =
        (Fake::new("a").serve().await.unwrap(), Fake::new("b").serve().await.unwrap());
    dead.close().await;
    let patient = BreakerConfig::default().failure_threshold(3).open_for(secs(600.0));
    let stack = Stack::builder()
        .config(StackConfig::default().breaker(patient))
        .endpoint(Endpoint::new("a", dead.url()))
        .endpoint(Endpoint::new("b", alive.url()))
        .build(Client::builder(TokioExecutor::new()).build_http())
        .unwrap();

    for _ in 0..20 {
        assert_eq!(served(stack.send(post())).await, "b");
    }
    assert_eq!((circuit(&stack, "a").state, circuit(&stack, "a").calls), (CircuitState::Open, 3));
}

#[tokio::test(start_paused = true)]
async fn a_local_limiters_refusal_is_not_retried_or_blamed() {
    let limiter = service_fn(async |_: Request<Full<Bytes>>| {
        Err::<http::Response<Full<Bytes>>, _>(Error::bad_request("over this caller's limit"))
    });
    let stack = Pair::builder().build(limiter).unwrap();

    let start = Instant::now();
    for _ in 0..20 {
        let error = stack.send(get()).await.unwrap_err();
        assert!(error.to_string().contains("over this caller's limit"), "{error}");
        assert!(error.ledger().unwrap().attempts().is_empty());
    }
    assert_eq!(start.elapsed(), Duration::ZERO);
    assert_eq!((circuit(&stack, "a").failures, circuit(&stack, "b").calls), (0, 0));
}

#[tokio::test(start_paused = true)]
async fn one_retry_after_keeps_every_request_away_until_it_ends() {
    let pair = Pair::new();
    pair.a.sequence([Reply::rate_limited(secs(60.0))], Reply::ok());
    let stack = pair.stack();

    for _ in 0..60 {
        assert_eq!(served(stack.send(post())).await, "b");
        sleep(secs(1.0)).await;
    }
    assert_eq!(pair.b.calls()[0].at, Duration::ZERO);
    assert_eq!(served(stack.send(post())).await, "a");
}

#[tokio::test(start_paused = true)]
async fn a_throttled_model_leaves_the_endpoints_other_models_alone() {
    let pair = Pair::new();
    pair.a.sequence([Reply::rate_limited(secs(5.0))], Reply::ok());
    let stack = pair.stack();
    let ask = |model| {
        let mut request = post();
        request.extensions_mut().insert(Partition::named(model));
        served(stack.send(request))
    };

    assert_eq!([ask("big").await, ask("big").await, ask("small").await], ["b", "b", "a"]);
}

#[tokio::test(start_paused = true)]
async fn a_wait_beyond_the_deadline_returns_the_429_at_once() {
    let only = Fake::new("a").always(Reply::rate_limited(secs(60.0)));
    let stack =
        Stack::builder().endpoint(endpoint("a")).deadline(secs(10.0)).build(only.clone()).unwrap();

    let start = Instant::now();
    let response = stack.send(post()).await.unwrap();
    assert_eq!((response.status().as_u16(), &response.headers()["retry-after"]), (429, &60.into()));
    assert_eq!(Ledger::of(Ok(&response)).unwrap().stop(), Some(Stop::WaitTooLong));
    let next = stack.send(post()).await.unwrap_err();
    assert_eq!((next.kind(), next.retry_after()), (ErrorKind::CoolingDown, Some(secs(60.0))));
    assert_eq!((start.elapsed(), only.count()), (Duration::ZERO, 1));
}

#[tokio::test(start_paused = true)]
async fn with_every_endpoint_cooling_the_shortest_wait_is_reported() {
    let pair = Pair::new();
    pair.a.always(Reply::rate_limited(secs(20.0)));
    pair.b.always(Reply::rate_limited(secs(7.0)));
    let stack = Pair::builder().deadline(secs(5.0)).build(pair.hosts()).unwrap();

    assert_eq!(stack.send(post()).await.unwrap().headers()["retry-after"], "7");
    assert_eq!(stack.send(post()).await.unwrap_err().retry_after(), Some(secs(7.0)));
}

#[tokio::test(start_paused = true)]
async fn a_throttled_endpoint_is_retried_though_the_other_has_a_bad_key() {
    let pair = Pair::new();
    pair.a.sequence([Reply::rate_limited(secs(1.0))], Reply::ok());
    pair.b.always(Reply::bad_key());

    assert_eq!(served(pair.stack().send(post())).await, "a");
    assert_eq!(pair.b.count(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_quiet_service_benches_its_primary_and_never_sleeps_first() {
    let pair = Pair::new();
    pair.a.always(Reply::status(503));
    let stack = pair.stack();

    for _ in 0..60 {
        let start = Instant::now();
        assert_eq!(served(stack.send(get())).await, "b");
        assert_eq!(start.elapsed(), Duration::ZERO);
        sleep(secs(4.0)).await;
    }
    assert!(pair.a.count() < 25, "{} calls", pair.a.count());
    pair.a.always(Reply::ok());
    sleep(secs(30.0)).await;
    assert_eq!([served(stack.send(get())).await, served(stack.send(get())).await], ["a", "a"]);
}

#[tokio::test(start_paused = true)]
async fn a_pinned_request_stays_and_one_that_only_prefers_fails_over() {
    let pair = Pair::new();
    pair.b.always(Reply::status(503));
    let stack = pair.stack();
    let send = |route| {
        let mut request = get();
        request.extensions_mut().insert(route);
        stack.send(request)
    };

    assert_eq!(send(Route::any().only(["b"])).await.unwrap().status(), 503);
    assert_eq!((pair.a.count(), pair.b.count()), (0, 4));
    assert_eq!(served(send(Route::any().prefer(["b"]))).await, "a");
}

#[tokio::test(start_paused = true)]
async fn stacked_retries_share_one_cap() {
    let pair = Pair::new();
    pair.a.always(Reply::status(503));
    pair.b.always(Reply::status(503));
    let client = ServiceBuilder::new()
        .layer(RetryLayer::default())
        .layer(FailoverLayer::new([endpoint("a"), endpoint("b")]).unwrap())
        .layer(RetryLayer::default())
        .service(pair.hosts());

    let response = client.oneshot(get()).await.unwrap();
    assert_eq!((pair.a.count(), pair.b.count()), (3, 1));
    assert_eq!(Ledger::of(Ok(&response)).unwrap().attempts().len(), 4);
}

#[tokio::test(start_paused = true)]
async fn repeats_stay_within_the_budget_however_many_requests_fail() {
    let pair = Pair::new();
    pair.a.always(Reply::status(503));
    pair.b.always(Reply::status(503));
    let unguarded = StackConfig::default().breaker(BreakerConfig::default().enabled(false));
    let stack = Pair::builder().config(unguarded).build(pair.hosts()).unwrap();

    for _ in 0..1000 {
        assert_eq!(stack.send(get()).await.unwrap().status(), 503);
    }
    let repeats = pair.a.count() + pair.b.count() - 2000;
    assert!((500..=520).contains(&repeats), "{repeats}");
}

#[tokio::test(start_paused = true)]
async fn one_request_counts_once_however_often_it_is_resent() {
    let only = Fake::new("a").always(Reply::status(500));
    let stack = Stack::builder().endpoint(endpoint("a")).build(only.clone()).unwrap();

    stack.send(get()).await.unwrap();
    assert_eq!((only.count(), circuit(&stack, "a").failures), (4, 1));
}

#[tokio::test(start_paused = true)]
async fn a_stalled_post_is_resent_only_if_it_is_replayable() {
    let pair = Pair::new();
    pair.a.always(Reply::hang());
    let stack = pair.stack();

    let error = stack.send(post()).await.unwrap_err();
    assert_eq!(error.ledger().unwrap().stop(), Some(Stop::NotReplayable));
    assert!(error.to_string().contains("Replayable"), "the remedy is named: {error}");
    assert_eq!(pair.b.count(), 0);

    let mut marked = post();
    marked.extensions_mut().insert(Replayable);
    assert_eq!(served(stack.send(marked)).await, "b");
    let trusting = Pair::builder().replayable(true).build(pair.hosts()).unwrap();
    assert_eq!(served(trusting.send(post())).await, "b");
}

#[tokio::test(start_paused = true)]
async fn a_caller_who_leaves_stops_all_work_and_blames_nobody() {
    let stalls = Reply::raw(200, [(Duration::ZERO, "half")], End::Never);
    for (reply, failures) in [(Reply::hang(), 0), (Reply::status(503), 1), (stalls, 0)] {
        let only = Fake::new("a").always(reply);
        let stack = Stack::builder().endpoint(endpoint("a")).build(only.clone()).unwrap();

        timeout(secs(0.02), async { read_body(stack.send(get()).await.unwrap()).await })
            .await
            .unwrap_err();
        assert_eq!(only.in_flight(), 0);
        sleep(secs(60.0)).await;
        assert_eq!((only.count(), circuit(&stack, "a").failures), (1, failures));
    }
}

#[tokio::test(start_paused = true)]
async fn an_axum_body_is_resent_with_the_same_bytes_headers_and_extensions() {
    let pair = Pair::new();
    pair.a.always(Reply::refuse());
    let stack = Stack::builder()
        .endpoint(endpoint("a"))
        .endpoint(endpoint("b"))
        .build(pair.hosts())
        .unwrap();
    let slowly = Fake::new("upload")
        .always(Reply::body(200, vec![7; 5 << 20]).chunks_of(100_000).gap(secs(0.01)));
    let body = axum::body::Body::new(slowly.oneshot(get()).await.unwrap().into_body());

    let request =
        Request::post("/things").header("x-trace", "1").header("x-trace", "2").extension(42u8);
    assert_eq!(served(stack.send(request.body(body).unwrap())).await, "b");
    let call = pair.b.last_call().unwrap();
    assert!(call.body == vec![7; 5 << 20]);
    assert_eq!(call.headers.get_all("x-trace").iter().collect::<Vec<_>>(), ["1", "2"]);
    assert_eq!(call.extensions.get(), Some(&42u8));
}

#[tokio::test(start_paused = true)]
async fn a_short_total_outage_is_ridden_out_and_a_long_one_refused_at_once() {
    // The bound on calls depends on the retries' jitter.
    fastrand::seed(1);
    let only = Fake::new("a").script(|call| {
        let is_down = call.at < secs(3.0) || call.at > secs(20.0);
        if is_down { Reply::status(503) } else { Reply::ok() }
    });
    let stack = Stack::builder().endpoint(endpoint("a")).build(only.clone()).unwrap();
    let by_hand = BoxClient::new(
        (RetryLayer::default(), PaceLayer::default(), BreakerLayer::default()).layer(only.clone()),
    );

    let mut requests = JoinSet::new();
    for _ in 0..200 {
        requests.spawn(served(stack.send(get())));
        requests.spawn(served(by_hand.send(get())));
        sleep(secs(0.02)).await;
    }
    requests.join_all().await;
    assert!(only.count() < 440, "{} calls", only.count());

    sleep(secs(20.0)).await;
    for _ in 0..200 {
        tokio::spawn(stack.send(get()));
        sleep(secs(0.1)).await;
    }
    let start = Instant::now();
    let refusal = stack.send(get()).await.unwrap_err();
    assert_eq!(refusal.kind(), ErrorKind::CircuitOpen);
    assert!(start.elapsed() < secs(4.0) && refusal.retry_after().unwrap() <= secs(1.0));

    for _ in 0..3000 {
        tokio::spawn(stack.send(get()));
        sleep(secs(0.1)).await;
    }
    let (start, calls) = (Instant::now(), only.count());
    let answers = join_all((0..10).map(|_| stack.send(get()))).await;
    assert!(answers.iter().filter(|answer| answer.is_err()).count() >= 9);
    assert!(start.elapsed() < secs(1.0) && only.count() <= calls + 1);
}

#[tokio::test(start_paused = true)]
async fn a_rebuilt_stack_remembers_health_but_not_a_replaced_keys_parking() {
    let pair = Pair::new();
    pair.a.sequence([Reply::bad_key()], Reply::ok());
    let first = pair.stack();
    assert_eq!(served(first.send(get())).await, "b");

    let same = Pair::builder().resume(first.handle()).build(pair.hosts()).unwrap();
    assert_eq!(served(same.send(get())).await, "b");
    assert_eq!(same.handle().health().endpoints()[1].requests, 2);

    let rekeyed = Stack::builder().endpoint(endpoint("a").bearer("new")).endpoint(endpoint("b"));
    assert_eq!(
        served(rekeyed.resume(same.handle()).build(pair.hosts()).unwrap().send(get())).await,
        "a"
    );
}

#[tokio::test(start_paused = true)]
async fn callers_whose_keys_are_removed_share_one_cooldown() {
    let only = Fake::new("a").sequence([Reply::rate_limited(secs(60.0))], Reply::ok());
    let stack =
        Stack::builder().endpoint(Endpoint::new("a", "http://a")).build(only.clone()).unwrap();
    let send = |uri, key| {
        stack.send(
            Request::get(uri).header("x-api-key", key).body(Full::<Bytes>::default()).unwrap(),
        )
    };

    assert_eq!(send("/things", "one").await.unwrap().status(), 429);
    assert_eq!(send("/things", "two").await.unwrap_err().kind(), ErrorKind::CoolingDown);
    assert_eq!(served(send("http://a/things", "passed on")).await, "a");
}

#[tokio::test(start_paused = true)]
async fn a_heavy_request_at_the_front_of_the_queue_turns_no_light_ones_away() {
    let pace =
        PaceLayer::builder().tokens_per_minute(Some(60_000)).burst(secs(20.0)).build().unwrap();
    let client: BoxClient = BoxClient::new(pace.layer(Fake::new("a")));
    let send = |weight: usize| {
        let request = Request::post("http://a/things").extension(backstop::Weight(weight as u64));
        served(client.send(request.body(Full::from(vec![0; weight])).unwrap()))
    };

    let requests: JoinSet<_> = [20_000, 20_000].into_iter().chain([10; 20]).map(send).collect();
    assert_eq!(requests.join_all().await.len(), 22);
}

#[tokio::test(start_paused = true)]
async fn a_post_that_may_have_had_an_effect_is_not_reported_as_merely_throttled() {
    let pair = Pair::new();
    pair.a.always(Reply::rate_limited(secs(1.0)));
    pair.b.always(Reply::reset());

    assert_eq!(pair.stack().send(post()).await.unwrap_err().kind(), ErrorKind::Transport);
}
