use backstop_core::Progress;
use backstop_test::FakeBody;
use backstop_timeout::IdleBody;
use http::Response;
use http_body::Body;
use http_body_util::BodyExt;
use tokio::time::timeout;
use tower::util::MapResponse;

use super::*;

fn chunks(gaps: impl IntoIterator<Item = Duration>, end: End) -> Fake {
    Fake::new("a").always(Reply::raw(200, gaps.into_iter().map(|gap| (gap, "x")), end))
}

/// The fake's body under an idle limit of 5 s, as if a validator kept `progress`.
async fn body(fake: &Fake, progress: Option<&Progress>) -> IdleBody<FakeBody> {
    let progress = progress.cloned();
    let validated = MapResponse::new(fake.clone(), move |mut response: Response<FakeBody>| {
        if let Some(progress) = progress {
            response.extensions_mut().insert(progress);
        }
        response
    });
    let layers = (deadline(1), config().idle(Some(secs(5))).build().unwrap());
    layers.layer(validated).oneshot(request()).await.unwrap().into_body()
}

#[tokio::test(start_paused = true)]
async fn a_steady_stream_is_never_cut() {
    let read = read_body(body(&chunks([secs(4); 150], End::Clean), None).await).await;
    assert!(read.error.is_none() && read.bytes.len() == 150);
}

#[tokio::test(start_paused = true)]
async fn a_long_gap_fails_the_body_and_hangs_up() {
    let fake = chunks([4, 4, 6].map(secs), End::Clean);
    let mut body = body(&fake, None).await;
    let ending = expiry((&mut body).collect()).await;
    assert_eq!(ending, (ErrorKind::IdleTimeout, Class::BrokenStream, secs(13)));
    assert_eq!((fake.in_flight(), body.is_end_stream()), (0, true));
}

#[tokio::test(start_paused = true)]
async fn a_slow_reader_is_not_charged_to_the_server() {
    let mut body = body(&chunks([secs(4); 3], End::Clean), None).await;
    for _ in 0..3 {
        sleep(secs(60)).await;
        assert!(timeout(secs(1), body.frame()).await.is_err());
        sleep(secs(60)).await;
        assert!(body.frame().await.unwrap().is_ok());
    }
}

#[tokio::test(start_paused = true)]
async fn keep_alives_are_not_output() {
    for gap in [1, 700, 1000].map(Duration::from_millis) {
        let fake = chunks([gap; 6000], End::Clean);
        let ending = expiry(body(&fake, Some(&Progress::default())).await.collect()).await;
        assert_eq!(ending, (ErrorKind::IdleTimeout, Class::BrokenStream, secs(5)));
    }
}

#[tokio::test(start_paused = true)]
async fn keep_alives_that_arrive_with_the_timer_do_not_hold_it_off() {
    let mut body = body(&chunks([secs(1); 99], End::Clean), Some(&Progress::default())).await;
    for _ in 0..10 {
        assert!(timeout(secs(0), body.frame()).await.is_err());
        tokio::time::advance(Duration::from_millis(1001)).await;
        assert!(body.frame().await.unwrap().is_ok());
        if let Ok(Some(Err(error))) = timeout(secs(0), body.frame()).await {
            return assert_eq!(error.kind(), ErrorKind::IdleTimeout);
        }
    }
    panic!("the body outlived its idle limit");
}

#[tokio::test(start_paused = true)]
async fn output_starts_the_clock_again() {
    let (progress, start) = (Progress::default(), Instant::now());
    let mut body = body(&chunks([secs(1); 99], End::Clean), Some(&progress)).await;
    while body.frame().await.unwrap().is_ok() {
        if start.elapsed() == secs(3) {
            progress.advance();
        }
    }
    assert_eq!(start.elapsed(), secs(4 + 5));
}

#[tokio::test(start_paused = true)]
async fn a_whole_answer_that_lingers_ends_cleanly() {
    let progress = Progress::default();
    progress.set_complete();
    let read = read_body(body(&chunks([secs(1)], End::Never), Some(&progress)).await).await;
    assert!(read.error.is_none() && read.text() == "x");
}

#[tokio::test(start_paused = true)]
async fn the_idle_clock_can_be_turned_off() {
    let client = config().idle(None).build().unwrap().layer(chunks([secs(9999)], End::Clean));
    assert_eq!(read_body(client.oneshot(request()).await.unwrap()).await.text(), "x");
}
