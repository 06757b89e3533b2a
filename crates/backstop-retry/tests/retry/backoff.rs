use backstop_core::{Class, Deadline, ErrorKind, Verdict};
use tokio::time::{Instant, sleep, timeout};
use tower::{Service, limit::ConcurrencyLimit, service_fn};

use super::*;

#[tokio::test(start_paused = true)]
async fn waits_double_up_to_the_cap() {
    let fake = always(Reply::status(503));
    let outcome = send(exact().attempts(Some(6)).max_backoff(ms(500)), &fake, request("GET")).await;
    assert_eq!(gaps(&fake), [100, 200, 400, 500, 500].map(ms));
    assert_eq!(stop(&outcome), Some(Stop::AttemptsSpent));
}

#[tokio::test(start_paused = true)]
async fn jitter_takes_off_at_most_its_share() {
    fastrand::seed(1);
    let fake = always(Reply::status(503));
    let config = exact().jitter(0.25).backoff(ms(1000)).max_backoff(ms(1000));
    send(config.attempts(Some(200)).budget_reserve(200), &fake, request("GET")).await.unwrap();
    let gaps = gaps(&fake);
    assert!((ms(750)..ms(770)).contains(gaps.iter().min().unwrap()));
    assert!((ms(980)..=ms(1000)).contains(gaps.iter().max().unwrap()));
}

#[tokio::test(start_paused = true)]
async fn attempts_are_capped() {
    for (attempts, calls) in [(None, 4), (Some(1), 1), (Some(7), 7)] {
        let fake = always(Reply::status(503));
        send(exact().attempts(attempts), &fake, request("GET")).await.unwrap();
        assert_eq!(fake.count(), calls);
    }
}

#[tokio::test(start_paused = true)]
async fn stacked_layers_share_the_lowest_cap() {
    for (outer, inner, calls) in [(None, None, 4), (Some(3), Some(9), 3), (Some(6), None, 6)] {
        let fake = always(Reply::status(503));
        let layers = [outer, inner].map(|attempts| exact().attempts(attempts).build().unwrap());
        let stack = layers[0].layer(layers[1].layer(fake.clone()));
        let response = stack.oneshot(request("GET")).await.unwrap();
        assert_eq!(fake.count(), calls);
        assert_eq!(Ledger::of(Ok(&response)).unwrap().attempts().len(), calls);
    }
}

#[tokio::test(start_paused = true)]
async fn no_wait_reaches_the_callers_deadline() {
    let (fake, start) = (always(Reply::status(503)), Instant::now());
    let outcome = send(exact(), &fake, with("GET", Deadline::after(ms(300)))).await;
    assert_eq!((fake.count(), start.elapsed()), (2, ms(100)));
    assert_eq!(stop(&outcome), Some(Stop::WaitTooLong));
}

#[tokio::test(start_paused = true)]
async fn a_busy_inner_service_is_not_awaited_past_the_deadline() {
    let fake = always(Reply::status(503));
    let mut limited = ConcurrencyLimit::new(fake.clone(), 1);
    let client = exact().build().unwrap().layer(limited.clone());
    let call = tokio::spawn(client.oneshot(with("GET", Deadline::after(ms(900)))));
    sleep(ms(50)).await;
    ServiceExt::<Request<Full<Bytes>>>::ready(&mut limited).await.unwrap();
    let outcome = timeout(ms(860), call).await.unwrap().unwrap();
    assert_eq!((fake.count(), stop(&outcome)), (1, Some(Stop::WaitTooLong)));
}

#[tokio::test(start_paused = true)]
async fn an_enormous_backoff_does_not_panic() {
    let fake = always(Reply::status(503));
    let config = exact().backoff(Duration::MAX).max_backoff(Duration::MAX);
    assert!(timeout(ms(1 << 30), send(config, &fake, request("GET"))).await.is_err());
    assert_eq!(fake.count(), 1);
}

#[tokio::test(start_paused = true)]
async fn dropping_the_call_stops_all_work() {
    let hangs_later = Fake::new("a").sequence([Reply::status(503)], Reply::hang());
    let cases = [
        (always(Reply::hang()), 50, 1),
        (always(Reply::status(503)), 50, 1),
        (hangs_later, 150, 2),
    ];
    for (fake, patience, calls) in cases {
        let mut client = exact().build().unwrap().layer(fake.clone());
        assert!(timeout(ms(patience), client.call(request("GET"))).await.is_err());
        sleep(ms(60_000)).await;
        assert_eq!((fake.count(), fake.in_flight()), (calls, 0));
    }
}

/// Sends a POST into a layer that refuses it, each time after `takes`, until `until` has passed.
async fn refused(
    config: RetryConfig,
    verdict: Verdict,
    takes: Duration,
    until: Duration,
) -> (Outcome, Duration) {
    let (fake, start) = (Fake::new("a"), Instant::now());
    let inner = service_fn(move |request| {
        let fake = fake.clone();
        async move {
            sleep(takes).await;
            match start.elapsed() < until {
                true => Err(Error::new(ErrorKind::CircuitOpen, verdict)),
                false => fake.oneshot(request).await.map_err(Error::wrap),
            }
        }
    });
    (config.build().unwrap().layer(inner).oneshot(request("POST")).await, start.elapsed())
}

#[tokio::test(start_paused = true)]
async fn a_local_refusal_costs_no_attempt_and_no_budget() {
    let config = exact().attempts(Some(1)).budget_reserve(0);
    let (outcome, took) = refused(config, Class::Throttled.into(), ms(0), ms(995)).await;
    assert_eq!(Ledger::of(outcome.as_ref()).unwrap().attempts().len(), 1);
    assert_eq!((outcome.unwrap().status().as_u16(), took), (200, ms(1000)));
}

#[tokio::test(start_paused = true)]
async fn endless_refusals_end_at_max_wait() {
    let config = exact().max_wait(ms(1000));
    let (outcome, took) = refused(config, Class::Throttled.into(), ms(90), Duration::MAX).await;
    assert_eq!((stop(&outcome), took), (Some(Stop::WaitTooLong), ms(1090)));
}

#[tokio::test(start_paused = true)]
async fn a_refusal_of_the_caller_is_handed_over_at_once() {
    let (outcome, took) = refused(exact(), Class::CallerError.into(), ms(0), ms(5)).await;
    assert_eq!((stop(&outcome), took), (Some(Stop::NotRetryable), ms(0)));
}
