//! Reads numbers and times from headers.

use std::time::{Duration, SystemTime};

use http::{HeaderMap, header};

pub(super) fn texts<'a>(
    headers: &'a HeaderMap,
    name: &str,
) -> impl Iterator<Item = &'a str> + use<'a> {
    headers.get_all(name).into_iter().filter_map(|value| value.to_str().ok()).map(str::trim)
}

/// A decimal number. Rust would also parse "inf" and "NaN".
pub(super) fn number(text: &str) -> Option<f64> {
    text.ends_with(|c: char| c.is_ascii_digit()).then(|| text.parse().ok())?
}

pub(super) fn seconds(count: f64) -> Option<Duration> {
    (count >= 0.0).then(|| Duration::try_from_secs_f64(count).unwrap_or(Duration::MAX))
}

pub(super) fn until(instant: SystemTime, headers: &HeaderMap) -> Duration {
    let date =
        texts(headers, header::DATE.as_str()).find_map(|text| httpdate::parse_http_date(text).ok());
    instant.duration_since(date.unwrap_or_else(SystemTime::now)).unwrap_or_default()
}
