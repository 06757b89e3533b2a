//! Declares and checks a layer's settings.

use std::{borrow::Cow, fmt};

/// Serde helpers for settings: durations are written as `"500ms"` or `"1m 30s"`.
#[cfg(feature = "serde")]
pub use jiff::fmt::serde::unsigned_duration::friendly::compact as duration;

/// A setting that makes no sense.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ConfigError {
    setting: Cow<'static, str>,
    problem: Cow<'static, str>,
    endpoint: Option<String>,
}

impl ConfigError {
    /// Says that `setting` has `problem`, as in "`attempts` must be at least 1".
    pub fn new(
        setting: impl Into<Cow<'static, str>>,
        problem: impl Into<Cow<'static, str>>,
    ) -> Self {
        Self { setting: setting.into(), problem: problem.into(), endpoint: None }
    }

    /// Fails with [`new`](Self::new) unless `holds`.
    pub fn ensure(holds: bool, setting: &'static str, problem: &'static str) -> Result<(), Self> {
        if holds { Ok(()) } else { Err(Self::new(setting, problem)) }
    }

    /// Says which endpoint the setting belongs to.
    #[must_use]
    pub fn at_endpoint(self, name: &str) -> Self {
        Self { endpoint: Some(name.to_owned()), ..self }
    }

    /// The endpoint that the setting belongs to, if any.
    pub fn endpoint(&self) -> Option<&str> {
        self.endpoint.as_deref()
    }

    /// The name of the setting.
    pub fn setting(&self) -> &str {
        &self.setting
    }
}

impl fmt::Display for ConfigError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(endpoint) = &self.endpoint {
            write!(f, "endpoint {endpoint:?}: ")?;
        }
        write!(f, "`{}` {}", self.setting, self.problem)
    }
}

impl std::error::Error for ConfigError {}

/// Declares a layer's settings once: the struct, its defaults and a setter for each field.
///
/// With the calling crate's `serde` feature it deserializes too. `["module"]` after a type names
/// its serde helper. The setter of an `Option` also takes the bare value.
#[doc(hidden)]
#[macro_export]
macro_rules! config {
    (
        $(#[$meta:meta])*
        pub struct $name:ident {
            $($(#[doc = $doc:literal])* $field:ident: $ty:ident $(<$($argument:ty),+>)? $([$with:literal])? = $default:expr,)*
        }
    ) => {
        $(#[$meta])*
        #[derive(Clone, Debug, PartialEq)]
        #[cfg_attr(feature = "serde", derive(::serde::Deserialize), serde(default, deny_unknown_fields))]
        #[non_exhaustive]
        #[must_use]
        pub struct $name {
            $(
                $(#[doc = $doc])*
                $(#[cfg_attr(feature = "serde", serde(with = $with))])?
                pub $field: $ty $(<$($argument),+>)?,
            )*
        }

        impl Default for $name {
            fn default() -> Self {
                Self { $($field: $default,)* }
            }
        }

        impl $name {
            $($crate::config!(@setter $(#[doc = $doc])* $field: $ty $(<$($argument),+>)?);)*
        }
    };
    (@setter $(#[doc = $doc:literal])* $field:ident: Option<$value:ty>) => {
        $(#[doc = $doc])*
        pub fn $field(mut self, $field: impl Into<Option<$value>>) -> Self {
            self.$field = $field.into();
            self
        }
    };
    (@setter $(#[doc = $doc:literal])* $field:ident: $ty:ty) => {
        $(#[doc = $doc])*
        pub fn $field(mut self, $field: $ty) -> Self {
            self.$field = $field;
            self
        }
    };
}
