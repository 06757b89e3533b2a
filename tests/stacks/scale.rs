//! The LLM client's defaults at real scale: answers of 1 to 300 s, at 2 a minute and 200 a second.

use std::time::Duration;

use backstop::{
    Attempt, ErrorKind,
    llm::{Client, Probe, Provider},
};
use backstop_test::{Call, End, Reply, chat_request, read_body, stream_request};
use fastrand::Rng;
use tokio::{
    task::JoinSet,
    time::{Instant, sleep_until},
};

use crate::support::{Pair, secs};

const WHOLE: &str = r#"{"choices":[{"message":{"content":"Hi"},"finish_reason":"stop"}]}"#;
const DELTA: &str = "data: {\"choices\":[{\"delta\":{\"content\":\"Hi\"}}]}\n\n";
const FINISH: &str =
    "data: {\"choices\":[{\"delta\":{},\"finish_reason\":\"stop\"}]}\n\ndata: [DONE]\n\n";

fn log_normal(rng: &mut Rng, median: f64, sigma: f64) -> f64 {
    let normal = (-2.0 * (1.0 - rng.f64()).ln()).sqrt() * (std::f64::consts::TAU * rng.f64()).cos();
    median * (sigma * normal).exp()
}

/// Half the answers take under 15 s, one in twenty over 100 s, and a few the full 300 s.
fn healthy(call: &Call) -> Reply {
    let mut rng = Rng::with_seed(call.index as u64);
    let total = log_normal(&mut rng, 15.0, 1.2).clamp(1.0, 300.0);
    if call.header("x-stream").is_none() {
        return Reply::body(200, WHOLE)
            .header("content-type", "application/json")
            .delay(secs(total));
    }
    let first = log_normal(&mut rng, 1.0, 1.0).min(total).min(100.0);
    let gap = secs((total - first) / 3.0);
    let events = [(secs(first), DELTA), (gap, DELTA), (gap, DELTA), (gap, FINISH)];
    Reply::raw(200, events, End::Clean).header("content-type", "text/event-stream")
}

/// When each request was sent, and whether the primary served it.
struct Served(Vec<(f64, bool)>);

impl Served {
    fn primary_share(&self, from: f64, until: f64) -> f64 {
        let span: Vec<_> = self.0.iter().filter(|(at, _)| (from..until).contains(at)).collect();
        span.iter().filter(|(_, is_primary)| *is_primary).count() as f64 / span.len() as f64
    }
}

struct Load {
    per_second: f64,
    seconds: f64,
    stream_share: f64,
    /// When the primary hangs.
    hangs: std::ops::Range<f64>,
}

struct Run {
    served: Served,
    /// When each call that hung was made.
    hung: Vec<f64>,
}

#[derive(Clone, Copy, PartialEq)]
enum Loss {
    NotCut,
    TooLongAfterCut,
}

/// Fails if a healthy answer is cut before the deadline, or is asked for twice.
async fn run(load: Load) -> Run {
    let (pair, (hung, hung_calls)) = (Pair::new(), std::sync::mpsc::channel());
    let hang_begins = load.hangs.start;
    pair.b.log_limit(0).script(healthy);
    pair.a.log_limit(0).script(move |call| {
        if !load.hangs.contains(&call.at.as_secs_f64()) {
            return healthy(call);
        }
        hung.send(call.at.as_secs_f64()).unwrap();
        Reply::hang()
    });
    let provider =
        |name| Provider::openai(format!("http://{name}/v1")).name(name).probe(Probe::Off);
    let client = Client::builder()
        .endpoint(provider("a"))
        .endpoint(provider("b"))
        .build_with(pair.hosts())
        .unwrap();

    let (mut rng, start, mut at, mut requests) =
        (Rng::with_seed(1), Instant::now(), 0.0, JoinSet::new());
    while at < load.seconds {
        sleep_until(start + Duration::from_secs_f64(at)).await;
        let mut request = chat_request("http://any");
        if rng.f64() < load.stream_share {
            request = stream_request("http://any");
            request.headers_mut().insert("x-stream", 1.into());
        }
        let response = client.send(request);
        requests.spawn(async move {
            let response = match response.await {
                Ok(response) => response,
                Err(error) => {
                    let ends: Vec<_> =
                        error.ledger().unwrap().attempts().iter().map(Attempt::error).collect();
                    // One call's silence is no evidence, so the first to hang are not cut.
                    if ends == [Some(ErrorKind::Deadline)] {
                        assert!((0.0..300.0).contains(&(at - hang_begins)), "lost at {at}");
                        return Err(Loss::NotCut);
                    }
                    assert_eq!(ends, [Some(ErrorKind::AttemptTimeout), Some(ErrorKind::Deadline)]);
                    return Err(Loss::TooLongAfterCut);
                }
            };
            let is_primary = backstop::served_by(&response) == Some("a");
            assert_eq!(response.status(), 200);
            assert!(read_body(response).await.error.is_none());
            Ok((at, is_primary))
        });
        at -= (1.0 - rng.f64()).ln() / load.per_second;
    }
    let (served, hung): (_, Vec<_>) = (requests.join_all().await, hung_calls.try_iter().collect());
    let [not_cut, lost] = [Loss::NotCut, Loss::TooLongAfterCut]
        .map(|loss| served.iter().filter(|&&served| served == Err(loss)).count());
    assert_eq!(pair.a.count() + pair.b.count(), served.len() + hung.len() - not_cut);
    assert_eq!((pair.a.abandoned(), pair.b.abandoned()), (hung.len(), lost));
    assert!(lost <= hung.len() / 50, "{lost} of {} were lost", hung.len());
    Run { served: Served(served.into_iter().flatten().collect()), hung }
}

const HOUR: f64 = 3600.0;

#[tokio::test(start_paused = true)]
async fn at_two_a_minute_traffic_stays_on_a_healthy_primary_and_leaves_a_hung_one() {
    for stream_share in [0.0, 0.5, 1.0] {
        let load = Load {
            per_second: 2.0 / 60.0,
            seconds: 14.0 * HOUR,
            stream_share,
            hangs: 10.0 * HOUR..12.0 * HOUR,
        };
        let Run { served, hung } = run(load).await;
        assert!(served.primary_share(0.0, 10.0 * HOUR) > 0.98);
        // Of some 240 requests, only trials and those sent before the first was overdue.
        assert!(hung.len() < 70, "{} calls hung", hung.len());
        assert!(served.primary_share(12.5 * HOUR, 14.0 * HOUR) > 0.95);
    }
}

#[tokio::test(start_paused = true)]
async fn at_200_a_second_traffic_stays_on_a_healthy_primary_and_leaves_a_hung_one() {
    let Run { served, hung } =
        run(Load { per_second: 200.0, seconds: 420.0, stream_share: 0.5, hangs: 330.0..f64::MAX })
            .await;
    let late = hung.iter().filter(|&&at| at > 390.0).count();
    assert!(served.primary_share(0.0, 330.0) > 0.99, "{}", served.primary_share(0.0, 330.0));
    // A minute on, and long before any timeout, all but the canaries go elsewhere.
    assert!(late < 30 * 200 / 40, "{late} calls hung in the last 30 s");
}
