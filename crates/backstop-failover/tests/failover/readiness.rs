use std::{
    io,
    task::{Context, Poll},
};

use tower::{Service, buffer::Buffer, limit::ConcurrencyLimit, util::MapRequestLayer};

use super::*;

/// A fake whose readiness never changes.
#[derive(Clone)]
struct Fixed(Fake, Poll<Result<(), io::ErrorKind>>);

const READY: Poll<Result<(), io::ErrorKind>> = Poll::Ready(Ok(()));
const FAILED: Poll<Result<(), io::ErrorKind>> = Poll::Ready(Err(io::ErrorKind::Other));

impl Service<Request> for Fixed {
    type Response = Response<backstop_test::FakeBody>;
    type Error = io::Error;
    type Future = backstop_test::ResponseFuture;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.1.map_err(io::Error::from)
    }

    fn call(&mut self, request: Request) -> Self::Future {
        assert_eq!(self.1, READY);
        self.0.call(request)
    }
}

fn pair<S: Clone>(services: [S; 2]) -> Failover<S> {
    let mut services = services.into_iter();
    let layer = FailoverLayer::new(["a", "b"].map(Endpoint::named)).unwrap();
    layer.services(|_, _| services.next().unwrap())
}

#[tokio::test(start_paused = true)]
async fn a_service_that_is_stuck_or_has_failed_is_passed_over_at_once() {
    for first in [Poll::Pending, FAILED] {
        let (service, start) =
            (pair([first, READY].map(|state| Fixed(Fake::new(""), state))), Instant::now());
        let response = service.oneshot(post("x")).await.unwrap();
        assert_eq!((served_by(&response), start.elapsed()), (Some("b"), Duration::ZERO));
    }
}

#[tokio::test(start_paused = true)]
async fn with_no_service_left_the_call_fails_but_the_failover_stays_ready() {
    let cases = [(FAILED, ErrorKind::Connect, 0), (Poll::Pending, ErrorKind::QueueFull, 60)];
    for (state, kind, seconds) in cases {
        let mut service = pair([(); 2].map(|()| Fixed(Fake::new(""), state)));
        for _ in 0..2 {
            let start = Instant::now();
            let error = service.ready().await.unwrap().call(post("x")).await.unwrap_err();
            assert_eq!((error.kind(), start.elapsed()), (kind, seconds * SECOND));
        }
    }
}

#[tokio::test(start_paused = true)]
async fn busy_services_overflow_and_then_the_first_to_be_free_takes_the_call() {
    let fakes = [5, 2].map(|seconds| Fake::new("").always(Reply::ok().delay(seconds * SECOND)));
    let service = pair(fakes.clone().map(|fake| ConcurrencyLimit::new(fake, 1)));
    for call in [(); 3].map(|()| tokio::spawn(service.clone().oneshot(post("x")))) {
        call.await.unwrap().unwrap();
    }
    assert_eq!(fakes.each_ref().map(Fake::count), [1, 2]);
    assert_eq!(fakes[1].last_call().unwrap().at, 2 * SECOND);
}

#[tokio::test]
async fn a_busy_task_causes_no_false_failover_over_a_buffer() {
    let fakes = ["a", "b"].map(Fake::new);
    let mut service = pair(fakes.clone().map(|fake| Buffer::new(fake, 2000)));
    let calls: Vec<_> = (0..1000).map(|_| service.call(get("/"))).collect();
    for call in calls {
        call.await.unwrap();
    }
    assert_eq!(fakes.each_ref().map(Fake::count), [1000, 0]);
}

#[tokio::test]
async fn each_endpoint_can_have_layers_of_its_own() {
    let fakes = [Fake::new("a").always(Reply::refuse()), Fake::new("b")];
    let layer = FailoverLayer::new([at("a"), at("b")]).unwrap().per_endpoint(|endpoint| {
        let name = endpoint.name().to_owned();
        MapRequestLayer::new(move |request| with_header(request, "x-for", &name))
    });
    layer.layer(Hosts::new(&fakes)).oneshot(get("/")).await.unwrap();
    for fake in fakes {
        assert!(fake.last_call().unwrap().headers.get_all("x-for").iter().eq([fake.name()]));
    }
}

/// Fails to be ready, and counts how often it is asked.
#[derive(Clone)]
struct Counted(Fixed, std::sync::mpsc::Sender<()>);

impl Service<Request> for Counted {
    type Response = Response<backstop_test::FakeBody>;
    type Error = io::Error;
    type Future = backstop_test::ResponseFuture;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.1.send(()).unwrap();
        self.0.poll_ready(cx)
    }

    fn call(&mut self, request: Request) -> Self::Future {
        self.0.call(request)
    }
}

#[tokio::test(start_paused = true)]
async fn a_service_that_has_failed_is_not_polled_again_and_its_error_is_told() {
    let (sender, polls) = std::sync::mpsc::channel();
    let service = pair([(); 2].map(|()| Counted(Fixed(Fake::new(""), FAILED), sender.clone())));
    let error = service.oneshot(post("x")).await.unwrap_err();
    assert_eq!(polls.try_iter().count(), 2);
    let mut causes =
        std::iter::successors(Some(&error as &dyn std::error::Error), |&error| error.source());
    assert!(causes.any(|cause| cause.is::<io::Error>()), "{error:?}");
}
