//! Looks at every endpoint once a second, off the path of any request.

use std::{
    collections::{HashMap, VecDeque},
    fmt, mem,
    sync::{Arc, Weak},
    time::Duration,
};

use backstop_core::{ConfigError, Reason, state::StateRef, sync::Mutex};
use tokio::{
    runtime::Handle,
    sync::broadcast,
    time::{Instant, sleep},
};

use crate::{
    Alert, AlertConfig, AlertState, HealthHandle, Report, Status,
    incident::{Incidents, Reading},
    stats::Record,
    tracker::Counts,
};

const PERIOD: Duration = Duration::from_secs(1);

/// The alerts that are kept, and that a subscriber may fall behind by.
const BACKLOG: usize = 256;

/// A history is this many samples long, and is kept for this many endpoints.
const SAMPLES: usize = 120;
const HISTORIES: usize = 1024;

/// One second of an endpoint's history.
#[derive(Clone, Copy, Debug, PartialEq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
#[non_exhaustive]
pub struct Sample {
    /// The endpoint's status at the end of it.
    pub status: Status,
    /// Calls that succeeded.
    pub successes: u64,
    /// Calls that failed through the endpoint's fault.
    pub errors: u64,
    /// Calls that were told to slow down.
    pub throttled: u64,
    /// The moving average of the time to first output, if any call succeeded.
    #[cfg_attr(
        feature = "serde",
        serde(rename = "latency_ms", serialize_with = "crate::millis::span")
    )]
    pub latency: Option<Duration>,
}

