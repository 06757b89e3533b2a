use http::{HeaderMap, HeaderName, HeaderValue, header};

static HOP_BY_HOP: [HeaderName; 6] = [
    header::CONNECTION,
    header::TE,
    header::TRANSFER_ENCODING,
    header::UPGRADE,
    HeaderName::from_static("keep-alive"),
    HeaderName::from_static("proxy-connection"),
];

/// Removes the headers that concern only the connection that a message came on.
pub fn remove_hop_by_hop(headers: &mut HeaderMap) {
    if !headers.keys().any(|name| HOP_BY_HOP.contains(name)) {
        return;
    }
    let listed = headers
        .get_all(header::CONNECTION)
        .into_iter()
        .flat_map(|list| list.as_bytes().split(|&byte| byte == b','));
    let listed: Vec<_> =
        listed.filter_map(|name| HeaderName::from_bytes(name.trim_ascii()).ok()).collect();
    for name in listed.iter().chain(&HOP_BY_HOP) {
        headers.remove(name);
    }
}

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
