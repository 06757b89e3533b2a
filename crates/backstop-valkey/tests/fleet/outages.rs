use backstop_pace::PaceLayer;
use backstop_test::{Fake, Reply, chat_request};
use tower::{Layer, ServiceExt};

use super::*;

/// Checks that requests, and a server's wait, are dealt with at the first poll.
fn assert_serves_locally(replica: &Replica) {
    let fake = Fake::new("a").sequence([Reply::ok()], Reply::rate_limited(2 * MINUTE));
    let service = PaceLayer::default().gates(&replica.gate).layer(fake);
    let statuses = [(); 3].map(|()| {
        let call = std::pin::pin!(service.clone().oneshot(chat_request("http://a")));
        let poll = call.poll(&mut std::task::Context::from_waker(std::task::Waker::noop()));
        poll.map(|result| result.ok().map(|response| response.status().as_u16()))
    });
    assert_eq!(statuses, [Some(200), Some(429), None].map(std::task::Poll::Ready));
}

#[tokio::test]
#[ignore = "needs valkey-server or redis-server"]
async fn a_store_that_is_down_at_start_is_told_everything_when_it_comes() {
    let port = free_port();
    let start = || {
        Replica::start(Fleet::builder(format!("redis://127.0.0.1:{port}")), Gate::new("primary"))
    };
    let (a, b) = (start().when(LinkState::Down).await, start());
    assert!(a.fleet.link().error.unwrap().contains("refused"));
    assert_serves_locally(&a);
    a.gate.hold(Reason::Drained);
    let _server = Server::start_on(port, &[]).await;
    eventually(|| b.is(Reason::Drained) && !b.gate.cooldowns().is_empty()).await;
}

#[tokio::test]
#[ignore = "needs valkey-server or redis-server"]
async fn a_store_that_is_killed_or_flushed_is_filled_again_by_those_who_heard() {
    let mut server = Server::start().await;
    let ([a, b], until) = (server.replicas().await, Instant::now() + MINUTE);
    a.gate.cool(MODEL, until);
    a.gate.shut(Reason::Parked, until);
    a.gate.hold(Reason::Drained);
    eventually(|| b.cooling().is_some() && b.is(Reason::PeerParked) && b.is(Reason::Drained)).await;
    drop(a);

    for is_killed in [false, true] {
        if is_killed {
            let port = server.port;
            drop(server);
            b.reaches(LinkState::Down).await;
            server = Server::start_on(port, &[]).await;
        } else {
            server.run::<()>(&["SCRIPT", "FLUSH"]);
            server.run::<()>(&["FLUSHALL"]);
        }
        eventually(|| server.entries().len() == 3).await;
        let late = Replica::join(&server.url()).await;
        assert_about(late.cooling(), until);
        assert!(late.is(Reason::PeerParked) && late.is(Reason::Drained));
    }
    let link = b.fleet.link();
    assert_eq!((link.state, link.error, link.connections), (LinkState::Up, None, 2));
}

#[tokio::test]
#[ignore = "needs valkey-server or redis-server"]
async fn a_frozen_store_holds_no_request_up_and_lengthens_no_wait() {
    let server = Server::start().await;
    let [a, b] = server.replicas().await;
    server.signal("STOP");
    let until = Instant::now() + MINUTE;
    a.gate.cool(MODEL, until);
    assert_serves_locally(&a);
    a.reaches(LinkState::Down).await;
    assert_eq!(a.fleet.link().error.as_deref(), Some("the store does not answer"));
    assert_serves_locally(&b.when(LinkState::Down).await);
    let late = Replica::start(Fleet::builder(server.url()), Gate::new("primary"));
    late.reaches(LinkState::Down).await;

    server.signal("CONT");
    a.reaches(LinkState::Up).await;
    eventually(|| late.cooling().is_some()).await;
    assert_about(late.cooling(), until);
    assert_about(a.cooling(), until);
}

#[tokio::test]
#[ignore = "needs valkey-server or redis-server"]
async fn a_slow_store_does_not_make_a_wait_grow() {
    let server = Server::start().await;
    let ([a, b], until) = (server.replicas().await, Instant::now() + MINUTE);
    a.gate.cool(MODEL, until);
    eventually(|| b.cooling().is_some()).await;
    for _ in 0..4 {
        server.run::<()>(&["FLUSHALL"]);
        server.signal("STOP");
        sleep(SECOND * 3 / 2).await;
        server.signal("CONT");
        eventually(|| server.entries().len() == 1).await;
    }
    for replica in [a, b, Replica::join(&server.url()).await] {
        assert_about(replica.cooling(), until);
    }
}

#[tokio::test]
#[ignore = "needs valkey-server or redis-server"]
async fn a_replica_that_was_away_does_not_bring_back_what_was_lifted() {
    let server = Server::start().await;
    let (a, loner) = (Replica::join(&server.url()).await, server.loner().await);
    a.gate.hold(Reason::Drained);
    a.gate.shut(Reason::Parked, Instant::now() + MINUTE);
    eventually(|| loner.is(Reason::Drained) && loner.is(Reason::PeerParked)).await;
    server.cut_off(&loner).await;
    a.gate.lift(Reason::Drained);
    a.gate.recover();
    sleep(SECOND / 10).await;
    server.run::<()>(&["FLUSHALL"]);
    server.let_back(&loner).await;
    sleep(TWO_ROUNDS).await;
    assert!(a.gate.is_untroubled() && loner.gate.is_untroubled());
}

#[tokio::test]
#[ignore = "needs valkey-server or redis-server"]
async fn of_two_orders_the_later_wins_whichever_reaches_the_store_first() {
    let server = Server::start().await;
    let (a, loner) = (Replica::join(&server.url()).await, server.loner().await);
    for is_loner_later in [false, true] {
        server.cut_off(&loner).await;
        let (first, second) = if is_loner_later { (&a, &loner) } else { (&loner, &a) };
        first.gate.hold(Reason::Drained);
        sleep(SECOND / 2).await;
        second.gate.hold(Reason::Drained);
        sleep(SECOND / 10).await;
        second.gate.lift(Reason::Drained);
        server.let_back(&loner).await;
        eventually(|| !a.is(Reason::Drained) && !loner.is(Reason::Drained)).await;
    }
}

#[tokio::test]
#[ignore = "needs valkey-server or redis-server"]
async fn a_park_found_while_away_outlives_an_earlier_lift() {
    let server = Server::start().await;
    let (a, loner) = (Replica::join(&server.url()).await, server.loner().await);
    server.cut_off(&loner).await;
    a.gate.recover();
    eventually(|| !server.entries().is_empty()).await;
    sleep(SECOND / 2).await;
    loner.gate.shut(Reason::Parked, Instant::now() + MINUTE);
    server.let_back(&loner).await;
    eventually(|| a.is(Reason::PeerParked)).await;
}
