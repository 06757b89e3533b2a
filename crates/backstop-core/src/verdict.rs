use std::time::Duration;

use http::{HeaderMap, Response, StatusCode};

use crate::{Error, rate_limit::stated_wait};

/// What a call's result means for the request and for the endpoint.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "serde", derive(serde::Serialize), serde(rename_all = "snake_case"))]
#[non_exhaustive]
pub enum Class {
    /// A good answer.
    Success,
    /// The request is at fault, and would fail anywhere.
    CallerError,
    /// The endpoint is well, but wants fewer calls.
    Throttled,
    /// The endpoint failed in a way that may pass.
    Transient,
    /// A 2xx that is empty or malformed.
    Invalid,
    /// The endpoint's key, credit or model is wrong.
    Unusable,
    /// This endpoint cannot serve this request, though another might.
    Unsuitable,
    /// The answer failed after part of it was handed over.
    BrokenStream,
}

impl Class {
    /// Whether the same endpoint may do better later.
    pub fn retry_here(self) -> bool {
        matches!(self, Self::Throttled | Self::Transient | Self::Invalid)
    }

    /// Whether another endpoint may do better.
    pub fn try_elsewhere(self) -> bool {
        self.retry_here() || matches!(self, Self::Unusable | Self::Unsuitable)
    }

    /// Whether the result counts against the endpoint.
    pub fn blames_endpoint(self) -> bool {
        matches!(self, Self::Transient | Self::Invalid | Self::Unusable | Self::BrokenStream)
    }

    /// A stable name for logs and metrics.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Success => "success",
            Self::CallerError => "caller_error",
            Self::Throttled => "throttled",
            Self::Transient => "transient",
            Self::Invalid => "invalid",
            Self::Unusable => "unusable",
            Self::Unsuitable => "unsuitable",
            Self::BrokenStream => "broken_stream",
        }
    }
}

/// The one judgement of a call that every layer reads.
///
/// To apply rules of your own, insert a `Verdict` into the response's extensions low in the
/// stack. It then outranks the status.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Verdict {
    class: Class,
    wait: Option<Duration>,
    subject: Subject,
    is_unprocessed: bool,
}

/// What a refusal is about, where that decides who is at fault.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Subject {
    Other,
    Account,
    Permission,
    Policy,
    /// A backup does not take a request that was written for another endpoint.
    Backup,
}

impl Verdict {
    /// A verdict with no wait.
    pub const fn new(class: Class) -> Self {
        Self { class, wait: None, subject: Subject::Other, is_unprocessed: false }
    }

    /// The credential that was sent is refused or out of credit.
    ///
    /// That is the caller's error, until the layer that supplied the credential claims it with
    /// [`claimed`](Self::claimed). So one caller's bad key never parks an endpoint.
    pub const fn bad_account() -> Self {
        Self { subject: Subject::Account, ..Self::new(Class::CallerError) }
    }

    /// The credential that was sent may not do what the endpoint is there for.
    ///
    /// It is claimed as a [bad account](Self::bad_account) is, but parks nothing.
    pub const fn forbidden() -> Self {
        Self { subject: Subject::Permission, ..Self::new(Class::CallerError) }
    }

    /// A policy blocks the request. That is final, even when a backup says it.
    pub const fn blocked() -> Self {
        Self { subject: Subject::Policy, ..Self::new(Class::CallerError) }
    }

    /// Reads the error's verdict, else one stamped on the response, else the response's head.
    #[inline]
    pub fn of<B>(result: Result<&Response<B>, &Error>) -> Self {
        match result {
            Err(error) => error.verdict(),
            Ok(response) => match response.extensions().get() {
                Some(stamped) => *stamped,
                None => Self::from_head(response.status(), response.headers()),
            },
        }
    }

    /// Whether [`of`](Self::of) would find a success, which this tells more cheaply.
    #[inline]
    pub fn is_success<B>(response: &Response<B>) -> bool {
        let stamped = response.extensions().get::<Self>();
        stamped.map_or(response.status().as_u16() < 400, |verdict| verdict.class == Class::Success)
    }

    /// Judges by status and headers alone.
    #[inline]
    pub fn from_head(status: StatusCode, headers: &HeaderMap) -> Self {
        let class = match status.as_u16() {
            ..=399 => return Self::new(Class::Success),
            401 => return Self::bad_account(),
            429 => Class::Throttled,
            403 if stated_wait(headers).is_some() => Class::Throttled,
            // These depend on the request, so they say nothing of the endpoint's health.
            501 | 505 => Class::Unsuitable,
            408 | 421 | 425 | 500.. => Class::Transient,
            _ => Class::CallerError,
        };
        Self::new(class).with_wait(stated_wait(headers))
    }

    /// The same verdict in another class.
    #[must_use]
    pub const fn with_class(self, class: Class) -> Self {
        Self { class, ..self }
    }

    /// The same verdict with another wait.
    #[must_use]
    pub const fn with_wait(self, wait: Option<Duration>) -> Self {
        Self { wait, ..self }
    }

    /// The same verdict, from a server that is known not to have acted on the request.
    #[must_use]
    pub const fn unprocessed(self) -> Self {
        Self { is_unprocessed: true, ..self }
    }

    /// The verdict where the endpoint supplied the credential, so that a refusal of the credential
    /// is the endpoint's fault.
    #[must_use]
    pub const fn claimed(self) -> Self {
        match (self.class, self.subject) {
            (Class::CallerError, Subject::Account | Subject::Permission) => {
                self.with_class(Class::Unusable)
            }
            _ => self,
        }
    }

    /// The verdict where a backup gave the response. The caller wrote the request for another
    /// endpoint, so an objection to it means only "not here".
    #[must_use]
    pub const fn at_backup(self) -> Self {
        match (self.class, self.subject) {
            (_, Subject::Policy) => self,
            (Class::CallerError | Class::Unsuitable, Subject::Other) => {
                Self { class: Class::Unsuitable, subject: Subject::Backup, ..self }
            }
            (Class::CallerError, _) => self.with_class(Class::Unsuitable),
            _ => self,
        }
    }

    /// What kind of result this is.
    pub const fn class(&self) -> Class {
        self.class
    }

    /// How long to stay away, if that is known.
    pub const fn wait(&self) -> Option<Duration> {
        self.wait
    }

    /// Whether the failure is about the credential or its credit.
    pub const fn is_about_account(&self) -> bool {
        matches!(self.subject, Subject::Account)
    }

    /// Whether a policy has [blocked](Self::blocked) the request.
    pub const fn is_blocked(&self) -> bool {
        matches!(self.subject, Subject::Policy)
    }

    /// Whether the endpoint's own account is at fault, so that every call to it will fail.
    pub fn parks_endpoint(&self) -> bool {
        self.is_about_account() && self.class == Class::Unusable
    }

    pub(crate) fn is_backups_objection(&self) -> bool {
        self.subject == Subject::Backup
    }

    pub(crate) fn is_unprocessed(&self) -> bool {
        self.is_unprocessed
    }

    /// Gives a result a new verdict, if `revise` changes the one that it has.
    pub fn revise<B>(result: &mut Result<Response<B>, Error>, revise: impl FnOnce(Self) -> Self) {
        let before = Self::of(result.as_ref());
        match (revise(before), result) {
            (after, _) if after == before => {}
            (after, Ok(response)) => _ = response.extensions_mut().insert(after),
            (after, Err(error)) => error.set_verdict(after),
        }
    }
}

impl From<Class> for Verdict {
    fn from(class: Class) -> Self {
        Self::new(class)
    }
}
