//! Leaving a sick endpoint early, and staying on a well one, with calls of about 50 ms.

use std::ops::Range;

use backstop::{Endpoint, Stack};
use backstop_test::{Call, Fake, Reply};
use fastrand::Rng;
use tokio::{
    task::JoinSet,
    time::{Instant, sleep_until},
};

use crate::support::{Pair, get, secs, served};

fn after(seconds: f64) -> Reply {
    Reply::body(200, "fine").delay(secs(seconds))
}

fn luck(call: &Call) -> f64 {
    Rng::with_seed(call.index as u64).f64()
}

fn pair(primary: impl Fn(f64, f64) -> Reply + Send + Sync + 'static) -> Pair {
    let pair = Pair::new();
    pair.a.log_limit(0).script(move |call| primary(call.at.as_secs_f64(), luck(call)));
    pair.b.log_limit(0).always(after(0.05));
    pair
}

/// When each request was sent, who served it, and how long it took.
struct Log(Vec<(f64, String, f64)>);

async fn drive(stack: Stack, per_second: u32, seconds: u32) -> Log {
    let (start, mut requests) = (Instant::now(), JoinSet::new());
    for at in (0..per_second * seconds).map(|n| f64::from(n) / f64::from(per_second)) {
        sleep_until(start + secs(at)).await;
        let serving = served(stack.send(get()));
        requests.spawn(async move { (at, serving.await, start.elapsed().as_secs_f64() - at) });
    }
    Log(requests.join_all().await)
}

impl Log {
    fn primary_share(&self, span: Range<f64>) -> f64 {
        let within: Vec<_> = self.0.iter().filter(|(at, ..)| span.contains(at)).collect();
        within.iter().filter(|(_, name, _)| name == "a").count() as f64 / within.len() as f64
    }

    fn slower_than(&self, seconds: f64) -> usize {
        self.0.iter().filter(|(.., took)| *took > seconds).count()
    }
}

#[tokio::test(start_paused = true)]
async fn a_hung_primary_is_left_before_any_timeout_and_found_again() {
    // The second has had too few calls for a percentile.
    for (per_second, begins) in [(40, 5.0), (15, 1.0)] {
        let pair = pair(
            move |at, _| if (begins..9.0).contains(&at) { Reply::hang() } else { after(0.05) },
        );
        let log = drive(pair.stack(), per_second, 30).await;
        assert!(log.slower_than(5.0) <= 20, "{} of those sent while it hung", log.slower_than(5.0));
        assert_eq!(log.primary_share(25.0..30.0), 1.0);
    }
}

#[tokio::test(start_paused = true)]
async fn uneven_latency_and_scattered_errors_keep_their_traffic() {
    let pair = pair(|_, luck| match luck {
        ..0.02 => Reply::status(500),
        ..0.05 => after(1.2),
        ..0.15 => after(0.6),
        ..0.45 => after(0.2),
        _ => after(0.05),
    });
    let share = drive(pair.stack(), 40, 100).await.primary_share(0.0..100.0);
    assert!(share > 0.95, "{share}");
}

#[tokio::test(start_paused = true)]
async fn a_lasting_change_of_pace_becomes_the_new_normal() {
    let pair = pair(|at, _| after(if at < 5.0 { 0.05 } else { 1.0 }));
    let log = drive(pair.stack(), 20, 60).await;
    assert!(log.primary_share(7.0..15.0) < 0.1);
    assert_eq!(log.primary_share(55.0..60.0), 1.0);
}

#[tokio::test(start_paused = true)]
async fn at_5000_a_second_one_percent_of_errors_is_borne_and_an_outage_is_left() {
    let pair = pair(|at, luck| {
        if luck < 0.01 || (2.0..3.0).contains(&at) { Reply::status(503) } else { after(0.05) }
    });
    let log = drive(pair.stack(), 5000, 5).await;
    assert!(log.primary_share(0.0..2.0) > 0.98);
    let wasted = pair.a.count() + pair.b.count() - log.0.len();
    assert!(wasted < 400, "{wasted} calls");
    assert!(log.primary_share(4.0..5.0) > 0.98);
}

#[tokio::test(start_paused = true)]
async fn with_hedging_no_request_waits_out_a_hang() {
    let pair = pair(|at, luck| if at > 3.0 && luck < 0.3 { Reply::hang() } else { after(0.05) });
    let log = drive(Pair::builder().hedge(true).build(pair.hosts()).unwrap(), 40, 20).await;
    assert_eq!(log.slower_than(0.35), 0);
    assert_eq!(pair.a.count() + pair.b.count() - log.0.len(), pair.a.abandoned());
}

#[tokio::test(start_paused = true)]
async fn an_upload_that_runs_out_of_time_is_not_held_against_its_endpoint() {
    for (size, errors) in [(1 << 10, 1), (40 << 20, 0)] {
        let mute = Fake::new("a").always(Reply::hang());
        let stack =
            Stack::builder().endpoint(Endpoint::named("a")).attempts(1).build(mute).unwrap();
        let upload = http::Request::put("/file").body(http_body_util::Full::from(vec![0; size]));
        let error = stack.send(upload.unwrap()).await.unwrap_err();
        assert_eq!(error.kind(), backstop::ErrorKind::AttemptTimeout);
        assert_eq!(stack.handle().health().endpoints()[0].errors, errors);
    }
}
