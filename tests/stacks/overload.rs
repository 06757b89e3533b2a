//! Endpoints that are not down but full, with no capacity configured.

use backstop::{BoxClient, Error, Stack, llm::ClientBuilder};
use backstop_test::{Reply, Workers};
use bytes::Bytes;
use http_body_util::Full;
use tokio::time::sleep;

use crate::{
    load::{Kind, Load, cloud, fake, slots},
    support::{Pair, endpoint, get, post, secs, served},
    traffic::{Traffic, both, llm},
};

fn impatient(names: &[&str]) -> ClientBuilder {
    llm(names).deadline(secs(15.0)).attempt_timeout(secs(3.0))
}

/// 60% of `capacity`, and twice the capacity from a quarter of the way.
fn doubling(kind: Kind, capacity: f64, seconds: f64) -> Load {
    Load::default().and(kind, 0.6 * capacity, 0.0..seconds).and(
        kind,
        1.4 * capacity,
        seconds / 4.0..seconds,
    )
}

#[tokio::test(start_paused = true)]
async fn a_surge_that_can_be_served_in_time_is_served_once() {
    let kind = Kind::taking(0.3);
    let load = Load::default().and(kind, 20.0, 0.0..30.0).and(kind, 90.0, 6.0..8.0);
    let results = load.play(impatient(&["a"]), &[slots(10)]).await;
    assert!(results.lost() == 0 && results.calls_per_request() < 1.03, "{results:?}");
}

#[tokio::test(start_paused = true)]
async fn a_brownout_is_waited_out() {
    let server = slots(10);
    let slowed = server.clone();
    tokio::spawn(async move {
        sleep(secs(6.0)).await;
        slowed.pause(7, secs(7.0)).await;
    });
    let load = Load::default().and(Kind::taking(0.3), 24.0, 0.0..30.0);
    let results = load.play(impatient(&["a"]), &[server]).await;
    assert_eq!(results.lost(), 0, "{results:?}");
}

#[tokio::test(start_paused = true)]
async fn twice_the_capacity_keeps_the_server_busy_and_most_waits_short() {
    let results =
        doubling(Kind::taking(0.3), 20.0, 80.0).play(impatient(&["a"]), &[slots(6)]).await;
    assert!(results.share_of("a") > 0.58 && results.wait(50) < 1.2, "{results:?}");
}

