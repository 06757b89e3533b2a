use super::*;

async fn after_a_cooldown() -> Rig {
    let rig = Rig::new(config());
    rig.hear(Reply::rate_limited(ms(1000))).await;
    sleep(ms(1000)).await;
    rig
}

#[tokio::test(start_paused = true)]
async fn the_allowance_starts_at_2_and_doubles_every_100_ms() {
    let rig = after_a_cooldown().await;
    for more in [2, 2, 4, 8, 16] {
        assert_eq!(rig.allowance(get), more);
        sleep(ms(100)).await;
    }
}

#[tokio::test(start_paused = true)]
async fn what_got_through_last_time_goes_at_once_with_half_as_much_again() {
    for (later, allowance) in [(0, 2 + 15), (1599, 2 + 15), (1600, 2)] {
        let rig = after_a_cooldown().await;
        sleep(ms(400)).await;
        let throttled = [(); 5].map(|()| rig.send(get().extension(Reply::rate_limited(ms(1000)))));
        for _ in 0..10 {
            rig.hear(Reply::ok()).await;
        }
        sleep(ms(later)).await;
        for call in throttled {
            call.await.unwrap();
        }
        assert_eq!(rig.hold(get()), cooling(1000));
        sleep(ms(1000)).await;
        assert_eq!(rig.allowance(get), allowance);
    }
}

#[tokio::test(start_paused = true)]
async fn a_call_throttled_just_as_the_ramp_begins_did_not_get_through() {
    let rig = after_a_cooldown().await;
    rig.hear(Reply::ok()).await;
    rig.hear(Reply::rate_limited(ms(1000))).await;
    sleep(ms(1000)).await;
    assert_eq!(rig.allowance(get), 3);
}
