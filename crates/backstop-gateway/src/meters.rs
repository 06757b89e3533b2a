//! Counts what callers were answered, through the `metrics` crate.

use std::sync::OnceLock;

use http::StatusCode;
use metrics::{Counter, counter};

use crate::api::Api;

/// The counters of healthy answers are looked up only once.
static HEALTHY: [OnceLock<Counter>; Api::ALL.len()] = [const { OnceLock::new() }; Api::ALL.len()];

pub(crate) fn count(api: Api, status: StatusCode) {
    let counter = || {
        let status = status.as_str().to_owned();
        counter!("backstop_gateway_responses_total", "path" => api.path, "status" => status)
    };
    match Api::ALL.iter().zip(&HEALTHY).find(|(known, _)| known.inference == api.inference) {
        Some((_, healthy)) if status == StatusCode::OK => healthy.get_or_init(counter).increment(1),
        _ => counter().increment(1),
    }
}
