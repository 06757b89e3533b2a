//! What the evidence says of an endpoint.

use super::trouble::Symptom;

/// Totals since the first call.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Totals {
    /// Calls.
    pub sent: u64,
    /// Those of them that have turned out to say nothing of the endpoint.
    pub unjudged: u64,
    /// Those that count against it.
    pub faults: u64,
}

/// How an endpoint stands.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Summary {
    /// Its totals.
    pub totals: Totals,
    /// The requests that have failed through its fault, in the order sent, since the last success.
    pub failures_in_a_row: u32,
    /// The longest such run in the last second or so, which may be over already.
    pub peak_run: u32,
    /// The share of its latest calls that have not failed so far, once any has ended.
    pub success_rate: Option<f64>,
    /// Why traffic is kept from some or all of its partitions.
    pub symptom: Option<Symptom>,
}

/// What a run of failures concerns.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Extent {
    /// Nothing but the requests that failed, as far as is known.
    Requests,
    /// Their partition.
    Partition,
    /// The whole endpoint.
    Endpoint,
}
