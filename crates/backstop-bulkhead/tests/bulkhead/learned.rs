use backstop_bulkhead::BulkheadLayer;
use backstop_core::{Gate, HttpService};
use backstop_test::{Fake, Reply, Work, Workers};
use bytes::Bytes;
use fastrand::Rng;
use http_body_util::Full;
use tokio::time::sleep;
use tower::Layer;

use crate::support::{secs, served, spawn, with};

fn around(server: Workers) -> (impl HttpService<Full<Bytes>>, impl Fn() -> Option<usize>) {
    let gate = Gate::new("api");
    let client = BulkheadLayer::default().gates(&gate).layer(server);
    (client, move || gate.permits().unwrap().occupancy().limit)
}

fn slots(count: usize) -> Workers {
    Workers::queueing(&Fake::new("api"), count)
}

/// Sends calls of about `work` seconds at random, and leaves them running.
async fn offer(client: &impl HttpService<Full<Bytes>>, per_second: f64, work: f64, seconds: f64) {
    let mut rng = Rng::with_seed(per_second.to_bits());
    for _ in 0..(per_second * seconds) as usize {
        spawn(
            client,
            with(Work { first: secs(work * (0.8 + 0.4 * rng.f64())), ..Work::default() }),
        );
        sleep(secs(-(1.0 - rng.f64()).ln() / per_second)).await;
    }
}

#[tokio::test(start_paused = true)]
async fn the_limit_settles_a_little_above_the_capacity() {
    for (count, work) in [(2, 200.0), (8, 0.2), (60, 3.0)] {
        for server in [slots(count), Workers::sharing(&Fake::new("api"), count)] {
            let ((client, limit), capacity) = (around(server), count as f64 / work);
            offer(&client, 0.4 * capacity, work, 20.0 * work).await;
            offer(&client, 1.5 * capacity, work, (10.0 + 100.0 / count as f64) * work).await;
            let limit = limit().unwrap();
            assert!((count..=3 * count).contains(&limit), "{limit} for {count}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_queue_is_found_from_a_cold_start_by_callers_who_loop() {
    let (client, limit) = around(slots(2));
    for _ in 0..16 {
        let client = client.clone();
        tokio::spawn(async move {
            loop {
                served(spawn(&client, with(Work { first: secs(1.0), ..Work::default() }))).await;
            }
        });
    }
    sleep(secs(30.0)).await;
    assert!(matches!(limit(), Some(3..=6)), "{:?}", limit());
}

#[tokio::test(start_paused = true)]
async fn a_burst_or_a_slower_pace_is_no_queue() {
    let (client, limit) = around(slots(usize::MAX));
    for (per_second, work, seconds) in [
        (10.0, 0.5, 10.0),
        (500.0, 0.5, 1.0),
        (30.0, 0.5, 5.0),
        (30.0, 4.0, 30.0),
        (300.0, 4.0, 8.0),
    ] {
        offer(&client, per_second, work, seconds).await;
        assert_eq!(limit(), None, "at {per_second} a second");
    }
}

#[tokio::test(start_paused = true)]
async fn the_limit_rises_with_the_capacity_and_goes_when_it_is_not_needed() {
    let server = slots(64);
    let (client, limit) = around(server.clone());
    tokio::spawn(async move { server.pause(60, secs(60.0)).await });
    offer(&client, 2.0, 1.0, 20.0).await;
    offer(&client, 8.0, 1.0, 35.0).await;
    assert!(matches!(limit(), Some(4..=12)), "{:?}", limit());
    offer(&client, 40.0, 1.0, 40.0).await;
    assert!(limit() > Some(45), "{:?}", limit());
    offer(&client, 2.0, 1.0, 90.0).await;
    assert_eq!(limit(), None);
}

#[tokio::test(start_paused = true)]
async fn a_limit_is_not_lowered_for_good_when_calls_get_longer() {
    let (client, limit) = around(slots(16));
    offer(&client, 8.0, 1.0, 20.0).await;
    offer(&client, 24.0, 1.0, 20.0).await;
    offer(&client, 8.0, 4.0, 300.0).await;
    assert!(limit() >= Some(16), "{:?}", limit());
}

#[tokio::test(start_paused = true)]
async fn calls_that_hang_do_not_keep_every_permit_for_good() {
    let fake = Fake::new("api");
    let (client, limit) = around(Workers::queueing(&fake, 4));
    offer(&client, 2.0, 1.0, 20.0).await;
    offer(&client, 6.0, 1.0, 20.0).await;
    assert!(limit().is_some());
    fake.always(Reply::hang());
    offer(&client, 2.0, 1.0, 5.0).await;
    fake.always(Reply::ok());
    offer(&client, 1.0, 1.0, 40.0).await;
    assert_eq!(served(spawn(&client, with(Work::default()))).await, 0.0);
}
