//! What this replica knows of the fleet, kept in step with its gates.
//!
//! A change to a gate is only a cue to compare the gate with the entries. So a change that the
//! view made itself is never taken for news, and a missed one does no harm.

use std::{
    collections::{HashMap, HashSet},
    mem,
    time::Duration,
};

use backstop_core::{Doubt, Gate, Partition, Reason, time::after};
use tokio::time::Instant;

use crate::{
    entry::{Clock, Entry, Version},
    field::{Field, Kind},
    store::SyncRequest,
};

/// Past this many entries, further cooldowns stay local.
const MAX_ENTRIES: usize = 65_536;

/// The most entries to write, and to read, in one command.
const BATCH: usize = 1000;

/// A hint outlasts the breaker's pause by this, to cover the trial that follows.
const TRIAL_TIME: Duration = Duration::from_secs(1);

/// Hearsay is milder than anything that a replica has seen for itself.
const HINT_SEVERITY: f32 = 0.01;

/// The holds of a breaker, and the entries that tell of them.
const BREAKER_HOLDS: [(Reason, Kind); 2] =
    [(Reason::Parked, Kind::Park), (Reason::CircuitOpen, Kind::Open)];

#[derive(Default)]
pub(crate) struct View {
    members: Vec<Member>,
    by_subject: HashMap<u64, Vec<usize>>,
    entries: HashMap<Field, Entry>,
    to_write: HashSet<Field>,
    to_read: HashSet<Field>,
    wants_round: bool,
}

/// A gate, and how its breaker stood at the last look.
#[derive(Clone)]
struct Member {
    gate: Gate,
    holds: [Option<Instant>; BREAKER_HOLDS.len()],
    recoveries: u64,
}

impl View {
    pub(crate) fn set_gates(&mut self, gates: &[Gate]) {
        self.tidy();
        let known: Vec<_> = gates.iter().map(|gate| self.index_of(gate)).collect();
        let members = gates.iter().zip(&known).map(|(gate, known)| match known {
            Some(index) => self.members[*index].clone(),
            None => Member { gate: gate.clone(), holds: [None; 2], recoveries: gate.recoveries() },
        });
        self.members = members.collect();
        self.by_subject.clear();
        for (index, gate) in gates.iter().enumerate() {
            for subject in
                HashSet::from([Kind::Drain, Kind::Park].map(|kind| Field::of(gate, kind).subject))
            {
                self.by_subject.entry(subject).or_default().push(index);
            }
        }
        self.entries.retain(|field, _| self.by_subject.contains_key(&field.subject));

        // A new gate learns what is known, but a drain that it comes with is news.
        for (&field, entry) in &self.entries {
            for index in self.concerned(field).filter(|&index| known[index].is_none()) {
                let gate = &gates[index];
                if field.kind != Kind::Drain || gate.shut_until(Reason::Drained).is_none() {
                    apply(gate, field.kind, entry);
                }
            }
        }
        gates.iter().for_each(|gate| self.note_all(gate));
        self.wants_round = true;
    }

    pub(crate) fn note_all(&mut self, gate: &Gate) {
        self.note_holds(gate);
        for (partition, until) in gate.cooldowns() {
            self.note_cooldown(gate, partition, until);
        }
    }

    pub(crate) fn note_cooldown(&mut self, gate: &Gate, partition: Partition, until: Instant) {
        let field = Field::of(gate, Kind::Cool(partition));
        if self.entries.len() < MAX_ENTRIES || self.entries.contains_key(&field) {
            self.extend(field, until);
        }
    }

    pub(crate) fn note_holds(&mut self, gate: &Gate) {
        if let Some(index) = self.index_of(gate) {
            self.look_at(index);
        }
    }

    pub(crate) fn ask_for(&mut self, field: Field) {
        // What does not fit is left to the next round.
        if self.by_subject.contains_key(&field.subject) && self.to_read.len() < BATCH {
            self.to_read.insert(field);
        }
    }

    pub(crate) fn ask_for_all(&mut self) {
        self.wants_round = true;
    }

    /// Looks at every gate, and forgets what is over.
    pub(crate) fn tidy(&mut self) {
        (0..self.members.len()).for_each(|index| self.look_at(index));
        let now = Instant::now();
        self.entries.retain(|_, entry| entry.was_replaced() || entry.in_force(now).is_some());
        self.to_write.retain(|field| self.entries.contains_key(field));
    }

    /// An errand that fails is not made again: the next round finds what the store lacks.
    pub(crate) fn next_errand(&mut self, clock: Clock) -> Option<SyncRequest> {
        let is_round = mem::take(&mut self.wants_round);
        let mut reads = mem::take(&mut self.to_read);
        if is_round {
            self.tidy();
            // Naming an entry renews it.
            let lasting = self.entries.iter().filter(|(_, entry)| entry.was_replaced());
            reads.extend(lasting.map(|(&field, _)| field));
        }
        let writes: Vec<_> = self.to_write.extract_if(|_| true).take(BATCH).collect();
        let writes = writes.into_iter().map(|field| {
            (
                field,
                self.entries.get_mut(&field).map(|entry| entry.version(clock)).unwrap_or_default(),
            )
        });
        let offers: Vec<_> =
            writes.chain(reads.into_iter().map(|field| (field, Version::default()))).collect();
        (is_round || !offers.is_empty()).then_some(SyncRequest { offers, is_round })
    }

