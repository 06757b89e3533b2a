use super::*;

async fn half_open() -> Rig {
    Rig::bound(config()).half_open().await
}

#[tokio::test(start_paused = true)]
async fn a_trial_closes_it_only_by_reaching_its_end() {
    for (end, state) in [(End::Clean, Closed), (End::Abrupt, Open)] {
        let rig = half_open().await;
        let response = rig.start(stream(end)).await.unwrap();
        assert_eq!(rig.state(), HalfOpen);
        read_body(response).await;
        assert_eq!(rig.state(), state);
    }
}

#[tokio::test(start_paused = true)]
async fn a_rush_of_clones_sends_only_the_trials() {
    for trials in [1, 3] {
        let rig = Rig::new(config().trials(trials)).half_open().await;
        let _rush: Vec<_> = (0..1000).map(|_| rig.start(Reply::hang())).collect();
        assert_eq!(rig.stats().calls, 10 + u64::from(trials));
        assert_eq!(rig.refusal().await, Verdict::new(Class::Throttled).with_wait(Some(ms(100))));
    }
}

#[tokio::test(start_paused = true)]
async fn a_trial_that_proves_nothing_frees_its_slot() {
    let rig = half_open().await;
    assert_eq!(rig.start(Reply::status(400)).await.unwrap().status(), 400);
    assert!(tokio::time::timeout(ms(1), rig.start(Reply::hang())).await.is_err());
    drop(rig.start(Reply::ok()));
    drop(rig.start(stream(End::Never)).await.unwrap());
    assert_eq!(rig.state(), HalfOpen);
    rig.succeed(1).await;
    assert_eq!(rig.state(), Closed);
}

#[tokio::test(start_paused = true)]
async fn ten_answers_close_it_even_if_none_is_read_or_a_success() {
    for reply in [stream(End::Clean), Reply::status(404)] {
        let rig = half_open().await;
        for _ in 0..10 {
            drop(rig.start(Reply::hang()));
            assert_eq!(rig.state(), HalfOpen);
            rig.start(reply.clone()).await.unwrap();
        }
        assert_eq!(rig.state(), Closed);
    }
}

#[tokio::test(start_paused = true)]
async fn first_output_frees_the_slot() {
    let rig = half_open().await;
    let long = rig.start(stream(End::Never)).await.unwrap();
    let _second = rig.start(Reply::hang());
    assert_eq!(rig.stats().calls, 12);
    drop(long);
    assert_eq!(rig.refusal().await.class(), Class::Throttled);
}

#[tokio::test(start_paused = true)]
async fn a_hung_trial_yields_once_50_new_requests_have_passed_it() {
    let rig = half_open().await;
    let _hung = rig.start(Reply::hang());
    sleep(ms(60_000)).await;
    for _ in 0..50 {
        rig.send(blame::resend("b", 500, Reply::ok())).await.unwrap_err();
        rig.refusal().await;
    }
    let _also_hung = rig.start(Reply::hang());
    rig.succeed(60).await;
    sleep(ms(249)).await;
    rig.refusal().await;
    sleep(ms(1)).await;
    rig.succeed(1).await;
    assert_eq!(rig.state(), Closed);
}

#[tokio::test(start_paused = true)]
async fn with_nowhere_else_to_go_a_hung_trial_yields_after_5_s() {
    let rig = Rig::new(config()).half_open().await;
    let _hung = rig.start(Reply::hang());
    sleep(ms(4999)).await;
    rig.refusal().await;
    sleep(ms(1)).await;
    rig.succeed(1).await;
    assert_eq!(rig.state(), Closed);
}

#[tokio::test(start_paused = true)]
async fn several_successes_can_be_required() {
    let rig = Rig::new(config().success_threshold(3)).half_open().await;
    rig.succeed(2).await;
    rig.fail(1).await;
    rig.wait().await;
    rig.succeed(2).await;
    assert_eq!(rig.state(), HalfOpen);
    rig.succeed(1).await;
    assert_eq!(rig.state(), Closed);
}

#[tokio::test(start_paused = true)]
async fn results_from_before_it_opened_change_nothing() {
    let rig = Rig::new(config());
    let late = [Reply::ok(), Reply::status(503)].map(|reply| rig.start(reply));
    let rig = rig.half_open().await;
    for call in late {
        read_body(call.await.unwrap()).await;
        assert_eq!(rig.state(), HalfOpen);
    }
}

#[tokio::test(start_paused = true)]
async fn a_trial_that_another_has_overtaken_changes_nothing() {
    for (first, second, state) in [(503, 200, Open), (200, 503, Closed)] {
        let rig = Rig::new(config().trials(2).failure_threshold(1)).half_open().await;
        for trial in [first, second].map(|status| rig.start(Reply::status(status))) {
            read_body(trial.await.unwrap()).await;
            assert_eq!(rig.state(), state);
        }
    }
}
