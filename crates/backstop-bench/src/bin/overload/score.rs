//! Plays a scenario against a contender, and scores it.

use std::time::Duration;

use backstop::{BoxClient, Deadline};
use backstop_test::{Work, read_body};
use http::{Method, Request, Uri};
use tokio::{
    runtime::Builder,
    task::JoinSet,
    time::{Instant, sleep_until, timeout_at},
};

use crate::{contender::Contender, scenario::Scenario};

#[derive(Clone)]
pub(crate) struct Score {
    pub(crate) requests: usize,
    /// From each served request to its last byte, shortest first.
    waits: Vec<Duration>,
}

impl Score {
    /// Requests that had no whole 200 by their deadline.
    pub(crate) fn lost(&self) -> usize {
        self.requests - self.waits.len()
    }

    /// A percentile of the waits of those who were served, if any were.
    pub(crate) fn wait(&self, percentile: usize) -> Option<Duration> {
        Some(self.waits[self.waits.len().checked_sub(1)? * percentile / 100])
    }
}

pub(crate) fn total_lost(scores: &[Score]) -> usize {
    scores.iter().map(Score::lost).sum()
}

pub(crate) fn play(scenario: &Scenario, contender: &Contender) -> anyhow::Result<Score> {
    // Backstop draws its jitter from this thread's generator.
    fastrand::seed(scenario.seed);
    Builder::new_current_thread().enable_time().start_paused(true).build()?.block_on(async {
        let client = contender.client(scenario.server.start(), scenario.deadline)?;
        let (start, mut callers) = (Instant::now(), JoinSet::new());
        for (at, work) in scenario.arrivals() {
            sleep_until(start + at).await;
            callers.spawn(ask(client.clone(), work, Deadline::after(scenario.deadline)));
        }
        let requests = callers.len();
        let mut waits: Vec<_> = callers.join_all().await.into_iter().flatten().collect();
        waits.sort_unstable();
        Ok(Score { requests, waits })
    })
}

/// How long the answer took, unless it was lost.
async fn ask(client: BoxClient, work: Work, deadline: Deadline) -> Option<Duration> {
    let mut request = Request::default();
    *request.method_mut() = Method::POST;
    *request.uri_mut() = Uri::from_static("https://server.example/");
    request.extensions_mut().insert(work);
    request.extensions_mut().insert(deadline);
    let asked = Instant::now();
    let answer = async {
        let response = client.send(request).await.ok()?;
        let is_served = response.status().is_success() && read_body(response).await.error.is_none();
        is_served.then(|| asked.elapsed())
    };
    timeout_at(deadline.0, answer).await.ok()?
}
