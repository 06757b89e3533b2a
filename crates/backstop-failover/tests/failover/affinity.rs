use std::collections::HashMap;

use backstop_core::Affinity;
use backstop_failover::Balance;

use super::*;

const NAMES: [&str; 5] = ["a", "b", "c", "d", "e"];
const EVEN: [u32; 5] = [1; 5];
const UNEVEN: [u32; 5] = [4, 2, 2, 1, 1];
const BALANCES: [Balance; 2] = [Balance::RoundRobin, Balance::LeastLoaded];

fn five(balance: Balance, weights: [u32; 5]) -> Rig<5> {
    fastrand::seed(7);
    let endpoints = std::array::from_fn(|index| at(NAMES[index]).weight(weights[index]));
    let rig = Rig::of(defaults().balance(Some(balance)), endpoints);
    rig.fakes.iter().for_each(|fake| drop(fake.log_limit(1).always(Reply::ok().delay(SECOND))));
    rig
}

fn keyed(key: u64) -> Request {
    with(get("/"), Affinity(key))
}

/// The most that any endpoint has had, over its share. A weight of 0 leaves one out.
fn worst_share(counts: [usize; 5], weights: [u32; 5]) -> f64 {
    let mean = counts.iter().sum::<usize>() as f64 / f64::from(weights.iter().sum::<u32>());
    let present = counts.into_iter().zip(weights).filter(|&(_, weight)| weight > 0);
    present.map(|(count, weight)| count as f64 / (mean * f64::from(weight))).fold(0.0, f64::max)
}

/// Conversations, each with a key of its own.
#[derive(Clone, Copy, Debug)]
struct Mix {
    conversations: u64,
    turns: usize,
    at_once: u64,
}

impl Mix {
    /// Returns the share of later turns that went where the turn before had.
    async fn run(self, rig: &Rig<5>, seed: u64) -> f64 {
        let callers = (0..self.at_once).map(|caller| {
            let (service, mut rng) =
                (rig.service.clone(), fastrand::Rng::with_seed(seed << 32 | caller));
            tokio::spawn(async move {
                let mut stays = 0;
                for _ in 0..self.conversations / self.at_once {
                    let (key, mut last) = (rng.u64(..), None);
                    for _ in 0..self.turns {
                        sleep(rng.u32(..2000) * MILLI).await;
                        let response = service.clone().oneshot(keyed(key)).await.unwrap();
                        let here = served_by(&response).map(str::to_owned);
                        read_body(response.into_body()).await;
                        stays += usize::from(here == last);
                        last = here;
                    }
                }
                stays
            })
        });
        let mut stays = 0;
        for caller in callers.collect::<Vec<_>>() {
            stays += caller.await.unwrap();
        }
        stays as f64 / (self.conversations as usize * (self.turns - 1)) as f64
    }
}

/// Where each of the keys goes, in a round of one request each.
async fn round(rig: &Rig<5>, keys: u64) -> Vec<String> {
    let mut homes = Vec::new();
    for key in 0..keys {
        homes.push(rig.served(keyed(key)).await);
    }
    homes
}

#[tokio::test(start_paused = true)]
async fn turns_stay_and_shares_hold() {
    let mixes = [
        (20, 10, 1),
        (20, 10, 20),
        (20, 50, 1),
        (20, 50, 20),
        (300, 5, 1),
        (300, 5, 30),
        (300, 5, 300),
    ];
    for (conversations, turns, at_once) in mixes {
        let mix = Mix { conversations, turns, at_once };
        for (balance, weights) in BALANCES.into_iter().flat_map(|b| [(b, EVEN), (b, UNEVEN)]) {
            let rig = five(balance, weights);
            rig.fakes.iter().for_each(|fake| drop(fake.script(|_| varying())));
            let (stay, worst) = (mix.run(&rig, 0).await, worst_share(rig.counts(), weights));
            assert!(stay >= 0.9 && worst <= 1.4, "{mix:?} {balance:?} {weights:?}: {stay} {worst}");
        }
    }
}

/// Answers take from 0.3 to 3 seconds.
fn varying() -> Reply {
    Reply::ok().delay(SECOND.mul_f64(0.3 * 10f64.powf(fastrand::f64())))
}

