//! Offers a request to the endpoints, by priority and then in the order that shares the load.

use std::sync::Arc;

use backstop_core::{Partition, Route};

use crate::{
    Balance, Endpoint, FailoverConfig,
    group::{Group, RoutedGroups},
    member::Member,
    pool::Pick,
};

/// Drawing again spreads an unavailable member's share over the rest of its group.
const DRAWS: usize = 4;

#[derive(Debug)]
pub(crate) struct Balancer {
    members: Vec<Arc<Member>>,
    balance: Balance,
    /// By priority.
    groups: Vec<Group>,
    routed: RoutedGroups,
}

/// What balancing needs to know of a request.
#[derive(Clone, Copy)]
pub(crate) struct Wish<'a> {
    pub(crate) route: Option<&'a Route>,
    pub(crate) partition: Partition,
    pub(crate) is_first_attempt: bool,
}

impl Balancer {
    pub(crate) fn new(
        endpoints: &[Endpoint],
        members: Vec<Arc<Member>>,
        config: &FailoverConfig,
    ) -> Self {
        let is_listed_in_order =
            config.balance.is_none() && endpoints.iter().all(|e| e.priority.or(e.weight).is_none());
        let rank = |index: usize| {
            if is_listed_in_order { index } else { endpoints[index].priority.unwrap_or(0) as usize }
        };
        let mut ranked: Vec<_> = (0..endpoints.len()).collect();
        ranked.sort_by_key(|&index| rank(index));
        let groups = ranked.chunk_by(|&a, &b| rank(a) == rank(b));
        let groups: Vec<_> = groups.map(|group| Group::new(group.to_vec(), &members)).collect();
        Self {
            balance: config.balance.unwrap_or_default(),
            routed: RoutedGroups::default(),
            groups,
            members,
        }
    }

    /// The endpoints of the best priority of which any `is_allowed`.
    pub(crate) fn best(&self, is_allowed: impl Fn(&usize) -> bool) -> Option<&[usize]> {
        let mut groups = self.groups.iter().map(|group| &group.members[..]);
        groups.find(|members| members.iter().any(&is_allowed))
    }

    /// Offers the request to one endpoint after another, until `offer` takes one.
    #[inline]
    pub(crate) fn pick(
        &self,
        wish: Wish<'_>,
        mut offer: impl FnMut(usize) -> Option<Pick>,
    ) -> Option<Pick> {
        self.groups.iter().find_map(|group| {
            if let [only] = group.members[..] {
                return offer(only);
            }
            let Some(route) = wish.route else { return self.pick_in(group, wish, &mut offer) };
            let is_allowed = |index: &usize| route.allows(self.members[*index].gate.name());
            let mut allowed = group.members.iter().copied().filter(is_allowed);
            match allowed.clone().count() {
                0 | 1 => offer(allowed.next()?),
                count if count == group.members.len() => self.pick_in(group, wish, &mut offer),
                _ => self.pick_in(&self.routed.get(allowed, &self.members), wish, &mut offer),
            }
        })
    }

    fn pick_in(
        &self,
        group: &Group,
        wish: Wish<'_>,
        offer: impl FnMut(usize) -> Option<Pick>,
    ) -> Option<Pick> {
        let draws = (0..DRAWS).map(|_| self.draw(group, wish));
        draws.chain(group.members.iter().copied()).find_map(offer)
    }

    fn draw(&self, group: &Group, wish: Wish<'_>) -> usize {
        if self.balance == Balance::RoundRobin {
            let turn = match wish.route {
                Some(_) => self.routed.turn(group, wish.partition, wish.is_first_attempt),
                None => group.round_robin.turn(wish.is_first_attempt),
            };
            return group.members[group.round_robin.owner(turn)];
        }
        let count = group.members.len();
        let first = fastrand::usize(..count);
        let (a, b) =
            (group.members[first], group.members[(first + fastrand::usize(1..count)) % count]);
        let loads = self.members[a].load.as_ref().zip(self.members[b].load.as_ref());
        if loads.is_none_or(|(a, b)| a.beats(b)) { a } else { b }
    }
}
