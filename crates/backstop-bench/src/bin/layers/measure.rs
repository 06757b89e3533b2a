//! Timing on a machine that other work shares.

#![expect(clippy::disallowed_methods, reason = "a benchmark wants the real clock")]

use std::{
    hint,
    sync::atomic::{AtomicUsize, Ordering},
    thread,
    time::Instant,
};

use tokio::runtime::{Builder, Runtime};

use crate::{rows::Row, workload::Batch};

/// A batch is about a millisecond long, so that the scheduler interrupts few of them.
const CALLS: u32 = 1000;
/// The share of a batch for which all its threads must have been running.
const OVERLAP: f64 = 0.85;
/// Fewer rounds than this give no figure.
pub(crate) const FEWEST_ROUNDS: usize = 20;
/// How often to try for a batch whose threads overlap.
const TRIES: usize = 5;

/// What a contender adds to each call.
pub(crate) struct Cost {
    /// The quartiles over the rounds, or `None` if its threads too seldom ran at once.
    pub(crate) nanos: Option<[f64; 3]>,
    pub(crate) allocations: f64,
}

pub(crate) fn runtime() -> Runtime {
    Builder::new_current_thread().enable_time().build().expect("a runtime can be started")
}

/// Runs a batch as a task, as a server would, and says when it started and ended.
pub(crate) fn run(runtime: &Runtime, batch: &Batch, calls: u32) -> (Instant, Instant) {
    let task = runtime.spawn(batch(calls));
    let start = Instant::now();
    runtime.block_on(task).expect("every call succeeds");
    (start, Instant::now())
}

/// Like [`run`], with the allocator's counting turned off.
pub(crate) fn run_uncounted(runtime: &Runtime, batch: &Batch, calls: u32) -> (Instant, Instant) {
    let mut span = None;
    allocation_counter::opt_out(|| span = Some(run(runtime, batch, calls)));
    span.expect("the closure has run")
}

/// The cost of each of the row's contenders. In each round they take turns, each beside the bare
/// service, so that a slow spell falls on all alike.
pub(crate) fn row(runtime: &Runtime, row: &Row, rounds: usize) -> Vec<Cost> {
    let contenders: Vec<_> = row.contenders().collect();
    let mut samples = vec![Vec::new(); contenders.len()];
    let time = |batch| match row.threads {
        1 => Some(nanos_a_call(run_uncounted(runtime, batch, CALLS))),
        threads => (0..TRIES).find_map(|_| time_together(batch, threads)),
    };
    for round in 0..rounds {
        for turn in 0..contenders.len() {
            let index = (round + turn) % contenders.len();
            let (bare, layered) = (time(&contenders[index].bare), time(&contenders[index].batch));
            samples[index].extend(layered.zip(bare).map(|(layered, bare)| layered - bare));
        }
    }
    let allocations = |batch| {
        let counted = allocation_counter::measure(|| _ = run(runtime, batch, CALLS));
        counted.count_total as f64 / f64::from(CALLS)
    };
    let costs = contenders.iter().zip(samples).map(|(contender, samples)| Cost {
        nanos: quartiles(samples),
        allocations: allocations(&contender.batch) - allocations(&contender.bare),
    });
    costs.collect()
}

fn nanos_a_call((start, end): (Instant, Instant)) -> f64 {
    (end - start).as_secs_f64() * 1e9 / f64::from(CALLS)
}

/// Times the batch on several cores at once. Threads that did not overlap met no contention, and
/// give `None`.
fn time_together(batch: &Batch, threads: usize) -> Option<f64> {
    let arrived = AtomicUsize::new(0);
    let cores = core_affinity::get_core_ids()?;
    let cores = cores.get(..threads)?;
    let work = |core| {
        core_affinity::set_for_current(core);
        let runtime = runtime();
        run_uncounted(&runtime, batch, CALLS / 10);
        // Waking from a blocking barrier can take as long as the batch.
        arrived.fetch_add(1, Ordering::Relaxed);
        while arrived.load(Ordering::Relaxed) < threads {
            hint::spin_loop();
        }
        run_uncounted(&runtime, batch, CALLS)
    };
    let spans: Vec<_> = thread::scope(|scope| {
        let workers: Vec<_> = cores.iter().map(|core| scope.spawn(|| work(*core))).collect();
        workers.into_iter().map(|worker| worker.join().expect("every call succeeds")).collect()
    });
    let mean = spans.iter().copied().map(nanos_a_call).sum::<f64>() / threads as f64;
    let common = spans.into_iter().reduce(|a, b| (a.0.max(b.0), a.1.min(b.1)))?;
    (nanos_a_call(common) >= OVERLAP * mean).then_some(mean)
}

fn quartiles(mut samples: Vec<f64>) -> Option<[f64; 3]> {
    samples.sort_by(f64::total_cmp);
    (samples.len() >= FEWEST_ROUNDS)
        .then(|| [1, 2, 3].map(|quarter| samples[samples.len() * quarter / 4]))
}
