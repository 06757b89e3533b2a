use std::{
    collections::HashMap,
    fmt,
    sync::{Arc, Weak},
};

use super::{Gate, Inner};
use crate::{origin::Origin, sync::Mutex};

/// The gates that a layer writes to: one endpoint's, or one for each origin.
///
/// Give a breaker, pace and health the same `Gates`, and each sees what the others know. Inside
/// failover, a layer that has no single gate uses that of each attempt's endpoint.
#[derive(Clone)]
pub struct Gates(Kind);

#[derive(Clone)]
enum Kind {
    Single(Gate),
    /// A gate lives as long as some layer keeps state for it, and the layers' tables are bounded.
    PerOrigin(Arc<Mutex<HashMap<Origin, Weak<Inner>>>>),
}

impl Gates {
    /// A gate for each origin, named `host:port` and made when it is first needed.
    pub fn per_origin() -> Self {
        Self(Kind::PerOrigin(Arc::default()))
    }

    /// The gate, if there is only one.
    pub fn single(&self) -> Option<&Gate> {
        match &self.0 {
            Kind::Single(gate) => Some(gate),
            Kind::PerOrigin(_) => None,
        }
    }

    pub(crate) fn of(&self, origin: &Origin) -> Gate {
        let mut gates = match &self.0 {
            Kind::Single(gate) => return gate.clone(),
            Kind::PerOrigin(gates) => gates.lock(),
        };
        if let Some(inner) = gates.get(origin).and_then(Weak::upgrade) {
            return Gate(inner);
        }
        if gates.len() == gates.capacity() {
            gates.retain(|_, gate| gate.strong_count() > 0);
            let live = gates.len();
            gates.reserve(live);
        }
        let gate = Gate::new(origin.to_string());
        gates.insert(origin.detached(), Arc::downgrade(&gate.0));
        gate
    }
}

impl Default for Gates {
    fn default() -> Self {
        Self::per_origin()
    }
}

impl From<Gate> for Gates {
    fn from(gate: Gate) -> Self {
        Self(Kind::Single(gate))
    }
}

impl From<&Gate> for Gates {
    fn from(gate: &Gate) -> Self {
        gate.clone().into()
    }
}

impl fmt::Debug for Gates {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.single() {
            Some(gate) => gate.fmt(f),
            None => f.write_str("Gates::per_origin()"),
        }
    }
}