/// Raises one [`Alert`] when an endpoint's trouble begins and one when it is over, and keeps two
/// minutes of history. It stops when its last clone is dropped.
///
/// ```
/// use backstop_health::{AlertConfig, HealthLayer, Monitor};
///
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), backstop_core::ConfigError> {
/// let layer = HealthLayer::default();
/// let monitor = Monitor::start(layer.handle(), AlertConfig::default().consecutive_failures(5))?;
/// let mut alerts = monitor.subscribe();
/// tokio::spawn(async move {
///     while let Ok(alert) = alerts.recv().await {
///         eprintln!("{alert}");
///     }
/// });
/// # Ok(()) }
/// ```
#[derive(Clone)]
#[must_use = "it stops when dropped"]
pub struct Monitor(Arc<Mutex<State>>);

struct State {
    health: HealthHandle,
    config: AlertConfig,
    watched: HashMap<Arc<str>, Watched>,
    recent: VecDeque<Alert>,
    subscribers: broadcast::Sender<Alert>,
}

struct Watched {
    record: StateRef<Record>,
    counts: Counts,
    incidents: Incidents,
    history: VecDeque<Sample>,
}

impl Monitor {
    /// Starts watching. It fails on a mistake in `config`, and outside a tokio runtime.
    pub fn start(health: HealthHandle, config: AlertConfig) -> Result<Self, ConfigError> {
        config.check()?;
        let runtime = Handle::try_current()
            .map_err(|_| ConfigError::new("Monitor", "must be started inside a tokio runtime"))?;
        let state = Arc::new(Mutex::new(State {
            health,
            config,
            watched: HashMap::new(),
            recent: VecDeque::new(),
            subscribers: broadcast::Sender::new(BACKLOG),
        }));
        runtime.spawn(keep_looking(Arc::downgrade(&state)));
        Ok(Self(state))
    }

    /// Turns to a stack that replaces the first. Incidents and history carry on by name.
    pub fn watch(&self, health: HealthHandle, config: AlertConfig) -> Result<(), ConfigError> {
        config.check()?;
        let mut state = self.0.lock();
        (state.health, state.config) = (health, config);
        Ok(())
    }

    /// The handle that it watches.
    pub fn health(&self) -> HealthHandle {
        self.0.lock().health.clone()
    }

    /// The health of the endpoints now.
    pub fn report(&self) -> Report {
        self.health().report()
    }

    /// Follows alerts from now on. A slow subscriber delays nothing, and loses all but the latest 256.
    pub fn subscribe(&self) -> broadcast::Receiver<Alert> {
        self.0.lock().subscribers.subscribe()
    }

    /// The alerts of the incidents that are under way, oldest first.
    pub fn firing(&self) -> Vec<Alert> {
        let state = self.0.lock();
        let firing = state.watched.values().filter_map(|watched| watched.incidents.firing());
        let mut firing: Vec<_> = firing.cloned().collect();
        firing.sort_by_key(|alert| alert.at);
        firing
    }

    /// The latest 256 alerts, oldest first.
    pub fn alerts(&self) -> Vec<Alert> {
        self.0.lock().recent.iter().cloned().collect()
    }

    /// An endpoint's last 120 seconds, oldest first. It is kept for the first 1,024 endpoints.
    pub fn history(&self, endpoint: &str) -> Vec<Sample> {
        let state = self.0.lock();
        state.watched.get(endpoint).into_iter().flat_map(|each| &each.history).copied().collect()
    }
}

async fn keep_looking(state: Weak<Mutex<State>>) {
    loop {
        sleep(PERIOD).await;
        let Some(state) = state.upgrade() else { return };
        let alerts = state.lock().look(Instant::now());
        for alert in alerts {
            match alert.state {
                AlertState::Firing => tracing::warn!("alert: {alert}"),
                AlertState::Resolved => tracing::info!("resolved: {alert}"),
            }
        }
    }
}

impl State {
    fn look(&mut self, now: Instant) -> Vec<Alert> {
        let mut earlier = mem::take(&mut self.watched);
        let mut alerts = Vec::new();
        for record in self.health.records() {
            let name = record.gate.name().clone();
            if self.watched.contains_key(&name) {
                continue;
            }
            let mut watched = earlier.remove(&name).unwrap_or_else(|| Watched::new(record.clone()));
            if !std::ptr::eq::<Record>(&*watched.record, &*record) {
                (watched.record, watched.counts) = (record, Counts::default());
            }
            let samples = if self.watched.len() < HISTORIES { SAMPLES } else { 0 };
            alerts.extend(watched.look(&self.config, samples, now));
            self.watched.insert(name, watched);
        }
        for mut gone in earlier.into_values() {
            #[cfg(feature = "metrics")]
            gone.record.meters.publish(None);
            alerts.extend(gone.incidents.resolve("it is no longer in use".to_owned()));
        }
        for alert in &alerts {
            push(&mut self.recent, alert.clone(), BACKLOG);
            let _nobody_listens = self.subscribers.send(alert.clone());
        }
        alerts
    }
}

impl Watched {
    fn new(record: StateRef<Record>) -> Self {
        let (counts, incidents, history) = Default::default();
        Self { record, counts, incidents, history }
    }

    fn look(&mut self, config: &AlertConfig, samples: usize, now: Instant) -> Option<Alert> {
        let (health, counts, summary) = self.record.read();
        let fresh = counts.since(mem::replace(&mut self.counts, counts));
        let Counts { successes, errors, throttled, .. } = fresh;
        let latency = health.latency.filter(|_| successes > 0);
        let sample = Sample { status: health.status, successes, errors, throttled, latency };
        push(&mut self.history, sample, samples);
        #[cfg(feature = "metrics")]
        self.record.meters.publish(Some(&health));
        let is_parked = self.record.gate.shut_until(Reason::Parked).is_some();
        self.incidents.judge(&Reading { health: &health, is_parked, fresh, summary }, config, now)
    }
}

fn push<T>(latest: &mut VecDeque<T>, item: T, limit: usize) {
    latest.push_back(item);
    latest.drain(..latest.len().saturating_sub(limit));
}

impl fmt::Debug for Monitor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Monitor").field("config", &self.0.lock().config).finish_non_exhaustive()
    }
}
