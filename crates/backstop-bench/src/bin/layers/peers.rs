//! The peers, each in the fastest form that does the row's job.

use std::{convert::Infallible, future::Ready, time::Duration};

use bytesbuf::mem::GlobalPool;
use failsafe::{backoff, failure_policy, futures::CircuitBreaker as _};
use http::Uri;
use http_extensions::{HttpBodyBuilder, HttpError, HttpRequest};
use recloser::{AsyncRecloser, Recloser};
use seatbelt::{
    RecoveryInfo, ResilienceContext,
    breaker::{Breaker, BreakerId},
    retry::Retry,
    timeout::Timeout,
};
use seatbelt_http::breaker::{HttpBreaker, HttpBreakerLayerExt};
use tick::Clock;
use tower::{Layer, Service, ServiceBuilder, ServiceExt, service_fn};
use tower_resilience::{
    circuitbreaker::CircuitBreakerLayer, fallback::FallbackLayer, retry::RetryLayer,
    timelimiter::TimeLimiterLayer,
};

use crate::workload::{
    ANSWER, Answer, Batch, Call, PROMPT, PendingOnce, Upstream, batch, batch_of, request,
};

// Backstop's defaults.
const DEADLINE: Duration = Duration::from_secs(30);
const ATTEMPT: Duration = Duration::from_secs(10);
const RETRIES: u32 = 3;

fn is_failure(answer: &Answer) -> bool {
    answer.status().is_server_error()
}

/// seatbelt's clock, reading the cheaper coarse time.
fn clock() -> Clock {
    Clock::new_tokio().with_fast_instant(true)
}

/// seatbelt's fallback never sees the request, so its retry does the failing over. That also
/// spares it a second copy of the request.
pub(crate) fn seatbelt_stack() -> Batch {
    type Outcome = Result<Answer, &'static str>;
    let context = ResilienceContext::<Call, Outcome>::new(clock());
    let recovery = |outcome: &Outcome| match outcome {
        Ok(answer) if !is_failure(answer) => RecoveryInfo::never(),
        _ => RecoveryInfo::retry(),
    };
    let timeout =
        |name, limit| Timeout::layer(name, &context).timeout(limit).timeout_error(|_| "timed out");
    let retry = Retry::layer("retry", &context)
        .max_retry_attempts(RETRIES)
        .recovery_with(move |outcome, _| recovery(outcome))
        .clone_input_with(|call, args| {
            let mut call = call.clone();
            if args.attempt().index() % 2 == 1 {
                *call.uri_mut() = Uri::from_static("https://b.example/v1/chat/completions");
            }
            Some(call)
        });
    let breaker = Breaker::layer("breaker", &context)
        .recovery_with(move |outcome, _| recovery(outcome))
        .rejected_input_error(|_, _| "open")
        .breaker_id(|call| {
            BreakerId::from(u64::from(call.uri().authority().is_some_and(|a| a == "b.example")))
        });
    batch(
        ServiceBuilder::new()
            .layer(timeout("deadline", DEADLINE))
            .layer(retry)
            .layer(breaker)
            .layer(timeout("attempt", ATTEMPT))
            .service(Upstream.map_err(|never| match never {})),
    )
}

/// The backup is a closure, which unlike a second service is not cloned for each call. Every
/// layer has an empty name, since each call clones it.
pub(crate) fn tower_resilience_stack() -> anyhow::Result<Batch> {
    let timeout = |limit| TimeLimiterLayer::builder().name("").timeout_duration(limit).build();
    let endpoint = || {
        let breaker = CircuitBreakerLayer::builder()
            .name("")
            .consecutive_failures(10)
            .failure_classifier(|outcome: &Result<Answer, _>| {
                outcome.as_ref().map_or(true, is_failure)
            })
            .build()?;
        anyhow::Ok(breaker.layer(timeout(ATTEMPT).layer(Upstream)))
    };
    let backup = endpoint()?;
    let fallback = FallbackLayer::builder()
        .name("")
        .service(move |call| backup.clone().oneshot(call))
        .handle_response(is_failure)
        .build();
    let retry = RetryLayer::builder()
        .name("")
        .max_attempts(RETRIES as usize + 1)
        .retry_on_response(is_failure)
        .build();
    let stack = ServiceBuilder::new().layer(timeout(DEADLINE)).layer(retry).layer(fallback);
    Ok(batch(stack.service(endpoint()?)))
}

/// Counts failures in a row, as Backstop does. The default policy also reads the clock.
pub(crate) fn failsafe() -> Batch {
    let policy = failure_policy::consecutive_failures(10, backoff::constant(ATTEMPT));
    let breaker = failsafe::Config::new().failure_policy(policy).build();
    batch(service_fn(move |call| breaker.call(Upstream.call(call))))
}

pub(crate) fn recloser() -> Batch {
    let breaker = AsyncRecloser::from(Recloser::default());
    batch(service_fn(move |call| breaker.call(Upstream.call(call))))
}

/// seatbelt_http's breaker for each host, and the bare service with the body type that it needs.
pub(crate) fn seatbelt_http() -> (Batch, Batch) {
    let clock = clock();
    let bodies = HttpBodyBuilder::new(GlobalPool::new(), &clock);
    let upstream = service_fn({
        let bodies = bodies.clone();
        move |call: HttpRequest| PendingOnce::<_, HttpError>::new(call, bodies.slice(ANSWER))
    });
    let source = move || {
        let (template, bodies) = (request(()), bodies.clone());
        move || template.clone().map(|()| bodies.slice(PROMPT))
    };
    let breaker =
        HttpBreaker::layer("breaker", &ResilienceContext::new(clock)).http_configure_defaults();
    (batch_of(breaker.layer(upstream.clone()), source.clone()), batch_of(upstream, source))
}

/// The least that a tower retry policy can be: no backoff, no budget.
#[derive(Clone)]
struct Retries(u32);

impl tower::retry::Policy<Call, Answer, Infallible> for Retries {
    type Future = Ready<()>;

    fn retry(
        &mut self,
        _: &mut Call,
        outcome: &mut Result<Answer, Infallible>,
    ) -> Option<Ready<()>> {
        self.0 = self.0.checked_sub(1)?;
        outcome.as_ref().is_ok_and(is_failure).then(|| std::future::ready(()))
    }

    fn clone_request(&mut self, call: &Call) -> Option<Call> {
        Some(call.clone())
    }
}

pub(crate) fn tower_retry() -> Batch {
    batch(tower::retry::Retry::new(Retries(RETRIES), Upstream))
}

pub(crate) fn tower_timeout() -> Batch {
    batch(tower::timeout::Timeout::new(Upstream, ATTEMPT))
}
