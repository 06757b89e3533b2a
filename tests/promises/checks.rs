//! The promises.

use std::time::Duration;

use backstop::{BoxClient, CircuitState, Ledger};

use crate::{
    callers::{CALLERS_KEY, Caller, Report, Safety},
    providers::{Entry, Fault, NAMES, Providers, answer, key_of},
    stack::{Plumbing, Shape, Watch},
};

/// Timers are rounded up to this.
const TICK: Duration = Duration::from_millis(1);

pub(crate) fn one_request(shape: &Shape, caller: &Caller, report: &Report, log: &[Entry]) {
    let calls: Vec<_> = log.iter().filter(|entry| entry.id == Some(caller.id)).collect();
    let check = |holds: bool, promise: &str| {
        assert!(holds, "{promise}\n{shape:?}\n{caller:?}\n{report:?}\n{calls:#?}");
    };

    match &report.result {
        Some(Ok((status, text))) if status.is_success() => {
            // An end marker may lack its blank line.
            let is_whole = calls.iter().any(|call| {
                text.trim_end()
                    == answer(NAMES[call.endpoint], caller.id, caller.is_stream).trim_end()
            });
            check(is_whole, "a failure is never handed over as a success");
        }
        Some(Ok(_)) => {}
        Some(Err(error)) => {
            check(!format!("{error} {error:?}").contains("secret"), "no secret is in an error");
            let says_unprocessed =
                error.ledger().is_some_and(|ledger| !Ledger::may_have_been_processed(ledger));
            check(
                !(says_unprocessed && calls.iter().any(|call| call.may_have_had_effect())),
                "the ledger tells of every effect",
            );
        }
        None => check(caller.leaves_after.is_some(), "every request ends"),
    }

    let effects: Vec<_> = calls.iter().filter(|call| call.may_have_had_effect()).collect();
    match caller.safety {
        Safety::Unsafe => check(effects.len() <= 1, "an effect is never repeated"),
        Safety::Keyed => check(
            effects.iter().all(|call| call.endpoint == effects[0].endpoint),
            "a key stays with its endpoint",
        ),
        Safety::Idempotent | Safety::Replayable => {}
    }
    check(calls.len() as u32 <= shape.attempts.unwrap_or(4), "the attempt cap holds");

    for call in calls.iter().filter(|_| shape.endpoints > 0) {
        let has_own_key = call.head.contains(&key_of(NAMES[call.endpoint]));
        check(
            has_own_key
                && call.head.matches("secret").count() == 1
                && !call.head.contains(CALLERS_KEY),
            "an endpoint sees only its own key",
        );
    }

    check(calls.iter().all(|call| call.at <= report.ended), "leaving stops all work");
    // A caller's own deadline needs the deadline layer to be enforced during waits.
    if let Some(limit) = shape.deadline.map(|limit| limit.min(caller.deadline.unwrap_or(limit))) {
        check(
            report.answered.unwrap_or(report.ended) <= report.started + limit + TICK,
            "nothing waits past its deadline",
        );
    }
}

pub(crate) fn waits_are_obeyed(shape: &Shape, log: &[Entry]) {
    for (position, told) in log.iter().enumerate() {
        let Some(Fault::Wait(_, wait)) = told.fault else { continue };
        // What is already inside a `Buffer` or leaves in the same instant cannot be held back.
        let binds_all = shape.pace && shape.plumbing != Plumbing::Buffer;
        let is_bound = |call: &&Entry| call.id == told.id || binds_all && told.at < call.at;
        let mut later = log[position + 1..].iter().filter(|call| call.endpoint == told.endpoint);
        let early = later.find(|call| is_bound(call) && call.at < told.at + wait);
        assert!(early.is_none(), "a wait is never cut short\n{shape:?}\n{told:?}\n{early:?}");
    }
}

pub(crate) fn only_faults_are_blamed(watch: &Watch, log: &[Entry]) {
    let faults = |endpoint| {
        log.iter().filter(|call| call.endpoint == endpoint && call.fault.is_some()).count() as u64
    };
    for (endpoint, breaker) in watch.breakers.iter().enumerate() {
        assert!(
            breaker.circuits()[0].stats().failures <= faults(endpoint),
            "a caller was held against a breaker"
        );
    }
    for (endpoint, health) in watch.health.iter().enumerate() {
        assert!(
            health.endpoints()[0].errors <= faults(endpoint),
            "a caller was held against health"
        );
    }
}

pub(crate) fn nothing_is_left_in_flight(providers: &Providers, watch: &Watch) {
    // A probe is the only call that no caller is waiting for.
    let probes = providers.log().iter().filter(|call| call.id.is_none()).count();
    assert!(providers.in_flight() <= probes, "a call outlived its caller");
    assert!(
        watch.health.iter().all(|health| health.endpoints()[0].in_flight == 0),
        "a permit was left behind"
    );
}

/// A trial slot, canary or place in line that was left behind would fail or divert these.
pub(crate) async fn traffic_returns(shape: &Shape, client: &BoxClient, watch: &Watch) {
    for id in 1000..1003 {
        let report = Caller::plain(id).run(client.clone()).await;
        let Some(Ok((_, text))) = &report.result else {
            panic!("traffic returns\n{shape:?}\n{report:?}")
        };
        let is_preferred = shape.balance.is_some() || *text == answer(NAMES[0], id, false);
        assert!(
            is_preferred && text.starts_with('<'),
            "traffic returns to the first\n{shape:?}\n{report:?}"
        );
        assert!(
            report.ended - report.started < Duration::from_secs(1),
            "and does not wait\n{shape:?}\n{report:?}"
        );
    }
    if let Some(first) = watch.breakers.first().filter(|_| shape.balance.is_none()) {
        assert_eq!(first.circuits()[0].stats().state, CircuitState::Closed, "{shape:?}");
    }
}