    /// After a round, `stored` is all that the store has.
    pub(crate) fn take_in(
        &mut self,
        stored: HashMap<Field, Version>,
        is_round: bool,
        clock: Clock,
    ) {
        let now = Instant::now();
        for (&field, &version) in &stored {
            let concerned: Vec<_> = self.concerned(field).collect();
            // What has just been done to a gate must not be overwritten unseen.
            concerned.iter().for_each(|&index| self.look_at(index));
            if !concerned.is_empty()
                && self.entries.entry(field).or_default().merge(version, clock, now)
            {
                self.spread(field, None);
            }
        }
        // Only once a round, or what the store has no room for would be offered without pause.
        if is_round {
            for (&field, entry) in &mut self.entries {
                if entry.version(clock).beats(stored.get(&field).copied().unwrap_or_default(), now)
                {
                    self.to_write.insert(field);
                }
            }
        }
    }

    /// Finds what an operator or the breaker has done to a gate.
    fn look_at(&mut self, index: usize) {
        let gate = self.members[index].gate.clone();
        let (drained, peer_parked) =
            (gate.shut_until(Reason::Drained), gate.shut_until(Reason::PeerParked));
        let holds = BREAKER_HOLDS.map(|(reason, _)| gate.shut_until(reason));
        let member = Member { gate: gate.clone(), holds, recoveries: gate.recoveries() };
        let before = mem::replace(&mut self.members[index], member);
        let has_recovered = self.members[index].recoveries != before.recoveries;
        // Read after the gate, so that a hold which has just run out does not look lifted.
        let now = Instant::now();
        let in_force = |view: &Self, field| view.entries.get(&field)?.in_force(now);

        let drain = Field::of(&gate, Kind::Drain);
        if drained.filter(|&until| now < until) != in_force(self, drain) {
            self.replace(drain, drained, now);
            self.spread(drain, Some(index));
        }
        for (((_, kind), held), was_held) in BREAKER_HOLDS.into_iter().zip(holds).zip(before.holds)
        {
            let field = Field::of(&gate, kind);
            let is_overruled =
                kind == Kind::Park && peer_parked.is_none() && in_force(self, field).is_some();
            if has_recovered || held.is_none() && (was_held.is_some() || is_overruled) {
                self.replace(field, None, now);
                self.spread(field, None);
            }
            if let Some(until) = held.filter(|_| held != was_held || has_recovered) {
                self.extend(
                    field,
                    if kind == Kind::Open { after(until, TRIAL_TIME) } else { until },
                );
            }
        }
    }

    fn replace(&mut self, field: Field, until: Option<Instant>, now: Instant) {
        self.entries.entry(field).or_default().replace(until, now);
        self.to_write.insert(field);
    }

    fn extend(&mut self, field: Field, until: Instant) {
        if self.entries.entry(field).or_default().extend(until, Instant::now()) {
            self.to_write.insert(field);
            self.spread(field, None);
        }
    }

    /// Gives an entry to its gates, apart from the one that it came from, which may have moved on.
    fn spread(&self, field: Field, source: Option<usize>) {
        for index in self.concerned(field).filter(|&index| Some(index) != source) {
            apply(&self.members[index].gate, field.kind, &self.entries[&field]);
        }
    }

    fn concerned(&self, field: Field) -> impl Iterator<Item = usize> {
        let indices = self.by_subject.get(&field.subject).into_iter().flatten().copied();
        indices.filter(move |&index| Field::of(&self.members[index].gate, field.kind) == field)
    }

    fn index_of(&self, gate: &Gate) -> Option<usize> {
        self.concerned(Field::of(gate, Kind::Drain))
            .find(|&index| self.members[index].gate == *gate)
    }
}

/// A gate whose own breaker has the same finding goes by that breaker's trials alone.
fn apply(gate: &Gate, kind: Kind, entry: &Entry) {
    let lacks = |reason| gate.shut_until(reason).is_none();
    match (kind, entry.in_force(Instant::now())) {
        (Kind::Cool(partition), Some(until)) => gate.cool(partition, until),
        (Kind::Cool(_), None) => {}
        (Kind::Drain, Some(until)) => gate.shut(Reason::Drained, until),
        (Kind::Drain, None) => gate.lift(Reason::Drained),
        (Kind::Park, Some(until)) if lacks(Reason::Parked) => gate.shut(Reason::PeerParked, until),
        (Kind::Park, None) if entry.was_replaced() => {
            gate.lift(Reason::PeerParked);
            if !lacks(Reason::Parked) {
                gate.offer_trial();
            }
        }
        (Kind::Park, _) => gate.lift(Reason::PeerParked),
        (Kind::Open, Some(until)) if lacks(Reason::CircuitOpen) => {
            gate.doubt(Doubt::Peer, HINT_SEVERITY, Some(until));
        }
        (Kind::Open, _) => gate.trust(Doubt::Peer),
    }
}
