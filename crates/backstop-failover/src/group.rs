//! Endpoints of equal priority, and the parts of them that routes allow.

use std::{
    collections::HashMap,
    hash::{DefaultHasher, Hasher},
    sync::Arc,
};

use backstop_core::{Partition, state::BoundedMap, sync::Mutex};

use crate::{affinity::KeyedLoad, balance::WeightedRoundRobin, member::Member};

/// The groups that routes have made are forgotten once they have this many members in all.
const MAX_ROUTED_MEMBERS: usize = 65_536;

/// Endpoints that share the load.
#[derive(Debug)]
pub(crate) struct Group {
    /// The same for the same members.
    pub(crate) id: u64,
    /// Their places in the pool.
    pub(crate) members: Vec<usize>,
    pub(crate) round_robin: WeightedRoundRobin,
    /// Made for the first request that has an affinity key.
    pub(crate) keyed: Mutex<Option<Box<KeyedLoad>>>,
}

impl Group {
    pub(crate) fn new(members: Vec<usize>, pool: &[Arc<Member>]) -> Self {
        Self {
            id: id_of(members.iter().copied()),
            round_robin: WeightedRoundRobin::new(members.iter().map(|&index| pool[index].weight)),
            keyed: Mutex::default(),
            members,
        }
    }
}

fn id_of(members: impl Iterator<Item = usize>) -> u64 {
    let mut hasher = DefaultHasher::new();
    members.for_each(|index| hasher.write_usize(index));
    hasher.finish()
}

/// Gives each route a group and turns of its own. With shared turns, two routes whose requests
/// alternate would each see only every other turn, and so only some of their endpoints.
#[derive(Debug, Default)]
pub(crate) struct RoutedGroups {
    groups: Mutex<GroupCache>,
    /// The next turn, by group, partition and whether it is for a first attempt.
    turns: Mutex<BoundedMap<(u64, Partition, bool), Option<u64>>>,
}

#[derive(Debug, Default)]
struct GroupCache {
    by_id: HashMap<u64, Arc<Group>>,
    members: usize,
}

impl RoutedGroups {
    /// The group of just these members.
    pub(crate) fn get(
        &self,
        members: impl Iterator<Item = usize> + Clone,
        pool: &[Arc<Member>],
    ) -> Arc<Group> {
        let id = id_of(members.clone());
        let mut cache = self.groups.lock();
        if let Some(group) = cache.by_id.get(&id) {
            return group.clone();
        }
        let group = Arc::new(Group::new(members.collect(), pool));
        if cache.members + group.members.len() > MAX_ROUTED_MEMBERS {
            *cache = GroupCache::default();
        }
        cache.members += group.members.len();
        cache.by_id.insert(id, group.clone());
        group
    }

    /// Takes a turn. Routes for two models may have the same endpoints, so partitions count apart.
    pub(crate) fn turn(&self, group: &Group, partition: Partition, is_first_attempt: bool) -> u64 {
        let mut turns = self.turns.lock();
        let next = turns.get_or_default((group.id, partition, is_first_attempt));
        // If each began at the same turn, partitions that are used once would all go to one place.
        let turn = next.unwrap_or_else(|| group.round_robin.turn(is_first_attempt));
        *next = Some(turn.wrapping_add(1));
        turn
    }
}
