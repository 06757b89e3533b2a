//! Serializes times as numbers of milliseconds.

use std::time::{Duration, SystemTime};

use serde::{Serialize, Serializer};

pub(crate) fn span<S: Serializer>(span: &Option<Duration>, to: S) -> Result<S::Ok, S::Error> {
    span.map(|span| span.as_micros() as f64 / 1000.0).serialize(to)
}

pub(crate) fn since_epoch<S: Serializer>(at: &SystemTime, to: S) -> Result<S::Ok, S::Error> {
    let span = at.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
    to.serialize_u64(span.as_millis().try_into().unwrap_or(u64::MAX))
}
