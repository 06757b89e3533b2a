use backstop_core::Doubt;

use super::*;

#[tokio::test]
#[ignore = "needs valkey-server or redis-server"]
async fn a_wait_reaches_the_others_and_a_longer_one_is_never_shortened() {
    let server = Server::start().await;
    let ([a, b], now) = (server.replicas().await, Instant::now());
    a.gate.cool(MODEL, now + MINUTE);
    b.gate.cool(MODEL, now + 10 * SECOND);
    eventually(|| b.cooling() > Some(now + 30 * SECOND)).await;
    for replica in [&a, &b, &Replica::join(&server.url()).await] {
        assert_about(replica.cooling(), now + MINUTE);
        assert_eq!(replica.gate.cooldowns().len(), 1);
    }
}

#[tokio::test]
#[ignore = "needs valkey-server or redis-server"]
async fn what_a_replica_hears_is_not_echoed() {
    let server = Server::start().await;
    let [a, b] = server.replicas().await;
    a.gate.cool(MODEL, Instant::now() + MINUTE);
    a.gate.shut(Reason::Parked, Instant::now() + MINUTE);
    a.gate.hold(Reason::Drained);
    eventually(|| b.cooling().is_some() && b.is(Reason::PeerParked) && b.is(Reason::Drained)).await;
    let before = server.entries();
    sleep(TWO_ROUNDS).await;
    assert_eq!(server.entries(), before);
    assert!(server.run::<String>(&["INFO", "commandstats"]).contains("cmdstat_publish:calls=3,"));
    assert!(!a.is(Reason::PeerParked));
}

#[tokio::test]
#[ignore = "needs valkey-server or redis-server"]
async fn a_late_starter_learns_what_is_in_force_even_if_its_source_is_gone() {
    let server = Server::start().await;
    let (first, until) = (Replica::join(&server.url()).await, Instant::now() + MINUTE);
    first.gate.cool(MODEL, until);
    first.gate.shut(Reason::Parked, until);
    first.gate.shut(Reason::Drained, until);
    eventually(|| server.entries().len() == 3).await;
    drop(first);
    eventually(|| server.run::<(String, u32)>(&["PUBSUB", "NUMSUB", KEY]).1 == 0).await;

    let late = Replica::join(&server.url()).await;
    assert_about(late.cooling(), until);
    assert_about(late.gate.shut_until(Reason::PeerParked), until);
    assert_about(late.gate.shut_until(Reason::Drained), until);
}

#[tokio::test]
#[ignore = "needs valkey-server or redis-server"]
async fn any_replica_can_lift_a_drain_and_set_it_again() {
    let server = Server::start().await;
    let [a, b] = server.replicas().await;
    for _ in 0..10 {
        a.gate.hold(Reason::Drained);
        eventually(|| b.is(Reason::Drained)).await;
        b.gate.lift(Reason::Drained);
        eventually(|| !a.is(Reason::Drained)).await;
    }
    assert!(!Replica::join(&server.url()).await.is(Reason::Drained));
}

#[tokio::test]
#[ignore = "needs valkey-server or redis-server"]
async fn a_park_ends_for_all_when_any_replica_finds_the_key_good() {
    let server = Server::start().await;
    let [a, b] = server.replicas().await;
    let c = Replica::join(&server.url()).await;
    let lifts: [&dyn Fn(); 3] =
        [&|| a.gate.recover(), &|| b.gate.recover(), &|| b.gate.lift(Reason::PeerParked)];
    for (lift, minutes) in lifts.into_iter().zip([9, 5, 1]) {
        let until = Instant::now() + minutes * MINUTE;
        a.gate.shut(Reason::Parked, until);
        eventually(|| b.is(Reason::PeerParked) && c.is(Reason::PeerParked)).await;
        // A trial proves nothing yet.
        a.gate.offer_trial();
        sleep(SECOND / 10).await;
        assert_about(c.gate.shut_until(Reason::PeerParked), until);
        lift();
        eventually(|| !b.is(Reason::PeerParked) && !c.is(Reason::PeerParked)).await;
    }
}

#[tokio::test]
#[ignore = "needs valkey-server or redis-server"]
async fn a_reset_elsewhere_earns_a_trial_at_the_replica_that_parked_the_key() {
    let server = Server::start().await;
    let [a, b] = server.replicas().await;
    a.gate.shut(Reason::Parked, Instant::now() + 9 * MINUTE);
    eventually(|| b.is(Reason::PeerParked)).await;
    b.gate.recover();
    eventually(|| matches!(a.gate.availability(), Availability::OnTrial { .. })).await;
}

#[tokio::test]
#[ignore = "needs valkey-server or redis-server"]
async fn an_open_breaker_is_only_a_hint() {
    let server = Server::start().await;
    let [a, b] = server.replicas().await;
    let is_hinted =
        || matches!(b.gate.availability(), Availability::Degraded { doubt: Doubt::Peer, .. });
    a.gate.shut(Reason::CircuitOpen, Instant::now() + 30 * SECOND);
    eventually(is_hinted).await;
    a.gate.recover();
    eventually(|| b.gate.is_ready()).await;

    a.gate.shut(Reason::CircuitOpen, Instant::now() + SECOND);
    eventually(is_hinted).await;
    drop(a);
    eventually(|| b.gate.availability() == Availability::Ready).await;
}

