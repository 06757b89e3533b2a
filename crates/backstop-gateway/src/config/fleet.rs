use std::{fs, path::PathBuf};

use backstop::{ConfigError, Fleet, llm::Secret, valkey::FleetBuilder};
use serde::Deserialize;

use super::{Environment, variable};

/// The `[fleet]` table.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct FleetTable {
    url: Option<Secret>,
    url_env: Option<String>,
    namespace: Option<String>,
    root_certificates: Option<PathBuf>,
}

impl FleetTable {
    pub(super) fn read(&self, environment: Environment<'_>) -> Result<FleetBuilder, ConfigError> {
        let mut fleet = match (&self.url, &self.url_env) {
            (Some(url), None) => Fleet::builder(url.expose()),
            (None, Some(name)) => Fleet::builder(variable("url_env", name, environment)?),
            _ => return Err(ConfigError::new("fleet", "needs one of `url` and `url_env`")),
        };
        if let Some(namespace) = &self.namespace {
            fleet = fleet.namespace(namespace);
        }
        if let Some(path) = &self.root_certificates {
            let unread =
                |error| ConfigError::new("root_certificates", format!("cannot be read: {error}"));
            fleet = fleet.root_certificates(fs::read(path).map_err(unread)?);
        }
        fleet.check().map(|()| fleet)
    }
}
