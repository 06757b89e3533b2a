use backstop_breaker::BreakerLayer;
use backstop_bulkhead::BulkheadLayer;
use backstop_core::{ConfigError, Gates};
use backstop_health::HealthLayer;
use backstop_pace::PaceLayer;
use backstop_timeout::TimeoutLayer;

use super::{Member, StackConfig, handle::Controls};

/// The layers that each endpoint has to itself.
pub(super) struct BuiltInLayers {
    pub(super) pace: PaceLayer,
    pub(super) bulkhead: BulkheadLayer,
    pub(super) breaker: BreakerLayer,
    pub(super) health: HealthLayer,
    pub(super) timeout: TimeoutLayer,
}

impl BuiltInLayers {
    pub(super) fn new(config: StackConfig, gates: Gates) -> Result<Self, ConfigError> {
        Ok(Self {
            pace: config.pace.build()?.gates(gates.clone()),
            bulkhead: config.bulkhead.build()?.gates(gates.clone()),
            breaker: config.breaker.build()?.gates(gates.clone()),
            health: config.health.build()?.gates(gates),
            timeout: config.timeout.build()?,
        })
    }

    /// The member's own settings take the place of the stack's.
    pub(super) fn of<B>(member: &Member<B>, mut config: StackConfig) -> Result<Self, ConfigError> {
        config.pace = member.pace.clone().unwrap_or(config.pace);
        config.bulkhead = member.bulkhead.clone().unwrap_or(config.bulkhead);
        config.breaker = member.breaker.clone().unwrap_or(config.breaker);
        config.health = member.health.clone().unwrap_or(config.health);
        config.timeout = member.timeout.clone().unwrap_or(config.timeout);
        let mut built_in = Self::new(config, member.endpoint.gate().into())
            .map_err(|error| error.at_endpoint(member.endpoint.name()))?;
        if let Some(partition) = member.partitioner.clone() {
            built_in.pace = built_in.pace.partition_by(move |extensions| partition(extensions));
        }
        if member.spares_while_healthy {
            built_in.timeout = built_in.timeout.spare_while_healthy(member.endpoint.gate());
        }
        Ok(built_in)
    }

    /// Carries on with what the `earlier` layers have counted, if there were any.
    pub(super) fn resume(self, earlier: Option<&Controls>) -> Self {
        let Some(earlier) = earlier else { return self };
        Self {
            pace: self.pace.resume(&earlier.pace),
            bulkhead: self.bulkhead.resume(&earlier.bulkhead),
            breaker: self.breaker.resume(&earlier.breaker),
            health: self.health.resume(&earlier.health),
            ..self
        }
    }

    pub(super) fn controls(&self) -> Controls {
        Controls {
            pace: self.pace.clone(),
            bulkhead: self.bulkhead.clone(),
            breaker: self.breaker.handle(),
            health: self.health.handle(),
            probe: None,
        }
    }
}