#[tokio::test(start_paused = true)]
async fn a_full_endpoint_spills_only_what_it_cannot_serve() {
    for (count, mean, sigma, is_stream, hedge) in [
        (2, 90.0, 0.3, true, false),
        (8, 0.2, 0.0, false, true),
        (8, 20.0, 1.0, true, false),
        (24, 1.0, 0.5, false, false),
    ] {
        let (kind, capacity) =
            (Kind { sigma, is_stream, ..Kind::taking(mean) }, count as f64 / mean);
        let load = doubling(kind, capacity, 400.0 / capacity + 20.0 * mean);
        let results = load.play(llm(&["a", "b"]).hedge(hedge), &[slots(count), cloud()]).await;
        let is_quick = results.wait(90) < mean * if is_stream { 1.0 } else { 2.5 };
        assert!(results.lost() == 0 && results.calls_per_request() < 1.03, "{kind:?}: {results:?}");
        assert!(results.share_of("a") > 0.45 && is_quick, "{kind:?}: {results:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn calls_that_differ_a_hundredfold_show_a_queue_and_are_not_taken_for_one() {
    for max_tokens in [Some(8000), None] {
        let short = Kind { sigma: 0.3, ..Kind::taking(0.2) };
        let long = Kind { mean: 20.0, max_tokens, ..short };
        let load =
            [(0.6, 0.0), (1.4, 100.0)].into_iter().fold(Load::default(), |load, (share, from)| {
                load.and(short, 3.3 * share, from..400.0).and(long, 0.37 * share, from..400.0)
            });
        let full = load.play(llm(&["a", "b"]), &[slots(8), cloud()]).await;
        assert!(full.share_of("a") > 0.45 && full.wait(50) < 2.0, "{full:?}");
        let roomy = load.play(llm(&["a", "b"]), &[cloud(), cloud()]).await;
        assert!(roomy.share_of("a") > 0.99, "{roomy:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_model_that_is_not_in_the_queue_is_not_held_back() {
    let (queued, free) = (slots(8), cloud());
    let light = Kind { model: "light", ..Kind::taking(0.05) };
    let server = tower::service_fn(move |request: http::Request<_>| {
        let is_light = request.extensions().get::<backstop_test::Work>().unwrap().first < secs(0.1);
        tower::Service::call(&mut if is_light { free.clone() } else { queued.clone() }, request)
    });
    let load = doubling(Kind::taking(2.0), 4.0, 120.0).and(light, 2.0, 0.0..120.0);
    let client = llm(&["a"]).deadline(secs(30.0)).build_with(server).unwrap();
    let results = load.send(BoxClient::new(client)).await.of("light");
    assert!(results.lost() == 0 && results.wait(90) < 0.1, "{results:?}");
}

#[tokio::test(start_paused = true)]
async fn a_spike_costs_under_half_of_what_it_costs_a_direct_caller() {
    for (count, mean, sigma, spike) in
        [(12, 1.0, 0.5, 2.0), (12, 1.0, 0.0, 3.0), (6, 2.0, 0.5, 4.0)]
    {
        let (kind, usual) = (Kind { sigma, ..Kind::taking(mean) }, 0.75 * count as f64 / mean);
        let load = Load::default().and(kind, usual, 0.0..120.0).and(
            kind,
            usual * (spike - 1.0),
            30.0..45.0,
        );
        let server = || Workers::sharing(&fake(), count).gateway_timeout(secs(8.0));
        let direct = load.send(BoxClient::new(server())).await;
        let stack =
            Stack::builder().endpoint(endpoint("a")).replayable(true).build(server()).unwrap();
        let patient = load.play(llm(&["a"]), &[server()]).await;
        assert!(2 * patient.lost() <= direct.lost(), "{kind:?}: {patient:?}, not {direct:?}");
        // Within its 30 s, `Stack` cannot outwait all that the steepest spike leaves at the server.
        let (hurried, times) =
            (load.send(BoxClient::new(stack)).await, if spike < 4.0 { 2 } else { 1 });
        assert!(times * hurried.lost() < direct.lost(), "{kind:?}: {hurried:?}, not {direct:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_request_takes_the_first_permit_that_any_endpoint_frees() {
    let pair = Pair::new();
    pair.a.always(Reply::ok().delay(secs(5.0)));
    pair.b.always(Reply::ok().delay(secs(2.0)));
    let stack =
        Pair::builder().max_in_flight(1).attempt_timeout(secs(6.0)).build(pair.hosts()).unwrap();
    let mut names = Vec::new();
    for call in [(); 6].map(|()| tokio::spawn(served(stack.send(get())))) {
        names.push(call.await.unwrap());
    }
    assert_eq!(names, ["a", "b", "b", "b", "a", "b"]);
    let report = stack.handle().health().report();
    let a = &report.endpoints[0];
    assert_eq!((a.limit, a.spilled, a.shed, a.errors), (Some(1), 4, 0, 0));
    assert!(report.to_string().contains("limit 1: 0 queued, 4 spilled, 0 shed"), "{report}");
}

#[tokio::test(start_paused = true)]
async fn requests_that_wait_for_a_permit_get_through_an_outage() {
    let pair = Pair::new();
    pair.a.script(|call| match call.at.as_secs() {
        2..5 => Reply::status(503),
        _ => Reply::ok().delay(secs(0.1)),
    });
    let stack =
        Stack::builder().endpoint(endpoint("a")).max_in_flight(2).build(pair.hosts()).unwrap();
    let servers = Traffic::new(200, 25.0).send(BoxClient::new(stack), |_| get()).await;
    assert!(servers.by("a") > 150 && servers.after(130).lost() == 0);
}

#[tokio::test(start_paused = true)]
async fn a_shed_request_is_not_retried() {
    let pair = Pair::new();
    pair.a.always(Reply::hang());
    let mut config = backstop::StackConfig::default();
    config.bulkhead = config.bulkhead.max_in_flight(1).max_wait(secs(1.0));
    let stack =
        Stack::builder().config(config).endpoint(endpoint("a")).build(pair.hosts()).unwrap();
    let _holder = tokio::spawn(stack.send(get()));
    sleep(secs(1.0)).await;
    let refusal = tokio::time::timeout(secs(1.1), stack.send(get())).await.unwrap();
    assert_eq!(refusal.err().as_ref().map(Error::kind), Some(backstop::ErrorKind::Overloaded));
}

#[tokio::test(start_paused = true)]
async fn streams_that_start_at_once_and_then_crawl_move_new_traffic() {
    for (usual, crawl) in [(0.01, 0.2), (0.05, 0.6)] {
        let pair = Pair::new();
        let words = || Reply::ok().text("word ".repeat(20));
        pair.b.always(words().gap(secs(usual)));
        pair.a.script(move |call| {
            words().gap(secs(if (20..40).contains(&call.at.as_secs()) { crawl } else { usual }))
        });
        let servers = Traffic::new(1200, 10.0).chat(&both(&pair), "m", true).await;
        assert!(servers.by("b") > 160, "{}", servers.by("b"));
        assert_eq!((servers.lost(), servers.after(1000).by("b")), (0, 0));
    }
}

#[tokio::test(start_paused = true)]
async fn requests_in_line_obey_a_wait_that_is_stated_meanwhile() {
    let pair = Pair::new();
    pair.a.sequence([Reply::rate_limited(secs(5.0)).delay(secs(1.0))], Reply::ok());
    let lone = Stack::builder().max_in_flight(1).build(pair.hosts()).unwrap();
    let get = || {
        http::Request::get("http://a/")
            .header("authorization", "key")
            .body(Full::default())
            .unwrap()
    };
    for call in [(); 4].map(|()| tokio::spawn(served(lone.send(get())))) {
        call.await.unwrap();
    }
    assert!(pair.a.calls()[1..].iter().all(|call| call.at >= secs(6.0)));
}

#[tokio::test(start_paused = true)]
async fn a_body_that_is_not_kept_spills_and_waits_like_any_other() {
    let pair = Pair::new();
    pair.a.always(Reply::ok().delay(secs(1.0)));
    pair.b.always(Reply::ok().delay(secs(1.0)));
    let mut config = backstop::StackConfig::default();
    (config.retry.max_resend_body, config.failover.max_resend_body) = (0, 0);
    let stack = Pair::builder().config(config).max_in_flight(1).build(pair.hosts()).unwrap();
    for call in [(); 4].map(|()| tokio::spawn(served(stack.send(post())))) {
        call.await.unwrap();
    }
    assert_eq!((pair.a.count(), pair.b.count()), (2, 2));
}

#[tokio::test(start_paused = true)]
async fn a_reload_that_is_rejected_leaves_the_report_alone() {
    let pair = Pair::new();
    let stack = Pair::builder().max_in_flight(3).build(pair.hosts()).unwrap();
    let bad = backstop::Member::new(endpoint("b"))
        .bulkhead(backstop::BulkheadLayer::builder().max_in_flight(0));
    assert!(
        Stack::<Full<Bytes>>::builder()
            .endpoint(endpoint("a"))
            .endpoint(bad)
            .resume(stack.handle())
            .build(pair.hosts())
            .is_err()
    );
    assert_eq!(stack.handle().health().report().endpoints[0].limit, Some(3));
}

#[tokio::test(start_paused = true)]
async fn a_long_wait_for_a_permit_leaves_time_to_sit_out_a_pause() {
    let pair = Pair::new();
    let replies = [Reply::ok().delay(secs(200.0)), Reply::rate_limited(secs(5.0))];
    pair.a.sequence(replies, Reply::ok());
    let client = llm(&["a"]).max_in_flight(1).build_with(pair.hosts()).unwrap();
    assert_eq!(Traffic::new(5, 1.0).chat(&client, "m", false).await.lost(), 0);
}
