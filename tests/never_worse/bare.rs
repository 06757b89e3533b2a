//! A client of the first endpoint alone, with the official SDKs' two retries.

use std::{cmp::Reverse, collections::BinaryHeap};

use fastrand::Rng;

use crate::{
    providers::{Behaviour, Providers},
    world::{Arrival, FaultKind, PATIENT, World},
};

const RETRIES: u32 = 2;

/// Whether each request got its whole answer.
pub(crate) fn play(world: &World, arrivals: &[Arrival]) -> Vec<bool> {
    let (mut providers, mut jitter) = (Providers::new(arrivals.len()), Rng::with_seed(world.seed));
    let mut served = vec![false; arrivals.len()];
    let micros = |at: f64| (at * 1e6).round() as u64;
    let mut calls: BinaryHeap<_> = arrivals
        .iter()
        .map(|arrival| Reverse((micros(arrival.at), arrival.id as usize, 0)))
        .collect();
    while let Some(Reverse((at, id, retries))) = calls.pop() {
        let (arrival, now) = (&arrivals[id], at as f64 / 1e6);
        let leaves = arrival.at + arrival.patience.unwrap_or(PATIENT);
        let backoff = 0.5 * 2_f64.powi(retries as i32) * (1.0 - 0.25 * jitter.f64());
        let again = match providers.call(world, arrival, 0, now).0 {
            Behaviour::Answer { first, rest } => {
                served[id] = now + first + rest <= leaves;
                continue;
            }
            Behaviour::Fault { kind: FaultKind::Status(_) | FaultKind::Refuse, after } => {
                now + after + backoff
            }
            Behaviour::Fault { .. } => continue,
            Behaviour::Throttle { wait } => now + if wait <= 60.0 { wait } else { backoff },
        };
        if retries < RETRIES && again < leaves {
            calls.push(Reverse((micros(again), id, retries + 1)));
        }
    }
    served
}
