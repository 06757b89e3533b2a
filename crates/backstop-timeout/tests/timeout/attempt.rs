use std::pin::pin;

use backstop_core::{CallKind, RequestContext, context::Placement};
use tower::service_fn;

use super::*;

#[tokio::test(start_paused = true)]
async fn a_mute_server_is_blamed_and_hung_up_on() {
    let fake = mute();
    let mut call = pin!(TimeoutLayer::default().layer(fake.clone()).call(request()));
    assert_eq!(expiry(&mut call).await, (ErrorKind::AttemptTimeout, Class::Transient, secs(10)));
    assert_eq!((fake.in_flight(), fake.abandoned()), (0, 1));
}

#[tokio::test(start_paused = true)]
async fn an_answer_in_time_passes() {
    for (limit, takes) in [(Some(secs(10)), 10), (None, 9999)] {
        let fake = Fake::new("a").always(Reply::ok().delay(secs(takes)));
        let response =
            config().attempt(limit).build().unwrap().layer(fake).oneshot(request()).await;
        assert_eq!(response.unwrap().status(), 200);
    }
}

#[tokio::test(start_paused = true)]
async fn a_call_that_is_polled_late_still_gets_its_time() {
    let fake = Fake::new("a").always(Reply::ok().delay(secs(1)));
    let call = TimeoutLayer::default().layer(fake).call(request());
    sleep(secs(60)).await;
    assert_eq!(call.await.unwrap().status(), 200);
}

#[tokio::test(start_paused = true)]
async fn streams_can_have_a_limit_of_their_own() {
    let client = config().stream_attempt(Some(secs(2))).build().unwrap().layer(mute());
    assert_eq!(expiry(client.clone().oneshot(with(CallKind::Stream))).await.2, secs(2));
    assert_eq!(expiry(client.oneshot(request())).await.2, secs(10));
}

#[tokio::test(start_paused = true)]
async fn a_callers_deadline_blames_nobody() {
    let client = TimeoutLayer::default().layer(mute());
    let blameless = (ErrorKind::Deadline, Class::CallerError, secs(1));
    assert_eq!(expiry(client.clone().oneshot(with(Deadline::after(secs(1))))).await, blameless);
    let stack = deadline(30).layer(client);
    assert_eq!(expiry(stack.oneshot(with(Deadline::after(secs(1))))).await, blameless);
}

#[tokio::test(start_paused = true)]
async fn nothing_is_sent_after_the_callers_deadline() {
    let fake = Fake::new("a");
    let call = TimeoutLayer::default().layer(fake.clone()).oneshot(with(Deadline::after(secs(0))));
    assert_eq!(expiry(call).await, (ErrorKind::Deadline, Class::CallerError, secs(0)));
    assert_eq!(fake.count(), 0);
}

#[tokio::test(start_paused = true)]
async fn the_deadline_blames_only_an_attempt_that_had_half_of_it() {
    for (queued, class) in [(4, Class::Transient), (5, Class::CallerError)] {
        let late = service_fn(move |request| async move {
            sleep(secs(queued)).await;
            TimeoutLayer::default().layer(mute()).oneshot(request).await
        });
        let call = deadline(8).layer(late).oneshot(request());
        assert_eq!(expiry(call).await, (ErrorKind::Deadline, class, secs(8)));
    }
}

#[tokio::test(start_paused = true)]
async fn a_share_leaves_time_for_another_endpoint_if_there_is_one() {
    for (is_last_chance, kind, after) in
        [(false, ErrorKind::AttemptTimeout, 60), (true, ErrorKind::Deadline, 100)]
    {
        let timeout = config().attempt(None).attempt_share(Some(0.6)).build().unwrap();
        let mut request = request();
        RequestContext::of_mut(&mut request).placement =
            Some(Placement { is_last_chance, ..Placement::default() });
        let call = (deadline(100), timeout).layer(mute()).oneshot(request);
        assert_eq!(expiry(call).await, (kind, Class::Transient, secs(after)));
    }
}

#[tokio::test(start_paused = true)]
async fn a_share_of_a_callers_deadline_blames_nobody() {
    let client = config().attempt_share(Some(0.5)).build().unwrap().layer(mute());
    let call = client.oneshot(with(Deadline::after(secs(4))));
    assert_eq!(expiry(call).await, (ErrorKind::AttemptTimeout, Class::Unsuitable, secs(2)));
}
