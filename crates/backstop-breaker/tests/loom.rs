//! Checks the state that is not behind a plain lock, under every interleaving:
//!
//! `RUSTFLAGS="--cfg backstop_loom" cargo test -p backstop-breaker --test loom --target-dir target/loom`

#![cfg(backstop_loom)]

use std::{
    convert::Infallible,
    future::{Ready, ready},
    pin::pin,
    task::{Context, Poll, Waker},
    time::Duration,
};

use backstop_breaker::BreakerLayer;
use backstop_core::{
    Availability, Budget, CircuitState, Doubt, Gate, Partition, Reason, queue::Queue,
};
use http::{Request, Response, StatusCode};
use loom::thread;
use tokio::time::Instant;
use tower::{Layer, ServiceExt, service_fn};

const HOUR: Duration = Duration::from_secs(3600);

fn model(check: impl Fn() + Send + Sync + 'static) {
    let mut model = loom::model::Builder::new();
    model.preemption_bound = Some(4);
    model.check(check);
}

fn both<A: Send + 'static, B>(
    a: impl FnOnce() -> A + Send + 'static,
    b: impl FnOnce() -> B,
) -> (A, B) {
    let a = thread::Builder::new().stack_size(1 << 18).spawn(a).unwrap();
    let b = b();
    (a.join().unwrap(), b)
}

fn now<F: Future>(future: F) -> F::Output {
    match pin!(future).poll(&mut Context::from_waker(Waker::noop())) {
        Poll::Ready(output) => output,
        Poll::Pending => panic!("nothing here waits"),
    }
}

type Body = http_body_util::Empty<bytes::Bytes>;

fn answer(request: Request<StatusCode>) -> Ready<Result<Response<Body>, Infallible>> {
    ready(Ok(Response::builder().status(*request.body()).body(Body::new()).unwrap()))
}

/// Returns whether the call was let through.
fn call(layer: &BreakerLayer, status: StatusCode) -> bool {
    now(layer.layer(service_fn(answer)).oneshot(Request::new(status))).is_ok()
}

fn breaker(threshold: u32) -> (BreakerLayer, Gate) {
    let gate = Gate::new("a");
    let layer = BreakerLayer::builder().failure_threshold(threshold).open_for(HOUR).build();
    (layer.unwrap().gates(&gate), gate)
}

#[test]
fn a_budget_is_neither_overspent_nor_loses_a_deposit() {
    model(|| {
        let budget = Budget::new(0.5, 1, 10).unwrap();
        let spend = |budget: Budget| {
            move || {
                budget.deposit();
                u32::from(budget.withdraw())
            }
        };
        let (a, b) = both(spend(budget.clone()), spend(budget.clone()));
        let left = std::iter::from_fn(|| budget.withdraw().then_some(())).count() as u32;
        assert_eq!(a + b + left, 2);
    });
}

#[test]
fn a_gates_summary_ends_up_agreeing_with_its_slots() {
    model(|| {
        let (gate, until) = (Gate::new("a"), Instant::now() + HOUR);
        gate.doubt(Doubt::Peer, 1.0, None);
        gate.hold(Reason::Drained);
        let other = gate.clone();
        both(
            move || (other.shut(Reason::Parked, until), other.cool(Partition(1), until)),
            || (gate.lift(Reason::Drained), gate.trust(Doubt::Peer)),
        );
        assert!(gate.may_be_shut() && !gate.is_ready());
        assert_eq!(gate.availability(), Availability::Shut { reason: Reason::Parked, until });
        assert_eq!(gate.cooling_until(Partition(1), Instant::now()), Some(until));
    });
}

#[test]
fn failures_on_two_threads_open_the_circuit_once() {
    model(|| {
        let (layer, gate) = breaker(2);
        let other = layer.clone();
        both(
            move || call(&other, StatusCode::BAD_GATEWAY),
            || call(&layer, StatusCode::BAD_GATEWAY),
        );
        assert_eq!(gate.circuit(), CircuitState::Open);
        assert_eq!(layer.handle().circuits()[0].stats().openings, 1);
    });
}

#[test]
fn a_success_between_two_failures_keeps_it_closed_whoever_records_first() {
    model(|| {
        let (layer, gate) = breaker(2);
        let [first, second, third] = [502, 200, 502].map(|status| {
            let mut service = layer.layer(service_fn(answer));
            let request = Request::new(StatusCode::from_u16(status).unwrap());
            tower::Service::call(now(service.ready()).unwrap(), request)
        });
        both(move || now(second).is_ok(), || (now(first).is_ok(), now(third).is_ok()));
        assert_eq!(gate.circuit(), CircuitState::Closed);
    });
}

#[test]
fn one_of_two_racing_calls_is_the_trial() {
    model(|| {
        let (layer, gate) = breaker(1);
        call(&layer, StatusCode::BAD_GATEWAY);
        gate.offer_trial();
        let other = layer.clone();
        let (a, b) = both(
            move || call(&other, StatusCode::BAD_GATEWAY),
            || call(&layer, StatusCode::BAD_GATEWAY),
        );
        assert!(a != b);
        assert_eq!(gate.circuit(), CircuitState::Open);
    });
}

#[test]
fn a_reset_that_races_a_failure_leaves_a_breaker_that_still_works() {
    model(|| {
        let (layer, gate) = breaker(1);
        let other = layer.clone();
        both(
            move || call(&other, StatusCode::BAD_GATEWAY),
            || layer.handle().circuits()[0].reset(),
        );
        let is_closed = gate.circuit() == CircuitState::Closed;
        assert_eq!(call(&layer, StatusCode::BAD_GATEWAY), is_closed);
        assert_eq!(gate.circuit(), CircuitState::Open);
    });
}

#[test]
fn a_queue_keeps_to_its_bound_and_counts_back_to_nothing() {
    model(|| {
        let (queue, give_up) = (Queue::new(1, 100), Instant::now() + HOUR);
        let other = queue.clone();
        let places =
            both(move || now(other.join(1, 10, give_up)), || now(queue.join(2, 10, give_up)));
        assert!(places.0.is_ok() != places.1.is_ok());
        drop(places);
        assert!(queue.is_empty() && !queue.has_line(1));
    });
}
