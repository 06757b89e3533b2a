use backstop_core::ErrorKind;
use backstop_test::{End, read_body};

use super::*;

#[tokio::test(start_paused = true)]
async fn a_success_at_once_has_no_ledger() {
    let response = send(exact(), &Fake::new("a"), request("POST")).await.unwrap();
    assert!(Ledger::of(Ok(&response)).is_none());
    assert_eq!(read_body(response).await.text(), "Hello from a");
}

#[tokio::test(start_paused = true)]
async fn only_statuses_that_may_pass_are_retried() {
    let retried = [408, 425, 429, 500, 502, 503, 504, 520, 524, 529];
    for status in retried.into_iter().chain([301, 400, 401, 403, 404, 409, 422, 501, 505]) {
        let fake = fails_once(Reply::status(status));
        send(exact(), &fake, request("GET")).await.unwrap();
        assert_eq!(fake.count() == 2, retried.contains(&status), "{status}");
    }
}

#[tokio::test(start_paused = true)]
async fn listed_statuses_replace_the_usual_ones() {
    let cases = [
        ("GET", Reply::status(404), 2),
        ("GET", Reply::status(503), 1),
        ("GET", Reply::refuse(), 2),
        ("POST", Reply::status(404), 1),
    ];
    for (method, reply, calls) in cases {
        let fake = fails_once(reply);
        send(exact().statuses(Some(vec![404])), &fake, request(method)).await.unwrap();
        assert_eq!(fake.count(), calls);
    }
}

#[tokio::test(start_paused = true)]
async fn the_best_failure_keeps_its_status_headers_and_body() {
    let throttled = Reply::body(429, "slow down").header("x-request-id", "r2");
    let fake =
        Fake::new("a").sequence([Reply::status(503), throttled, Reply::reset()], Reply::refuse());
    let response = send(exact(), &fake, request("GET")).await.unwrap();
    let attempts = Ledger::of(Ok(&response)).unwrap().attempts();
    let log = attempts.iter().map(|attempt| (attempt.status().map(u16::from), attempt.error()));
    let errors = [ErrorKind::Transport, ErrorKind::Connect].map(|kind| (None, Some(kind)));
    assert!(log.eq([(Some(503), None), (Some(429), None)].into_iter().chain(errors)));
    assert_eq!(response.status(), 429);
    assert_eq!(response.headers()["x-request-id"], "r2");
    assert_eq!(read_body(response).await.text(), "slow down");
}

#[tokio::test(start_paused = true)]
async fn a_failure_whose_body_never_ends_delays_nothing() {
    let fake = fails_once(Reply::raw(503, [(ms(0), "busy")], End::Never));
    let response = send(exact(), &fake, request("GET")).await.unwrap();
    assert!(read_body(response).await.error.is_none());
    assert_eq!((gaps(&fake), fake.in_flight()), (vec![ms(100)], 0));
}

#[tokio::test(start_paused = true)]
async fn a_body_that_breaks_is_an_error_and_is_not_resent() {
    let fake = fails_once(Reply::raw(200, [(ms(0), "half")], End::Abrupt));
    let body = read_body(send(exact(), &fake, request("GET")).await.unwrap()).await;
    assert_eq!((body.text().as_str(), fake.count()), ("half", 1));
    assert_eq!(body.error.unwrap().kind(), ErrorKind::BrokenStream);
}

#[tokio::test(start_paused = true)]
async fn no_secret_reaches_an_error() {
    let request = Request::get("http://user:SECRET@a/?key=SECRET").header("x-api-key", "SECRET");
    let request = request.body("SECRET".into()).unwrap();
    let error = send(exact(), &always(Reply::reset()), request).await.unwrap_err();
    assert!(!format!("{error} {error:?} {:?}", error.ledger()).contains("SECRET"));
}
