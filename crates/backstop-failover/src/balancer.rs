//! Offers a request to the endpoints, by priority and then in the order that shares the load.

use std::sync::Arc;

use backstop_core::{Affinity, Partition, Route};
use http::Request;

use crate::{
    Balance, Endpoint, FailoverConfig,
    affinity::{Homes, KeyedLoad},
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
    /// Whether affinity is on, and any two endpoints are equal.
    heeds_keys: bool,
    homes: Homes,
}

/// What balancing needs to know of a request.
#[derive(Clone, Copy)]
pub(crate) struct PickRequest<'a> {
    pub(crate) route: Option<&'a Route>,
    pub(crate) partition: Partition,
    pub(crate) affinity: Option<Affinity>,
    pub(crate) is_first_attempt: bool,
    pub(crate) is_eligible: &'a dyn Fn(usize) -> bool,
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
            heeds_keys: config.affinity && groups.len() < members.len(),
            homes: Homes::default(),
            groups,
            members,
        }
    }

    /// The request's affinity key, if that can matter.
    #[inline]
    pub(crate) fn key_of<B>(&self, request: &Request<B>) -> Option<Affinity> {
        self.heeds_keys.then(|| Affinity::of(request))?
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
        request: PickRequest<'_>,
        mut offer: impl FnMut(usize) -> Option<Pick>,
    ) -> Option<Pick> {
        self.groups.iter().find_map(|group| {
            if let [only] = group.members[..] {
                return offer(only);
            }
            let Some(route) = request.route else {
                return self.pick_in(group, request, &mut offer);
            };
            let is_allowed = |index: &usize| route.allows(self.members[*index].gate.name());
            let mut allowed = group.members.iter().copied().filter(is_allowed);
            match allowed.clone().count() {
                0 | 1 => offer(allowed.next()?),
                count if count == group.members.len() => self.pick_in(group, request, &mut offer),
                _ => self.pick_in(&self.routed.get(allowed, &self.members), request, &mut offer),
            }
        })
    }

    fn pick_in(
        &self,
        group: &Group,
        request: PickRequest<'_>,
        mut offer: impl FnMut(usize) -> Option<Pick>,
    ) -> Option<Pick> {
        if let Some(key) = request.affinity {
            let mut keyed = group.keyed.lock();
            let keyed = keyed.get_or_insert_with(|| {
                Box::new(KeyedLoad::new(group.id, &group.members, &self.members))
            });
            let pick = match group.members.iter().all(|&index| (request.is_eligible)(index)) {
                true => keyed.pick(key, &self.homes, &mut offer),
                false => keyed.pick_next(key, &self.homes, &mut offer),
            };
            if pick.is_some() {
                return pick;
            }
        }
        let draws = (0..DRAWS).map(|_| self.draw(group, request));
        draws.chain(group.members.iter().copied()).find_map(offer)
    }

    fn draw(&self, group: &Group, request: PickRequest<'_>) -> usize {
        if self.balance == Balance::RoundRobin {
            let turn = match request.route {
                Some(_) => self.routed.turn(group, request.partition, request.is_first_attempt),
                None => group.round_robin.turn(request.is_first_attempt),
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
