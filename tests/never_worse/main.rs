//! Never worse than no Backstop: the same arrivals and the same luck, through a preset and through a
//! bare client of the first endpoint. `SEEDS=0..100000` or `SEEDS=3,14` chooses the worlds, and
//! `TRACE=1` prints each call and each loss.

mod bare;
mod overload;
mod presets;
mod providers;
mod world;

use std::{
    sync::{Arc, Mutex},
    thread,
};

use world::{FaultKind, World};

#[derive(Debug, Default)]
struct Totals {
    worlds: usize,
    requests: usize,
    worse: Vec<u64>,
    /// How many of those used up the stated limit, were overloaded, had a fault at a backup, had a
    /// fault that began as another at the same endpoint was ending, or none of that.
    worse_by_cause: [usize; 5],
    /// What we lose in them all beyond the bare client.
    excess: usize,
    /// What we and the bare client lose where an endpoint is healthy: to faults that show
    /// themselves, and in worlds with a silent one.
    lost: [[usize; 2]; 2],
    /// The overloaded worlds, and what we and the bare client lose in them.
    overloaded: [usize; 3],
    calm_worlds: usize,
    calm_requests: usize,
    moved: usize,
    disturbed: Vec<u64>,
}

fn seeds() -> impl Iterator<Item = u64> {
    let number = |text: &str| text.parse::<u64>().expect("SEEDS is such as 0..1000 or 3,14");
    let range = |part: &str| match part.split_once("..") {
        Some((first, end)) => number(first)..number(end),
        None => number(part)..number(part) + 1,
    };
    let seeds = std::env::var("SEEDS").unwrap_or("0..200".into());
    seeds.split(',').map(range).collect::<Vec<_>>().into_iter().flatten()
}

fn play(seed: u64, totals: &Mutex<Totals>) {
    let world = Arc::new(World::new(seed));
    let arrivals = world.arrivals();
    // The layers draw their jitter from this thread's generator.
    fastrand::seed(seed);
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_time()
        .start_paused(true)
        .build()
        .unwrap();
    let played = runtime.block_on(presets::play(&world, &arrivals));

    let counted: Vec<_> =
        arrivals.iter().filter(|arrival| !arrival.is_poison && !arrival.is_fickle).collect();
    let lost =
        |served: &[bool]| counted.iter().filter(|arrival| !served[arrival.id as usize]).count();
    let (ours, bare) = (lost(&played.served), lost(&bare::play(&world, &arrivals)));
    let mut totals = totals.lock().unwrap();
    totals.worlds += 1;
    totals.requests += arrivals.len();
    if ours > bare + (counted.len() / 100).max(2) {
        println!(
            "worse: we lose {ours} of {}, and the bare client {bare}, in {world:.3?}",
            counted.len()
        );
        totals.worse.push(seed);
        let causes = [
            played.is_over_limit,
            world.overload.is_some(),
            world.has_faulty_backup(),
            world.has_faults_in_a_row(),
            true,
        ];
        totals.worse_by_cause[causes.iter().take_while(|&&applies| !applies).count()] += 1;
        totals.excess += ours - bare;
    }
    if world.has_healthy_endpoint() {
        let is_silent = world
            .faults
            .iter()
            .any(|fault| matches!(fault.kind, FaultKind::Hang | FaultKind::Stall));
        let [all_ours, all_bare] = &mut totals.lost[usize::from(is_silent)];
        (*all_ours, *all_bare) = (*all_ours + ours, *all_bare + bare);
    }
    if world.overload.is_some() {
        let [worlds, all_ours, all_bare] = totals.overloaded;
        totals.overloaded = [worlds + 1, all_ours + ours, all_bare + bare];
    }
    if world.is_calm() {
        let presets::Played { moved, repeats, alerts, .. } = played;
        totals.calm_worlds += 1;
        totals.calm_requests += arrivals.len();
        totals.moved += moved;
        if moved * 100 >= arrivals.len() || repeats + alerts > 0 {
            println!(
                "disturbed: {moved} of {} moved, {repeats} repeats and {alerts} alerts, in {world:.3?}",
                arrivals.len()
            );
            totals.disturbed.push(seed);
        }
    }
}

#[test]
fn well_behaved_callers_are_never_worse_off() {
    let (totals, seeds) = (Mutex::default(), Mutex::new(seeds()));
    let next_seed = || seeds.lock().unwrap().next();
    thread::scope(|scope| {
        for _ in 0..thread::available_parallelism().unwrap().get() {
            scope.spawn(|| std::iter::from_fn(next_seed).for_each(|seed| play(seed, &totals)));
        }
    });
    let totals: Totals = totals.into_inner().unwrap();
    println!("{totals:?}");
    assert_eq!((totals.worse, totals.disturbed), (Vec::new(), Vec::new()));
    let [ours, bare] = [0, 1].map(|who| totals.lost[0][who] + totals.lost[1][who]);
    assert!(ours * 20 <= bare, "we lose {ours}, and the bare client {bare}");
}
