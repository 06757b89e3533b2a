//! Keeps a connection to the store, and the view in step with it.

use std::{convert::Infallible, fmt, sync::Arc, time::Duration};

use parking_lot::Mutex;
use redis::{Client, RedisError, RedisResult};
use tokio::{
    sync::Notify,
    time::{Instant, sleep, timeout_at},
};

use crate::{
    store::{Notice, Store},
    view::View,
};

/// Everything is compared this often, which finds a flush, a lost notice and a frozen store.
const ROUND: Duration = Duration::from_secs(1);

/// The pause before connecting again, spread so that replicas do not all come at once.
const PAUSE_MILLIS: std::ops::Range<u64> = 250..750;

#[derive(Default)]
pub(crate) struct Shared {
    pub(crate) view: Mutex<View>,
    /// Rung when the view may have something to ask or tell the store.
    pub(crate) bell: Notify,
    pub(crate) link: Mutex<Link>,
}

impl Shared {
    pub(crate) fn update(&self, update: impl FnOnce(&mut View)) {
        update(&mut self.view.lock());
        self.bell.notify_one();
    }
}

/// How a [`Fleet`](crate::Fleet)'s link to its store stands.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
#[non_exhaustive]
pub struct Link {
    /// Whether the replica hears the others.
    pub state: LinkState,
    /// Why it is down. This never holds the URL or a password.
    pub error: Option<String>,
    /// How often it has come up.
    pub connections: u64,
}

/// Whether a replica hears the others.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize), serde(rename_all = "snake_case"))]
#[non_exhaustive]
pub enum LinkState {
    /// The first attempt to connect is under way.
    #[default]
    Connecting,
    /// It has read what is in force, and hears of changes.
    Up,
    /// It goes on with local state, and keeps trying to connect.
    Down,
}

impl Link {
    fn set_up(&mut self) {
        if self.state != LinkState::Up {
            tracing::info!("the link to the fleet's store is up");
            *self = Self { state: LinkState::Up, error: None, connections: self.connections + 1 };
        }
    }

    fn set_down(&mut self, error: &str) {
        if self.error.as_deref() != Some(error) {
            tracing::warn!(error, "the link to the fleet's store is down");
            (self.state, self.error) = (LinkState::Down, Some(error.into()));
        }
    }
}

impl fmt::Display for Link {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.state {
            LinkState::Connecting => f.write_str("connecting"),
            LinkState::Up => f.write_str("up"),
            LinkState::Down => write!(f, "down ({})", self.error.as_deref().unwrap_or_default()),
        }
    }
}

pub(crate) async fn keep_up(client: Client, key: String, shared: Arc<Shared>) {
    loop {
        let Err(error) = converse(&client, &key, &shared).await;
        shared.link.lock().set_down(&describe(&error));
        sleep(Duration::from_millis(fastrand::u64(PAUSE_MILLIS))).await;
        shared.view.lock().tidy();
    }
}

async fn converse(client: &Client, key: &str, shared: &Arc<Shared>) -> RedisResult<Infallible> {
    let listener = shared.clone();
    let listen = move |notice| {
        listener.update(|view| match notice {
            Notice::Changed(field) => view.ask_for(field),
            Notice::Closed => view.ask_for_all(),
        });
    };
    let mut store = Store::connect(client, key, listen).await?;
    let mut next_round = Instant::now();
    loop {
        if next_round <= Instant::now() {
            shared.view.lock().ask_for_all();
        }
        let Some(errand) = shared.view.lock().next_errand(store.clock()) else {
            let _round_is_due = timeout_at(next_round, shared.bell.notified()).await;
            continue;
        };
        let stored = store.exchange(&errand).await?;
        shared.view.lock().take_in(stored, errand.is_round, store.clock());
        if errand.is_round {
            next_round = Instant::now() + ROUND;
            shared.link.lock().set_up();
        }
    }
}

/// The server's own words are left out, since one that lacks a command quotes its arguments, the
/// password among them.
fn describe(error: &RedisError) -> String {
    let is_code = |code: &&str| code.len() <= 16 && code.bytes().all(|b| b.is_ascii_uppercase());
    match error.code().filter(is_code) {
        Some(code) => format!("the store answered {code}"),
        None if error.is_timeout() => "the store does not answer".to_owned(),
        None if error.is_io_error() => error.to_string(),
        None => error.category().to_owned(),
    }
}
