//! A bare hyper client beside a Backstop stack, through a scripted outage on loopback.
//!
//! It needs no keys or network, and exits with an error if the stack loses a request.

use std::time::Duration;

use anyhow::ensure;
use backstop::llm::{Client, Provider};
use backstop_test::{Fake, Reply, chat_request, read_body};
use http::Response;
use hyper_util::{client::legacy, rt::TokioExecutor};
use tokio::{
    task::JoinHandle,
    time::{Instant, interval, timeout},
};

const GAP: Duration = Duration::from_millis(25);
const REQUESTS_PER_PHASE: usize = 100;
const LATENCY: Duration = Duration::from_millis(30);

/// The bare client's timeout, and the stack's limit on one attempt.
const PATIENCE: Duration = Duration::from_secs(1);

#[derive(Clone, Copy)]
enum Primary {
    Well,
    Unavailable,
    Throttling,
    Hanging,
    Blank,
    Dead,
}

const SCRIPT: [(Primary, &str); 8] = [
    (Primary::Well, "all is well"),
    (Primary::Hanging, "30% of calls hang"),
    (Primary::Throttling, "429 with Retry-After"),
    (Primary::Unavailable, "503s"),
    (Primary::Blank, "blank 200s"),
    (Primary::Dead, "the port is dead"),
    (Primary::Well, "it recovers"),
    (Primary::Well, "all is well again"),
];

fn reply(primary: Primary, call: usize) -> Reply {
    match primary {
        Primary::Unavailable => Reply::status(503),
        Primary::Throttling => Reply::rate_limited(Duration::from_secs(1)),
        Primary::Hanging if fastrand::Rng::with_seed(call as u64).f32() < 0.3 => Reply::hang(),
        Primary::Blank => Reply::blank().delay(LATENCY),
        _ => Reply::ok().delay(LATENCY),
    }
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let mut primary = Fake::new("primary").serve().await?;
    let backup = Fake::new("backup").always(Reply::ok().delay(LATENCY)).serve().await?;

    let hyper = legacy::Client::builder(TokioExecutor::new()).build_http();
    let stack = Client::builder()
        .endpoint(Provider::openai(primary.url() + "/v1").name("primary"))
        .endpoint(Provider::openai(backup.url() + "/v1").name("backup"))
        .attempt_timeout(PATIENCE)
        .build_with(hyper.clone())?;

    println!(
        "Each client sends {REQUESTS_PER_PHASE} requests in each phase. A mark stands for four:\n\
         P the primary answered, B the backup, x one failed, ! one was a blank passed as good.\n"
    );
    println!("{:>6}  {:22}{:27}Backstop", "time", "the primary", "bare hyper");
    let (start, mut ticks, mut dead) = (Instant::now(), interval(GAP), false);
    let mut phases = Vec::new();
    for (state, label) in SCRIPT {
        primary.fake().script(move |call| reply(state, call.index));
        match (dead, matches!(state, Primary::Dead)) {
            (false, true) => primary.close().await,
            (true, false) => primary.reopen().await?,
            _ => {}
        }
        dead = matches!(state, Primary::Dead);

        let (began, mut bare, mut guarded) = (start.elapsed(), Vec::new(), Vec::new());
        for _ in 0..REQUESTS_PER_PHASE {
            ticks.tick().await;
            let direct = timeout(PATIENCE, hyper.request(chat_request(&primary.url())));
            let stacked = stack.send(chat_request(&primary.url()));
            bare.push(tokio::spawn(judge(async { direct.await.ok()?.ok() })));
            guarded.push(tokio::spawn(judge(async { stacked.await.ok() })));
        }
        // The next phase starts on time, while this one's last answers come in.
        phases.push(tokio::spawn(async move {
            let (bare, guarded) = (gather(bare).await?, gather(guarded).await?);
            println!(
                "{:>5.1}s  {label:22}{:27}{}",
                began.as_secs_f64(),
                marks(&bare),
                marks(&guarded)
            );
            anyhow::Ok((bare, guarded))
        }));
    }

    let (mut bare, mut guarded) = (Vec::new(), Vec::new());
    for phase in phases {
        let outcomes = phase.await??;
        bare.extend(outcomes.0);
        guarded.extend(outcomes.1);
    }
    println!(
        "\n{:12}{:>10}{:>8}{:>8}{:>9}{:>8}",
        "", "answered", "failed", "blank", "mean ms", "p99 ms"
    );
    print_row("bare hyper", &bare);
    print_row("Backstop", &guarded);
    let lost = guarded.iter().filter(|outcome| outcome.mark >= Mark::Failed).count();
    ensure!(lost == 0, "the stack lost {lost} requests");
    Ok(())
}

/// From best to worst.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Mark {
    Primary,
    Backup,
    Failed,
    Blank,
}

struct Outcome {
    mark: Mark,
    took: Duration,
}

async fn judge<B: http_body::Body>(call: impl Future<Output = Option<Response<B>>>) -> Outcome {
    let start = Instant::now();
    let received = match call.await.filter(|response| response.status().is_success()) {
        Some(response) => Some(read_body(response).await).filter(|body| body.error.is_none()),
        None => None,
    };
    let mark = match received.map(|body| body.text()) {
        Some(text) if text.contains("Hello from primary") => Mark::Primary,
        Some(text) if text.contains("Hello from backup") => Mark::Backup,
        Some(_) => Mark::Blank,
        None => Mark::Failed,
    };
    Outcome { mark, took: start.elapsed() }
}

async fn gather(tasks: Vec<JoinHandle<Outcome>>) -> anyhow::Result<Vec<Outcome>> {
    let mut outcomes = Vec::new();
    for task in tasks {
        outcomes.push(task.await?);
    }
    Ok(outcomes)
}

fn marks(outcomes: &[Outcome]) -> String {
    let worst = outcomes.chunks(4).filter_map(|four| four.iter().map(|outcome| outcome.mark).max());
    worst.map(|mark| ['P', 'B', 'x', '!'][mark as usize]).collect()
}

fn print_row(name: &str, outcomes: &[Outcome]) {
    let count = |mark| outcomes.iter().filter(|outcome| outcome.mark == mark).count();
    let mut times: Vec<_> = outcomes.iter().map(|outcome| outcome.took).collect();
    times.sort();
    let mean = times.iter().sum::<Duration>() / times.len() as u32;
    println!(
        "{name:12}{:>10}{:>8}{:>8}{:>9}{:>8}",
        count(Mark::Primary) + count(Mark::Backup),
        count(Mark::Failed),
        count(Mark::Blank),
        mean.as_millis(),
        times[times.len() * 99 / 100].as_millis(),
    );
}
