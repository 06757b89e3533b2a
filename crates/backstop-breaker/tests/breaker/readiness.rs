use tokio::{task::JoinSet, time::timeout};
use tower::limit::ConcurrencyLimit;

use super::*;

#[tokio::test(start_paused = true)]
async fn an_open_breaker_does_not_wait_for_its_inner_service() {
    for is_forced in [false, true] {
        let rig = Rig::new(config());
        let stuck = rig.layer.layer(ConcurrencyLimit::new(rig.fake.clone(), 0));
        let waiting = tokio::spawn(stuck.clone().oneshot(get("http://a/")));
        sleep(ms(1000)).await;
        assert!(!waiting.is_finished());
        if is_forced {
            rig.circuit.force_open()
        } else {
            rig.fail(10).await
        }
        let woken = timeout(ms(1), waiting).await.unwrap().unwrap();
        let fresh = timeout(ms(1), stuck.oneshot(get("http://a/"))).await.unwrap();
        assert_eq!(
            [woken, fresh].map(|call| call.unwrap_err().kind()),
            [ErrorKind::CircuitOpen; 2]
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_busy_inner_service_delays_a_trial_but_does_not_deny_it() {
    let rig = Rig::new(config()).half_open().await;
    let client = rig.layer.layer(ConcurrencyLimit::new(rig.fake.clone(), 1));
    let other = Request::get("http://b/").extension(Reply::ok().delay(ms(99)));
    tokio::spawn(client.clone().oneshot(other.body(String::new()).unwrap()));
    sleep(ms(1)).await;
    let mut probe = client.clone();
    assert!(timeout(ms(1), ServiceExt::<Request<String>>::ready(&mut probe)).await.is_err());
    drop(probe);
    client.oneshot(get("http://a/")).await.unwrap();
    assert_eq!(rig.state(), Closed);
}

#[tokio::test(start_paused = true)]
async fn other_origins_still_wait_their_turn_and_a_refusal_keeps_no_reservation() {
    let rig = Rig::new(config());
    rig.fail(10).await;
    rig.fake.always(Reply::ok().delay(ms(10)));
    let mut client = rig.layer.layer(ConcurrencyLimit::new(rig.fake.clone(), 1));
    (&mut client).oneshot(get("http://a/")).await.unwrap_err();
    let calls: JoinSet<_> = (0..3).map(|_| client.clone().oneshot(get("http://b/"))).collect();
    assert!(timeout(ms(99), calls.join_all()).await.unwrap().iter().all(Result::is_ok));
    let times: Vec<_> = rig.fake.calls()[10..].iter().map(|call| call.at).collect();
    assert_eq!(times, [0, 10, 20].map(ms));
}

#[tokio::test(flavor = "multi_thread", worker_threads = 4)]
async fn threads_clones_and_dropped_calls_keep_the_books_and_the_slot() {
    let rig = Rig::bound(
        config()
            .failure_threshold(2)
            .open_for(Duration::from_nanos(1))
            .max_open_for(Duration::from_nanos(1)),
    );
    let worker = |seed: usize| {
        let mut client = rig.layer.layer(rig.fake.clone());
        async move {
            let replies = [Reply::reset(), Reply::status(503), stream(End::Abrupt), Reply::ok()];
            for step in seed..seed + 300 {
                let ready = ServiceExt::<Request<String>>::ready(&mut client).await.unwrap();
                let call = ready.call(asking_for(replies[step % 4].clone()));
                if step % 7 != 0
                    && let Ok(response) = call.await
                    && step % 5 != 0
                {
                    read_body(response).await;
                }
            }
        }
    };
    (0..8).map(worker).collect::<JoinSet<_>>().join_all().await;
    assert_eq!((rig.stats().calls + rig.stats().refused, rig.fake.in_flight()), (2400, 0));
    sleep(ms(1)).await;
    rig.succeed(1).await;
    assert_eq!(rig.state(), Closed);
}

#[tokio::test(start_paused = true)]
async fn one_open_origin_leaves_the_others_their_backpressure() {
    let rig = Rig::new(config());
    rig.layer.layer(rig.fake.clone()).oneshot(get("http://b/")).await.unwrap();
    rig.fail(10).await;
    let mut stuck = rig.layer.layer(ConcurrencyLimit::new(rig.fake.clone(), 0));
    assert!(timeout(ms(100), ServiceExt::<Request<String>>::ready(&mut stuck)).await.is_err());
}
