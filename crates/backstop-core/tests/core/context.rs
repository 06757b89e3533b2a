use std::time::Duration;

use backstop_core::{Deadline, RequestContext, context::CallDeadline};
use http::Request;
use tokio::time::Instant;

#[tokio::test(start_paused = true)]
async fn the_sooner_deadline_holds_and_a_callers_blames_nobody() {
    let now = Instant::now();
    let at = |seconds| now + Duration::from_secs(seconds);
    for (callers, expected, is_the_layers) in [(5, 5, false), (10, 10, true), (15, 10, true)] {
        let mut request = Request::builder().extension(Deadline(at(callers))).body(()).unwrap();
        RequestContext::of_mut(&mut request).deadline =
            Some(CallDeadline { at: at(10), blames_until: Some(at(5)), is_enforced: true });
        let deadline = CallDeadline::of(&request).unwrap();
        assert_eq!(deadline.at, at(expected));
        assert_eq!([deadline.is_enforced, deadline.blames_until.is_some()], [is_the_layers; 2]);
        assert_eq!(Deadline::at_most(&request, now, Duration::from_secs(7)).0, at(expected.min(7)));
    }
}

#[test]
fn reading_the_context_adds_none() {
    let request = Request::new(());
    assert_eq!((RequestContext::of(&request).max_attempts, Deadline::of(&request)), (None, None));
    assert!(request.extensions().is_empty());
}
