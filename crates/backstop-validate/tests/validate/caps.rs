use backstop_validate::ValidateConfig;

use super::*;

fn capped(config: ValidateConfig) -> ValidateLayer {
    dialect(config.build().unwrap())
}

#[tokio::test]
async fn a_body_is_judged_up_to_max_body_and_passes_whole_beyond_it() {
    let layer = capped(ValidateLayer::builder().max_response_body(8));
    assert_however_cut(&layer, json(&" ".repeat(8)), 8, INVALID).await;
    for len in [9, 20] {
        let text = " ".repeat(len);
        assert_however_cut(&layer, json(&text), len, Seen::Whole(text.clone())).await;
        // This one knows its length, and so can tell that it has ended.
        let reply = Reply::ok().text(&text).header("content-type", "application/json");
        let request = backstop_test::post_json("http://a/", "{}");
        assert!(layer.layer(serving(reply)).oneshot(request).await.is_ok());
    }
}

#[tokio::test]
async fn a_preamble_over_max_preamble_commits_and_judging_goes_on() {
    let preamble = ": hi\r\n\r\ndata: open\r\n\r\n";
    let text = format!("{preamble}data: quota\n\n");
    let under = capped(ValidateLayer::builder().max_preamble(preamble.len()));
    let refused = Seen::Refused(ErrorKind::Rejected, Class::Unusable);
    assert_stream(&under, &text, End::Clean, refused).await;
    let over = capped(ValidateLayer::builder().max_preamble(preamble.len() - 1));
    assert_stream(&over, &text, End::Clean, Seen::Broken(preamble.into())).await;
}

#[tokio::test]
async fn an_event_over_max_event_fails_the_stream() {
    for (event, size) in [("data: 123456789\n\n", 17), ("data: 123456789\r\n\r\n", 18)] {
        let text = format!("data: a\n\n{event}data: done\n\n");
        let under = capped(ValidateLayer::builder().max_event(size));
        assert_stream(&under, &text, End::Clean, Seen::Whole(text.clone())).await;
        let over = capped(ValidateLayer::builder().max_event(size - 1));
        assert_stream(&over, &text, End::Clean, Seen::Broken("data: a\n\n".into())).await;
    }
}

#[tokio::test]
async fn an_event_that_never_ends_is_refused_at_the_cap() {
    let layer = capped(ValidateLayer::builder().max_event(16));
    assert_stream(&layer, &"x".repeat(17), End::Never, INVALID).await;
}

#[tokio::test]
async fn a_large_event_in_small_chunks_passes_by_default() {
    let text = format!("{}\n", "data: 0123456789\n".repeat(200_000));
    let seen = see(&ValidateLayer::default(), sse(&text, End::Clean).chunks_of(64)).await;
    assert!(seen == Seen::Whole(text));
}

#[test]
fn a_cap_of_zero_is_refused() {
    assert_eq!(
        ValidateLayer::builder().max_response_body(0).build().unwrap_err().setting(),
        "max_response_body"
    );
    assert_eq!(ValidateLayer::builder().max_event(0).build().unwrap_err().setting(), "max_event");
}

#[tokio::test]
async fn large_responses_share_max_held_until_they_are_read() {
    const MIB: usize = 1 << 20;
    let layer =
        capped(ValidateLayer::builder().max_response_body(MIB).max_event(MIB).max_held(MIB));
    let text = "1".repeat(MIB * 2 / 3);
    for reply in [json(&text), sse(&format!("data: {text}\n\ndata: done\n\n"), End::Clean)] {
        let large = reply.chunks_of(10_000);
        let mut first = send(&layer, &serving(large.clone())).await.unwrap();
        let no_room = Seen::Refused(ErrorKind::NoRoom, Class::Unsuitable);
        assert!(see(&layer, large.clone()).await == no_room);
        assert_eq!(see(&layer, json("1")).await, Seen::Whole("1".into()));
        let _kept = read_body(&mut first).await;
        assert!(matches!(see(&layer, large).await, Seen::Whole(_)));
    }
    assert_eq!(ValidateLayer::builder().max_held(MIB).build().unwrap_err().setting(), "max_held");
}

#[tokio::test]
async fn a_flood_of_keep_alives_fails_the_stream() {
    let layer = capped(ValidateLayer::builder().max_event(16).max_preamble(0));
    for (quiet, fitting) in [("\n", 16), (":\r\n\r\n", 4)] {
        let run = format!("data: a\r\n\r\n{}", quiet.repeat(fitting));
        let text = format!("{run}{run}data: done\n\n");
        assert_stream(&layer, &text, End::Clean, Seen::Whole(text.clone())).await;
        assert_stream(&layer, &format!("{run}{quiet}"), End::Never, Seen::Broken(run)).await;
    }
}

#[tokio::test]
async fn a_body_of_megabytes_is_judged_and_passed_on_whole_however_it_comes() {
    let text: String = (0..1 << 18).map(|number| format!("{number:011},")).collect();
    let expected = text.clone();
    let layer =
        ValidateLayer::default().check_body(move |_, body| match body == expected.as_bytes() {
            true => Ok(()),
            false => Err(Flaw::invalid("it has changed")),
        });
    let too_small = capped(ValidateLayer::builder().max_response_body(2 << 20));
    for size in [4099, 1 << 20, (2 << 20) + 1] {
        for layer in [&layer, &too_small] {
            assert!(
                see(layer, json(&text).chunks_of(size)).await == Seen::Whole(text.clone()),
                "{size}"
            );
        }
    }
}
