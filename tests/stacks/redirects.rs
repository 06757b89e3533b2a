//! tower-http's `FollowRedirect`, in its place outside the stack.

use backstop::{Endpoint, ErrorKind, Stack, StackBuilder, health::Status};
use backstop_test::{Fake, Hosts, Reply};
use bytes::Bytes;
use http::Request;
use http_body_util::Full;
use tower::ServiceExt;
use tower_http::follow_redirect::FollowRedirect;

fn redirecting(status: u16, location: &'static str) -> Fake {
    Fake::new("a").script(move |call| match call.uri.path() {
        "/api/old" => Reply::body(status, "").header("location", location),
        _ => Reply::ok(),
    })
}

fn pool() -> StackBuilder<Full<Bytes>> {
    let endpoint = Endpoint::new("a", "http://a/api").credential("x-api-key", "ours");
    Stack::builder().endpoint(endpoint).alias("http://pool")
}

fn old(method: &str) -> Request<Full<Bytes>> {
    let request = Request::builder().method(method).uri("http://pool/old");
    request.header("x-api-key", "the caller's").body(Full::default()).unwrap()
}

#[tokio::test]
async fn a_redirect_within_the_endpoint_is_followed_with_its_key() {
    for location in ["new", "/api/new", "http://a/api/new"] {
        let a = redirecting(302, location);
        let client = FollowRedirect::new(pool().build(a.clone()).unwrap());
        assert_eq!(client.oneshot(old("GET")).await.unwrap().status(), 200);
        let call = a.last_call().unwrap();
        assert_eq!(
            (&*call.uri.to_string(), call.header("x-api-key")),
            ("http://a/api/new", Some("ours"))
        );
    }
}

#[tokio::test]
async fn a_redirect_that_leaves_the_endpoint_is_refused_or_followed_with_no_key() {
    for (location, reached) in
        [("http://blobs/blob", "http://blobs/blob"), ("/blob", "http://a/blob")]
    {
        let fakes = [redirecting(302, location), Fake::new("blobs")];
        let client = FollowRedirect::new(pool().build(Hosts::new(&fakes)).unwrap());
        assert_eq!(client.oneshot(old("GET")).await.unwrap_err().kind(), ErrorKind::BadRequest);

        let others = Stack::builder().build(Hosts::new(&fakes)).unwrap();
        let stack = pool().other_origins(others).build(Hosts::new(&fakes)).unwrap();
        assert_eq!(FollowRedirect::new(stack).oneshot(old("GET")).await.unwrap().status(), 200);
        let calls = fakes.iter().flat_map(Fake::calls);
        let calls: Vec<_> = calls.filter(|call| call.uri.path() == "/blob").collect();
        assert_eq!((calls.len(), &*calls[0].uri.to_string()), (1, reached));
        assert!(calls[0].headers.is_empty(), "{:?}", calls[0].headers);
    }
}

#[tokio::test(start_paused = true)]
async fn a_failure_after_a_redirect_repeats_no_post_and_blames_no_endpoint() {
    for failure in [Reply::refuse(), Reply::bad_key()] {
        let fakes = [redirecting(303, "http://blobs/blob"), Fake::new("blobs").always(failure)];
        let others = Stack::builder().build(Hosts::new(&fakes)).unwrap();
        let stack = pool().other_origins(others).build(Hosts::new(&fakes)).unwrap();
        let result = FollowRedirect::new(stack.clone()).oneshot(old("POST")).await;
        assert!(!result.is_ok_and(|response| response.status().is_success()));
        assert_eq!(fakes[0].count(), 1);
        assert_eq!(stack.handle().health().report().status, Status::Healthy);
    }
}
