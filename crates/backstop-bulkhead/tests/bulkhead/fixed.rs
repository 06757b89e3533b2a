use backstop_bulkhead::{BulkheadConfig, BulkheadLayer};
use backstop_core::{ErrorKind, Gate, Priority};
use backstop_test::{Fake, Reply, chat_request, stream_request};
use tokio::time::sleep;
use tower::{Layer, ServiceExt};

use crate::support::{request, secs, served, spawn, taking, with, within};

fn one() -> BulkheadConfig {
    BulkheadLayer::builder().max_in_flight(1)
}

#[tokio::test(start_paused = true)]
async fn requests_beyond_the_limit_wait_in_order() {
    let client = one().max_in_flight(2).build().unwrap().layer(taking(1.0));
    let calls: Vec<_> = (0..6).map(|_| spawn(&client, request())).collect();
    for (call, expected) in calls.into_iter().zip([1.0, 1.0, 2.0, 2.0, 3.0, 3.0]) {
        assert_eq!(served(call).await, expected);
    }
}

#[tokio::test(start_paused = true)]
async fn a_permit_lasts_until_the_body_ends_or_is_dropped() {
    let server = Fake::new("api").always(Reply::ok().gap(secs(1.0)));
    let client = one().build().unwrap().layer(server.clone());
    let stream = client.clone().oneshot(stream_request("http://api")).await.unwrap();
    let next = spawn(&client, request());
    sleep(secs(20.0)).await;
    assert_eq!(server.count(), 1);
    drop(stream);
    served(next).await;
    assert_eq!(server.calls()[1].at, secs(20.0));
}

#[tokio::test(start_paused = true)]
async fn a_failure_or_a_caller_who_leaves_frees_the_permit() {
    let replies = [Reply::refuse(), Reply::status(500), Reply::hang()];
    let server = Fake::new("api").sequence(replies, Reply::ok());
    let client = one().build().unwrap().layer(server.clone());
    let [_, _, hung, left, last] = [(); 5].map(|()| spawn(&client, request()));
    sleep(secs(1.0)).await;
    left.abort();
    hung.abort();
    assert_eq!(served(last).await, 1.0);
    assert_eq!(server.count(), 4);
}

#[tokio::test(start_paused = true)]
async fn a_caller_who_comes_straight_back_does_not_jump_the_line() {
    let client = one().build().unwrap().layer(taking(1.0));
    let looping = client.clone();
    tokio::spawn(async move {
        loop {
            drop(looping.clone().oneshot(request()).await);
        }
    });
    sleep(secs(0.5)).await;
    assert_eq!(served(spawn(&client, request())).await, 1.5);
}

#[tokio::test(start_paused = true)]
async fn what_cannot_make_its_deadline_is_refused_at_once() {
    let client = one().build().unwrap().layer(taking(1.0));
    served(spawn(&client, request())).await;
    let calls: Vec<_> = (0..20).map(|_| spawn(&client, within(4.5))).collect();
    let mut answers = 0;
    for call in calls {
        match call.await.unwrap() {
            (Ok(()), took) => answers += usize::from(took <= 4.5),
            (Err(error), took) => {
                assert_eq!((error.kind(), took), (ErrorKind::Overloaded, 0.0));
                assert_eq!(error.retry_after(), Some(secs(4.0)));
                assert!(!error.verdict().class().blames_endpoint());
            }
        }
    }
    assert_eq!(answers, 4);
}

#[tokio::test(start_paused = true)]
async fn nothing_waits_past_its_deadline_or_the_longest_wait() {
    let hung = Fake::new("api").always(Reply::hang());
    for (config, request, expected) in [
        (one(), request as fn() -> _, 60.0),
        (one().max_wait(secs(2.0)), request, 2.0),
        (one(), || within(300.0), 300.0),
    ] {
        let client = config.build().unwrap().layer(hung.clone());
        let _holder = spawn(&client, request());
        let (result, took) = spawn(&client, request()).await.unwrap();
        assert_eq!((result.unwrap_err().kind(), took), (ErrorKind::Overloaded, expected));
    }
}

