use std::time::{Duration, UNIX_EPOCH};

use http::{HeaderMap, HeaderName};
use jiff::{SignedDuration, Timestamp};

use super::wait::{number, seconds, texts, until};

/// What a rate limit counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Resource {
    /// Calls.
    Requests,
    /// Tokens of any kind.
    Tokens,
    /// Tokens sent.
    InputTokens,
    /// Tokens received.
    OutputTokens,
}

/// One rate limit, as a response's headers describe it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Quota {
    /// What it counts.
    pub resource: Resource,
    /// Its size, if stated.
    pub limit: Option<u64>,
    /// How much is left.
    pub remaining: u64,
    /// How long until it is full again.
    pub reset: Duration,
}

/// The names of the limit, remaining and reset headers of each family.
#[rustfmt::skip]
const FAMILIES: [(Resource, [&str; 3]); 8] = [
    (Resource::Requests, ["x-ratelimit-limit-requests", "x-ratelimit-remaining-requests", "x-ratelimit-reset-requests"]),
    (Resource::Tokens, ["x-ratelimit-limit-tokens", "x-ratelimit-remaining-tokens", "x-ratelimit-reset-tokens"]),
    (Resource::Requests, ["anthropic-ratelimit-requests-limit", "anthropic-ratelimit-requests-remaining", "anthropic-ratelimit-requests-reset"]),
    (Resource::Tokens, ["anthropic-ratelimit-tokens-limit", "anthropic-ratelimit-tokens-remaining", "anthropic-ratelimit-tokens-reset"]),
    (Resource::InputTokens, ["anthropic-ratelimit-input-tokens-limit", "anthropic-ratelimit-input-tokens-remaining", "anthropic-ratelimit-input-tokens-reset"]),
    (Resource::OutputTokens, ["anthropic-ratelimit-output-tokens-limit", "anthropic-ratelimit-output-tokens-remaining", "anthropic-ratelimit-output-tokens-reset"]),
    (Resource::Requests, ["x-ratelimit-limit", "x-ratelimit-remaining", "x-ratelimit-reset"]),
    (Resource::Requests, ["ratelimit-limit", "ratelimit-remaining", "ratelimit-reset"]),
];

/// A bare reset this large is a Unix time (since 2001), not a number of seconds to wait.
const EPOCH_SECONDS: f64 = 1e9;
const EPOCH_MILLIS: f64 = 1e12;

/// The rate limits that these headers describe. Garbled and negative values are ignored.
pub fn quotas(headers: &HeaderMap) -> Vec<Quota> {
    if !headers.keys().any(is_about_limits) {
        return Vec::new();
    }
    let families = FAMILIES.iter().filter_map(|&(resource, [limit, remaining, reset])| {
        let count = |name| texts(headers, name).find_map(parse_count);
        Some(Quota {
            resource,
            remaining: count(remaining)?,
            limit: count(limit),
            reset: texts(headers, reset).find_map(|text| parse_reset(text, headers))?,
        })
    });
    let policies =
        texts(headers, "ratelimit").flat_map(|list| list.split(',')).filter_map(parse_policy);
    families.chain(policies).collect()
}

fn is_about_limits(name: &HeaderName) -> bool {
    ["x-ratelimit", "anthropic-ratelimit", "ratelimit"]
        .iter()
        .any(|start| name.as_str().starts_with(start))
}

/// Some servers write `598.0`, and some follow the count with policies: `100, 100;w=60`.
fn parse_count(text: &str) -> Option<u64> {
    let count = number(text.split([',', ';']).next()?.trim_end())?;
    (count >= 0.0).then_some(count as u64)
}

fn parse_reset(text: &str, headers: &HeaderMap) -> Option<Duration> {
    let since_epoch =
        |span| Some(UNIX_EPOCH.checked_add(span).map_or(Duration::MAX, |at| until(at, headers)));
    match number(text) {
        Some(count @ EPOCH_MILLIS..) => since_epoch(Duration::from_millis(count as u64)),
        Some(count @ EPOCH_SECONDS..) => since_epoch(seconds(count)?),
        Some(count) => seconds(count),
        None => match text.parse::<SignedDuration>() {
            Ok(span) => span.try_into().ok(),
            Err(_) => since_epoch(text.parse::<Timestamp>().ok()?.as_duration().try_into().ok()?),
        },
    }
}

/// One item of the IETF `RateLimit` field, such as `"burst";r=0;t=12`.
fn parse_policy(item: &str) -> Option<Quota> {
    let parameter = |key| item.split(';').skip(1).find_map(|pair| pair.trim().strip_prefix(key));
    Some(Quota {
        resource: Resource::Requests,
        limit: None,
        remaining: parameter("r=")?.parse().ok()?,
        reset: seconds(number(parameter("t=")?)?)?,
    })
}
