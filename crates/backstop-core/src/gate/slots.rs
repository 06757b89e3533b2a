use std::fmt;

use tokio::time::Instant;

use crate::{Partition, state::BoundedMap};

pub(super) const SHUT: u8 = 1;
pub(super) const DOUBTED: u8 = 2;
pub(super) const COOLING: u8 = 4;

/// Why a [`Gate`](crate::Gate) is shut.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "serde", derive(serde::Serialize), serde(rename_all = "snake_case"))]
#[non_exhaustive]
pub enum Reason {
    /// Its calls keep failing.
    CircuitOpen,
    /// Its key was refused, or has no credit.
    Parked,
    /// Another replica has parked it.
    PeerParked,
    /// An operator holds its breaker open.
    ForcedOpen,
    /// An operator has taken it out of service.
    Drained,
}

impl Reason {
    const ALL: [Self; 5] =
        [Self::CircuitOpen, Self::Parked, Self::PeerParked, Self::ForcedOpen, Self::Drained];

    /// Whether only a successful trial, and not time alone, ends it.
    pub fn needs_trial(self) -> bool {
        matches!(self, Self::CircuitOpen | Self::Parked)
    }
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::CircuitOpen => "its calls keep failing",
            Self::Parked => "its key was refused or has no credit",
            Self::PeerParked => "another replica found its key refused or out of credit",
            Self::ForcedOpen => "an operator holds its circuit open",
            Self::Drained => "an operator has drained it",
        })
    }
}

/// Why a [`Gate`](crate::Gate) is degraded.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "serde", derive(serde::Serialize), serde(rename_all = "snake_case"))]
#[non_exhaustive]
pub enum Doubt {
    /// Too many of its calls fail or are overdue.
    Calls,
    /// Its probes fail.
    Probes,
    /// Another replica's breaker for it is open.
    Peer,
}

impl Doubt {
    const ALL: [Self; 3] = [Self::Calls, Self::Probes, Self::Peer];
}

impl fmt::Display for Doubt {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Calls => "too many of its calls fail or are overdue",
            Self::Probes => "its probes fail",
            Self::Peer => "another replica's circuit for it is open",
        })
    }
}

/// The state of an endpoint's circuit breaker.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "serde", derive(serde::Serialize), serde(rename_all = "snake_case"))]
pub enum CircuitState {
    /// Calls go through.
    Closed,
    /// Calls are refused.
    Open,
    /// Only trials go through.
    HalfOpen,
}

/// How an endpoint stands.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Availability {
    /// It takes requests.
    Ready,
    /// It takes requests, but others are preferred.
    Degraded {
        /// The gravest doubt.
        doubt: Doubt,
        /// How grave, from 0 to 1.
        severity: f32,
    },
    /// Its breaker takes trial requests only.
    OnTrial {
        /// Since when.
        since: Instant,
    },
    /// It takes no requests.
    Shut {
        /// The reason that lasts longest.
        reason: Reason,
        /// When that ends.
        until: Instant,
    },
}

#[derive(Default)]
pub(super) struct Slots {
    holds: [Option<Instant>; Reason::ALL.len()],
    doubts: [Option<(f32, Option<Instant>)>; Doubt::ALL.len()],
    cooldowns: BoundedMap<Partition, Instant>,
    last_cooldown_ends: Option<Instant>,
    pub(super) last_bad_call: Option<Instant>,
}

impl Slots {
    pub(super) fn flags(&self) -> u8 {
        let flag = |bit, is_set| if is_set { bit } else { 0 };
        flag(SHUT, self.holds.iter().any(Option::is_some))
            | flag(DOUBTED, self.doubts.iter().any(Option::is_some))
            | flag(COOLING, self.last_cooldown_ends.is_some())
    }

    pub(super) fn availability(&mut self, now: Instant) -> Availability {
        self.expire(now);
        let holds = Reason::ALL
            .into_iter()
            .filter_map(|reason| Some((reason, self.holds[reason as usize]?)));
        let doubts = Doubt::ALL
            .into_iter()
            .filter_map(|doubt| Some((doubt, self.doubts[doubt as usize]?.0)));
        match (holds.max_by_key(|&(_, until)| until), doubts.max_by(|a, b| a.1.total_cmp(&b.1))) {
            (Some((reason, until)), _) if now < until => Availability::Shut { reason, until },
            (Some((_, since)), _) => Availability::OnTrial { since },
            (None, Some((doubt, severity))) => Availability::Degraded { doubt, severity },
            (None, None) => Availability::Ready,
        }
    }

    pub(super) fn is_untroubled(&mut self, now: Instant) -> bool {
        self.expire(now);
        self.flags() == 0
    }

    pub(super) fn shut(&mut self, reason: Reason, until: Option<Instant>) -> bool {
        std::mem::replace(&mut self.holds[reason as usize], until) != until
    }

    pub(super) fn shut_until(&mut self, reason: Reason, now: Instant) -> Option<Instant> {
        self.expire(now);
        self.holds[reason as usize]
    }

    pub(super) fn has_doubt(&mut self, doubt: Doubt, now: Instant) -> bool {
        self.expire(now);
        self.doubts[doubt as usize].is_some()
    }

    pub(super) fn doubt(&mut self, doubt: Doubt, grounds: Option<(f32, Option<Instant>)>) -> bool {
        std::mem::replace(&mut self.doubts[doubt as usize], grounds).is_some() != grounds.is_some()
    }

    pub(super) fn cool(&mut self, partition: Partition, until: Instant, now: Instant) -> bool {
        if until <= self.cooling_until(partition, now).unwrap_or(now) {
            return false;
        }
        self.cooldowns.insert(partition, until, |&other| other > until);
        self.last_cooldown_ends = self.last_cooldown_ends.max(Some(until));
        true
    }

    pub(super) fn cooling_until(&mut self, partition: Partition, now: Instant) -> Option<Instant> {
        self.expire(now);
        self.cooldowns.peek(&partition).copied().filter(|&until| now < until)
    }

    pub(super) fn cooldowns(&self, now: Instant) -> Vec<(Partition, Instant)> {
        self.cooldowns
            .iter()
            .map(|(&partition, &until)| (partition, until))
            .filter(|&(_, until)| now < until)
            .collect()
    }

    fn expire(&mut self, now: Instant) {
        for reason in Reason::ALL {
            self.holds[reason as usize].take_if(|until| *until <= now && !reason.needs_trial());
        }
        for doubt in &mut self.doubts {
            doubt.take_if(|(_, until)| until.is_some_and(|until| until <= now));
        }
        if self.last_cooldown_ends.take_if(|end| *end <= now).is_some() {
            self.cooldowns = BoundedMap::default();
        }
    }
}
