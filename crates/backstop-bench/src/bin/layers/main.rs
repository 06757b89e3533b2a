//! The time and allocations that layers add to a healthy call: Backstop's, and its peers'.

mod measure;
mod peers;
mod report;
mod rows;
mod workload;

use anyhow::Context;

use crate::measure::FEWEST_ROUNDS;

/// Prints what each layer adds to a call, beside its peers.
#[derive(argh::FromArgs)]
struct Args {
    /// the rows to run (default: all): full, breaker, shared, retry, timeout, deadline, failover,
    /// pace, health, validate, rewrite, preset, send
    #[argh(positional)]
    rows: Vec<String>,
    /// how many times each contender is timed (default: 300)
    #[argh(option, default = "300")]
    rounds: usize,
    /// measure nothing, and make this many calls on one thread, for a profiler
    #[argh(option, long = "loop")]
    calls: Option<u32>,
    /// whose calls to loop: backstop (the default), bare or a peer's name
    #[argh(option, default = "\"backstop\".into()")]
    contender: String,
}

fn main() -> anyhow::Result<()> {
    let args: Args = argh::from_env();
    anyhow::ensure!(args.rounds >= FEWEST_ROUNDS, "--rounds must be at least {FEWEST_ROUNDS}");
    let runtime = measure::runtime();
    let all = runtime.block_on(async { rows::all() })?;
    let rows = match args.rows.as_slice() {
        [] => all.iter().collect(),
        names => names
            .iter()
            .map(|name| find(name, all.iter().map(|row| (row.name, row))))
            .collect::<anyhow::Result<Vec<_>>>()?,
    };

    if let Some(calls) = args.calls {
        for row in rows {
            let batches = row.contenders().map(|contender| (contender.name, &contender.batch));
            let batch = find(&args.contender, batches.chain([("bare", &row.backstop.bare)]))?;
            measure::run_uncounted(&runtime, batch, calls);
        }
        return Ok(());
    }

    if cfg!(debug_assertions) {
        eprintln!("The times mean nothing without --release.");
    }
    let measured = rows.into_iter().map(|row| (row, measure::row(&runtime, row, args.rounds)));
    let results: Vec<_> = measured.collect();
    println!("Cost added to each call: the median of {} interleaved rounds.", args.rounds);
    report::print(&results);
    Ok(())
}

fn find<T>(name: &str, choices: impl Iterator<Item = (&'static str, T)>) -> anyhow::Result<T> {
    let (names, values): (Vec<_>, Vec<_>) = choices.unzip();
    let found = names.iter().zip(values).find(|(known, _)| **known == name);
    found.map(|(_, value)| value).with_context(|| format!("`{name}` is none of {names:?}"))
}
