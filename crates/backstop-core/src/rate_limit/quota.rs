use std::time::{Duration, UNIX_EPOCH};

use http::HeaderMap;
use jiff::{SignedDuration, Timestamp};

use super::header::{number, seconds, texts, until};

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

/// What a rate limit counts, by the word for it in a header's name.
const RESOURCES: [(&str, Resource); 5] = [
    ("", Resource::Requests),
    ("requests", Resource::Requests),
    ("tokens", Resource::Tokens),
    ("input-tokens", Resource::InputTokens),
    ("output-tokens", Resource::OutputTokens),
];

/// A bare reset this large is a Unix time (since 2001), not a number of seconds to wait.
const EPOCH_SECONDS: f64 = 1e9;
const EPOCH_MILLIS: f64 = 1e12;

/// The rate limits that these headers describe. Garbled and negative values are ignored.
pub fn quotas(headers: &HeaderMap) -> Vec<Quota> {
    let families = headers.keys().filter_map(|name| {
        let (resource, [before, after]) = family_of(name.as_str())?;
        let sibling = |part| texts(headers, &[before, part, after].concat());
        Some(Quota {
            resource,
            remaining: texts(headers, name.as_str()).find_map(parse_count)?,
            limit: sibling("limit").find_map(parse_count),
            reset: sibling("reset").find_map(|text| parse_reset(text, headers))?,
        })
    });
    let policies =
        texts(headers, "ratelimit").flat_map(|list| list.split(',')).filter_map(parse_policy);
    families.chain(policies).collect()
}

/// Reads a name such as `x-ratelimit-remaining-tokens` or `acme-ratelimit-tokens-remaining`: what
/// it counts, and the text on either side of `remaining`.
fn family_of(name: &str) -> Option<(Resource, [&str; 2])> {
    if name.len() < "ratelimit-remaining".len() || !name.contains("ratelimit-") {
        return None;
    }
    let (before, after) = name.split_once("remaining")?;
    let words = [before.split_once("ratelimit-")?.1, after].map(|word| word.trim_matches('-'));
    let (["", word] | [word, ""]) = words else { return None };
    RESOURCES
        .iter()
        .find(|(known, _)| *known == word)
        .map(|&(_, resource)| (resource, [before, after]))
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
