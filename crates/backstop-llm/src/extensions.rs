//! The request extensions by which this crate's layers tell each other of a request.

use crate::Secret;

/// A request extension that limits the output, in whichever field each endpoint reads.
///
/// A limit in the body outranks it, and it outranks a chain's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TokenLimit(pub u64);

/// Marks a request as a probe.
#[derive(Clone, Copy)]
pub(crate) struct Probing;

/// Marks a request for an embedding model that nobody declares. Only from this URL are vectors
/// taken on trust.
#[derive(Clone)]
pub(crate) struct VectorHome(pub(crate) Secret);
