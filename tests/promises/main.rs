//! A seeded simulation on paused time. Each seed draws a stack, its faults and its callers, and
//! then checks every promise.
//!
//! `SEEDS=7..8` repeats one seed, and `SEEDS=0..1000000` with `--release` runs a million.

mod callers;
mod checks;
mod providers;
mod stack;

use std::{ops::Range, panic, thread, time::Duration};

use fastrand::Rng;
use tokio::{runtime, time::sleep};

use crate::{callers::Caller, providers::Providers, stack::Shape};

/// Longer than any pause of a breaker.
const CALM: Duration = Duration::from_secs(660);

#[test]
fn the_promises_hold_for_any_stack_faults_and_callers() {
    let seeds = seeds();
    let threads = thread::available_parallelism().map_or(1, usize::from).min(4);
    thread::scope(|scope| {
        for first in 0..threads {
            let seeds = seeds.clone().skip(first).step_by(threads);
            scope.spawn(move || seeds.for_each(run_seed));
        }
    });
}

fn seeds() -> Range<u64> {
    let Ok(range) = std::env::var("SEEDS") else { return 0..3000 };
    let (start, end) = range.split_once("..").expect("SEEDS is a range, such as 0..100");
    start.parse().unwrap()..end.parse().unwrap()
}

fn run_seed(seed: u64) {
    let result = panic::catch_unwind(|| {
        // The layers' jitter comes from this thread's generator.
        fastrand::seed(seed);
        let runtime =
            runtime::Builder::new_current_thread().enable_time().start_paused(true).build();
        runtime.unwrap().block_on(simulate(Rng::with_seed(seed)));
    });
    assert!(result.is_ok(), "seed {seed} failed; repeat it with SEEDS={seed}..{}", seed + 1);
}

async fn simulate(mut rng: Rng) {
    let shape = Shape::draw(&mut rng);
    let providers = Providers::draw(&mut rng, shape.endpoints.max(1));
    let (client, watch) = shape.build(&providers);

    let spread = Duration::from_millis(rng.choice([1, 300, 3000, 20_000]).unwrap());
    let callers: Vec<_> =
        (0..rng.usize(1..40)).map(|id| Caller::draw(&mut rng, id, spread)).collect();
    let running: Vec<_> =
        callers.iter().map(|caller| tokio::spawn(caller.clone().run(client.clone()))).collect();
    let mut reports = Vec::new();
    for report in running {
        reports.push(report.await.unwrap());
    }
    sleep(Duration::from_millis(1)).await;
    checks::nothing_is_left_in_flight(&providers, &watch);

    providers.recover();
    sleep(CALM).await;
    let log = providers.log();
    for (caller, report) in callers.iter().zip(&reports) {
        checks::one_request(&shape, caller, report, &log);
    }
    checks::waits_are_obeyed(&shape, &log);
    checks::only_faults_are_blamed(&watch, &log);
    checks::traffic_returns(&shape, &client, &watch).await;

    drop(client);
    sleep(Duration::from_secs(1)).await;
    assert_eq!(
        runtime::Handle::current().metrics().num_alive_tasks(),
        0,
        "a task outlived {shape:?}"
    );
}
