//! Removes headers from a message.

use http::{HeaderMap, HeaderName, HeaderValue};

/// Removes every header that has a value for which `is_unwanted` holds.
#[inline]
pub fn remove_headers(
    headers: &mut HeaderMap,
    is_unwanted: impl Fn(&HeaderName, &HeaderValue) -> bool,
) {
    // The usual few fit on the stack.
    let mut few: [Option<HeaderName>; 4] = Default::default();
    let mut unwanted = headers
        .iter()
        .filter(|(name, value)| is_unwanted(name, value))
        .map(|(name, _)| name.clone());
    few.iter_mut().zip(&mut unwanted).for_each(|(slot, name)| *slot = Some(name));
    let more: Vec<_> = unwanted.collect();
    for name in few.into_iter().flatten().chain(more) {
        headers.remove(name);
    }
}
