//! Measures by CPU time, which other work on the machine disturbs less than it does the clock.

use std::time::Duration;

use anyhow::Context;
use tokio::{
    runtime::Runtime,
    task::JoinSet,
    time::{Instant, sleep},
};

use crate::{
    caller::Caller,
    interface::{Bench, Interface},
    job::{Job, Mode},
    process::{Process, cpu_time},
};

const ROUND_IN_MEMORY: Duration = Duration::from_millis(20);
const ROUND_ON_SOCKETS: Duration = Duration::from_millis(100);

/// Another gateway gets this long to notice that the provider is up.
const HEALTH_CHECKS: Duration = Duration::from_secs(3);

#[derive(Default)]
pub(crate) struct Cost {
    /// The median of the rounds, for each of the job's units.
    pub(crate) seconds: Option<f64>,
    /// For one call, if it is made on this thread.
    pub(crate) allocations: Option<f64>,
    /// The most heap that one call on this thread holds, or the most that a process has had
    /// resident, or what each open stream adds to that.
    pub(crate) bytes: f64,
}

/// One interface, set up for one job.
struct Subject {
    caller: Caller,
    process: Option<Process>,
    /// Its own, so that it pays for no other subject's tasks.
    runtime: Runtime,
    callers: usize,
    round: Duration,
}

/// The cost of `job` through each interface. In each round they take turns.
pub(crate) fn row(
    bench: &Bench,
    job: &Job,
    columns: &[Interface],
    rounds: usize,
) -> anyhow::Result<Vec<Cost>> {
    bench.cores.join_load()?;
    bench.provider.set(job.replies.clone());
    let subjects = columns.iter().map(|&column| Subject::new(bench, column, job));
    if let Mode::Held(count) = job.mode {
        return subjects.map(|subject| subject?.hold(count)).collect();
    }
    let subjects = subjects.collect::<anyhow::Result<Vec<_>>>()?;
    let mut samples = vec![Vec::new(); subjects.len()];
    // The first round fills pools and tables, and is not counted.
    for least in [job.uris.len()].into_iter().chain(vec![1; rounds]) {
        for ((subject, samples), column) in subjects.iter().zip(&mut samples).zip(columns) {
            samples.push(subject.time(least).context(column.heading())? / job.units as f64);
        }
    }
    let costs = subjects.iter().zip(samples).map(|(subject, mut samples)| {
        samples[1..].sort_by(f64::total_cmp);
        Ok(Cost { seconds: Some(samples[1 + rounds / 2]), ..subject.weigh()? })
    });
    costs.collect()
}

/// Runs `work` with the allocator's counting turned off.
pub(crate) fn uncounted<T>(work: impl FnOnce() -> T) -> T {
    let mut result = None;
    allocation_counter::opt_out(|| result = Some(work()));
    result.expect("the closure has run")
}

impl Subject {
    fn new(bench: &Bench, interface: Interface, job: &Job) -> anyhow::Result<Self> {
        let runtime = crate::runtime();
        let (caller, process) = runtime.block_on(async { bench.open(interface, job) })?;
        if interface == Interface::Foreign {
            runtime.block_on(async { sleep(HEALTH_CHECKS).await });
        }
        let (callers, round) = match interface.is_in_memory() {
            true => (1, ROUND_IN_MEMORY),
            false => (job.callers, ROUND_ON_SOCKETS),
        };
        Ok(Self { caller, process, runtime, callers, round })
    }

    /// Gives each caller a task, and waits for them all.
    fn run<F, T>(&self, work: impl Fn(Caller) -> F) -> anyhow::Result<Vec<T>>
    where
        F: Future<Output = anyhow::Result<T>> + Send + 'static,
        T: Send + 'static,
    {
        self.runtime.block_on(async {
            let tasks: JoinSet<_> = (0..self.callers).map(|_| work(self.caller.clone())).collect();
            tasks.join_all().await.into_iter().collect()
        })
    }

    /// The CPU seconds of a call, over a round in which each caller makes at least `least`.
    fn time(&self, least: usize) -> anyhow::Result<f64> {
        let (before, end) = (cpu_time(self.process.as_ref())?, Instant::now() + self.round);
        let calls = uncounted(|| {
            self.run(|mut caller| async move {
                let mut calls = 0;
                while calls < least || Instant::now() < end {
                    caller.call().await?;
                    calls += 1;
                }
                Ok(calls)
            })
        });
        let spent = cpu_time(self.process.as_ref())? - before;
        Ok(spent.as_secs_f64() / calls?.iter().sum::<usize>() as f64)
    }

    fn weigh(&self) -> anyhow::Result<Cost> {
        if let Some(process) = &self.process {
            return Ok(Cost { bytes: process.peak_memory()?, ..Cost::default() });
        }
        let (mut caller, mut result) = (self.caller.clone(), Ok(()));
        self.runtime.block_on(caller.call())?;
        let counted = allocation_counter::measure(|| result = self.runtime.block_on(caller.call()));
        let (allocations, bytes) = (Some(counted.count_total as f64), counted.bytes_max as f64);
        result.map(|()| Cost { seconds: None, allocations, bytes })
    }

    fn hold(&self, count: usize) -> anyhow::Result<Cost> {
        let process = self.process.as_ref().context("only a process holds streams")?;
        let (before, each) = (process.memory()?, count / self.callers);
        let streams = self.run(|mut caller| async move {
            let mut streams = Vec::new();
            for _ in 0..each {
                streams.push(caller.open_stream().await?);
            }
            Ok(streams)
        })?;
        let bytes = (process.memory()? - before) / (streams.len() * each) as f64;
        Ok(Cost { bytes, ..Cost::default() })
    }
}
