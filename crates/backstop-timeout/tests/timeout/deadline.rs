use std::{future::pending, pin::pin};

use tokio::{task::JoinSet, time::timeout};
use tower::{limit::ConcurrencyLimit, service_fn};

use super::*;

#[tokio::test(start_paused = true)]
async fn the_deadline_ends_the_call_and_its_work() {
    let fake = mute();
    let mut call = pin!(DeadlineLayer::default().layer(fake.clone()).oneshot(request()));
    assert_eq!(expiry(&mut call).await, (ErrorKind::Deadline, Class::CallerError, secs(30)));
    assert_eq!(fake.in_flight(), 0);
}

#[tokio::test(start_paused = true)]
async fn the_soonest_deadline_wins() {
    for (outer, inner, callers) in [(3, 9, 9), (9, 3, 9), (9, 9, 3)] {
        let stack = (deadline(outer), deadline(inner)).layer(mute());
        assert_eq!(expiry(stack.oneshot(with(Deadline::after(secs(callers))))).await.2, secs(3));
    }
}

#[tokio::test(start_paused = true)]
async fn nothing_is_sent_once_it_has_passed() {
    let fake = Fake::new("a");
    let call = deadline(9).layer(fake.clone()).oneshot(with(Deadline::after(secs(0))));
    assert_eq!((expiry(call).await.0, fake.count()), (ErrorKind::Deadline, 0));
}

#[tokio::test(start_paused = true)]
async fn attempts_and_sleeps_share_one_deadline() {
    let fake = mute();
    let attempt = config().attempt(Some(secs(12))).build().unwrap().layer(fake.clone());
    let retrying = service_fn(|_| async {
        while attempt.clone().oneshot(request()).await.is_err() {
            sleep(secs(1)).await;
        }
        Ok::<_, Error>(())
    });
    assert_eq!(expiry(deadline(30).layer(retrying).oneshot(request())).await.2, secs(30));
    assert_eq!(fake.count(), 3);
}

#[tokio::test(start_paused = true)]
async fn it_holds_when_an_inner_timer_is_dropped_or_left_unpolled() {
    for keeps_it in [false, true] {
        let inner = service_fn(move |request| async move {
            let mut attempt = Box::pin(TimeoutLayer::default().layer(mute()).oneshot(request));
            assert!(timeout(secs(1), &mut attempt).await.is_err());
            let _kept = keeps_it.then_some(attempt);
            pending::<Result<(), Error>>().await
        });
        assert_eq!(expiry(deadline(30).layer(inner).oneshot(request())).await.2, secs(30));
    }
}

#[tokio::test(start_paused = true)]
async fn it_covers_the_wait_for_a_busy_service() {
    let client = deadline(5).layer(ConcurrencyLimit::new(mute(), 0));
    assert_eq!(expiry(client.oneshot(request())).await.2, secs(5));
}

#[tokio::test(flavor = "multi_thread", worker_threads = 4)]
async fn every_call_on_every_thread_ends() {
    let (fake, limit) = (mute(), Duration::from_millis(5));
    let layers = (DeadlineLayer::new(limit).unwrap(), TimeoutLayer::default());
    let client = layers.layer(fake.clone());
    let calls: JoinSet<_> = (0..500).map(|_| expiry(client.clone().oneshot(request()))).collect();
    assert!(calls.join_all().await.iter().all(|end| end.0 == ErrorKind::Deadline));
    assert_eq!(fake.in_flight(), 0);
}
