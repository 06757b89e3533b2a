use tokio::task::JoinSet;

use super::*;

#[tokio::test(start_paused = true)]
async fn retries_stay_within_half_of_requests_plus_the_reserve() {
    let (fake, layer) = (always(Reply::status(503)), RetryLayer::default());
    let mut last = None;
    for _ in 0..1000 {
        last = stop(&layer.layer(fake.clone()).oneshot(request("GET")).await);
    }
    assert_eq!((fake.count(), last), (1000 + 500 + 20, Some(Stop::BudgetSpent)));
}

#[tokio::test(start_paused = true)]
async fn savings_stop_at_the_ceiling() {
    let layer = exact().attempts(Some(99)).budget_reserve(0).budget_ceiling(5).build().unwrap();
    for _ in 0..100 {
        layer.layer(Fake::new("a")).oneshot(request("GET")).await.unwrap();
    }
    let fake = always(Reply::status(503));
    layer.layer(fake.clone()).oneshot(request("GET")).await.unwrap();
    assert_eq!(fake.count(), 1 + 5);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 4)]
async fn threads_and_clones_spend_one_budget_exactly() {
    let fake = always(Reply::status(503));
    let config = exact().backoff(ms(0)).budget_ratio(0.0).budget_reserve(150);
    let client = config.build().unwrap().layer(fake.clone());
    let calls: JoinSet<_> = (0..500).map(|_| client.clone().oneshot(request("GET"))).collect();
    calls.join_all().await;
    assert_eq!(fake.count(), 500 + 150);
}
