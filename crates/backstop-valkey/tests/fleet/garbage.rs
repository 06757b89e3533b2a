use super::*;

#[tokio::test]
#[ignore = "needs valkey-server or redis-server"]
async fn garbage_is_ignored_and_does_not_keep_the_truth_out() {
    let server = Server::start().await;
    let [a, b] = server.replicas().await;
    a.gate.cool(MODEL, Instant::now() + 3 * SECOND);
    a.gate.shut(Reason::Parked, Instant::now() + 3 * SECOND);
    eventually(|| server.entries().len() == 2).await;
    let mut fields = Vec::from_iter(server.entries().into_keys());
    fields.extend([fields[1].replace("park", "drain"), "junk".into(), "é".repeat(100_000)]);
    eventually(|| b.gate.is_untroubled() && server.entries().is_empty()).await;

    let now = server.run::<(u64, u64)>(&["TIME"]).0 * 1000;
    let (soon, far) = (now + 60_000, now * 10);
    let values = [
        String::new(),
        "-1 nan inf".to_owned(),
        "9".repeat(1 << 20),
        format!("0 {far} {soon}"),
        format!("{far} {soon} {soon}"),
        format!("0 {soon} {far}"),
        format!("0 {soon} 1"),
        format!("0 {} {soon}", u64::MAX),
    ];
    for value in &values {
        for field in &fields {
            server.run::<()>(&["HSET", KEY, field, value]);
            server.run::<()>(&["PUBLISH", KEY, field]);
        }
        server.run::<()>(&["PUBLISH", KEY, value]);
        assert!(Replica::join(&server.url()).await.gate.is_untroubled(), "{value:.40}");
        assert!(server.entries().is_empty());
    }
    server.run::<()>(&["SET", KEY, "not a hash"]);

    assert!(b.gate.is_untroubled());
    a.gate.cool(MODEL, Instant::now() + MINUTE);
    eventually(|| b.cooling().is_some()).await;
    assert_eq!([a, b].map(|replica| replica.fleet.link().connections), [1, 1]);
}

#[tokio::test]
#[ignore = "needs valkey-server or redis-server"]
async fn an_enormous_wait_holds_the_others_for_five_minutes_at_a_time() {
    let server = Server::start().await;
    let ([a, b], now) = (server.replicas().await, Instant::now());
    a.gate.cool(MODEL, now + 100_000 * MINUTE);
    eventually(|| b.cooling().is_some()).await;
    assert_about(b.cooling(), now + 5 * MINUTE);
    eventually(|| b.cooling() > Some(now + 5 * MINUTE + SECOND)).await;
}

#[tokio::test]
#[ignore = "needs valkey-server or redis-server"]
async fn a_full_store_takes_no_more_waits_but_still_takes_a_drain() {
    let server = Server::start().await;
    let a = Replica::join(&server.url()).await;
    (0..10_100).for_each(|number| a.gate.cool(Partition(number), Instant::now() + MINUTE));
    eventually(|| server.run::<u32>(&["HLEN", KEY]) == 10_000).await;
    a.gate.hold(Reason::Drained);
    let b = Replica::join(&server.url()).await;
    eventually(|| b.is(Reason::Drained)).await;
    assert_eq!((a.gate.cooldowns().len(), b.gate.cooldowns().len()), (10_100, 10_000));
}
