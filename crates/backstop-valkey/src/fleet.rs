use std::{fmt, sync::Arc};

use backstop_core::{Change, Gate};
use parking_lot::Mutex;
use redis::Client;
use tokio::{
    runtime::Handle,
    sync::broadcast::{Receiver, error::RecvError},
    task::JoinSet,
};

use crate::{
    Link,
    link::{self, Shared},
};

/// This replica's part in a fleet. Sharing goes on until the last clone is dropped.
#[derive(Clone)]
#[must_use = "sharing stops when it is dropped"]
pub struct Fleet(Arc<Tasks>);

/// A `JoinSet` ends its tasks when it is dropped.
struct Tasks {
    shared: Arc<Shared>,
    runtime: Handle,
    watchers: Mutex<JoinSet<()>>,
    _link: JoinSet<()>,
}

impl Fleet {
    pub(crate) fn start(client: Client, key: String, runtime: Handle) -> Self {
        let (shared, mut task) = (Arc::<Shared>::default(), JoinSet::new());
        task.spawn_on(link::keep_up(client, key, shared.clone()), &runtime);
        Self(Arc::new(Tasks { shared, runtime, watchers: Mutex::default(), _link: task }))
    }

    /// Shares these gates, in place of any before.
    ///
    /// A drain reaches every gate of the same name. Everything else reaches only those that also
    /// have the same [account](Gate::account).
    pub fn share(&self, gates: impl IntoIterator<Item = Gate>) {
        let Tasks { shared, runtime, watchers, .. } = &*self.0;
        // Subscribed first, so that nothing is missed after the view's first look.
        let (changes, gates): (Vec<_>, Vec<_>) =
            gates.into_iter().map(|gate| (gate.subscribe(), gate)).unzip();
        let mut watchers = watchers.lock();
        shared.update(|view| view.set_gates(&gates));
        *watchers = JoinSet::new();
        for (gate, changes) in gates.into_iter().zip(changes) {
            watchers.spawn_on(watch(gate, changes, shared.clone()), runtime);
        }
    }

    /// How the link to the store stands. This does not touch the store.
    pub fn link(&self) -> Link {
        self.0.shared.link.lock().clone()
    }
}

/// Runs apart from the link, so that what happens while the store is away is noted when it happens.
async fn watch(gate: Gate, mut changes: Receiver<Change>, shared: Arc<Shared>) {
    loop {
        match changes.recv().await {
            Ok(Change::Cooling(partition, until)) => {
                shared.update(|view| view.note_cooldown(&gate, partition, until));
            }
            Ok(Change::Doubted(_) | Change::Trusted(_)) => {}
            Ok(_) => shared.update(|view| view.note_holds(&gate)),
            Err(RecvError::Lagged(_)) => shared.update(|view| view.note_all(&gate)),
            Err(RecvError::Closed) => return,
        }
    }
}

impl fmt::Debug for Fleet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Fleet").field("link", &self.link()).finish_non_exhaustive()
    }
}