#[tokio::test(start_paused = true)]
async fn only_its_own_keys_move_while_an_endpoint_is_away_and_they_come_back() {
    for keys in [20, 200] {
        for (away, name) in NAMES.into_iter().enumerate() {
            let rig = five(Balance::RoundRobin, EVEN);
            let homes = round(&rig, keys).await;
            rig.gates[away].hold(Reason::Drained);
            let before = rig.counts();
            for _ in 0..1000 / keys {
                for (now, home) in round(&rig, keys).await.iter().zip(&homes) {
                    assert_eq!(now == home, home != name, "{keys} {away}");
                }
            }
            let during = std::array::from_fn(|index| rig.counts()[index] - before[index]);
            let weights = std::array::from_fn(|index| u32::from(index != away));
            assert!(worst_share(during, weights) <= 1.4, "{during:?}");
            rig.gates[away].lift(Reason::Drained);
            for _ in 0..3 {
                assert_eq!(round(&rig, keys).await, homes);
            }
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_key_goes_to_the_same_name_in_any_pool_that_has_it() {
    let mut firsts = HashMap::<String, usize>::new();
    for key in 0..100 {
        let first = five(Balance::RoundRobin, EVEN).served(keyed(key)).await;
        let fewer = Rig::of(defaults(), ["e", "d", "c", "b"].map(|name| at(name).weight(1)));
        assert!(fewer.served(keyed(key)).await == first || first == "a");
        *firsts.entry(first).or_default() += 1;
    }
    // Replicas of different versions must agree, so the hash may not change.
    assert_eq!(NAMES.map(|name| firsts[name]), [22, 18, 19, 25, 16]);
}

#[tokio::test(start_paused = true)]
async fn a_resend_goes_where_the_key_would_if_its_endpoint_were_gone() {
    for key in 0..20 {
        let rig = five(Balance::RoundRobin, EVEN);
        let home = rig.served(keyed(key)).await;
        let index = NAMES.iter().position(|&name| name == home).unwrap();
        rig.fakes[index].sequence(vec![Reply::status(503); 2], Reply::ok());
        let next = rig.served(keyed(key)).await;
        assert_eq!(rig.served(keyed(key)).await, next);
        assert_eq!(rig.served(keyed(key)).await, home);
        rig.gates[index].hold(Reason::Drained);
        assert_eq!(rig.served(keyed(key)).await, next);
    }
}

#[tokio::test(start_paused = true)]
async fn one_hot_key_spreads() {
    for (balance, weights) in BALANCES.into_iter().flat_map(|b| [(b, EVEN), (b, UNEVEN)]) {
        let rig = five(balance, weights);
        let stay = Mix { conversations: 1, turns: 1000, at_once: 1 }.run(&rig, 0).await;
        assert!(stay >= 0.9 && worst_share(rig.counts(), weights) <= 1.4, "{:?}", rig.counts());

        // With calls that overlap, it is spread at each moment and not merely over time.
        let rig = five(balance, weights);
        for sent in 0..1000 {
            tokio::spawn(rig.send(keyed(0)));
            sleep(20 * MILLI).await;
            let in_flight = rig.fakes.each_ref().map(Fake::in_flight);
            assert!(
                sent < 100 || worst_share(in_flight, weights) < 2.0,
                "{balance:?} {in_flight:?}"
            );
        }
    }
}

#[tokio::test(start_paused = true)]
async fn conversations_stay_beside_a_hot_key() {
    let rig = five(Balance::RoundRobin, EVEN);
    let service = rig.service.clone();
    tokio::spawn(async move {
        loop {
            tokio::spawn(service.clone().oneshot(keyed(0)));
            sleep(100 * MILLI).await;
        }
    });
    let stay = Mix { conversations: 100, turns: 10, at_once: 20 }.run(&rig, 0).await;
    assert!(stay >= 0.9 && worst_share(rig.counts(), EVEN) <= 1.4, "{stay} {:?}", rig.counts());
}

#[tokio::test(start_paused = true)]
async fn least_loaded_still_avoids_an_endpoint_that_is_slow_or_fails() {
    for reply in [Reply::ok().delay(10 * SECOND), Reply::status(500), Reply::hang()] {
        let rig = five(Balance::LeastLoaded, EVEN);
        rig.fakes[0].always(reply);
        for turn in 0..2000 {
            tokio::spawn(rig.send(keyed(turn % 100)));
            sleep(100 * MILLI).await;
        }
        assert!(rig.counts()[0] < 100, "{:?}", rig.counts());
    }
}

#[tokio::test(start_paused = true)]
async fn a_key_yields_to_priorities_and_routes() {
    let rig = Rig::of(defaults(), [at("a").priority(1), at("b"), at("c"), at("d")]);
    for key in 0..20 {
        assert_ne!(rig.served(keyed(key)).await, "a");
        assert_eq!(rig.served(with(keyed(key), Route::any().prefer(["c"]))).await, "c");
        let narrowed = || rig.served(with(keyed(key), Route::any().only(["a", "b", "d"])));
        let home = narrowed().await;
        assert!(["b", "d"].contains(&&*home) && narrowed().await == home);
    }
}

#[tokio::test(start_paused = true)]
async fn the_header_names_a_key_and_is_never_sent_on() {
    let named = |name| with_header(get("/"), "backstop-affinity", name);
    let rig = five(Balance::RoundRobin, EVEN);
    let home = rig.served(with(get("/"), Affinity::named("session"))).await;
    for _ in 0..4 {
        assert_eq!(rig.served(named("session")).await, home);
    }

    let off = defaults().affinity(false);
    for (config, name) in [(off, "session"), (defaults(), "")] {
        let rig = Rig::<2>::new(config.balance(Some(Balance::RoundRobin)));
        for _ in 0..4 {
            rig.served(named(name)).await;
        }
        assert_eq!(rig.counts(), [2, 2]);
    }

    let rig = Rig::<2>::new(defaults());
    rig.fakes[0].always(Reply::status(503));
    rig.served(named("session")).await;
    assert!(rig.fakes.iter().all(|fake| fake.calls()[0].header("backstop-affinity").is_none()));
}
