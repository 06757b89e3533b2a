//! What a stack that is built anew carries on with.

use backstop::{
    CircuitState, Stack, StackConfig, breaker::BreakerConfig, pace::PaceConfig, retry::RetryConfig,
};
use backstop_test::{Fake, Reply};
use http::Request;
use tokio::time::Instant;

use crate::support::{endpoint, secs};

/// Sends one request through each of `count` stacks in turn, and returns the last of them.
async fn rebuild(config: &StackConfig, has_endpoint: bool, fake: &Fake, count: usize) -> Stack {
    let mut earlier: Option<Stack> = None;
    for _ in 0..count {
        let mut builder = Stack::builder().config(config.clone());
        if has_endpoint {
            builder = builder.endpoint(endpoint("a"));
        }
        let builder = earlier.iter().fold(builder, |builder, old| builder.resume(old.handle()));
        let stack = earlier.insert(builder.build(fake.clone()).unwrap());
        _ = stack.send(Request::get("http://a/").body(Default::default()).unwrap()).await;
    }
    earlier.unwrap()
}

#[tokio::test(start_paused = true)]
async fn what_has_been_used_of_a_rate_limit_stays_used() {
    for has_endpoint in [true, false] {
        let config = StackConfig::default().pace(PaceConfig::default().requests_per_minute(60));
        let (fake, start) = (Fake::new("a"), Instant::now());
        rebuild(&config, has_endpoint, &fake, 5).await;
        assert_eq!((fake.count(), start.elapsed().as_secs()), (5, 4));
    }
}

#[tokio::test(start_paused = true)]
async fn the_breakers_count_goes_on() {
    for has_endpoint in [true, false] {
        let config = StackConfig::default().retry(RetryConfig::default().attempts(1));
        let fake = Fake::new("a").always(Reply::status(500));
        let stats = rebuild(&config, has_endpoint, &fake, 10).await.handle().circuits()[0].stats();
        assert_eq!((stats.state, stats.failures), (CircuitState::Open, 10));
    }
}

#[tokio::test(start_paused = true)]
async fn a_spent_retry_budget_stays_spent() {
    for has_endpoint in [true, false] {
        let config = StackConfig::default()
            .retry(RetryConfig::default().budget_reserve(3).budget_ratio(0.0));
        let fake = Fake::new("a").always(Reply::status(500));
        rebuild(&config, has_endpoint, &fake, 5).await;
        assert_eq!(fake.count(), 5 + 3);
    }
}

#[tokio::test(start_paused = true)]
async fn the_new_settings_apply_to_what_is_carried_on() {
    let slow = StackConfig::default().pace(PaceConfig::default().requests_per_minute(1));
    let fake = Fake::new("a");
    let old = rebuild(&slow, false, &fake, 1).await;
    let config = StackConfig::default()
        .pace(PaceConfig::default().requests_per_minute(60))
        .breaker(BreakerConfig::default().failure_threshold(1))
        .retry(RetryConfig::default().attempts(1));
    let new: Stack = Stack::builder()
        .config(config)
        .resume(old.handle())
        .build(fake.always(Reply::status(500)))
        .unwrap();
    for origin in ["a", "b"] {
        let request = Request::get(format!("http://{origin}/")).body(Default::default()).unwrap();
        assert_eq!(new.send(request).await.unwrap().status(), 500);
        let circuit = new.handle().circuit(&format!("{origin}:80")).unwrap();
        assert_eq!(circuit.stats().state, CircuitState::Open);
    }
    assert_eq!(fake.calls()[1].at, secs(1.0));
}
