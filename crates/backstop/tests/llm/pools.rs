//! Priorities and weights inside routes and tiers.

use backstop::{
    Route,
    llm::{Chat, ClientConfig},
};

use crate::*;

/// A client with these settings, whose endpoints `a`, `b` and so on have these further ones.
pub(crate) fn pool<const N: usize>(mut settings: Value, each: [Value; N]) -> (Client, [Fake; N]) {
    let fakes = std::array::from_fn(|index| Fake::new(&"abcdefgh"[index..=index]));
    let endpoints = fakes.iter().zip(each).map(|(fake, mut endpoint): (&Fake, _)| {
        endpoint["name"] = fake.name().into();
        endpoint["url"] = format!("http://{}/v1", fake.name()).into();
        endpoint["probe"] = "off".into();
        endpoint
    });
    settings["endpoints"] = endpoints.collect();
    let config: ClientConfig = serde_json::from_value(settings).unwrap();
    (over(Client::builder().config(config), &fakes), fakes)
}

fn hi(model: &str) -> Value {
    json!({"model": model, "messages": [{"role": "user", "content": "hi"}]})
}

fn route(endpoints: &[&str]) -> Value {
    json!({"routes": {"m": {"endpoints": endpoints}}})
}

/// Sends 100 requests for each model, in lock step.
async fn load(client: &Client, models: &[&str]) {
    for model in models.iter().cycle().take(100 * models.len()) {
        who_serves(client, CHAT, hi(model)).await;
    }
}

/// The first request of a kind may be the start of a conversation, and so is not dealt in turn.
#[track_caller]
fn assert_dealt<const N: usize>(counts: [usize; N], shares: [usize; N]) {
    let is_near = |(count, share): (&usize, usize)| count.abs_diff(share) <= share.min(1);
    assert!(counts.iter().zip(shares).all(is_near), "{counts:?}");
}

#[tokio::test(start_paused = true)]
async fn each_route_is_a_balanced_pool_of_its_own() {
    let routes = json!({"routes": {
        "big": {"endpoints": ["a", "b"]},
        "small": {"endpoints": ["c", "d"]},
        "listed": {"endpoints": ["f", "e"]},
    }});
    let [equal, plain] = [json!({"priority": 1}), json!({})];
    let each = [json!({"weight": 3}), plain.clone(), equal.clone(), equal, plain.clone(), plain];
    let (client, fakes) = pool(routes, each);
    load(&client, &["big", "small", "listed"]).await;
    assert_dealt(fakes.each_ref().map(Fake::count), [75, 25, 50, 50, 0, 100]);
}

#[tokio::test(start_paused = true)]
async fn two_routes_over_the_same_endpoints_each_use_them_all() {
    let both = json!({"endpoints": ["a", "b"]});
    let settings =
        json!({"routes": {"x": both, "y": both}, "failover": {"balance": "round_robin"}});
    let (client, fakes) = pool(settings, [json!({}), json!({})]);
    load(&client, &["x", "y"]).await;
    for model in ["x", "y"] {
        let asked =
            |fake: &Fake| fake.calls().iter().filter(|c| c.json()["model"] == model).count();
        assert_dealt(fakes.each_ref().map(asked), [50, 50]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_tier_is_balanced_too() {
    let tiers = json!({"tiers": {"simple": {"endpoints": ["c", "b"]}}});
    let (client, fakes) = pool(tiers, [1, 1, 4].map(|weight| json!({"weight": weight})));
    load(&client, &["auto"]).await;
    assert_dealt(fakes.each_ref().map(Fake::count), [0, 20, 80]);
}

#[tokio::test(start_paused = true)]
async fn priorities_beat_the_listed_order_and_a_callers_preference_beats_both() {
    let each = [0, 1, 2].map(|priority| json!({"priority": priority}));
    let (client, [_, b, _]) = pool(route(&["c", "b"]), each);
    assert_eq!(who_serves(&client, CHAT, hi("m")).await, "b");
    let chat = Chat::new(hello()).model("m").route(Route::any().prefer(["c"]));
    assert_eq!(&*client.chat(chat).await.unwrap().served_by, "c");
    b.always(Reply::status(503));
    assert_eq!(who_serves(&client, CHAT, hi("m")).await, "c");
}

#[tokio::test(start_paused = true)]
async fn every_equal_in_a_route_is_a_first_choice_whose_4xx_is_final() {
    let each = [1, 0, 0].map(|priority| json!({"priority": priority}));
    let (client, fakes) = pool(route(&["a", "b", "c"]), each);
    fakes[1..].iter().for_each(|fake| drop(fake.always(complaint(400, "", "no such role"))));
    for _ in 0..10 {
        assert_eq!(post(&client, CHAT, hi("m")).await.unwrap().status(), 400);
    }
    assert_dealt(fakes.each_ref().map(Fake::count), [0, 5, 5]);
    assert_eq!(fakes.iter().map(Fake::count).sum::<usize>(), 10);
}

#[tokio::test(start_paused = true)]
async fn the_first_endpoint_has_the_best_priority_and_is_listed_first_among_equals() {
    let each = [1, 0, 0].map(|priority| json!({"priority": priority}));
    let (client, _fakes) = pool(route(&["a", "c", "b"]), each);
    for (model, first) in [("m", "c"), ("unrouted", "b")] {
        let unknown = json!({"model": model, "previous_response_id": "unknown"});
        for _ in 0..3 {
            assert_eq!(who_serves(&client, RESPONSES, &unknown).await, first);
        }
    }
}
