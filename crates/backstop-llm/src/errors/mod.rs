//! Reads providers' errors, and the signs by which their causes are told.

pub(crate) mod ideas;
pub(crate) mod markers;
mod provider_error;

pub(crate) use provider_error::ProviderError;
