//! Plays a scenario against a contender, and scores it.

use std::{iter::Sum, sync::Arc, time::Duration};

use backstop_test::read_body;
use fastrand::Rng;
use http::StatusCode;
use parking_lot::Mutex;
use tokio::{
    task::JoinSet,
    time::{Instant, sleep_until, timeout},
};
use tower::ServiceExt;

use crate::{
    chat::{Question, Reading},
    contender::{Client, Contender, DEADLINE},
    provider,
    scenario::{LENGTH, Scenario},
};

/// When a caller stops waiting for a client that overruns its deadline.
const PATIENCE: Duration = DEADLINE.saturating_add(Duration::from_secs(1));

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Score {
    pub(crate) requests: usize,
    /// Requests that ended in an error that the caller could see.
    pub(crate) failed: usize,
    /// Requests that ended in a clean 200 without the right answer.
    pub(crate) wrong: usize,
    pub(crate) calls: usize,
    /// Calls that met a fault.
    pub(crate) wasted: usize,
    /// Calls made inside a `Retry-After`.
    pub(crate) early: usize,
    /// From each request to its last byte or its failure, summed.
    pub(crate) waited: Duration,
}

impl Sum for Score {
    fn sum<I: Iterator<Item = Self>>(scores: I) -> Self {
        scores.fold(Self::default(), |a, b| Self {
            requests: a.requests + b.requests,
            failed: a.failed + b.failed,
            wrong: a.wrong + b.wrong,
            calls: a.calls + b.calls,
            wasted: a.wasted + b.wasted,
            early: a.early + b.early,
            waited: a.waited + b.waited,
        })
    }
}

#[derive(PartialEq)]
enum Grade {
    Right,
    Failed,
    Wrong,
}

pub(crate) async fn play(scenario: &Scenario, contender: Contender) -> anyhow::Result<Score> {
    let score = Arc::new(Mutex::new(Score::default()));
    let start = Instant::now();
    let client = contender.client(provider::start(scenario, &score), scenario.providers)?;
    let mut callers = JoinSet::new();
    for (at, question) in arrivals(scenario) {
        sleep_until(start + at).await;
        let client = client.clone();
        callers.spawn(async move {
            let asked = Instant::now();
            let grade = timeout(PATIENCE, ask(client, question)).await;
            (grade.unwrap_or(Grade::Failed), asked.elapsed())
        });
    }
    let outcomes = callers.join_all().await;
    let mut score = *score.lock();
    for (grade, waited) in outcomes {
        score.requests += 1;
        score.failed += usize::from(grade == Grade::Failed);
        score.wrong += usize::from(grade == Grade::Wrong);
        score.waited += waited;
    }
    Ok(score)
}

/// Callers come at random times, whether or not earlier ones have been answered.
fn arrivals(scenario: &Scenario) -> Vec<(Duration, Question)> {
    let mut luck = Rng::with_seed(scenario.seed);
    let mut arrivals = Vec::new();
    for (count, span) in [((scenario.rate * LENGTH) as usize, 0.0..LENGTH), scenario.burst.clone()]
    {
        for _ in 0..count {
            let at = Duration::from_secs_f64(span.start + luck.f64() * (span.end - span.start));
            let streamed = luck.f64() < scenario.streamed;
            let mistaken = luck.f64() < scenario.mistaken;
            arrivals.push((at, Question { id: arrivals.len(), streamed, mistaken }));
        }
    }
    arrivals.sort_by_key(|(at, _)| *at);
    arrivals
}

async fn ask(client: Client, question: Question) -> Grade {
    let Ok(response) = client.oneshot(question.request()).await else { return Grade::Failed };
    let status = response.status();
    let body = read_body(response).await;
    if question.mistaken && status == StatusCode::BAD_REQUEST {
        return Grade::Right;
    }
    if !status.is_success() || body.error.is_some() {
        return Grade::Failed;
    }
    match Reading::of(&body.bytes) {
        Reading::Text(text) if text == question.answer() => Grade::Right,
        Reading::ErrorEvent => Grade::Failed,
        Reading::Text(_) | Reading::Malformed => Grade::Wrong,
    }
}
