//! The health layer's behaviour, on paused time.

mod alerts;
#[cfg(feature = "metrics")]
mod meters;
mod probes;
mod statistics;

use std::time::Duration;

use backstop_core::Gate;
use backstop_health::{EndpointHealth, Health, HealthConfig, HealthLayer};
use backstop_test::{Fake, Reply, chat_request, read_body};
use tower::{Layer, ServiceExt};

const SECOND: Duration = Duration::from_secs(1);

/// One endpoint named `a`, under a health layer.
struct Rig {
    fake: Fake,
    gate: Gate,
    layer: HealthLayer,
    service: Health<Fake>,
}

impl Rig {
    fn new() -> Self {
        Self::with(HealthConfig::default())
    }

    fn with(config: HealthConfig) -> Self {
        let (fake, gate) = (Fake::new("a"), Gate::new("a"));
        let layer = config.build().unwrap().gates(&gate);
        Self { service: layer.layer(fake.clone()), fake, gate, layer }
    }

    /// Makes calls one after another, and reads each to its end.
    async fn calls(&self, count: usize, reply: Reply) {
        self.fake.always(reply);
        for _ in 0..count {
            if let Ok(response) = self.service.clone().oneshot(chat_request("http://a")).await {
                read_body(response).await;
            }
        }
    }

    fn health(&self) -> EndpointHealth {
        self.layer.handle().endpoints().remove(0)
    }
}
