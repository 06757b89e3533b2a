use backstop_core::{Class, ErrorKind, Replayable, Verdict};
use tower::service_fn;

use super::*;

fn keyed(key: &str) -> Request<Full<Bytes>> {
    let mut request = request("POST");
    request.headers_mut().insert("idempotency-key", key.parse().unwrap());
    request
}

fn ambiguous() -> [Reply; 5] {
    [Reply::reset(), Reply::status(500), Reply::status(502), Reply::status(503), Reply::status(504)]
}

#[tokio::test(start_paused = true)]
async fn idempotent_methods_are_resent() {
    for method in ["GET", "HEAD", "OPTIONS", "TRACE", "PUT", "DELETE"] {
        for reply in ambiguous() {
            let response = send(exact(), &fails_once(reply), request(method)).await.unwrap();
            assert_eq!(response.status(), 200, "{method}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn what_may_have_had_an_effect_is_not_resent() {
    for reply in ambiguous() {
        for request in [request("POST"), request("PATCH"), request("LOCK"), keyed("")] {
            let fake = fails_once(reply.clone());
            let outcome = send(exact(), &fake, request).await;
            assert_eq!((fake.count(), stop(&outcome)), (1, Some(Stop::NotReplayable)));
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_post_that_was_never_processed_is_resent() {
    for reply in [408, 421, 425, 429].map(Reply::status).into_iter().chain([Reply::refuse()]) {
        let response = send(exact(), &fails_once(reply), request("POST")).await.unwrap();
        assert_eq!(response.status(), 200);
    }
}

#[tokio::test(start_paused = true)]
async fn a_post_that_timed_out_is_resent_only_if_harmless() {
    let cases = [
        (exact(), request("POST"), 1),
        (exact(), with("POST", Replayable), 2),
        (exact(), keyed("\"k\""), 2),
        (exact().replayable(true), request("POST"), 2),
    ];
    for (config, request, calls) in cases {
        let fake = fails_once(Reply::hang());
        let server = fake.clone();
        let timed = service_fn(move |request: Request<Full<Bytes>>| {
            let call = tokio::time::timeout(ms(1000), server.clone().oneshot(request));
            async {
                let late = |_| Error::new(ErrorKind::AttemptTimeout, Class::Transient);
                call.await.map_err(late)?.map_err(Error::wrap)
            }
        });
        let outcome = config.build().unwrap().layer(timed).oneshot(request).await;
        assert_eq!((fake.count(), outcome.is_ok()), (calls, calls == 2));
    }
}

#[tokio::test(start_paused = true)]
async fn a_declined_resend_names_the_remedy() {
    let error = send(exact(), &always(Reply::reset()), request("POST")).await.unwrap_err();
    assert!(error.to_string().contains("mark it `Replayable`"), "{error}");
}

#[tokio::test(start_paused = true)]
async fn an_earlier_429_does_not_hide_a_possible_effect() {
    let fake = Fake::new("a").sequence([Reply::status(429)], Reply::reset());
    let error = send(exact(), &fake, request("POST")).await.unwrap_err();
    assert_eq!((fake.count(), error.kind()), (2, ErrorKind::Transport));
    assert!(error.ledger().unwrap().may_have_been_processed());
}

#[tokio::test(start_paused = true)]
async fn only_a_conflict_with_our_own_first_try_is_retried() {
    let cases = [
        (keyed("k"), [503, 409], 200),
        (keyed("k"), [503, 422], 422),
        (keyed("k"), [429, 409], 409),
        (keyed("k"), [409, 409], 409),
        (request("PUT"), [503, 409], 409),
    ];
    for (request, statuses, last) in cases {
        let fake = Fake::new("a").sequence(statuses.map(Reply::status), Reply::ok());
        assert_eq!(send(exact(), &fake, request).await.unwrap().status(), last);
    }
}

#[tokio::test(start_paused = true)]
async fn an_outer_layers_settings_can_allow_more() {
    for (outer, status) in
        [(exact().replayable(true), 503), (exact().replayable(true).statuses(Some(vec![404])), 404)]
    {
        let inner = RetryLayer::default().layer(fails_once(Reply::status(status)));
        let response = outer.build().unwrap().layer(inner).oneshot(request("POST")).await;
        assert_eq!(response.unwrap().status(), 200);
    }
}

#[tokio::test(start_paused = true)]
async fn an_inner_layers_last_word_stands() {
    let fake = Fake::new("a").always(Reply::status(503));
    let inner = exact().statuses(Some(vec![500])).build().unwrap().layer(fake.clone());
    let outcome = RetryLayer::default().layer(inner).oneshot(request("GET")).await;
    assert_eq!((fake.count(), stop(&outcome)), (1, Some(Stop::NotRetryable)));
}

#[tokio::test(start_paused = true)]
async fn a_stamped_verdict_outranks_the_status() {
    let listed = || exact().statuses(Some(vec![401, 429]));
    let parked = Verdict::bad_account().with_class(Class::Unusable);
    let cases = [
        (exact(), 200, Class::Invalid.into(), 4),
        (exact(), 503, Class::CallerError.into(), 1),
        (exact(), 429, Verdict::bad_account(), 1),
        (listed(), 429, Verdict::bad_account(), 1),
        (listed(), 401, Verdict::bad_account(), 4),
        (listed(), 401, parked, 1),
    ];
    for (config, status, verdict, attempts) in cases {
        let inner = service_fn(move |_: Request<Full<Bytes>>| async move {
            Response::builder().status(status).extension(verdict).body(Full::<Bytes>::default())
        });
        let response = config.build().unwrap().layer(inner).oneshot(request("GET")).await.unwrap();
        let ledger = Ledger::of(Ok(&response)).unwrap();
        assert_eq!(ledger.attempts().len(), attempts, "{status} {verdict:?}");
    }
}
