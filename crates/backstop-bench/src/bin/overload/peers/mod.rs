//! The peers' limiters, and the settings that each is searched over.

mod adapter;
mod tower_acc;
mod tower_resilience;

use std::{fmt, time::Duration};

use backstop::BoxClient;
use backstop_test::Workers;

use self::adapter::Adapter;

/// More calls than any scenario needs at once.
const MAX_LIMIT: usize = 1000;

const INITIAL_LIMIT: Setting = Setting::new("initial limit", &[100.0, 20.0, 1000.0]);
const MIN_LIMIT: Setting = Setting::new("least limit", &[20.0, 4.0, 50.0, 100.0]);
/// AIMD backs off from a call that takes this share of the deadline.
const SLOW_CALL: Setting = Setting::new("slow call", &[0.25, 0.1, 0.5]);
const BACKOFF: Setting = Setting::new("backoff", &[0.9, 0.5, 0.98]);
/// Vegas raises its limit while it estimates a shorter queue, and lowers it above twice this.
const ALPHA: Setting = Setting::new("alpha", &[12.0, 3.0, 48.0]);
const SMOOTHING: Setting = Setting::new("smoothing", &[0.2, 0.05, 1.0]);
const TOLERANCE: Setting = Setting::new("tolerance", &[1.5, 1.1, 3.0]);

#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Setting {
    name: &'static str,
    /// The search starts from the first.
    choices: &'static [f64],
}

impl Setting {
    const fn new(name: &'static str, choices: &'static [f64]) -> Self {
        Self { name, choices }
    }
}

struct Algorithm {
    name: &'static str,
    settings: &'static [Setting],
    build: fn(&Peer, Adapter) -> anyhow::Result<BoxClient>,
}

/// An algorithm with a value for each of its settings.
#[derive(Clone)]
pub(crate) struct Peer {
    algorithm: &'static Algorithm,
    values: Vec<(Setting, f64)>,
}

impl Peer {
    pub(crate) fn all() -> impl Iterator<Item = Self> {
        tower_resilience::ALGORITHMS.iter().chain(&tower_acc::ALGORITHMS).map(|algorithm| {
            let settings = adapter::SETTINGS.iter().chain(algorithm.settings);
            let values = settings.map(|setting| (*setting, setting.choices[0])).collect();
            Self { algorithm, values }
        })
    }

    pub(crate) fn name(&self) -> &'static str {
        self.algorithm.name
    }

    pub(crate) fn client(&self, server: Workers, deadline: Duration) -> anyhow::Result<BoxClient> {
        (self.algorithm.build)(self, Adapter::new(self, server, deadline))
    }

    pub(crate) fn settings(&self) -> impl Iterator<Item = Setting> {
        self.values.iter().map(|(setting, _)| *setting)
    }

    /// This peer with each choice for one setting.
    pub(crate) fn variations(&self, setting: Setting) -> Vec<Self> {
        setting.choices.iter().map(|choice| self.with(setting, *choice)).collect()
    }

    /// A low initial limit gives up a burst and a high one is slow to fall. A search seldom gets
    /// from the one to the other, so it starts from both.
    pub(crate) fn starts(&self) -> [Self; 2] {
        [self.clone(), self.with(INITIAL_LIMIT, MAX_LIMIT as f64)]
    }

    fn with(&self, setting: Setting, value: f64) -> Self {
        let mut peer = self.clone();
        peer.values[self.position(setting)].1 = value;
        peer
    }

    fn position(&self, setting: Setting) -> usize {
        self.settings().position(|own| own == setting).expect("the algorithm lists the setting")
    }

    fn value(&self, setting: Setting) -> f64 {
        self.values[self.position(setting)].1
    }

    fn count(&self, setting: Setting) -> usize {
        self.value(setting) as usize
    }
}

impl PartialEq for Peer {
    fn eq(&self, other: &Self) -> bool {
        self.name() == other.name() && self.values == other.values
    }
}

impl fmt::Display for Peer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let values = self.values.iter().map(|(setting, value)| format!("{} {value}", setting.name));
        f.write_str(&values.collect::<Vec<_>>().join(", "))
    }
}
