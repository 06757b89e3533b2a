//! Decides when one endpoint's incident begins and ends. It is given the time.

use std::{collections::VecDeque, time::SystemTime};

use backstop_core::{
    Availability, CircuitState, Doubt, Reason,
    evidence::{Summary, Symptom},
};
use tokio::time::Instant;

use crate::{Alert, AlertConfig, AlertState, Cause, EndpointHealth, tracker::Counts};

/// The success rate is taken over at least this many results and this many busy periods, so that it
/// is steady at any load, and is not judged at all on fewer than `ENOUGH` results.
const RESULTS: i64 = 300;
const PERIODS: usize = 10;
const MAX_PERIODS: usize = 1024;
const ENOUGH: i64 = 20;

/// The faults must exceed what the threshold allows by this many standard deviations, and be this many.
const MARGIN: f64 = 1.5;
const FEWEST_FAULTS: u64 = 5;

/// An incident ends on the evidence of this many successes or, where traffic has gone elsewhere,
/// after this many times the calm.
const EVIDENCE: u64 = 5;
const QUIET_CALMS: u32 = 10;

/// An endpoint as the monitor has just found it.
pub(crate) struct Reading<'a> {
    pub(crate) health: &'a EndpointHealth,
    pub(crate) is_parked: bool,
    /// What has happened since the last reading.
    pub(crate) fresh: Counts,
    pub(crate) summary: Summary,
}

#[derive(Debug, Default)]
pub(crate) struct Incidents {
    /// The calls and faults of each recent period that had any.
    window: VecDeque<(i64, u64)>,
    open: Option<Incident>,
}

#[derive(Debug)]
struct Incident {
    alert: Alert,
    began: Instant,
    last_trouble: Instant,
    successes_since: u64,
}

impl Incidents {
    /// The alert of the incident that is under way.
    pub(crate) fn firing(&self) -> Option<&Alert> {
        self.open.as_ref().map(|incident| &incident.alert)
    }

    pub(crate) fn judge(
        &mut self,
        reading: &Reading<'_>,
        config: &AlertConfig,
        now: Instant,
    ) -> Option<Alert> {
        self.extend_window(reading.fresh);
        if let Some((cause, message)) = self.trouble(reading, config) {
            return self.note_trouble(&reading.health.name, cause, message, now);
        }
        let incident = self.open.as_mut()?;
        incident.successes_since += reading.fresh.successes + EVIDENCE * reading.fresh.recoveries;
        let needed = match incident.successes_since {
            EVIDENCE.. => config.calm,
            _ => config.calm.saturating_mul(QUIET_CALMS),
        };
        let is_working = reading.health.consecutive_failures == 0
            && reading.health.circuit == CircuitState::Closed;
        if !is_working || now - incident.last_trouble < needed {
            return None;
        }
        let lasted = (incident.last_trouble - incident.began).as_secs().max(1);
        let has_served =
            reading.health.last_success.is_some_and(|ago| ago < now - incident.last_trouble);
        let news = if has_served {
            "it has recovered"
        } else {
            "it is no longer needed, and has stopped failing"
        };
        self.resolve(format!("{news}, after {lasted} s of trouble"))
    }

    pub(crate) fn resolve(&mut self, message: String) -> Option<Alert> {
        // The failures of this incident must not begin the next.
        self.window.clear();
        let alert = self.open.take()?.alert;
        Some(Alert { state: AlertState::Resolved, message, at: SystemTime::now(), ..alert })
    }

    fn note_trouble(
        &mut self,
        endpoint: &str,
        cause: Cause,
        message: String,
        now: Instant,
    ) -> Option<Alert> {
        // A parked key needs a person, so it is news even in the middle of an incident.
        let is_news =
            self.firing().is_none_or(|known| cause == Cause::Parked && known.cause != cause);
        let (alert, began) = match self.open.take() {
            Some(incident) if !is_news => (incident.alert, incident.began),
            earlier => {
                let (endpoint, at) = (endpoint.to_owned(), SystemTime::now());
                let alert = Alert { endpoint, state: AlertState::Firing, cause, message, at };
                (alert, earlier.map_or(now, |incident| incident.began))
            }
        };
        self.open = Some(Incident { alert, began, last_trouble: now, successes_since: 0 });
        self.firing().filter(|_| is_news).cloned()
    }

    /// During an incident the thresholds are stricter, so that one that is barely met does not flap.
    fn trouble(&self, reading: &Reading<'_>, config: &AlertConfig) -> Option<(Cause, String)> {
        let Reading { health, fresh, summary, .. } = reading;
        if reading.is_parked {
            return Some((Cause::Parked, Reason::Parked.to_string()));
        }
        let run = if fresh.faults > 0 { summary.peak_run } else { 0 };
        if config.consecutive_failures > 0 && run >= config.consecutive_failures {
            return Some((
                Cause::ConsecutiveFailures,
                health.with_last_error(format!("{run} requests failed in a row")),
            ));
        }

        let cause = self.firing().map(|alert| alert.cause);
        let (calls, faults) = self.totals();
        let rate = (1.0 - faults as f64 / calls as f64).max(0.0);
        let lowest = config.success_rate;
        let is_low = match cause {
            Some(Cause::SuccessRate) => rate < lowest.midpoint(1.0),
            _ => {
                faults >= FEWEST_FAULTS
                    && rate < lowest - MARGIN * (lowest * (1.0 - lowest) / calls as f64).sqrt()
            }
        };
        if fresh.faults > 0 && calls >= ENOUGH && is_low {
            let message = format!("only {:.1}% of its requests succeed", rate * 100.0);
            return Some((Cause::SuccessRate, message));
        }
        let margin = if cause == Some(Cause::Latency) { 0.8 } else { 1.0 };
        if let Some((latency, limit)) = health.latency.zip(config.latency)
            && fresh.successes > 0
            && latency.as_secs_f64() > limit.as_secs_f64() * margin
        {
            let message = format!("first output takes {latency:.1?}, against a limit of {limit:?}");
            return Some((Cause::Latency, message));
        }
        match (summary.symptom, health.availability) {
            (Some(Symptom::Silence), _) => {
                Some((Cause::Overdue, "its calls are far slower than usual".to_owned()))
            }
            (_, Availability::Degraded { doubt: doubt @ Doubt::Probes, .. }) => {
                Some((Cause::Probes, doubt.to_string()))
            }
            // One model that always fails may be too small a part of the traffic to show in the rate.
            (Some(Symptom::Errors), Availability::Ready) if fresh.faults > 0 && lowest > 0.0 => {
                Some((
                    Cause::SuccessRate,
                    health.with_last_error(
                        "the calls for one of its models or partitions keep failing".to_owned(),
                    ),
                ))
            }
            _ => None,
        }
    }

    fn extend_window(&mut self, fresh: Counts) {
        if (fresh.judged, fresh.faults) == (0, 0) {
            return;
        }
        self.window.push_back((fresh.judged, fresh.faults));
        let mut results = self.totals().0;
        while self.window.len() > PERIODS
            && let Some(&(calls, _)) = self.window.front()
            && (results - calls >= RESULTS || self.window.len() > MAX_PERIODS)
        {
            results -= calls;
            self.window.pop_front();
        }
    }

    fn totals(&self) -> (i64, u64) {
        self.window.iter().fold((0, 0), |sum, period| (sum.0 + period.0, sum.1 + period.1))
    }
}
