//! Layers know of each other only what a request carries, and users can add their own.

use std::time::Duration;

use backstop::{
    BoxClient, BreakerLayer, CircuitState, Class, Deadline, DeadlineLayer, Endpoint, Error,
    ErrorKind, FailoverLayer, HealthLayer, PaceLayer, RetryLayer, Stack, llm, served_by,
};
use backstop_test::{Fake, Hosts, Reply};
use bytes::Bytes;
use http::{HeaderValue, Request};
use http_body_util::Full;
use tokio::time::{Instant, sleep};
use tower::{
    Layer, ServiceExt, layer::layer_fn, limit::ConcurrencyLimitLayer, load_shed::LoadShedLayer,
    service_fn, util::MapRequestLayer,
};

type Call = Request<Full<Bytes>>;

const SECOND: Duration = Duration::from_secs(1);

fn get(uri: &str) -> Call {
    Request::get(uri).body(Full::default()).unwrap()
}

fn retry(attempts: u32) -> RetryLayer {
    RetryLayer::builder().attempts(attempts).backoff(SECOND).jitter(0.0).build().unwrap()
}

/// Makes each call in a task of its own.
fn spawning(inner: BoxClient) -> BoxClient {
    BoxClient::new(service_fn(move |request| {
        let task = tokio::spawn(inner.send(request));
        async { task.await.unwrap() }
    }))
}

fn endpoints() -> [Endpoint; 2] {
    ["a", "b"].map(|name| Endpoint::new(name, format!("http://{name}")).bearer(name))
}

#[tokio::test(start_paused = true)]
async fn the_cap_on_attempts_and_the_deadline_cross_a_spawn() {
    for (attempts, limit, calls) in [(2, 60 * SECOND, 2), (6, 5 * SECOND, 3)] {
        let fake = Fake::new("a").always(Reply::status(503));
        let inner = spawning(BoxClient::new(retry(6).layer(fake.clone())));
        let client = (DeadlineLayer::new(limit).unwrap(), retry(attempts)).layer(inner);
        assert_eq!(client.oneshot(get("http://a/")).await.unwrap().status(), 503);
        sleep(600 * SECOND).await;
        assert_eq!(fake.count(), calls);
    }
}

#[tokio::test(start_paused = true)]
async fn an_unrelated_stack_inside_a_service_keeps_its_failover() {
    let network = Hosts::new([&Fake::new("a").always(Reply::status(503)), &Fake::new("b")]);
    let [a, b] = endpoints();
    let unrelated = Stack::builder().endpoint(a).endpoint(b).build(network).unwrap();
    let service = service_fn(move |_: Call| unrelated.send(get("/token")));
    let client = Stack::builder().attempts(1).build(service).unwrap();
    assert_eq!(served_by(&client.send(get("http://api/")).await.unwrap()), Some("b"));
}

#[tokio::test(start_paused = true)]
async fn a_service_can_pass_its_deadline_on() {
    let service = service_fn(async |request: Call| {
        let Deadline(at) = Deadline::of(&request).unwrap();
        Ok::<_, Error>(at - Instant::now())
    });
    let client = DeadlineLayer::new(7 * SECOND).unwrap().layer(service);
    assert_eq!(client.oneshot(get("/")).await.unwrap(), 7 * SECOND);
}

#[tokio::test(start_paused = true)]
async fn layers_that_were_given_no_gate_steer_all_the_same() {
    let (a, endpoints) = (Fake::new("a").always(Reply::status(503)), endpoints());
    let breaker = BreakerLayer::builder().failure_threshold(2).build().unwrap();
    // One layer for all endpoints, which get the same relative URIs.
    let layers = (PaceLayer::default(), breaker, HealthLayer::default());
    let client = FailoverLayer::new(endpoints.clone()).unwrap().per_endpoint(|_| layers.clone());
    let client = client.layer(Hosts::new([&a, &Fake::new("b")]));
    for _ in 0..10 {
        assert_eq!(served_by(&client.clone().oneshot(get("/")).await.unwrap()), Some("b"));
    }
    let circuits = endpoints.map(|endpoint| endpoint.gate().circuit());
    assert_eq!((a.count(), circuits), (2, [CircuitState::Open, CircuitState::Closed]));
}

