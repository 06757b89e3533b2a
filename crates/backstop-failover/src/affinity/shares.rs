//! Counts the recent requests with a key that each member of a group has had, and says which
//! members have had too many. Requests are its only clock, so it suits any rate.
//!
//! Calls in flight would not do: with few at a time, chance alone makes them uneven.

/// A count fades over this many requests for each member.
const MEMORY: f64 = 256.0;

/// A member takes no further key that would bring it over this many times its share.
const FULL: f64 = 1.2;

/// A member loses a key once it is over this many times its share. The gap above [`FULL`] keeps
/// a key from leaving just after it came.
const OVERLOADED: f64 = 1.3;

/// A member of mean weight is not overloaded by fewer requests than this. A move costs a cache
/// miss, and so even a conversation that is all the traffic moves on under a tenth of its turns.
const LEAST_EXCESS: f64 = 12.0;

#[derive(Debug, Default)]
pub(super) struct Shares {
    seats: Vec<Seat>,
    mean_weight: f64,
    /// What is left of a count after one more request.
    fade: f64,
    /// How many requests there have been.
    clock: u64,
    /// The recent requests for each unit of weight, among the members that are present.
    mean: f64,
    /// The recent requests in all, and those of them whose key was new.
    requests: f64,
    new_keys: f64,
}

#[derive(Debug)]
struct Seat {
    weight: f64,
    count: f64,
    is_absent: bool,
}

/// How many of the recent requests one key has made.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct KeyCount {
    count: f64,
    at: u64,
}

impl Shares {
    pub(super) fn new(weights: impl Iterator<Item = u32>) -> Self {
        let seat = |weight: u32| Seat { weight: weight.into(), count: 0.0, is_absent: false };
        let seats: Vec<_> = weights.map(seat).collect();
        let members = seats.len() as f64;
        let mean_weight = seats.iter().map(|seat| seat.weight).sum::<f64>() / members;
        Self { fade: 1.0 - 1.0 / (MEMORY * members), mean_weight, seats, ..Self::default() }
    }

    /// Takes in one more request. `is_shunned` tells the members that are to get no new keys.
    pub(super) fn begin(&mut self, is_new_key: bool, is_shunned: impl Fn(usize) -> bool) {
        self.clock += 1;
        self.requests = self.requests * self.fade + 1.0;
        self.new_keys = self.new_keys * self.fade + f64::from(is_new_key);
        let (mut count, mut weight) = (1.0, 0.0);
        for (place, seat) in self.seats.iter_mut().enumerate() {
            seat.count *= self.fade;
            if !seat.is_absent && !is_shunned(place) {
                (count, weight) = (count + seat.count, weight + seat.weight);
            }
        }
        if weight > 0.0 {
            self.mean = count / weight;
        }
        // One that is left out is credited with its share. Otherwise the others would look
        // overloaded when it came back, and would lose keys that were never its own.
        for (place, seat) in self.seats.iter_mut().enumerate() {
            if seat.is_absent || is_shunned(place) {
                seat.count = seat.count.max(self.mean * seat.weight);
            }
        }
    }

    /// Notes whether a member took the request that it was offered.
    pub(super) fn note_offer(&mut self, place: usize, is_taken: bool) {
        let seat = &mut self.seats[place];
        seat.is_absent = !is_taken;
        seat.count += f64::from(is_taken);
    }

    /// Adds this request to its key's count.
    pub(super) fn count_key(&self, key: KeyCount) -> KeyCount {
        let age = self.clock.saturating_sub(key.at) as f64;
        KeyCount { count: key.count * self.fade.powf(age) + 1.0, at: self.clock }
    }

    pub(super) fn is_within_share(&self, place: usize) -> bool {
        self.seats[place].count <= self.share(place)
    }

    /// Whether it has room for a key that is as busy as keys usually are.
    pub(super) fn has_room(&self, place: usize) -> bool {
        let usual = self.requests / self.new_keys.max(1.0);
        self.is_within_share(place) || self.seats[place].count + usual <= FULL * self.share(place)
    }

    pub(super) fn is_overloaded(&self, place: usize) -> bool {
        let Seat { count, weight, .. } = self.seats[place];
        is_far_over(count, self.share(place), LEAST_EXCESS * weight / self.mean_weight)
    }

    /// Whether the key alone is too much for this member.
    pub(super) fn is_hot(&self, key: KeyCount, place: usize) -> bool {
        let present = self.seats.iter().filter(|seat| !seat.is_absent);
        let weight: f64 = present.map(|seat| seat.weight).sum();
        is_far_over(key.count, self.requests * self.seats[place].weight / weight, LEAST_EXCESS)
    }

    fn share(&self, place: usize) -> f64 {
        self.mean * self.seats[place].weight
    }
}

fn is_far_over(count: f64, share: f64, least_excess: f64) -> bool {
    count > (OVERLOADED * share).max(share + least_excess)
}
