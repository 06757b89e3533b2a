//! Compares URLs by origin and by base path.

use std::{
    fmt,
    hash::{Hash, Hasher},
};

use http::{
    Uri,
    uri::{Authority, Scheme},
};

/// Scheme, host and port. All relative URIs share one origin.
#[derive(Clone, Default)]
pub(crate) struct Origin {
    is_secure: bool,
    authority: Option<Authority>,
}

impl Origin {
    pub(crate) fn of(uri: &Uri) -> Self {
        Self { is_secure: is_secure(uri), authority: uri.authority().cloned() }
    }

    /// A copy that keeps no password, nor the buffer that the request was parsed from.
    pub(crate) fn detached(&self) -> Self {
        let authority = self
            .authority
            .as_ref()
            .map(|authority| self.to_string().parse().unwrap_or_else(|_| authority.clone()));
        Self { authority, ..*self }
    }

    #[inline]
    pub(crate) fn matches(&self, uri: &Uri) -> bool {
        self.authority.as_ref().map(Authority::as_str) == uri.authority().map(Authority::as_str)
            && self.is_secure == is_secure(uri)
    }

    fn host(&self) -> &str {
        self.authority.as_ref().map_or("", Authority::host)
    }

    fn port(&self) -> u16 {
        let usual = if self.is_secure { 443 } else { 80 };
        self.authority.as_ref().and_then(Authority::port_u16).unwrap_or(usual)
    }
}

/// Whether two URIs have the same scheme, host and port.
pub fn same_origin(a: &Uri, b: &Uri) -> bool {
    Origin::of(a) == Origin::of(b)
}

/// What follows the path of `base` in `uri`, if `uri` is `base` or lies under it.
pub fn path_under<'a>(base: &Uri, uri: &'a Uri) -> Option<&'a str> {
    let rest = uri.path().strip_prefix(base.path().trim_end_matches('/'))?;
    (same_origin(base, uri) && (rest.is_empty() || rest.starts_with('/'))).then_some(rest)
}

#[inline]
fn is_secure(uri: &Uri) -> bool {
    uri.scheme() == Some(&Scheme::HTTPS)
}

impl PartialEq for Origin {
    fn eq(&self, other: &Self) -> bool {
        (self.is_secure, self.port()) == (other.is_secure, other.port())
            && self.host().eq_ignore_ascii_case(other.host())
    }
}

impl Eq for Origin {}

impl Hash for Origin {
    fn hash<H: Hasher>(&self, state: &mut H) {
        let mut lower = [0; 64];
        for piece in self.host().as_bytes().chunks(lower.len()) {
            let lower = &mut lower[..piece.len()];
            lower.copy_from_slice(piece);
            lower.make_ascii_lowercase();
            state.write(lower);
        }
        state.write_u16(self.port());
    }
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.authority {
            Some(_) => write!(f, "{}:{}", self.host().to_ascii_lowercase(), self.port()),
            None => f.write_str("default"),
        }
    }
}
