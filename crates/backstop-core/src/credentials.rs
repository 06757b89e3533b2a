//! Where requests carry credentials.

use http::{HeaderName, Request, header};

use crate::Partition;

/// The request headers that carry a credential or name an account.
pub static CREDENTIAL_HEADERS: [HeaderName; 11] = [
    header::AUTHORIZATION,
    header::PROXY_AUTHORIZATION,
    header::COOKIE,
    HeaderName::from_static("api-key"),
    HeaderName::from_static("apikey"),
    HeaderName::from_static("x-api-key"),
    HeaderName::from_static("x-auth-token"),
    HeaderName::from_static("x-goog-api-key"),
    HeaderName::from_static("x-goog-user-project"),
    HeaderName::from_static("x-amz-security-token"),
    HeaderName::from_static("ocp-apim-subscription-key"),
];

/// The query parameters in which APIs take a credential.
pub const CREDENTIAL_PARAMETERS: [&str; 5] =
    ["key", "api_key", "api-key", "apikey", "access_token"];

/// Whether a `name=value` pair of a query has the name of a credential.
pub fn is_credential_parameter(pair: &str) -> bool {
    let name = pair.split_once('=').map_or(pair, |(name, _)| name);
    CREDENTIAL_PARAMETERS.iter().any(|known| name.eq_ignore_ascii_case(known))
}

/// Subdivides `partition` by the request's credentials, since each account has its own limits.
///
/// A credential that is signed anew for each request would make every request a partition, so
/// signatures are left out.
pub fn caller_partition<B>(partition: Partition, request: &Request<B>) -> Partition {
    let mut found = [None; CREDENTIAL_HEADERS.len()];
    for (name, value) in request.headers() {
        if let Some(index) = CREDENTIAL_HEADERS.iter().position(|known| known == name) {
            found[index] = Some(without_signature(value.as_bytes()));
        }
    }
    let query = request.uri().query().into_iter().flat_map(|query| query.split('&'));
    // In most APIs a bare `key` is data, and a wait must bind the requests for every other key.
    let in_query = query.filter(|pair| is_credential_parameter(pair) && !is_bare_key(pair));
    let in_query = in_query.map(str::as_bytes);
    found.into_iter().flatten().chain(in_query).fold(partition, Partition::and)
}

fn is_bare_key(pair: &str) -> bool {
    pair.split('=').next().is_some_and(|name| name.eq_ignore_ascii_case("key"))
}

/// AWS's `Authorization` names the key first, and the signature after a comma.
fn without_signature(value: &[u8]) -> &[u8] {
    match value.starts_with(b"AWS4-") {
        true => value.split(|&byte| byte == b',').next().unwrap_or(value),
        false => value,
    }
}
