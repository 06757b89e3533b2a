use backstop_core::{Class, Doubt, Verdict};

use super::*;

#[tokio::test(start_paused = true)]
async fn a_failure_moves_on_at_once_and_traffic_returns_afterwards() {
    let throttle = Reply::rate_limited(60 * SECOND);
    for failure in
        [Reply::status(503), Reply::status(529), throttle, Reply::refuse(), Reply::reset()]
    {
        let (rig, start) = (Rig::<3>::new(defaults()), Instant::now());
        rig.fakes[0].sequence([failure], Reply::ok());
        let response = rig.send(get("/")).await.unwrap();
        assert_eq!((served_by(&response), &response.body()[..]), (Some("b"), &b"Hello from b"[..]));
        let attempts = Ledger::of(Ok(&response)).unwrap().attempts();
        assert!(attempts.iter().map(|attempt| attempt.endpoint()).eq([Some("a"), Some("b")]));
        assert_eq!(rig.served(get("/")).await, "a");
        assert_eq!((rig.counts(), start.elapsed()), ([2, 1, 0], Duration::ZERO));
    }
}

#[tokio::test]
async fn a_callers_mistake_goes_back_unchanged() {
    for status in [400, 401, 403, 404, 422] {
        let rig = Rig::<2>::new(defaults());
        rig.fakes[0].always(Reply::body(status, "why"));
        let response = rig.send(get("/")).await.unwrap();
        assert_eq!((response.status().as_u16(), &response.body()[..]), (status, &b"why"[..]));
        assert_eq!(rig.counts(), [1, 0]);
    }
}

#[tokio::test]
async fn a_401_for_the_endpoints_own_key_is_its_fault_and_a_403_is_the_callers_answer() {
    let rig = Rig::of(defaults(), [at("a").bearer("key"), at("b")]);
    rig.fakes[0].sequence([Reply::status(403)], Reply::status(401));
    let forbidden = rig.send(get("/")).await.unwrap();
    assert_eq!((forbidden.status().as_u16(), rig.counts()), (403, [1, 0]));
    assert_eq!(backstop_core::Verdict::of(Ok(&forbidden)).class(), Class::CallerError);

    let response = rig.send(get("/")).await.unwrap();
    let verdict = Ledger::of(Ok(&response)).unwrap().attempts()[0].verdict();
    assert_eq!((verdict.class(), verdict.parks_endpoint()), (Class::Unusable, true));
    assert_eq!(served_by(&response), Some("b"));
}

#[tokio::test]
async fn a_backups_objection_means_only_not_here() {
    let rig = Rig::<3>::new(defaults());
    rig.fakes[0].always(Reply::status(503));
    rig.fakes[1].always(Reply::status(400));
    assert_eq!(rig.served(get("/")).await, "c");

    rig.fakes[2].always(Reply::status(404));
    let response = rig.send(get("/")).await.unwrap();
    assert_eq!((response.status().as_u16(), served_by(&response)), (503, Some("a")));

    // With no word from the first choice, the objection is all that there is to go by.
    rig.fakes[0].always(Reply::refuse());
    assert_eq!(rig.send(get("/")).await.unwrap().status(), 400);
}

#[tokio::test]
async fn the_first_choice_is_the_routes_and_equals_are_no_backups() {
    let rig = Rig::<2>::new(defaults());
    rig.fakes[1].always(Reply::status(404));
    let response = rig.send(with(get("/"), Route::any().prefer(["b"]))).await.unwrap();
    assert_eq!((response.status().as_u16(), rig.counts()), (404, [0, 1]));

    let rig = Rig::of(defaults(), ["a", "b", "c"].map(|name| at(name).weight(1)));
    rig.fakes.iter().for_each(|fake| drop(fake.always(Reply::status(404))));
    for _ in 0..3 {
        assert_eq!(rig.send(get("/")).await.unwrap().status(), 404);
    }
    assert_eq!(rig.counts(), [1, 1, 1]);
}

#[tokio::test]
async fn when_all_fail_the_error_lists_what_happened_at_each() {
    let rig = Rig::<3>::new(defaults());
    rig.fakes[0].always(Reply::refuse());
    rig.fakes[1].always(Reply::reset());
    rig.gates[2].hold(Reason::Drained);
    let text = rig.send(get("/")).await.unwrap_err().to_string();
    for part in ["a: could not connect", "b: the call failed", "c: no endpoint can take"] {
        assert!(text.contains(part), "{text}");
    }
    assert_eq!(rig.counts(), [1, 1, 0]);
}