#[tokio::test(start_paused = true)]
async fn a_line_that_cannot_drain_serves_the_newest_first() {
    let client = one().build().unwrap().layer(taking(1.0));
    let mut calls = Vec::new();
    for _ in 0..200 {
        calls.push(spawn(&client, within(20.0)));
        sleep(secs(0.5)).await;
    }
    let mut waits = Vec::new();
    for call in calls.drain(50..150) {
        let (result, took) = call.await.unwrap();
        waits.extend(result.is_ok().then_some(took));
    }
    assert_eq!(waits.len(), 50);
    assert!(waits.iter().all(|&took| took <= 1.5), "{waits:?}");
}

#[tokio::test(start_paused = true)]
async fn the_higher_priority_goes_first_and_the_lower_is_shed() {
    let client = one().max_queued(3).build().unwrap().layer(taking(1.0));
    let [_holder, low, normal, later, high, last] = [
        Priority::Low,
        Priority::Low,
        Priority::Normal,
        Priority::Normal,
        Priority::High,
        Priority::Normal,
    ]
    .map(|priority| spawn(&client, with(priority)));
    for (call, kind) in [(low, ErrorKind::Overloaded), (last, ErrorKind::QueueFull)] {
        let (result, took) = call.await.unwrap();
        assert_eq!((result.unwrap_err().kind(), took), (kind, 0.0));
    }
    assert_eq!([served(high).await, served(normal).await, served(later).await], [2.0, 3.0, 4.0]);
}

#[tokio::test(start_paused = true)]
async fn the_queue_is_bounded_in_bytes() {
    let client = one().max_queued_bytes(10).build().unwrap().layer(taking(1.0));
    let _holder = spawn(&client, request());
    assert_eq!(
        spawn(&client, request()).await.unwrap().0.unwrap_err().kind(),
        ErrorKind::QueueFull
    );
}

#[tokio::test(start_paused = true)]
async fn each_origin_has_its_own_limit() {
    let client = one().build().unwrap().layer(taking(1.0));
    let [a, b] = ["http://a", "http://b"].map(|origin| spawn(&client, chat_request(origin)));
    assert_eq!((served(a).await, served(b).await), (1.0, 1.0));
}

#[tokio::test(start_paused = true)]
async fn new_settings_count_the_calls_that_are_under_way() {
    let (gate, server) = (Gate::new("api"), taking(10.0));
    let old = one().build().unwrap().gates(&gate);
    let [_holder, waiting] = [(); 2].map(|()| spawn(&old.layer(server.clone()), request()));
    sleep(secs(1.0)).await;
    let new = one().max_in_flight(2).build().unwrap().gates(&gate).resume(&old);
    let third = spawn(&new.layer(server), request());
    sleep(secs(1.0)).await;
    let occupancy = gate.permits().unwrap().occupancy();
    assert_eq!((occupancy.limit, occupancy.in_use, occupancy.queued), (Some(2), 2, 1));
    assert_eq!((served(waiting).await, served(third).await), (11.0, 19.0));
}

#[tokio::test(flavor = "multi_thread", worker_threads = 4)]
async fn the_limit_holds_and_no_permit_is_lost_across_threads() {
    let (gate, server) = (Gate::new("api"), taking(0.001));
    let watched = server.clone();
    server.script(move |_| match watched.in_flight() {
        ..=3 => Reply::ok().delay(secs(0.001)),
        _ => Reply::refuse(),
    });
    let layer = one().max_in_flight(3).max_wait(secs(1e6)).build().unwrap().gates(&gate);
    let calls: Vec<_> = (0..600).map(|_| spawn(&layer.layer(server.clone()), request())).collect();
    calls.iter().step_by(2).for_each(|call| call.abort());
    for call in calls {
        if let Ok((result, _)) = call.await {
            result.unwrap();
        }
    }
    let occupancy = gate.permits().unwrap().occupancy();
    assert_eq!((occupancy.in_use, occupancy.queued), (0, 0));
}

#[test]
fn a_limit_of_zero_is_a_mistake() {
    assert_eq!(one().max_in_flight(0).build().unwrap_err().setting(), "max_in_flight");
}
