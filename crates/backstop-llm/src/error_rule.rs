use backstop_core::ConfigError;
use serde::Deserialize;

/// What a provider's error is about.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum ErrorCause {
    /// The key, its credit or its region. The endpoint is parked.
    Account,
    /// The model is unknown or forbidden here. The request moves on.
    Model,
    /// The request is larger than this model or account can take. It moves on.
    TooLarge,
    /// The request wants something that this endpoint lacks. It moves on.
    Unsupported,
    /// The request is wrong. The caller gets the error.
    Request,
    /// A policy blocks the request. The caller gets the error, even from a backup.
    Policy,
    /// A rate limit is used up. The request waits, or moves on.
    RateLimit,
    /// The server failed. The request is retried, or moves on.
    Server,
}

/// Says what an error with some code or wording is about. It outranks the built-in rules.
///
/// ```
/// use backstop_llm::{ErrorCause, ErrorRule};
///
/// let rule = ErrorRule::phrase("does not fit the window", ErrorCause::TooLarge).status(400);
/// ```
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(deny_unknown_fields)]
#[must_use]
pub struct ErrorRule {
    pub(crate) code: Option<String>,
    pub(crate) phrase: Option<String>,
    pub(crate) status: Option<u16>,
    pub(crate) cause: ErrorCause,
}

impl ErrorRule {
    /// For the errors that have this code or type, in any case.
    pub fn code(code: impl Into<String>, cause: ErrorCause) -> Self {
        Self { code: Some(code.into()), phrase: None, status: None, cause }
    }

    /// For the errors whose message has these words, in any case.
    pub fn phrase(phrase: impl Into<String>, cause: ErrorCause) -> Self {
        Self { code: None, phrase: Some(phrase.into()), status: None, cause }
    }

    /// Keeps the rule to the errors with this status.
    pub fn status(self, status: u16) -> Self {
        Self { status: Some(status), ..self }
    }

    /// Reports the first mistake in it, as building a client would.
    pub fn check(&self) -> Result<(), ConfigError> {
        let signs = || self.code.iter().chain(&self.phrase);
        let has_sign = signs().next().is_some() && signs().all(|sign| !sign.trim().is_empty());
        ConfigError::ensure(has_sign, "error_rules", "must each have a `code` or a `phrase`")?;
        let is_failure = self.status.is_none_or(|status| (400..=599).contains(&status));
        ConfigError::ensure(is_failure, "error_rules", "takes only a `status` from 400 to 599")
    }
}
