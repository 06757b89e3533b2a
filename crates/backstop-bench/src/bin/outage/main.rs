//! Scripted outages, played in process against Backstop and its peers.

mod chart;
mod chat;
mod contender;
mod peers;
mod provider;
mod report;
mod scenario;
mod score;

use std::{fs, path::PathBuf, thread, time::Duration};

use anyhow::Context;
use futures_util::future::try_join_all;
use tokio::runtime::Builder;

use crate::{chart::Chart, contender::Contender, report::Results, scenario::Scenario};

const SEED: u64 = 1;
const CHART: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/outage.svg");

/// Scores Backstop and its peers under scripted outages. The standard run redraws
/// docs/outage.svg.
#[derive(argh::FromArgs)]
struct Args {
    /// the seed of the arrivals and the faults (default: 1)
    #[argh(option, default = "SEED")]
    seed: u64,
    /// run only the contenders whose names contain this
    #[argh(option, default = "String::new()")]
    only: String,
    /// also print each scenario's figures
    #[argh(switch)]
    scenarios: bool,
    /// where to write the chart
    #[argh(option)]
    chart: Option<PathBuf>,
}

fn main() -> anyhow::Result<()> {
    let args: Args = argh::from_env();
    let scenarios = scenario::all(args.seed);
    let only = args.only.to_lowercase();
    let chosen = Contender::ALL.into_iter().filter(|one| one.name().to_lowercase().contains(&only));
    let results = chosen.map(|one| run(&scenarios, one)).collect::<anyhow::Result<Vec<_>>>()?;
    let first = results.first().with_context(|| format!("no contender is named like `{only}`"))?;

    let requests = first.total().requests;
    println!("{requests} requests in {} scenarios, seed {}.", scenarios.len(), args.seed);
    report::print_totals(&results);
    if args.scenarios {
        report::print_scenarios(&scenarios, &results);
    }
    let is_standard = args.seed == SEED && only.is_empty();
    if let Some(path) = args.chart.or_else(|| is_standard.then(|| CHART.into())) {
        fs::write(&path, Chart(&results).to_string())
            .with_context(|| format!("cannot write {}", path.display()))?;
    }
    Ok(())
}

fn run(scenarios: &[Scenario], contender: Contender) -> anyhow::Result<Results> {
    let runtime = || Builder::new_current_thread().enable_time().start_paused(true).build();
    let scores = if contender.needs_real_time() {
        eprintln!("Running {} at the speed of real time, for about 20 s.", contender.name());
        let runtime = runtime()?;
        runtime.spawn(keep_to_real_time());
        let games = scenarios.iter().map(|scenario| score::play(scenario, contender));
        runtime.block_on(try_join_all(games))?
    } else {
        let play = |scenario: &Scenario| {
            // Backstop and seatbelt draw their jitter from this thread's generator.
            fastrand::seed(scenario.seed);
            runtime()?.block_on(score::play(scenario, contender))
        };
        scenarios.iter().map(play).collect::<anyhow::Result<_>>()?
    };
    Ok(Results { contender, scores })
}

/// Holds paused time back, so that the system's clock agrees with it. Latencies are still read
/// from paused time, where a busy machine adds nothing to them.
#[expect(clippy::disallowed_methods, reason = "it compares the two clocks")]
async fn keep_to_real_time() {
    let (real, paused) = (std::time::Instant::now(), tokio::time::Instant::now());
    loop {
        tokio::time::sleep(Duration::from_millis(1)).await;
        thread::sleep(paused.elapsed().saturating_sub(real.elapsed()));
    }
}