/// Notes in a header whether the request has the endpoint's key yet.
fn noting(header: &'static str) -> MapRequestLayer<impl Fn(Call) -> Call + Clone + use<>> {
    MapRequestLayer::new(move |mut request: Call| {
        let has_key = request.headers().contains_key("authorization");
        request.headers_mut().insert(header, HeaderValue::from(u16::from(has_key)));
        request
    })
}

#[tokio::test(start_paused = true)]
async fn both_presets_take_a_users_layers_for_each_endpoint() {
    let fake = Fake::new("a");
    let [a, _] = endpoints();
    let stack = Stack::builder()
        .endpoint(a)
        .endpoint_layer(|_| noting("outer"))
        .client_layer(|_| noting("inner"));
    stack.build(fake.clone()).unwrap().send(get("/")).await.unwrap();

    let client = llm::Client::builder()
        .endpoint(llm::Provider::openai("http://a/v1").key("key"))
        .endpoint_layer(|_| noting("outer"))
        .client_layer(|_| noting("inner"));
    client.build_with(fake.clone()).unwrap().chat([llm::Message::user("Hi")]).await.unwrap();

    let seen =
        |call: &backstop_test::Call| ["outer", "inner"].map(|name| call.headers[name].clone());
    assert_eq!(fake.calls().iter().map(seen).collect::<Vec<_>>(), [["0", "1"]; 2]);
}

#[tokio::test(start_paused = true)]
async fn a_refusal_by_a_users_layer_moves_the_request_on_and_opens_no_circuit() {
    let [a, b] = endpoints();
    let stack = Stack::builder().endpoint(a).endpoint(b).endpoint_layer(|endpoint| {
        let is_full = endpoint.name() == "a";
        layer_fn(move |inner: BoxClient| {
            service_fn(move |request| {
                let refusal = Error::new(ErrorKind::QueueFull, Class::Transient);
                let sending = inner.send(request);
                async move { if is_full { Err(refusal) } else { sending.await } }
            })
        })
    });
    let stack = stack.build(Fake::new("any")).unwrap();
    for _ in 0..20 {
        assert_eq!(served_by(&stack.send(get("/")).await.unwrap()), Some("b"));
    }
    assert_eq!(stack.handle().gates()[0].circuit(), CircuitState::Closed);
}

#[tokio::test(start_paused = true)]
async fn a_breaker_that_simply_follows_failover_steers_it() {
    let (a, endpoints) = (Fake::new("a").always(Reply::status(503)), endpoints());
    let breaker = BreakerLayer::builder().failure_threshold(1).build().unwrap();
    let layers = (FailoverLayer::new(endpoints.clone()).unwrap(), breaker);
    layers.layer(Hosts::new([&a, &Fake::new("b")])).oneshot(get("/")).await.unwrap();
    assert_eq!(endpoints[0].gate().circuit(), CircuitState::Open);
}

#[tokio::test(start_paused = true)]
async fn a_post_that_is_shed_goes_to_the_next_endpoint() {
    let [a, b] = endpoints();
    let stack = Stack::builder().endpoint(a).endpoint(b);
    let stack = stack.endpoint_layer(|_| (LoadShedLayer::new(), ConcurrencyLimitLayer::new(1)));
    let stack = stack.build(Fake::new("any").always(Reply::ok().delay(SECOND))).unwrap();
    let post = || stack.send(Request::post("/").body(Full::default()).unwrap());
    let (first, second) = tokio::join!(post(), post());
    assert_eq!([served_by(&first.unwrap()), served_by(&second.unwrap())], [Some("a"), Some("b")]);
}
