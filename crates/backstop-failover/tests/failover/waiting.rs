use backstop_core::{RequestContext, context::CallDeadline};

use super::*;

/// Shuts the gate as another replica would for a moment: time alone opens it.
fn shut_for(gate: &Gate, time: Duration) {
    gate.shut(Reason::PeerParked, Instant::now() + time);
}

type Status = tokio::task::JoinHandle<Result<u16, Error>>;

/// Stands in for the layers that enforce a gate, and for pace: it refuses while the gate is shut
/// or cooling.
fn guarded<const N: usize>(
    config: FailoverConfig,
) -> ([Fake; N], [Gate; N], impl Fn(Request) -> Status) {
    let (fakes, gates, service) = services(config);
    let send = move |request| {
        let response = service.clone().oneshot(request);
        tokio::spawn(async { Ok(response.await?.status().as_u16()) })
    };
    (fakes, gates, send)
}

type Guarded = tower::util::BoxCloneService<Request, Response<backstop_test::FakeBody>, Error>;

fn services<const N: usize>(config: FailoverConfig) -> ([Fake; N], [Gate; N], Failover<Guarded>) {
    let endpoints: [_; N] = std::array::from_fn(|index| Endpoint::named(index.to_string()));
    let fakes = endpoints.each_ref().map(|endpoint| Fake::new(endpoint.name()));
    let gates = endpoints.each_ref().map(|endpoint| endpoint.gate().clone());
    let mut each = fakes.clone().into_iter();
    let service = config.build(endpoints).unwrap().services(|endpoint, _| {
        let (fake, gate) = (each.next().unwrap(), endpoint.gate().clone());
        Guarded::new(tower::service_fn(move |request| guard(gate.clone(), fake.clone(), request)))
    });
    (fakes, gates, service)
}

async fn guard(
    gate: Gate,
    fake: Fake,
    request: Request,
) -> Result<Response<backstop_test::FakeBody>, Error> {
    let now = Instant::now();
    let cooling =
        gate.cooling_until(Default::default(), now).map(|until| (ErrorKind::CoolingDown, until));
    let shut = gate.shut_until(Reason::PeerParked).map(|until| (ErrorKind::CircuitOpen, until));
    if let Some((kind, until)) = cooling.or(shut) {
        let verdict = backstop_core::Verdict::new(backstop_core::Class::Throttled);
        return Err(Error::new(kind, verdict.with_wait(Some(until - now))));
    }
    fake.oneshot(request).await.map_err(Error::wrap)
}

fn cool_for(gate: &Gate, seconds: u32) {
    gate.cool(Default::default(), Instant::now() + seconds * SECOND);
}

#[tokio::test(start_paused = true)]
async fn a_request_never_waits_while_another_endpoint_is_ready() {
    let (fakes, gates, send) = guarded::<2>(defaults());
    cool_for(&gates[0], 5);
    let pinned = send(with(get("/"), Route::any().only(["0"])));
    sleep(SECOND).await;
    send(post("x")).await.unwrap().unwrap();
    pinned.await.unwrap().unwrap();
    assert_eq!(fakes.map(|fake| fake.last_call().unwrap().at), [5 * SECOND, SECOND]);
}

#[tokio::test(start_paused = true)]
async fn requests_wait_for_the_soonest_endpoint_and_leave_in_order() {
    let (fakes, gates, send) = guarded::<2>(defaults());
    cool_for(&gates[0], 20);
    cool_for(&gates[1], 7);
    for number in 0..50 {
        send(post(number.to_string()));
        sleep(MILLI).await;
    }
    sleep(10 * SECOND).await;
    let calls = fakes[1].calls();
    assert!(calls.iter().map(|call| call.json()).eq(0..50));
    assert!(calls.iter().all(|call| call.at == 7 * SECOND));
}

#[tokio::test(start_paused = true)]
async fn a_gate_that_opens_early_wakes_the_queue() {
    let (fakes, gates, send) = guarded::<1>(defaults());
    shut_for(&gates[0], 30 * SECOND);
    let waiting = [send(get("/")), send(get("/"))];
    sleep(2 * SECOND).await;
    gates[0].lift(Reason::PeerParked);
    for request in waiting {
        request.await.unwrap().unwrap();
    }
    assert_eq!(fakes[0].last_call().unwrap().at, 2 * SECOND);
}

