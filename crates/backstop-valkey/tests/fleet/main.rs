//! Replicas around real servers. Run with `cargo test -p backstop-valkey -- --include-ignored`.

mod access;
mod garbage;
mod outages;
mod server;
mod sharing;

use std::{collections::BTreeMap, process::Command, time::Duration};

use backstop_core::{Availability, Gate, Partition, Reason};
use backstop_valkey::{Fleet, FleetBuilder, LinkState};
use redis::FromRedisValue;
use server::{Server, free_port};
use tokio::time::{Instant, sleep};

const SECOND: Duration = Duration::from_secs(1);
const MINUTE: Duration = Duration::from_secs(60);
const KEY: &str = "backstop:v1:default";
const MODEL: Partition = Partition(7);

/// Long enough for every replica to have compared everything with the store twice.
const TWO_ROUNDS: Duration = Duration::from_millis(2500);

struct Replica {
    fleet: Fleet,
    gate: Gate,
}

impl Replica {
    fn start(builder: FleetBuilder, gate: Gate) -> Self {
        let fleet = builder.start().unwrap();
        fleet.share([gate.clone()]);
        Self { fleet, gate }
    }

    async fn join(url: &str) -> Self {
        Self::start(Fleet::builder(url), Gate::new("primary")).when(LinkState::Up).await
    }

    async fn when(self, state: LinkState) -> Self {
        self.reaches(state).await;
        self
    }

    async fn reaches(&self, state: LinkState) {
        eventually(|| self.fleet.link().state == state).await;
    }

    fn cooling(&self) -> Option<Instant> {
        self.gate.cooling_until(MODEL, Instant::now())
    }

    fn is(&self, reason: Reason) -> bool {
        self.gate.shut_until(reason).is_some()
    }
}

/// Waits for up to the 5 s in which a replica is to be back after any trouble.
#[track_caller]
fn eventually(holds: impl Fn() -> bool) -> impl Future<Output = ()> {
    let (caller, limit) = (std::panic::Location::caller(), Instant::now() + 5 * SECOND);
    async move {
        while !holds() {
            assert!(Instant::now() < limit, "the condition at {caller} never held");
            sleep(Duration::from_millis(5)).await;
        }
    }
}

/// A wait that is passed on is never cut short, but for rounding, and hardly grows.
#[track_caller]
fn assert_about(heard: Option<Instant>, told: Instant) {
    let heard = heard.expect("it should be in force");
    assert!(told - SECOND / 100 < heard && heard < told + SECOND, "{heard:?} is not {told:?}");
}

impl Server {
    async fn replicas(&self) -> [Replica; 2] {
        [Replica::join(&self.url()).await, Replica::join(&self.url()).await]
    }

    fn run<T: FromRedisValue>(&self, command: &[&str]) -> T {
        let mut client = redis::Client::open(self.url()).unwrap();
        redis::cmd(command[0]).arg(&command[1..]).query(&mut client).unwrap()
    }

    fn entries(&self) -> BTreeMap<String, String> {
        self.run(&["HGETALL", KEY])
    }

    fn signal(&self, signal: &str) {
        let command = format!("kill -{signal} {}", self.process.id());
        assert!(Command::new("sh").args(["-c", &command]).status().unwrap().success());
    }

    /// A replica with a user of its own, so that it alone can be cut off.
    async fn loner(&self) -> Replica {
        self.run::<()>(&[
            "ACL",
            "SETUSER",
            "loner",
            "on",
            ">pw",
            "~backstop:*",
            "&backstop:*",
            "+@all",
        ]);
        Replica::join(&format!("redis://loner:pw@127.0.0.1:{}", self.port)).await
    }

    async fn cut_off(&self, loner: &Replica) {
        self.run::<()>(&["ACL", "SETUSER", "loner", "off"]);
        self.run::<()>(&["CLIENT", "KILL", "USER", "loner"]);
        loner.reaches(LinkState::Down).await;
    }

    async fn let_back(&self, loner: &Replica) {
        self.run::<()>(&["ACL", "SETUSER", "loner", "on"]);
        loner.reaches(LinkState::Up).await;
    }
}
