use backstop_core::Replayable;

use super::*;

#[tokio::test]
async fn a_post_that_may_have_had_an_effect_is_not_sent_elsewhere() {
    for failure in [Reply::status(500), Reply::status(503), Reply::reset()] {
        let rig = Rig::<2>::new(defaults());
        rig.fakes[0].always(failure);
        assert_eq!(stop(&rig.send(post("x")).await), Some(Stop::NotReplayable));
        // Only the first endpoint would know the key.
        let _failed = rig.send(with_header(post("x"), "idempotency-key", "1")).await;
        assert_eq!(rig.counts(), [2, 0]);
    }
}

#[tokio::test]
async fn a_post_moves_on_only_until_it_may_have_been_processed() {
    let rig = Rig::<4>::new(defaults());
    rig.fakes[0].always(Reply::refuse());
    rig.fakes[1].always(Reply::status(429));
    rig.fakes[2].sequence([Reply::reset()], Reply::ok());
    assert_eq!(stop(&rig.send(post("x")).await), Some(Stop::NotReplayable));
    assert_eq!(rig.served(post("x")).await, "c");
    assert_eq!(rig.counts(), [2, 2, 2, 0]);
}

#[tokio::test]
async fn a_replayable_post_arrives_with_the_same_bytes_headers_and_extensions() {
    let prompt = Bytes::from(vec![b'x'; 5 << 20]);
    let request =
        || with(with_header(with_header(post(prompt.clone()), "x-a", "1"), "x-a", "2"), 7u8);
    let cases =
        [(defaults(), with(request(), Replayable)), (defaults().replayable(true), request())];
    for (config, request) in cases {
        let rig = Rig::<2>::new(config);
        rig.fakes[0].always(Reply::reset());
        assert_eq!(rig.served(request).await, "b");
        let call = rig.fakes[1].last_call().unwrap();
        assert!(call.body == prompt && call.method == "POST");
        assert!(call.headers.get_all("x-a").iter().eq(["1", "2"]));
        assert_eq!(call.extensions.get(), Some(&7u8));
    }
}

#[tokio::test]
async fn a_body_over_max_body_is_sent_once_and_whole() {
    let rig = Rig::<2>::new(defaults().replayable(true).max_resend_body(4));
    rig.fakes[0].always(Reply::status(503));
    assert_eq!(rig.served(post("1234")).await, "b");
    assert_eq!(stop(&rig.send(post("12345")).await), Some(Stop::BodyNotKept));
    assert_eq!(rig.fakes[0].last_call().unwrap().body, "12345");
    assert_eq!(rig.counts(), [2, 1]);
}

#[tokio::test]
async fn bodies_can_be_kept_by_cloning() {
    let fakes = [Fake::new("a").always(Reply::refuse()), Fake::new("b")];
    let layer = FailoverLayer::new([at("a"), at("b")]).unwrap().clone_bodies();
    let request = http::Request::post("/").body("text".to_owned()).unwrap();
    layer.layer(Hosts::new(&fakes)).oneshot(request).await.unwrap();
    assert_eq!(fakes[1].last_call().unwrap().body, "text");
}
