//! Tells the plain deltas, which nearly all events are, without picking them apart.
//!
//! A quote inside a string is escaped, so generated text cannot hide one of the words sought here.

use std::sync::LazyLock;

use memchr::memmem::Finder;
use serde::de::IgnoredAny;

use crate::json::escapes;

pub(super) type Words<const N: usize> = LazyLock<[Finder<'static>; N]>;

/// Whether `data` is an object in which these words, however spelt, are only keys of null.
pub(super) fn is_free_of(words: &[Finder<'_>], data: &[u8]) -> bool {
    let is_null = |value: Option<&[u8]>| value.is_some_and(|value| value.starts_with(b"null"));
    data.trim_ascii_start().starts_with(b"{")
        && words.iter().all(|word| values(word, data).all(is_null))
        && !escapes(data).hide_letters
        // An event that has lost its middle must not pass for part of an answer.
        && serde_json::from_slice::<IgnoredAny>(data).is_ok()
}

/// For each place where `word` is found, the text from its value on, if it is a key.
pub(super) fn values<'a>(
    word: &'a Finder<'_>,
    data: &'a [u8],
) -> impl Iterator<Item = Option<&'a [u8]>> {
    let mut rest = data;
    std::iter::from_fn(move || {
        rest = &rest[word.find(rest)? + word.needle().len()..];
        Some(rest.trim_ascii_start().strip_prefix(b":").map(<[u8]>::trim_ascii_start))
    })
}
