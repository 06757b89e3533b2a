//! What a healthy call allocates. It has a process to itself, for the allocator that counts.

use std::{convert::Infallible, fmt::Debug};

use backstop::{
    BreakerLayer, DeadlineLayer, Endpoint, FailoverLayer, HealthLayer, PaceLayer, RetryLayer,
    Stack, TimeoutLayer,
};
use bytes::Bytes;
use http::{Request, Response};
use http_body_util::{BodyExt, Full};
use tower::{Layer, Service, ServiceExt, service_fn};

type Call = Request<Full<Bytes>>;

/// Pending once, so that timers are armed.
async fn answer(_: Call) -> Result<Response<Full<Bytes>>, Infallible> {
    tokio::task::yield_now().await;
    Ok(Response::builder().header("content-type", "text/plain").body(Full::from("fine")).unwrap())
}

/// The allocations of one call, once the service is warm.
fn allocations<S, B>(mut service: S) -> u64
where
    S: Service<Call, Response = Response<B>, Error: Debug>,
    B: http_body::Body<Error: Debug> + Unpin,
{
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
    let mut call = || {
        let request = Request::post("https://a.example/things")
            .header("authorization", "Bearer key")
            .header("x-id", "1");
        let request = request.body(Full::from("{}")).unwrap();
        allocation_counter::measure(|| {
            runtime.block_on(async {
                let mut body =
                    service.ready().await.unwrap().call(request).await.unwrap().into_body();
                while body.frame().await.transpose().unwrap().is_some() {}
            });
        })
    };
    (0..300).map(|_| call().count_total).skip(250).max().unwrap()
}

fn added<S, B>(service: S) -> u64
where
    S: Service<Call, Response = Response<B>, Error: Debug>,
    B: http_body::Body<Error: Debug> + Unpin,
{
    allocations(service) - allocations(service_fn(answer))
}

fn two_endpoints() -> FailoverLayer {
    FailoverLayer::new(["a", "b"].map(Endpoint::named)).unwrap()
}

#[test]
fn the_layers_that_keep_no_copy_allocate_nothing() {
    assert_eq!(added(BreakerLayer::default().layer(service_fn(answer))), 0);
    assert_eq!(added(HealthLayer::default().layer(service_fn(answer))), 0);
    assert_eq!(added(PaceLayer::default().layer(service_fn(answer))), 0);
    assert_eq!(added(TimeoutLayer::default().layer(service_fn(answer))), 0);
}

/// The first extension of a request takes a map, its table and a box.
const CONTEXT: u64 = 3;

#[test]
fn the_context_is_made_once_and_retry_and_failover_make_one_copy_each() {
    assert_eq!(added(DeadlineLayer::default().layer(service_fn(answer))), CONTEXT);
    assert_eq!(added(RetryLayer::default().layer(service_fn(answer))), 1);
    assert_eq!(added(two_endpoints().layer(service_fn(answer))), CONTEXT + 1);

    let failover = two_endpoints().per_endpoint(|endpoint| {
        (BreakerLayer::default().gates(endpoint.gate()), TimeoutLayer::default())
    });
    assert_eq!(
        added(
            (DeadlineLayer::default(), RetryLayer::default(), failover).layer(service_fn(answer))
        ),
        CONTEXT + 2
    );
}

#[test]
fn a_known_route_or_affinity_key_adds_nothing_to_its_extension() {
    fn added_with(extension: impl Clone + Send + Sync + 'static) -> u64 {
        let equals =
            FailoverLayer::new(["a", "b", "c"].map(|name| Endpoint::named(name).weight(1)));
        added(equals.unwrap().layer(service_fn(answer)).map_request(move |mut request: Call| {
            request.extensions_mut().insert(extension.clone());
            request
        }))
    }
    assert_eq!(added_with(backstop::Route::any().only(["a", "b"])), added_with(0_u64));
    assert_eq!(added_with(backstop::Affinity(1)), added_with(0_u64));
}

#[test]
fn the_preset_also_boxes_its_future_and_body() {
    let stack = Stack::builder().endpoint(Endpoint::named("a")).endpoint(Endpoint::named("b"));
    assert_eq!(added(stack.build(service_fn(answer)).unwrap()), CONTEXT + 4);
}
