//! The peers' stacks, and the code that a careful user would write around either.
//!
//! Both are deadline > retry > failover > per provider [ breaker > timeout > client ].

mod seatbelt;
mod tower_resilience;

use std::{
    sync::{
        Arc,
        atomic::{AtomicU32, Ordering},
    },
    time::Duration,
};

use backstop_test::Hosts;
use http::{Response, StatusCode, header::RETRY_AFTER};
use http_body_util::{BodyExt, Full};
use tower::{Service, ServiceExt, service_fn, util::BoxCloneSyncService};

pub(crate) use self::{seatbelt::seatbelt, tower_resilience::tower_resilience};
use crate::{
    chat::{Call, Reading},
    contender::{ATTEMPTS, Answer},
};

// Tuned on these very scenarios. The peers' defaults, which wait for 100 calls before a breaker
// may open, are meant for longer outages.
const FAILURE_RATE: f32 = 0.5;
const FEWEST_CALLS: u32 = 5;
const WINDOW: Duration = Duration::from_secs(1);
const OPEN_FOR: Duration = Duration::from_secs(1);
const BACKOFF: Duration = Duration::from_millis(800);
const MAX_BACKOFF: Duration = Duration::from_secs(2);
/// Enough retries that the deadline or the cap on calls always comes first.
const RETRIES: u32 = 30;

type Stack = BoxCloneSyncService<Call, Answer, Failure>;

/// How a peer's responses are judged.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Check {
    Status,
    /// Also reads every 200 to its end, so that a stream no longer streams, and requires a
    /// finished answer with some text.
    Body,
}

#[derive(Clone, Copy, Debug, PartialEq, thiserror::Error)]
pub(crate) enum Failure {
    #[error("the call failed")]
    Failed,
    #[error("the provider asks for a wait of {0:?}")]
    Throttled(Duration),
    #[error("the request has used all its calls")]
    Spent,
}

/// The calls that a request has made. The peers count a breaker's refusal as an attempt and
/// Backstop does not, so their cap is kept here.
#[derive(Clone, Default)]
struct Calls(Arc<AtomicU32>);

impl Calls {
    fn of(call: &Call) -> Self {
        call.extensions().get().cloned().expect("`counted` is outermost")
    }

    fn are_spent(&self) -> bool {
        self.0.load(Ordering::Relaxed) >= ATTEMPTS
    }
}

/// Goes around a whole stack, and gives each request its count.
fn counted(stack: Stack) -> Stack {
    Stack::new(stack.map_request(|mut call: Call| {
        call.extensions_mut().insert(Calls::default());
        call
    }))
}

/// Goes around a provider's breaker, and ends a request that has used all its calls.
fn capped<S>(provider: S) -> Stack
where
    S: Service<Call, Response = Answer, Error = Failure, Future: Send>,
    S: Clone + Send + Sync + 'static,
{
    Stack::new(service_fn(move |call| {
        let (calls, provider) = (Calls::of(&call), provider.clone());
        async move {
            if calls.are_spent() {
                return Err(Failure::Spent);
            }
            let outcome = provider.oneshot(call).await;
            outcome.map_err(|failure| if calls.are_spent() { Failure::Spent } else { failure })
        }
    }))
}

/// Calls one provider. Everything but an answer or the caller's own 400 is a failure.
fn client(hosts: &Hosts, host: &'static str, check: Check) -> Stack {
    let hosts = hosts.clone();
    Stack::new(service_fn(move |call| {
        Calls::of(&call).0.fetch_add(1, Ordering::Relaxed);
        let sent = hosts.clone().oneshot(address(call, host));
        async move {
            let response = sent.await.map_err(|_| Failure::Failed)?;
            let response = response.map(|body| body.map_err(Into::into).boxed_unsync());
            match response.status() {
                StatusCode::OK if check == Check::Body => check_body(response).await,
                StatusCode::OK | StatusCode::BAD_REQUEST => Ok(response),
                _ => Err(retry_after(&response).map_or(Failure::Failed, Failure::Throttled)),
            }
        }
    }))
}

async fn check_body(answer: Answer) -> Result<Answer, Failure> {
    let (head, body) = answer.into_parts();
    let body = body.collect().await.map_err(|_| Failure::Failed)?.to_bytes();
    match Reading::of(&body) {
        Reading::Text(text) if !text.trim().is_empty() => {
            Ok(Response::from_parts(head, Full::new(body).map_err(Into::into).boxed_unsync()))
        }
        _ => Err(Failure::Failed),
    }
}

fn retry_after(answer: &Answer) -> Option<Duration> {
    answer.headers().get(RETRY_AFTER)?.to_str().ok()?.parse().ok().map(Duration::from_secs)
}

pub(crate) fn address(mut call: Call, host: &str) -> Call {
    *call.uri_mut() = format!("https://{host}{}", call.uri()).parse().expect("the URI is valid");
    call
}
