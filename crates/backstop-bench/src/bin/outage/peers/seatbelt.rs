use std::time::Duration;

use backstop_test::Hosts;
use seatbelt::{
    Attempt, RecoveryInfo, ResilienceContext,
    breaker::{Breaker, HalfOpenMode},
    hedging::Hedging,
    retry::Retry,
    timeout::Timeout,
};
use tick::{Clock, ClockControl};
use tokio::time::interval;
use tower::{Layer, ServiceExt, service_fn};

use super::{
    BACKOFF, Check, FAILURE_RATE, FEWEST_CALLS, Failure, MAX_BACKOFF, OPEN_FOR, RETRIES, Stack,
    WINDOW, capped, client, counted,
};
use crate::{
    chat::Call,
    contender::{ATTEMPT_TIMEOUT, Answer, DEADLINE},
};

type Outcome = Result<Answer, Failure>;

/// How often seatbelt's clock is brought up to tokio's.
const TICK: Duration = Duration::from_millis(5);
/// Just above the time that a usual answer takes.
const HEDGE_AFTER: Duration = Duration::from_millis(200);

/// seatbelt's fallback never sees the request, so its hedging layer does the failing over: it
/// moves on when a provider fails and, if `hedge` is set, when one is slow.
pub(crate) fn seatbelt(hosts: &Hosts, names: &[&'static str], check: Check, hedge: bool) -> Stack {
    let context = ResilienceContext::<Call, Outcome>::new(tokio_clock());
    let timeout = |name, limit| {
        Timeout::layer(name, &context).timeout(limit).timeout_error(|_| Failure::Failed)
    };
    let provider = |host: &&'static str| {
        let breaker = Breaker::layer(*host, &context)
            .recovery_with(|outcome, _| recovery(outcome))
            .rejected_input_error(|_, _| Failure::Failed)
            .failure_threshold(FAILURE_RATE)
            .min_throughput(FEWEST_CALLS)
            .sampling_duration(WINDOW)
            .break_duration(OPEN_FOR)
            .half_open_mode(HalfOpenMode::quick());
        capped(breaker.layer(timeout("attempt", ATTEMPT_TIMEOUT).layer(client(hosts, host, check))))
    };
    let providers: Vec<_> = names.iter().map(provider).collect();
    let route = service_fn(move |call: Call| {
        let index = call.extensions().get::<Attempt>().map_or(0, |attempt| attempt.index());
        providers[index as usize].clone().oneshot(call)
    });
    let failover = Hedging::layer("failover", &context)
        .max_hedged_attempts(names.len() as u8 - 1)
        .hedging_delay(if hedge { HEDGE_AFTER } else { DEADLINE })
        .clone_input()
        .on_execute(|call, args| _ = call.extensions_mut().insert(args.attempt()))
        .recovery_with(|outcome, _| match outcome {
            Ok(_) => RecoveryInfo::never(),
            Err(_) => RecoveryInfo::retry(),
        });
    let retry = Retry::layer("retry", &context)
        .max_retry_attempts(RETRIES)
        .base_delay(BACKOFF)
        .max_delay(MAX_BACKOFF)
        .clone_input()
        .recovery_with(|outcome, _| recovery(outcome));
    counted(Stack::new((timeout("deadline", DEADLINE), retry, failover).layer(route)))
}

fn recovery(outcome: &Outcome) -> RecoveryInfo {
    match outcome {
        Ok(_) | Err(Failure::Spent) => RecoveryInfo::never(),
        Err(Failure::Failed) => RecoveryInfo::retry(),
        Err(Failure::Throttled(wait)) => RecoveryInfo::retry().delay(*wait),
    }
}

/// A clock that follows tokio's, paused or not, for as long as the runtime lasts.
fn tokio_clock() -> Clock {
    let control = ClockControl::new();
    let clock = control.to_clock();
    tokio::spawn(async move {
        let mut ticks = interval(TICK);
        ticks.tick().await;
        loop {
            ticks.tick().await;
            control.advance(TICK);
        }
    });
    clock
}
