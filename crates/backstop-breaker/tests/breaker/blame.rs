use backstop_core::{
    Progress, RequestContext,
    attempts::{AttemptStart, AttemptTracker},
};
use http_body_util::{BodyExt, Full};
use tower::util::MapResponse;

use super::*;

fn touchy() -> BreakerConfig {
    config().failure_threshold(1)
}

#[tokio::test(start_paused = true)]
async fn only_the_endpoints_faults_count() {
    let faults = [408, 500, 502, 503, 504, 529].map(Reply::status).into_iter();
    let faults = faults.chain([Reply::refuse(), Reply::reset(), stream(End::Abrupt)]);
    let others = [200, 304, 400, 401, 403, 404, 422, 429, 501].map(Reply::status);
    for (reply, failures) in faults.map(|reply| (reply, 1)).chain(others.map(|reply| (reply, 0))) {
        let rig = Rig::new(touchy());
        rig.run(reply.clone(), 1).await;
        assert_eq!((rig.stats().failures, rig.stats().openings), (failures, failures), "{reply:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn timeouts_count_unless_switched_off() {
    let cases = [
        (true, ErrorKind::AttemptTimeout, Open),
        (false, ErrorKind::AttemptTimeout, Closed),
        (false, ErrorKind::IdleTimeout, Closed),
        (false, ErrorKind::Transport, Open),
    ];
    for (counts, kind, state) in cases {
        let rig = Rig::new(touchy().count_timeouts(counts));
        rig.end_in(kind, Class::Transient).await;
        assert_eq!(rig.state(), state);
    }
}

#[tokio::test(start_paused = true)]
async fn throttling_counts_if_switched_on() {
    for (status, state) in [(429, Open), (400, Closed)] {
        let rig = Rig::new(touchy().count_throttled(true));
        rig.run(Reply::status(status), 1).await;
        assert_eq!(rig.state(), state);
    }
}

#[tokio::test(start_paused = true)]
async fn impatience_and_local_refusals_never_count() {
    let rig = Rig::new(touchy().count_throttled(true));
    rig.end_in(ErrorKind::Deadline, Class::CallerError).await;
    rig.end_in(ErrorKind::RateLimited, Class::Throttled).await;
    assert!(tokio::time::timeout(ms(1), rig.start(Reply::hang())).await.is_err());
    rig.start(stream(End::Never)).await.unwrap().frame().await;
    assert_eq!((rig.stats().failures, rig.fake.in_flight()), (0, 0));
}

#[tokio::test(start_paused = true)]
async fn a_dropped_body_is_judged_by_its_progress() {
    let cases: [(fn(&Progress), _); 3] = [
        (Progress::set_complete, Closed),
        (|progress| progress.set_failure(backstop_core::Class::BrokenStream.into()), Open),
        (Progress::advance, HalfOpen),
    ];
    for (mark, state) in cases {
        let (rig, progress) = (Rig::new(config()).half_open().await, Progress::default());
        mark(&progress);
        let validated = MapResponse::new(rig.fake.clone(), |mut response: Response<FakeBody>| {
            response.extensions_mut().insert(progress);
            response
        });
        rig.layer.layer(validated).oneshot(asking_for(stream(End::Never))).await.unwrap();
        assert_eq!(rig.state(), state);
    }
}

/// A request that is sent to "a" again, after `endpoint` answered it with `before`.
pub(crate) fn resend(endpoint: &str, before: u16, reply: Reply) -> Request<String> {
    let (mut tracker, mut request) =
        (AttemptTracker::new(&RequestContext::default()), asking_for(reply));
    let failure = Response::builder().status(before).body(Full::<bytes::Bytes>::default()).unwrap();
    tracker.record(AttemptStart::new(&request), Some(&endpoint.into()), Ok(failure));
    tracker.send(&mut request, Some(&"a".into()));
    request
}

#[tokio::test(start_paused = true)]
async fn one_request_counts_once_against_one_endpoint() {
    let cases = [
        (false, "a", 500, 500, 0),
        (false, "b", 500, 500, 1),
        (false, "a", 429, 500, 1),
        (true, "a", 429, 429, 0),
        (true, "b", 429, 429, 1),
        (true, "a", 501, 429, 1),
    ];
    for (counts_throttled, endpoint, before, now, failures) in cases {
        let rig = Rig::bound(config().count_throttled(counts_throttled));
        rig.send(resend(endpoint, before, Reply::status(now))).await.unwrap();
        assert_eq!(rig.stats().failures, failures, "{endpoint} {before} {now}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_resend_that_fails_as_a_trial_reopens_it() {
    let rig = Rig::bound(config()).half_open().await;
    rig.send(resend("a", 500, Reply::status(500))).await.unwrap();
    assert_eq!(rig.state(), Open);
}
