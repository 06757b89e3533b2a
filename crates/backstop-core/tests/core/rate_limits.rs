use backstop_core::rate_limit::{Resource, quotas};
use http::{HeaderMap, HeaderName};

#[test]
fn a_limit_is_read_whatever_its_prefix_and_the_order_of_its_words() {
    for (pattern, expected) in [
        ("ratelimit-*", Some(Resource::Requests)),
        ("x-ratelimit-*-tokens", Some(Resource::Tokens)),
        ("acme-ratelimit-input-tokens-*", Some(Resource::InputTokens)),
        ("x-ratelimit-*-images", None),
        ("x-quota-*", None),
    ] {
        let headers = [("limit", 100), ("remaining", 7), ("reset", 30)].map(|(part, value)| {
            (pattern.replace('*', part).parse::<HeaderName>().unwrap(), value.into())
        });
        let found = quotas(&HeaderMap::from_iter(headers));
        let found: Vec<_> =
            found.iter().map(|q| (q.resource, q.limit, q.remaining, q.reset.as_secs())).collect();
        assert_eq!(
            found,
            Vec::from_iter(expected.map(|resource| (resource, Some(100), 7, 30))),
            "{pattern}"
        );
    }
}