#[tokio::test(start_paused = true)]
async fn every_endpoint_is_tried_once_and_the_best_failure_comes_back_intact() {
    let rig = Rig::<6>::new(defaults());
    let throttle = |seconds| Reply::rate_limited(seconds * SECOND).text(format!("wait {seconds}"));
    let replies = [
        throttle(20),
        Reply::status(500),
        throttle(7),
        throttle(9),
        Reply::refuse(),
        Reply::status(502),
    ];
    rig.fakes.iter().zip(replies).for_each(|(fake, reply)| drop(fake.always(reply)));
    let response = rig.send(get("/")).await.unwrap();
    assert_eq!(Verdict::of(Ok(&response)).wait(), Some(7 * SECOND));
    assert!(str::from_utf8(response.body()).unwrap().contains("wait 7"));
    assert_eq!((served_by(&response), rig.counts()), (Some("c"), [1; 6]));
}

#[tokio::test(start_paused = true)]
async fn a_shut_endpoint_is_skipped_until_it_opens() {
    for reason in [Reason::CircuitOpen, Reason::Parked, Reason::PeerParked, Reason::Drained] {
        let rig = Rig::<2>::new(defaults());
        rig.gates[0].shut(reason, Instant::now() + 5 * SECOND);
        assert_eq!(rig.served(get("/")).await, "b");
        sleep(5 * SECOND).await;
        assert_eq!(rig.served(get("/")).await, "a");
    }
}

#[tokio::test(start_paused = true)]
async fn a_degraded_endpoint_gets_one_canary_at_a_time() {
    let rig = Rig::<2>::new(defaults());
    rig.fakes[0].always(Reply::ok().delay(SECOND));
    rig.gates[0].doubt(Doubt::Calls, 0.5, None);
    let calls: Vec<_> = (0..20).map(|_| tokio::spawn(rig.send(get("/")))).collect();
    for call in calls {
        call.await.unwrap().unwrap();
    }
    assert_eq!(rig.counts(), [1, 19]);
    rig.gates[0].note_bad_call(Instant::now());
    assert_eq!(rig.served(get("/")).await, "b");
}

#[tokio::test(start_paused = true)]
async fn when_all_are_degraded_the_least_so_serves() {
    let rig = Rig::<3>::new(defaults());
    for (gate, severity) in rig.gates.iter().zip([0.9, 0.2, 0.5]) {
        gate.doubt(Doubt::Calls, severity, None);
        gate.note_bad_call(Instant::now());
    }
    assert_eq!(rig.served(get("/")).await, "b");
}

#[tokio::test]
async fn a_pinned_request_never_leaves_its_endpoint_but_a_preferring_one_does() {
    let rig = Rig::<3>::new(defaults());
    let (pinned, preferring) = (Route::any().only(["b"]), Route::any().prefer(["x", "b", "c"]));
    assert_eq!(rig.served(with(get("/"), preferring.clone())).await, "b");

    rig.fakes[1].always(Reply::status(503));
    assert_eq!(rig.send(with(get("/"), pinned.clone())).await.unwrap().status(), 503);
    assert_eq!(rig.served(with(get("/"), preferring)).await, "c");

    rig.gates[1].hold(Reason::Drained);
    for route in [pinned.prefer(["a"]), Route::any().only(["unknown"])] {
        let error = rig.send(with(get("/"), route)).await.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::NoEndpoint);
    }
    assert_eq!(rig.counts(), [0, 3, 1]);
}

#[tokio::test(start_paused = true)]
async fn a_caller_that_leaves_stops_all_work() {
    let rig = Rig::<3>::new(defaults());
    rig.fakes[0].always(Reply::status(503));
    rig.fakes[1].always(Reply::status(503).delay(2 * SECOND));
    assert!(tokio::time::timeout(SECOND, rig.send(get("/"))).await.is_err());
    sleep(60 * SECOND).await;
    assert_eq!(rig.counts(), [1, 1, 0]);
    assert_eq!(rig.fakes.each_ref().map(Fake::in_flight), [0; 3]);
}

#[tokio::test]
async fn an_answer_that_breaks_after_its_head_is_never_spliced() {
    let rig = Rig::<2>::new(defaults());
    rig.fakes[0].always(Reply::stream_cut(4, backstop_test::End::Abrupt));
    let request = with(backstop_test::stream_request(""), backstop_core::Replayable);
    let received = read_body(rig.service.clone().oneshot(request).await.unwrap()).await;
    assert_eq!((received.error.unwrap().kind(), rig.counts()), (ErrorKind::BrokenStream, [1, 0]));
}
