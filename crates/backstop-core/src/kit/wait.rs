use std::time::{Duration, SystemTime};

use http::{HeaderMap, header};

use super::quotas;

/// How long a failed response's headers ask the client to wait.
///
/// That is [`retry_after`], or else the latest reset of a rate limit that is used up.
pub fn stated_wait(headers: &HeaderMap) -> Option<Duration> {
    retry_after(headers)
        .or_else(|| quotas(headers).iter().filter(|q| q.remaining == 0).map(|q| q.reset).max())
}

/// The first that parses of `retry-after-ms`, `x-amz-retry-after` and `Retry-After`.
///
/// A date is relative to the response's `Date`, so the two clocks need not agree.
pub fn retry_after(headers: &HeaderMap) -> Option<Duration> {
    let millis = |name| texts(headers, name).filter_map(|text| seconds(number(text)? / 1e3)).max();
    let seconds_or_date = |text| match number(text) {
        Some(count) => seconds(count),
        None => Some(until(httpdate::parse_http_date(text).ok()?, headers)),
    };
    millis("retry-after-ms")
        .or_else(|| millis("x-amz-retry-after"))
        .or_else(|| texts(headers, "retry-after").filter_map(seconds_or_date).max())
}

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
