use std::collections::BTreeMap;

use axum::response::{IntoResponse, Response};
use backstop::{
    health::{Alert, Report, Sample},
    valkey::Link,
};
use http::{StatusCode, header};
use serde::Serialize;
use serde_json::Value;

use super::Monitoring;

/// The endpoints whose history is sent, so that a page stays light however many there are.
const MAX_HISTORIES: usize = 64;

/// The JSON report.
#[derive(Serialize)]
pub(super) struct Overview {
    #[serde(flatten)]
    report: Report,
    firing: Vec<Alert>,
    alerts: Vec<Alert>,
    #[serde(skip_serializing_if = "Option::is_none")]
    history: Option<BTreeMap<String, Vec<Sample>>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    fleet: Option<Link>,
    #[serde(flatten)]
    sections: BTreeMap<&'static str, Value>,
}

impl Overview {
    pub(super) fn new(monitoring: &Monitoring, with_history: bool) -> Self {
        let Monitoring { monitor, sections, .. } = monitoring;
        let report = monitor.report();
        let history = with_history.then(|| {
            let names = report.endpoints.iter().take(MAX_HISTORIES).map(|each| &each.name);
            names.map(|name| (name.clone(), monitor.history(name))).collect()
        });
        let sections = sections.iter().map(|(name, read)| (*name, read())).collect();
        Self {
            report,
            firing: monitor.firing(),
            alerts: monitor.alerts(),
            history,
            fleet: (monitoring.fleet)(),
            sections,
        }
    }
}

impl IntoResponse for Overview {
    fn into_response(self) -> Response {
        let headers =
            [(header::CONTENT_TYPE, "application/json"), (header::CACHE_CONTROL, "no-store")];
        match serde_json::to_vec(&self) {
            Ok(json) => (headers, json).into_response(),
            Err(error) => (StatusCode::INTERNAL_SERVER_ERROR, error.to_string()).into_response(),
        }
    }
}
