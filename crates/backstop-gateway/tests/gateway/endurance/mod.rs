//! Long and heavy runs of the program, with its memory capped. See `docs/testing.md`.

mod caller;
mod extremes;
mod soak;

use std::{fs, process::Stdio};

use backstop_test::{Fake, Server};
use http::Request;
use serde_json::{Value, json};
use tokio::{
    process::{Child, Command},
    task::JoinHandle,
};

use crate::{
    program::{Running, signal, write},
    rig::{Answer, endpoint, send, until},
};

/// The cap on the program's address space, in KiB.
const MEMORY_CAP: usize = 4 << 20;

/// The program, in front of the endpoints `a` and `b`.
struct Capped {
    name: &'static str,
    servers: [Server; 2],
    child: Child,
    url: String,
    /// Ends with the log, and gives the number of reloads.
    log: JoinHandle<u64>,
}

impl Capped {
    async fn start(name: &'static str, settings: &str) -> Self {
        let serve = async |name| Fake::new(name).log_limit(0).serve().await.unwrap();
        let servers = [serve("a").await, serve("b").await];
        let mut command = Command::new("sh");
        command
            .args(["-c", &format!(r#"ulimit -v {MEMORY_CAP} && exec "$0" "$@""#)])
            .arg(env!("CARGO_BIN_EXE_backstop-gateway"))
            .args(["--config", &write_settings(name, settings, &servers)])
            .envs([("a_KEY", "key-a"), ("b_KEY", "key-b")])
            // Each thread would reserve address space of its own, and cores differ in number.
            .env("TOKIO_WORKER_THREADS", "2")
            .stderr(Stdio::piped())
            .kill_on_drop(true);
        let Running { child, mut log, url } = Running::spawn(&mut command).await;
        let log = tokio::spawn(async move {
            let mut reloads = 0;
            while let Some(line) = log.next_line().await.unwrap() {
                assert!(!line.contains("panicked"), "{line}");
                reloads += u64::from(line.contains("reloaded"));
            }
            reloads
        });
        Self { name, servers, child, url, log }
    }

    async fn reload(&self, settings: &str) {
        write_settings(self.name, settings, &self.servers);
        signal(&self.child, "HUP").await;
    }

    fn fakes(&self) -> [&Fake; 2] {
        self.servers.each_ref().map(Server::fake)
    }

    async fn get(&self, path: &str) -> Answer {
        send(Request::get(format!("{}{path}", self.url)).body("".into()).unwrap()).await
    }

    async fn load(&self) -> Value {
        self.get("/report").await.json["load"].take()
    }

    fn in_proc(&self, name: &str) -> String {
        format!("/proc/{}/{name}", self.child.id().unwrap())
    }

    fn kib(&self, field: &str) -> usize {
        number_after(&fs::read_to_string(self.in_proc("status")).unwrap(), field)
            .expect("the gateway has died")
    }

    /// Checks that nothing is left under way, and that the program stops well and never panicked.
    /// Returns how often it reloaded.
    async fn finish(mut self) -> u64 {
        println!("{}: at most {} MiB resident", self.name, self.kib("VmHWM:") >> 10);
        until(async || self.load().await == json!({"requests": 0, "buffered_bytes": 0})).await;
        until(async || self.fakes().iter().all(|fake| fake.in_flight() == 0)).await;
        signal(&self.child, "TERM").await;
        assert!(self.child.wait().await.unwrap().success());
        self.log.await.unwrap()
    }
}

fn write_settings(name: &str, settings: &str, [a, b]: &[Server; 2]) -> String {
    write(name, &[settings, &endpoint("a", a), &endpoint("b", b)].concat())
}

fn number_after(text: &str, label: &str) -> Option<usize> {
    text.lines().find_map(|line| line.strip_prefix(label)?.split_whitespace().next()?.parse().ok())
}
