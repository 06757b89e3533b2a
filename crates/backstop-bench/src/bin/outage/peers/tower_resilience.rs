use std::time::Duration;

use backstop_test::Hosts;
use tower::{Layer, ServiceExt};
use tower_resilience::{
    circuitbreaker::{CircuitBreakerLayer, SlidingWindowType},
    fallback::{FallbackError, FallbackLayer},
    retry::{ExponentialRandomBackoff, RetryLayer},
    timelimiter::{TimeLimiterError, TimeLimiterLayer},
};

use super::{
    BACKOFF, Check, FAILURE_RATE, FEWEST_CALLS, Failure, MAX_BACKOFF, OPEN_FOR, RETRIES, Stack,
    WINDOW, capped, client, counted,
};
use crate::contender::{ATTEMPT_TIMEOUT, DEADLINE};

/// Its backoff is told only the attempt's number, so it cannot follow `Retry-After`.
pub(crate) fn tower_resilience(
    hosts: &Hosts,
    names: &[&'static str],
    check: Check,
) -> anyhow::Result<Stack> {
    let provider = |host| {
        let breaker = CircuitBreakerLayer::builder()
            .failure_rate_threshold(FAILURE_RATE.into())
            .sliding_window_type(SlidingWindowType::TimeBased)
            .sliding_window_duration(WINDOW)
            .minimum_number_of_calls(FEWEST_CALLS as usize)
            .slow_call_duration_threshold(Duration::from_secs(1))
            .slow_call_rate_threshold(FAILURE_RATE.into())
            .wait_duration_in_open(OPEN_FOR)
            .build()?;
        let guarded = breaker.layer(limited(ATTEMPT_TIMEOUT, client(hosts, host, check)));
        anyhow::Ok(capped(guarded.map_err(|error| error.into_inner().unwrap_or(Failure::Failed))))
    };
    let mut failover = provider(names[0])?;
    for backup in &names[1..] {
        let both = FallbackLayer::tower_service(provider(backup)?).layer(failover);
        failover = Stack::new(both.map_err(
            |(FallbackError::Inner(failure) | FallbackError::FallbackFailed(failure))| failure,
        ));
    }
    let retry = RetryLayer::builder()
        .max_attempts(RETRIES as usize + 1)
        .backoff(ExponentialRandomBackoff::new(BACKOFF, 0.25)?.max_interval(MAX_BACKOFF))
        .retry_on(|failure| *failure != Failure::Spent)
        .build();
    Ok(counted(limited(DEADLINE, Stack::new(retry.layer(failover)))))
}

fn limited(limit: Duration, inner: Stack) -> Stack {
    let limited = TimeLimiterLayer::builder().timeout_duration(limit).build().layer(inner);
    Stack::new(limited.map_err(|error| match error {
        TimeLimiterError::Timeout => Failure::Failed,
        TimeLimiterError::Inner(failure) => failure,
    }))
}
