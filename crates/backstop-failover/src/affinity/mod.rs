//! Keeps the requests that have one key on one member of a group.
//!
//! Each key ranks the members by weighted rendezvous hashing, and its home is the first that has
//! room. It gets a new home only if that one is overloaded. While its home will not take it, it has
//! a stand-in, and afterwards it goes back.

mod shares;
mod strain;

use std::sync::Arc;

use backstop_core::{Affinity, Partition, state::BoundedMap, sync::Mutex};

use self::{
    shares::{KeyCount, Shares},
    strain::{Strain, Strains},
};
use crate::{member::Member, pool::Pick};

/// Where the latest keys are, by group and key. One that is forgotten is placed anew.
#[derive(Debug, Default)]
pub(crate) struct Homes(Mutex<BoundedMap<(u64, Affinity), Option<Residence>>>);

/// Members are given by their places in the group.
#[derive(Clone, Copy, Debug)]
struct Residence {
    home: usize,
    stand_in: Option<usize>,
    count: KeyCount,
}

/// What one group knows of its requests that have a key.
#[derive(Debug)]
pub(crate) struct KeyedLoad {
    group: u64,
    /// Each member, with its place in the pool.
    members: Vec<(usize, Arc<Member>)>,
    shares: Shares,
    strains: Strains,
    /// The places in one key's order, with their distances. It is kept to save an allocation.
    ranking: Vec<(f64, usize)>,
}

impl KeyedLoad {
    pub(crate) fn new(group: u64, members: &[usize], pool: &[Arc<Member>]) -> Self {
        Self {
            group,
            members: members.iter().map(|&index| (index, pool[index].clone())).collect(),
            shares: Shares::new(members.iter().map(|&index| pool[index].weight)),
            strains: Strains::default(),
            ranking: Vec::new(),
        }
    }

    /// Chooses for a request that may go to any member. `None` leaves it to the usual balance.
    pub(crate) fn pick(
        &mut self,
        key: Affinity,
        homes: &Homes,
        mut offer: impl FnMut(usize) -> Option<Pick>,
    ) -> Option<Pick> {
        let known = self.residence(key, homes);
        self.strains.measure(self.members.iter().filter_map(|(_, member)| member.load.as_ref()));
        self.shares.begin(known.is_none(), |place| self.strains.of(place) != Strain::Normal);
        let mut residence = known.or_else(|| self.settle(key))?;
        residence.count = self.shares.count_key(residence.count);
        let pick = match self.is_shared_by_many(residence) {
            true => None,
            false => self.send_home(key, &mut residence, &mut offer),
        };
        *homes.0.lock().get_or_default((self.group, key)) = Some(residence);
        pick
    }

    /// Chooses for a request that some member has failed or refused. That concerns this request
    /// alone, so nothing is counted or remembered.
    pub(crate) fn pick_next(
        &mut self,
        key: Affinity,
        homes: &Homes,
        offer: impl FnMut(usize) -> Option<Pick>,
    ) -> Option<Pick> {
        let known = self.residence(key, homes);
        self.rank(key);
        let own = known.into_iter().flat_map(|known| [Some(known.home), known.stand_in]).flatten();
        own.chain(self.ranking.iter().map(|&(_, place)| place))
            .filter(|&place| self.strains.of(place) != Strain::Swamped)
            .map(|place| self.members[place].0)
            .find_map(offer)
    }

    fn residence(&self, key: Affinity, homes: &Homes) -> Option<Residence> {
        *homes.0.lock().peek(&(self.group, key))?
    }

    /// Finds a new key its home. That may be unavailable now, and the key then goes there later.
    fn settle(&mut self, key: Affinity) -> Option<Residence> {
        self.rank(key);
        let mut places = self.ranking.iter().map(|&(_, place)| place);
        let home = places.find(|&place| {
            self.strains.of(place) == Strain::Normal && self.shares.has_room(place)
        })?;
        Some(Residence { home, stand_in: None, count: KeyCount::default() })
    }

    /// A conversation has one call at a time, and may be all the traffic there is. A hot key whose
    /// calls overlap would swamp one member after another, and soon warms every cache anyway.
    fn is_shared_by_many(&self, residence: Residence) -> bool {
        let place = residence.stand_in.unwrap_or(residence.home);
        self.members[place].1.has_keyed_calls() && self.shares.is_hot(residence.count, place)
    }

    fn send_home(
        &mut self,
        key: Affinity,
        residence: &mut Residence,
        offer: &mut impl FnMut(usize) -> Option<Pick>,
    ) -> Option<Pick> {
        let Residence { home, stand_in, .. } = *residence;
        if stand_in.is_none()
            && self.shares.is_overloaded(home)
            && let Some((place, pick)) = self.offer_around(key, Shares::is_within_share, offer)
        {
            residence.home = place;
            return Some(pick);
        }
        if let Some(pick) = self.offer_to(home, offer) {
            residence.stand_in = None;
            return Some(pick);
        }
        let is_welcome = match stand_in {
            Some(place) if self.shares.is_overloaded(place) => Shares::is_within_share,
            Some(place) => match self.offer_to(place, offer) {
                Some(pick) => return Some(pick),
                None => Shares::has_room,
            },
            None => Shares::has_room,
        };
        let is_other = |shares: &Shares, place| place != home && is_welcome(shares, place);
        let (place, pick) = self.offer_around(key, is_other, offer)?;
        residence.stand_in = Some(place);
        Some(pick)
    }

    /// Offers the request, in its key's order, to the members where another key `is_welcome`.
    fn offer_around(
        &mut self,
        key: Affinity,
        is_welcome: impl Fn(&Shares, usize) -> bool,
        offer: &mut impl FnMut(usize) -> Option<Pick>,
    ) -> Option<(usize, Pick)> {
        self.rank(key);
        (0..self.ranking.len()).find_map(|rank| {
            let (_, place) = self.ranking[rank];
            if self.strains.of(place) != Strain::Normal || !is_welcome(&self.shares, place) {
                return None;
            }
            Some((place, self.offer_to(place, offer)?))
        })
    }

    fn offer_to(
        &mut self,
        place: usize,
        offer: &mut impl FnMut(usize) -> Option<Pick>,
    ) -> Option<Pick> {
        if self.strains.of(place) == Strain::Swamped {
            return None;
        }
        let (index, member) = &self.members[place];
        let pick = offer(*index);
        self.shares.note_offer(place, pick.is_some());
        pick.map(|pick| Pick { in_flight_call: Some(member.keyed(pick.in_flight_call)), ..pick })
    }

    fn rank(&mut self, key: Affinity) {
        let distances = self.members.iter().map(|(_, member)| distance(key, member));
        self.ranking.clear();
        self.ranking.extend(distances.zip(0..));
        self.ranking.sort_unstable_by(|a, b| a.0.total_cmp(&b.0));
    }
}

/// An exponential draw whose rate is the member's weight, so each member is the nearest for its
/// share of the keys. It depends on no other member, and is the same in every process.
fn distance(key: Affinity, member: &Member) -> f64 {
    let Partition(hash) = Partition(key.0).and(member.gate.name().as_bytes());
    let uniform = (hash as f64 + 1.0) / u64::MAX as f64;
    -uniform.ln() / f64::from(member.weight)
}
