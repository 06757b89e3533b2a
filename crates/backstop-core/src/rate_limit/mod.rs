//! Reads the waits and rate limits that a response's headers state.

mod header;
mod quota;

use std::time::Duration;

use http::HeaderMap;

use self::header::{number, seconds, texts, until};
pub use self::quota::{Quota, Resource, quotas};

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
