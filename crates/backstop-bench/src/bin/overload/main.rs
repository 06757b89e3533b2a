//! Servers with a capacity that nobody is told, played in process against Backstop and its peers.

mod contender;
mod peers;
mod report;
mod scenario;
mod score;
mod server;
mod tune;

use anyhow::Context;

use crate::{contender::Contender, report::Results, scenario::Scenario};

/// Scores Backstop and its peers under overload, after a search for each peer's best settings.
#[derive(argh::FromArgs)]
struct Args {
    /// the seed of the arrivals and their lengths (default: 1)
    #[argh(option, default = "1")]
    seed: u64,
    /// run only the contenders whose names contain this
    #[argh(option, default = "String::new()")]
    only: String,
}

fn main() -> anyhow::Result<()> {
    let args: Args = argh::from_env();
    let scenarios = scenario::all(args.seed);
    let only = args.only.to_lowercase();
    let chosen = Contender::all().filter(|one| one.name().to_lowercase().contains(&only));
    let results = chosen.map(|one| run(&scenarios, one)).collect::<anyhow::Result<Vec<_>>>()?;
    let first = results.first().with_context(|| format!("no contender is named like `{only}`"))?;

    let requests: usize = first.scores.iter().map(|score| score.requests).sum();
    println!("{requests} requests in {} scenarios, seed {}.", scenarios.len(), args.seed);
    report::print(&scenarios, &results);
    Ok(())
}

fn run(scenarios: &[Scenario], contender: Contender) -> anyhow::Result<Results> {
    let name = contender.name();
    let play = |contender: &Contender| -> anyhow::Result<Vec<_>> {
        scenarios.iter().map(|scenario| score::play(scenario, contender)).collect()
    };
    let Contender::Peer(peer) = contender else {
        return Ok(Results { name, scores: play(&contender)?, search: None });
    };
    eprintln!("Searching the settings of {name}.");
    let (scores, search) = tune::search(&peer, |peer| play(&Contender::Peer(peer.clone())))?;
    Ok(Results { name, scores, search: Some(search) })
}
