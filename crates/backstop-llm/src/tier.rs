use serde::{Deserialize, Serialize};

/// How hard a prompt is.
///
/// As a request extension it forces the tier. As a response extension it tells which was chosen.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Deserialize, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Tier {
    /// By default, short prose.
    Simple,
    /// By default, prose of over 1,000 characters.
    Standard,
    /// By default, code or mathematics.
    Complex,
}

impl Tier {
    pub(crate) const ALL: [Self; 3] = [Self::Simple, Self::Standard, Self::Complex];

    /// Its name in headers, settings and reports.
    pub fn as_str(self) -> &'static str {
        ["simple", "standard", "complex"][self as usize]
    }
}
