//! Where a request to one pool may carry a credential.

use std::collections::HashSet;

use backstop_core::credentials::CREDENTIAL_HEADERS;
use http::{HeaderName, HeaderValue};

/// The headers and query parameters that any of a pool's endpoints takes a credential in.
#[derive(Debug, Default)]
pub(crate) struct CredentialNames {
    headers: HashSet<HeaderName>,
    parameters: HashSet<String>,
}

impl CredentialNames {
    pub(crate) fn new(headers: HashSet<HeaderName>, parameters: HashSet<String>) -> Self {
        Self { headers, parameters }
    }

    pub(crate) fn has_header(&self, name: &HeaderName, value: &HeaderValue) -> bool {
        value.is_sensitive() || CREDENTIAL_HEADERS.contains(name) || self.headers.contains(name)
    }

    pub(crate) fn has_parameter(&self, name: &str) -> bool {
        self.parameters.iter().any(|known| known.eq_ignore_ascii_case(name))
    }
}