#[tokio::test]
#[ignore = "needs valkey-server or redis-server"]
async fn another_key_hears_only_drains_and_another_name_namespace_or_database_nothing() {
    let server = Server::start().await;
    let ([a, b], url) = (server.replicas().await, server.url());
    let other_key = Gate::new("primary");
    other_key.set_account(Partition::named("other"));
    let other_key = Replica::start(Fleet::builder(&url), other_key);
    let strangers = [
        Replica::start(Fleet::builder(&url), Gate::new("backup")),
        Replica::start(Fleet::builder(&url).namespace("other"), Gate::new("primary")),
        Replica::start(Fleet::builder(format!("{url}/1")), Gate::new("primary")),
    ];
    a.gate.cool(MODEL, Instant::now() + MINUTE);
    a.gate.shut(Reason::Parked, Instant::now() + MINUTE);
    a.gate.hold(Reason::Drained);
    eventually(|| b.cooling().is_some() && other_key.is(Reason::Drained)).await;
    sleep(TWO_ROUNDS).await;
    assert!(other_key.cooling().is_none() && !other_key.is(Reason::PeerParked));
    for stranger in strangers {
        assert!(stranger.when(LinkState::Up).await.gate.is_untroubled());
    }
}

#[tokio::test]
#[ignore = "needs valkey-server or redis-server"]
async fn entries_expire_by_themselves_but_a_drain_is_renewed_while_any_replica_lives() {
    let server = Server::start().await;
    let [a, b] = server.replicas().await;
    a.gate.cool(MODEL, Instant::now() + 3 * SECOND);
    eventually(|| b.cooling().is_some()).await;
    assert!((1..=3001).contains(&server.run::<i64>(&["PTTL", KEY])));
    eventually(|| server.run::<u32>(&["DBSIZE"]) == 0 && b.cooling().is_none()).await;

    a.gate.hold(Reason::Drained);
    eventually(|| b.is(Reason::Drained)).await;
    drop(a);
    // Age the entry until a minute of its hour is left.
    let (field, value) = server.entries().pop_first().unwrap();
    let (rest, expires) = value.rsplit_once(' ').unwrap();
    let aged = format!("{rest} {}", expires.parse::<u64>().unwrap() - 59 * 60_000);
    server.run::<()>(&["PEXPIRE", KEY, "60000"]);
    server.run::<()>(&["HSET", KEY, &field, &aged]);
    eventually(|| server.entries()[&field] >= value).await;
    assert!((3_500_000..=3_600_000).contains(&server.run::<i64>(&["PTTL", KEY])));
}

#[tokio::test]
#[ignore = "needs valkey-server or redis-server"]
async fn a_burst_beyond_the_gates_backlog_is_not_lost() {
    let server = Server::start().await;
    let [a, b] = server.replicas().await;
    a.gate.hold(Reason::Drained);
    (0..3000).for_each(|number| a.gate.cool(Partition(number), Instant::now() + MINUTE));
    eventually(|| b.gate.cooldowns().len() == 3000 && b.is(Reason::Drained)).await;
}

#[tokio::test]
#[ignore = "needs valkey-server or redis-server"]
async fn new_gates_take_over_from_the_old() {
    let server = Server::start().await;
    let [a, b] = server.replicas().await;
    let backup = Replica::start(Fleet::builder(server.url()), Gate::new("backup"));
    backup.gate.cool(MODEL, Instant::now() + MINUTE);
    a.gate.hold(Reason::Drained);
    a.gate.shut(Reason::Parked, Instant::now() + MINUTE);
    eventually(|| b.is(Reason::Drained) && b.is(Reason::PeerParked)).await;

    // Two stacks may each have a gate for one endpoint.
    let gates = ["primary", "primary", "backup"].map(Gate::new);
    b.fleet.share(gates.clone());
    eventually(|| !gates[2].cooldowns().is_empty()).await;
    assert!(
        gates[0].shut_until(Reason::PeerParked).and(gates[1].shut_until(Reason::Drained)).is_some()
    );
    b.gate.lift(Reason::Drained);
    sleep(TWO_ROUNDS).await;
    assert!(a.is(Reason::Drained));
    gates[0].lift(Reason::Drained);
    eventually(|| !a.is(Reason::Drained) && gates[1].shut_until(Reason::Drained).is_none()).await;
}

#[tokio::test]
#[ignore = "needs valkey-server or redis-server"]
async fn replicas_clocks_need_not_agree() {
    let server = Server::start().await;
    let (url, a) = (server.url(), Replica::join(&server.url()).await);
    a.gate.cool(MODEL, Instant::now() + MINUTE);
    let ahead = tokio::task::spawn_blocking(move || {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        runtime.block_on(async {
            tokio::time::pause();
            tokio::time::advance(600 * MINUTE).await;
            tokio::time::resume();
            let b = Replica::join(&url).await;
            eventually(|| b.cooling().is_some()).await;
            b.cooling().unwrap() - Instant::now()
        })
    });
    assert!((50 * SECOND..61 * SECOND).contains(&ahead.await.unwrap()));
}
