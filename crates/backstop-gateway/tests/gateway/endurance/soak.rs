use std::{
    collections::BTreeMap,
    env, fs,
    sync::atomic::{AtomicUsize, Ordering::Relaxed},
    time::Duration,
};

use backstop_test::{Call, End, Reply};
use fastrand::Rng;
use hyper_util::{client::legacy::Client, rt::TokioExecutor};
use tokio::{
    task::JoinSet,
    time::{MissedTickBehavior, interval, sleep},
};

use super::{
    Capped,
    caller::{Http, Outcome, answer_to, call},
    number_after,
};
use crate::rig::until;

const PER_SECOND: u64 = 25;

/// Short, so that every clock runs out many times in one soak.
const CLOCKS: &str = "deadline = '8s'\nattempt_timeout = '2s'\nidle_timeout = '2s'\n\
    breaker = { park_for = '200ms', max_park_for = '1s', max_open_for = '1s' }\n";

/// The settings that reloads go through. The last is refused.
const VARIANTS: [&str; 4] = ["", "hedge = true", "heartbeat = '300ms'", "no_such_setting = 1"];

/// Calls that came with another endpoint's key or model.
static MISDIRECTED: AtomicUsize = AtomicUsize::new(0);

/// A fault for about one call in five.
fn reply(endpoint: &str, call: &Call) -> Reply {
    let request = call.json();
    if call.headers["authorization"] != format!("Bearer key-{endpoint}")
        || (!call.body.is_empty() && request["model"] != format!("{endpoint}-model"))
    {
        MISDIRECTED.fetch_add(1, Relaxed);
    }
    // A probe has no id.
    let Some(id) = request["user"].as_u64() else { return Reply::ok() };
    let mut rng = Rng::with_seed((id << 32) + call.index as u64);
    let (text, deltas) = (answer_to(id, endpoint), rng.usize(..8));
    let millis = Duration::from_millis;
    let reply = match rng.u8(..100) {
        0 => Reply::status(500),
        1 => Reply::status(503).header("retry-after-ms", 50),
        2 => Reply::status(529),
        3 => Reply::status(400),
        4 => Reply::rate_limited(millis(rng.u64(..300))),
        5 => Reply::bad_key().text(format!("Incorrect API key: key-{endpoint}")),
        6 => Reply::out_of_quota(),
        7 => Reply::error_in_200(),
        // Anthropic's empty turn is an answer.
        8 if call.uri.path() != "/v1/messages" => Reply::blank(),
        9 => Reply::hang(),
        10 => Reply::refuse(),
        11 => Reply::reset(),
        12 => Reply::stream_error(deltas).text(text),
        13 => Reply::stream_cut(deltas, End::Clean).text(text),
        14 => Reply::stream_cut(deltas, End::Abrupt).text(text),
        15 => Reply::stream_cut(deltas, End::Never).text(text),
        16 => Reply::stream_stall(deltas, millis(200)).text(text),
        17 => Reply::body(200, "<html>Welcome</html>").header("content-type", "text/html"),
        18 => Reply::body(302, "").header("location", "/login"),
        19 => Reply::body(200, ""),
        20..25 => Reply::ok().text(text).delay(millis(rng.u64(..1000))),
        25..35 => Reply::ok().text(text).gap(millis(rng.u64(..20))),
        35..45 => Reply::ok().chunks_of(text.len() / rng.usize(1..4)).text(text),
        _ => Reply::ok().text(text),
    };
    reply.delay(millis(rng.u64(..30)))
}

/// KiB of heap and stacks, tasks and file descriptors.
async fn sample(gateway: &Capped) -> [usize; 3] {
    let descriptors = fs::read_dir(gateway.in_proc("fd")).unwrap().count();
    let tasks = number_after(&gateway.get("/metrics").await.text, "backstop_gateway_tasks ");
    [gateway.kib("RssAnon:"), tasks.unwrap_or_default(), descriptors]
}

fn median(samples: &[[usize; 3]], column: usize) -> usize {
    let mut values = Vec::from_iter(samples.iter().map(|sample| sample[column]));
    values.sort_unstable();
    values[values.len() / 2]
}

/// Over HTTP/1.1 and HTTP/2.
fn clients() -> [Http; 2] {
    [false, true].map(|http2| Client::builder(TokioExecutor::new()).http2_only(http2).build_http())
}

#[tokio::test]
#[ignore = "takes 10 minutes, or SOAK_SECONDS"]
async fn under_mixed_faults_no_answer_is_wrong_and_nothing_grows() {
    let seconds: u64 = env::var("SOAK_SECONDS").map_or(600, |text| text.parse().unwrap());
    assert!(seconds >= 20, "SOAK_SECONDS must be at least 20");
    let mut gateway = Capped::start("soak", CLOCKS).await;
    for (fake, name) in gateway.fakes().into_iter().zip(["a", "b"]) {
        fake.script(move |call| reply(name, call));
    }
    until(async || sample(&gateway).await[1] > 0).await;
    // The gauge of tasks is set every 2 s, and must not count those who ask for it.
    sleep(Duration::from_secs(3)).await;
    let idle = sample(&gateway).await;

    let (mut callers, mut samples, mut http) = (JoinSet::new(), Vec::new(), clients());
    let mut outcomes = BTreeMap::<Outcome, u64>::new();
    let mut ticks = interval(Duration::from_secs(1) / PER_SECOND as u32);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Skip);
    for second in 0..seconds {
        for id in second * PER_SECOND..(second + 1) * PER_SECOND {
            ticks.tick().await;
            callers.spawn(call(http[(id / 16 % 2) as usize].clone(), gateway.url.clone(), id));
        }
        while let Some(outcome) = callers.try_join_next() {
            *outcomes.entry(outcome.unwrap()).or_default() += 1;
        }
        samples.push(sample(&gateway).await);
        if second % 5 == 4 {
            gateway.reload(&[CLOCKS, VARIANTS[second as usize / 5 % 4]].concat()).await;
        }
        match second % 15 {
            0 => http = clients(),
            8 => gateway.servers[(second % 2) as usize].close().await,
            10 => gateway.servers[(second % 2) as usize].reopen().await.unwrap(),
            _ => {}
        }
    }
    for outcome in callers.join_all().await {
        *outcomes.entry(outcome).or_default() += 1;
    }
    println!("{outcomes:?}, in {:?} calls", gateway.fakes().map(|fake| fake.count()));
    assert_eq!(MISDIRECTED.load(Relaxed), 0);
    assert!(outcomes[&Outcome::Answered] > seconds * PER_SECOND * 3 / 4);

    // The first quarter is for pools and windows to fill.
    for (column, (name, slack)) in [("KiB", 2048), ("tasks", 10), ("fds", 10)].iter().enumerate() {
        let quarters = samples.chunks_exact(samples.len() / 4).map(|part| median(part, column));
        let quarters = Vec::from_iter(quarters);
        println!("{name}: {} idle, and by quarter {quarters:?}", idle[column]);
        assert!(quarters[3] <= quarters[1] + quarters[1] / 10 + slack, "{name} grew");
    }

    drop(http);
    for server in &mut gateway.servers {
        server.close().await;
    }
    // A pool of connections has a task from its first use until it is replaced.
    gateway.reload(CLOCKS).await;
    let is_idle = async || {
        sleep(Duration::from_secs(3)).await;
        let [_, tasks, descriptors] = sample(&gateway).await;
        println!("afterwards: {tasks} tasks, {descriptors} fds");
        tasks <= idle[1] && descriptors <= idle[2]
    };
    until(is_idle).await;
    assert!(gateway.finish().await >= seconds / 20 * 3);
}
