//! Measures how soon a wait reaches 8 replicas, and how many calls that keeps out of it.
//!
//! It starts its own `valkey-server` or `redis-server`, which must be on the `PATH`.

#[path = "../tests/fleet/server.rs"]
mod server;

use std::{
    sync::{
        Arc,
        atomic::{AtomicU32, Ordering::Relaxed},
    },
    time::Duration,
};

use backstop_core::{Gate, Partition};
use backstop_pace::PaceLayer;
use backstop_test::{Fake, Reply, chat_request};
use backstop_valkey::{Fleet, LinkState};
use parking_lot::Mutex;
use server::Server;
use tokio::{
    task::JoinSet,
    time::{Instant, sleep, sleep_until, timeout},
};
use tower::{Layer, ServiceExt};

const REPLICAS: usize = 8;
const WAITS: usize = 500;

/// The run fails if a link does not come up, or a wait does not arrive, within this.
const PATIENCE: Duration = Duration::from_secs(5);

/// The provider starts a pause once in each period, and its answers take `LATENCY` to arrive.
const PERIODS: u32 = 20;
const PERIOD: Duration = Duration::from_secs(2);
const PAUSE: Duration = Duration::from_secs(1);
const LATENCY: Duration = Duration::from_millis(2);

#[tokio::main]
async fn main() {
    let server = Server::start().await;
    let times = spread_times(&server).await;
    let (median, p99, worst) = (times[WAITS / 2], times[WAITS * 99 / 100], times[WAITS - 1]);
    println!(
        "A wait reaches all {REPLICAS}: median {median:.1?}, p99 {p99:.1?}, worst {worst:.1?}"
    );

    println!("\nCalls inside {PERIODS} Retry-Afters\nrate/replica  alone  shared  ratio  one gate");
    for rate in [5, 20, 100] {
        let (shared, _fleets) = replicas(&server, &format!("rate-{rate}")).await;
        let alone = (0..REPLICAS).map(|_| Gate::new("primary")).collect();
        // With one gate for all, what is left is the calls made before the first 429 is back.
        let one = vec![Gate::new("primary"); REPLICAS];
        let [alone, shared, one] = [alone, shared, one].map(|gates| calls_inside(gates, rate));
        let (alone, shared, one) = tokio::join!(alone, shared, one);
        let ratio = f64::from(shared) / f64::from(alone);
        println!("{rate:>10}/s  {alone:>5}  {shared:>6}  {ratio:>5.2}  {one:>8}");
    }
}

async fn replicas(server: &Server, namespace: &str) -> (Vec<Gate>, Vec<Fleet>) {
    let mut replicas = Vec::new();
    for _ in 0..REPLICAS {
        let fleet = Fleet::builder(server.url()).namespace(namespace).start();
        let (gate, fleet) = (Gate::new("primary"), fleet.expect("the settings are valid"));
        fleet.share([gate.clone()]);
        let start = Instant::now();
        while fleet.link().state != LinkState::Up {
            assert!(start.elapsed() < PATIENCE, "the link is {}", fleet.link());
            sleep(Duration::from_millis(1)).await;
        }
        replicas.push((gate, fleet));
    }
    replicas.into_iter().unzip()
}

/// From one replica's gate being told to wait until the last one's is, in ascending order.
async fn spread_times(server: &Server) -> Vec<Duration> {
    let (gates, _fleets) = replicas(server, "spread").await;
    let mut times = Vec::new();
    for wait in 0..WAITS {
        let (partition, start) = (Partition(wait as u64), Instant::now());
        let changes: Vec<_> = gates.iter().map(Gate::subscribe).collect();
        gates[wait % REPLICAS].cool(partition, start + PATIENCE);
        for (gate, mut changes) in gates.iter().zip(changes) {
            while gate.cooling_until(partition, start).is_none() {
                let change = timeout(PATIENCE, changes.recv()).await.expect("the wait arrives");
                change.expect("few changes come at once");
            }
        }
        times.push(start.elapsed());
        sleep(Duration::from_millis(10)).await;
    }
    times.sort();
    times
}

/// Counts the calls that reach the provider during a pause that it has already announced.
async fn calls_inside(gates: Vec<Gate>, rate: u32) -> u32 {
    let (start, inside) = (Instant::now(), Arc::new(AtomicU32::new(0)));
    let (count, pause) = (inside.clone(), Mutex::new((start, start + PERIOD - PAUSE)));
    let provider = Fake::new("provider").log_limit(0).script(move |_| {
        let (now, (ends, next)) = (Instant::now(), &mut *pause.lock());
        if now >= *next {
            (*ends, *next) = (now + PAUSE, *next + PERIOD);
        } else if now < *ends {
            count.fetch_add(1, Relaxed);
        } else {
            return Reply::ok().delay(LATENCY);
        }
        Reply::rate_limited(*ends - now).delay(LATENCY)
    });

    let mut replicas = JoinSet::new();
    for (gate, seed) in gates.into_iter().zip(0..) {
        let service = PaceLayer::default().gates(gate).layer(provider.clone());
        replicas.spawn(async move {
            let (mut rng, mut at, mut calls) =
                (fastrand::Rng::with_seed(seed), start, JoinSet::new());
            while at < start + PERIODS * PERIOD {
                sleep_until(at).await;
                calls.spawn(service.clone().oneshot(chat_request("http://provider")));
                at += Duration::from_secs_f64(-(1.0 - rng.f64()).ln() / f64::from(rate));
            }
        });
    }
    replicas.join_all().await;
    inside.load(Relaxed)
}
