//! The gateway as a program.

mod demo;
mod signals;

use std::{
    fs,
    io::{self, IsTerminal},
    net::SocketAddr,
    path::{Path, PathBuf},
    process::ExitCode,
    time::Duration,
};

use anyhow::Context;
use backstop_gateway::{Config, Gateway};
use clap::{ArgGroup, Parser};
use metrics_exporter_prometheus::{PrometheusBuilder, PrometheusHandle};
use tokio::{runtime, sync::oneshot, time::sleep};
use tracing_subscriber::{filter::Targets, prelude::*};

use self::signals::{Signal, Signals};

/// glibc's allocator hands the pages of large bodies back at once, only to fault them in again.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// From an embedding's 25 ms to a long generation's 10 minutes.
const LATENCY_BUCKETS: [f64; 13] =
    [0.025, 0.05, 0.1, 0.25, 0.5, 1., 2.5, 5., 10., 30., 60., 180., 600.];
const METRICS_UPKEEP: Duration = Duration::from_secs(2);

/// An LLM gateway that fails over between providers.
///
/// SIGHUP reloads the file. SIGTERM or Ctrl-C lets requests finish, and a further Ctrl-C does not.
#[derive(Parser)]
#[command(
    version,
    group = ArgGroup::new("source").args(["config", "check", "demo"]).multiple(true).required(true)
)]
struct Arguments {
    /// The settings, in TOML.
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Check this file, or the one given with --config, and exit.
    #[arg(long, value_name = "FILE", num_args = 0..=1)]
    check: Option<Option<PathBuf>>,
    /// Run with no settings, over fake providers that fail now and then.
    #[arg(long, conflicts_with_all = ["config", "check"])]
    demo: bool,
    /// Listen here, in place of the file's `listen`.
    #[arg(long, value_name = "ADDRESS")]
    listen: Option<SocketAddr>,
    /// What to log: a level, or levels by target as in `warn,backstop_failover=debug`.
    #[arg(long, value_name = "FILTER", default_value = "info")]
    log: Targets,
}

fn main() -> ExitCode {
    let arguments = Arguments::parse();
    let log = tracing_subscriber::fmt::layer()
        .with_writer(io::stderr)
        .with_ansi(io::stderr().is_terminal());
    tracing_subscriber::registry().with(log).with(arguments.log.clone()).init();
    // On one core, handing tasks between threads is pure cost.
    let mut runtime = match std::thread::available_parallelism().map_or(1, usize::from) {
        1 => runtime::Builder::new_current_thread(),
        _ => runtime::Builder::new_multi_thread(),
    };
    let runtime = runtime.enable_all().build().context("cannot start the runtime");
    match runtime.and_then(|runtime| runtime.block_on(run(arguments))) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}

async fn run(arguments: Arguments) -> anyhow::Result<()> {
    let Arguments { config, check, listen, .. } = arguments;
    let only_checks = check.is_some();
    let (config, file, demo) = match check.flatten().or(config) {
        Some(file) => (load(&file, listen)?, Some(file), None),
        None if only_checks => anyhow::bail!("--check needs a file"),
        None => {
            let demo = demo::Demo::start().await.context("cannot start the fake providers")?;
            (Config::parse(&demo.config())?.listen_at(listen)?, None, Some(demo))
        }
    };
    if only_checks {
        println!("{config}");
        return Ok(());
    }

    if let Err(error) = rlimit::increase_nofile_limit(u64::MAX) {
        tracing::warn!(%error, "could not raise the limit on open files");
    }
    let metrics = install_metrics()?;
    let mut signals = Signals::new().context("cannot handle signals")?;
    let address = config.listen();
    let gateway = Gateway::new(config)?;
    let listener =
        backstop_gateway::bind(address).with_context(|| format!("cannot listen on {address}"))?;
    let address = listener.local_addr()?;
    tracing::info!("listening on http://{address}/v1, with its status at http://{address}/status");
    if let Some(demo) = demo {
        tokio::spawn(demo.run(gateway.clone()));
    }

    let monitoring = gateway.monitoring().metrics(move || metrics.render()).router();
    let (stop, stopped) = oneshot::channel();
    let serving = tokio::spawn({
        let gateway = gateway.clone();
        async move { gateway.serve(listener, monitoring, async { _ = stopped.await }).await }
    });
    let supervising = async {
        while signals.next().await == Signal::Reload {
            let Some(file) = &file else { continue };
            match load(file, listen).and_then(|config| Ok(gateway.reload(config)?)) {
                Ok(()) => tracing::info!("reloaded {}", file.display()),
                Err(error) => tracing::error!("keeping the old settings: {error:#}"),
            }
        }
        tracing::info!("stopping, once the requests under way have finished");
        _ = stop.send(());
        // Wrappers such as `timeout` deliver one SIGTERM twice.
        while signals.next().await != Signal::Interrupt {}
    };
    tokio::select! {
        served = serving => Ok(served??),
        () = supervising => anyhow::bail!("stopped with requests under way"),
    }
}

fn load(file: &Path, listen: Option<SocketAddr>) -> anyhow::Result<Config> {
    let read = || {
        let bytes = fs::read(file)?;
        // A byte order mark outranks UTF-8: PowerShell writes UTF-16.
        let (text, _, is_damaged) = encoding_rs::UTF_8.decode(&bytes);
        if is_damaged {
            let line = 1 + text.lines().take_while(|line| !line.contains('\u{fffd}')).count();
            anyhow::bail!("line {line}: save the file as UTF-8");
        }
        Ok(Config::parse(&text)?.listen_at(listen)?)
    };
    read().with_context(|| file.display().to_string())
}

fn install_metrics() -> anyhow::Result<PrometheusHandle> {
    let handle = PrometheusBuilder::new().set_buckets(&LATENCY_BUCKETS)?.install_recorder()?;
    let upkept = handle.clone();
    // Samples pile up until they are sorted into buckets, whether or not anyone scrapes them.
    tokio::spawn(async move {
        loop {
            sleep(METRICS_UPKEEP).await;
            upkept.run_upkeep();
            let tasks = runtime::Handle::current().metrics().num_alive_tasks();
            metrics::gauge!("backstop_gateway_tasks").set(tasks as f64);
        }
    });
    Ok(handle)
}
