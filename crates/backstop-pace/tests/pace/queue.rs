use backstop_core::Deadline;
use tokio::{task::JoinSet, time::Instant};
use tower::limit::ConcurrencyLimit;

use super::*;

async fn cooling_for(millis: u64, config: PaceConfig) -> Rig {
    let rig = Rig::new(config);
    rig.hear(Reply::rate_limited(ms(millis))).await;
    rig
}

#[tokio::test(start_paused = true)]
async fn waiters_leave_in_order_and_newcomers_go_last() {
    let rig = cooling_for(1000, config()).await;
    let mut calls = Vec::new();
    for number in 0..200usize {
        calls.extend(rig.spawn(1, || get().extension(number)));
        sleep(ms(10)).await;
    }
    assert!(calls.iter().all(JoinHandle::is_finished));
    assert!(
        rig.fake.calls()[1..]
            .iter()
            .map(|call| *call.extensions.get::<usize>().unwrap())
            .eq(0..200)
    );
}

#[tokio::test(start_paused = true)]
async fn a_wait_that_is_too_long_is_refused_at_once_with_its_length() {
    let cases = [
        (config(), get()),
        (config().max_wait(ms(0)), get()),
        (config().max_wait(ms(999_000)), get().extension(Deadline::after(ms(10_000)))),
    ];
    for (config, request) in cases {
        let (rig, start) = (cooling_for(90_000, config).await, Instant::now());
        let error = rig.send(request).await.unwrap_err();
        assert_eq!((error.kind(), error.retry_after()), (ErrorKind::CoolingDown, Some(ms(90_000))));
        assert_eq!(start.elapsed(), ms(0));
    }
}

#[tokio::test(start_paused = true)]
async fn those_whose_turn_would_come_too_late_are_refused() {
    let rig = Rig::new(config().requests_per_minute(Some(60)).max_wait(ms(3500)));
    assert_eq!(rig.burst(50, get).await, [0, 1000, 2000, 3000]);
}

#[tokio::test(start_paused = true)]
async fn the_queue_is_bounded_in_requests_and_bytes() {
    for config in [config().max_queued(2), config().max_queued_bytes(29)] {
        let rig = cooling_for(1000, config).await;
        let mut client = rig.layer.layer(rig.fake.clone());
        let [first, second, third] = [(); 3]
            .map(|()| tokio::spawn(client.call(get().body("0123456789".to_owned()).unwrap())));
        assert_eq!(third.await.unwrap().unwrap_err().kind(), ErrorKind::QueueFull);
        assert!(first.await.unwrap().is_ok() && second.await.unwrap().is_ok());
    }
}

#[tokio::test(start_paused = true)]
async fn a_dropped_waiter_is_never_sent_and_blocks_nobody() {
    let rig = cooling_for(1000, config()).await;
    let calls = rig.spawn(4, get);
    sleep(ms(500)).await;
    calls[0].abort();
    calls[2].abort();
    sleep(ms(5000)).await;
    let times: Vec<_> = rig.fake.calls().iter().map(|call| call.at).collect();
    assert_eq!(times, [0, 1000, 1000].map(ms));
}

#[tokio::test(start_paused = true)]
async fn a_cooldown_that_begins_while_the_service_is_busy_is_obeyed() {
    let rig = cooling_for(1000, config()).await;
    rig.fake.sequence([Reply::rate_limited(ms(5000)).delay(ms(900))], Reply::ok());
    let client = rig.layer.layer(ConcurrencyLimit::new(rig.fake.clone(), 1));
    let calls: JoinSet<_> = (0..5).map(|_| client.clone().oneshot(empty(get()))).collect();
    assert!(calls.join_all().await.iter().all(Result::is_ok));
    assert_eq!(rig.fake.calls()[2].at, ms(1000 + 900 + 5000));
}

#[tokio::test(start_paused = true)]
async fn a_waiter_keeps_no_reservation_from_others() {
    let rig = cooling_for(1000, config()).await;
    let mut client = rig.layer.layer(ConcurrencyLimit::new(rig.fake.clone(), 1));
    let ready = ServiceExt::<Request<String>>::ready(&mut client).await.unwrap();
    tokio::spawn(ready.call(empty(get())));
    sleep(ms(10)).await;
    client.clone().oneshot(empty(Request::get("http://b/"))).await.unwrap();
    assert_eq!(rig.fake.last_call().unwrap().at, ms(10));
}

#[tokio::test(flavor = "multi_thread", worker_threads = 4)]
async fn on_many_threads_every_waiter_is_served_and_none_early() {
    let rig = cooling_for(20, config().requests_per_minute(Some(6_000_000)).burst(ms(1))).await;
    let calls = rig.spawn(300, get);
    calls.iter().step_by(3).for_each(JoinHandle::abort);
    for (index, call) in calls.into_iter().enumerate() {
        assert!(call.await.map_or(index % 3 == 0, |outcome| outcome.is_ok()));
    }
    assert!(rig.fake.calls()[1..].iter().all(|call| call.at >= ms(20)));
}