#[tokio::test(start_paused = true)]
async fn the_queue_is_bounded_in_requests_and_in_bytes() {
    for config in [defaults().max_queued(3), defaults().max_queued_bytes(12)] {
        let (fakes, gates, send) = guarded::<1>(config);
        cool_for(&gates[0], 5);
        let (start, _queued) = (Instant::now(), [(); 3].map(|()| send(post("1234"))));
        let error = send(post("1")).await.unwrap().unwrap_err();
        assert_eq!((error.kind(), start.elapsed()), (ErrorKind::QueueFull, Duration::ZERO));
        sleep(6 * SECOND).await;
        assert_eq!(fakes[0].count(), 3);
    }
}

#[tokio::test(start_paused = true)]
async fn a_waiter_that_leaves_frees_its_place_and_holds_nobody_up() {
    let (fakes, gates, send) = guarded::<1>(defaults().max_queued(2));
    cool_for(&gates[0], 5);
    let [first, _second] = ["1", "2"].map(|body| send(post(body)));
    sleep(SECOND).await;
    first.abort();
    sleep(SECOND).await;
    send(post("3")).await.unwrap().unwrap();
    assert!(fakes[0].calls().iter().map(|call| call.json()).eq([2, 3]));
}

#[tokio::test(start_paused = true)]
async fn a_wait_beyond_max_wait_is_refused_at_once_with_the_soonest_time() {
    for (max_wait, is_served) in [(8, true), (6, false)] {
        let (_, gates, send) = guarded::<2>(defaults().max_wait(max_wait * SECOND));
        cool_for(&gates[0], 20);
        cool_for(&gates[1], 7);
        let start = Instant::now();
        let result =
            send(get("/")).await.unwrap().map_err(|error| (error.kind(), error.retry_after()));
        let expected = match is_served {
            true => (Ok(200), 7 * SECOND),
            false => (Err((ErrorKind::CoolingDown, Some(7 * SECOND))), Duration::ZERO),
        };
        assert_eq!((result, start.elapsed()), expected);
    }
}

#[tokio::test(start_paused = true)]
async fn a_wait_beyond_the_deadline_is_refused_at_once() {
    let (_, gates, service) = services::<1>(defaults());
    cool_for(&gates[0], 7);
    let start = Instant::now();
    let mut request = get("/");
    RequestContext::of_mut(&mut request).deadline =
        Some(CallDeadline { at: start + 6 * SECOND, blames_until: None, is_enforced: true });
    let error = service.oneshot(request).await.unwrap_err();
    assert_eq!((error.kind(), start.elapsed()), (ErrorKind::CoolingDown, Duration::ZERO));
}

#[tokio::test(start_paused = true)]
async fn nothing_waits_for_an_operator() {
    let (rig, start) = (Rig::<2>::new(defaults()), Instant::now());
    rig.gates[0].hold(Reason::Drained);
    rig.gates[1].hold(Reason::ForcedOpen);
    assert!(rig.send(get("/")).await.unwrap_err().kind().is_refusal());
    assert_eq!((rig.counts(), start.elapsed()), ([0, 0], Duration::ZERO));
}

#[tokio::test(start_paused = true)]
async fn a_drained_endpoint_is_no_last_resort_whatever_else_holds_it() {
    let rig = Rig::<1>::new(defaults());
    rig.gates[0].shut(Reason::Drained, Instant::now() + 30 * SECOND);
    rig.gates[0].shut(Reason::Parked, Instant::now() + 600 * SECOND);
    assert!(rig.send(get("/")).await.unwrap_err().kind().is_refusal());
    assert_eq!(rig.counts(), [0]);
}

#[tokio::test(start_paused = true)]
async fn a_requests_deadline_holds_with_no_deadline_layer() {
    let within = |limit| with(get("/"), backstop_core::Deadline::after(limit));
    let rig = Rig::<2>::new(defaults());
    assert_eq!(rig.send(within(Duration::ZERO)).await.unwrap_err().kind(), ErrorKind::Deadline);
    assert_eq!(rig.counts(), [0, 0]);

    let start = Instant::now();
    rig.fakes[0].always(Reply::hang());
    assert_eq!(rig.send(within(SECOND)).await.unwrap_err().kind(), ErrorKind::Deadline);
    assert_eq!((start.elapsed(), rig.counts(), rig.fakes[0].in_flight()), (SECOND, [1, 0], 0));

    let busy = tower::limit::ConcurrencyLimit::new(Fake::new("a"), 0);
    let stuck = FailoverLayer::new([at("a")]).unwrap().layer(busy);
    stuck.oneshot(within(SECOND)).await.unwrap_err();
    assert_eq!(start.elapsed(), 2 * SECOND);
}
