//! What each feature costs through each interface, at several sizes. It runs on Linux.

mod caller;
mod interface;
mod job;
mod measure;
mod process;
mod relay;
mod report;
mod tables;
mod upstream;

use std::{
    net::SocketAddr,
    path::PathBuf,
    process::{Command, Stdio},
};

use anyhow::Context;
use http::Uri;
use tokio::runtime::{Builder, Runtime};

use crate::{
    interface::{Bench, Foreign},
    process::Cores,
};

/// Prints the CPU time, allocations and memory of each feature, through each interface.
#[derive(argh::FromArgs)]
struct Args {
    /// the tables to print (default: all): gateway, prompts, embeddings, streams, live, open, tiers,
    /// endpoints, origins, failures, outage
    #[argh(positional)]
    tables: Vec<String>,
    /// how many times each cell is timed (default: 5)
    #[argh(option, default = "5")]
    rounds: usize,
    /// measure only the columns whose headings contain this
    #[argh(option, default = "String::new()")]
    column: String,
    /// measure only the rows whose headings contain this
    #[argh(option, default = "String::new()")]
    row: String,
    /// the gateway's program (default: build it with cargo)
    #[argh(option)]
    gateway: Option<PathBuf>,
    /// add another gateway, which is running, to the `gateway` table: the URL of its chat completions
    #[argh(option)]
    url: Option<Uri>,
    /// that gateway's process
    #[argh(option)]
    pid: Option<i32>,
    /// the model to ask that gateway for (default: any)
    #[argh(option, default = "\"any\".into()")]
    model: String,
    /// where the fake provider listens, which that gateway must forward to (default: 127.0.0.1:0)
    #[argh(option, default = "upstream::ANY_PORT")]
    listen: SocketAddr,
    /// measure nothing, and be the bare relay from --listen to this address
    #[argh(option)]
    relay_to: Option<SocketAddr>,
}

fn main() -> anyhow::Result<()> {
    let args: Args = argh::from_env();
    let max_files = rlimit::increase_nofile_limit(u64::MAX)?;
    if let Some(provider) = args.relay_to {
        return measure::uncounted(|| runtime().block_on(relay::serve(args.listen, provider)));
    }
    anyhow::ensure!(args.rounds > 0, "--rounds must be at least 1");
    anyhow::ensure!(args.url.is_some() == args.pid.is_some(), "--url and --pid go together");
    let known = tables::ALL.map(|(name, _)| name);
    if let Some(name) = args.tables.iter().find(|name| !known.contains(&name.as_str())) {
        anyhow::bail!("`{name}` is none of {known:?}");
    }
    if cfg!(debug_assertions) {
        eprintln!("The times mean nothing without --release.");
    }

    let bench = Bench {
        gateway: args.gateway.map_or_else(build_gateway, Ok)?,
        foreign: args.url.zip(args.pid).map(|(url, pid)| Foreign { url, pid, model: args.model }),
        provider: upstream::Server::start(args.listen)?,
        cores: Cores::divide()?,
        max_files,
    };
    let is_wanted = |name: &str| args.tables.is_empty() || args.tables.iter().any(|n| n == name);
    for (_, make) in tables::ALL.into_iter().filter(|(name, _)| is_wanted(name)) {
        let mut table = make(&bench);
        table.columns.retain(|column| column.heading().contains(&args.column));
        table.jobs.retain(|job| job.heading.contains(&args.row));
        let rows = table.jobs.iter().map(|job| {
            measure::row(&bench, job, &table.columns, args.rounds).context(job.heading.clone())
        });
        report::print(&table, &rows.collect::<anyhow::Result<Vec<_>>>()?);
    }
    Ok(())
}

fn runtime() -> Runtime {
    Builder::new_current_thread().enable_all().build().expect("a runtime can be started")
}

fn build_gateway() -> anyhow::Result<PathBuf> {
    let built = Command::new(env!("CARGO"))
        .args(["build", "--release", "--package", "backstop-gateway"])
        .current_dir(env!("CARGO_MANIFEST_DIR"))
        .stdout(Stdio::null())
        .status()?;
    anyhow::ensure!(built.success(), "the gateway did not build");
    Ok(std::env::current_exe()?.with_file_name("../release/backstop-gateway"))
}
