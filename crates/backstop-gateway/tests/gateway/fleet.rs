#[path = "../../../backstop-valkey/tests/fleet/server.rs"]
mod store;

use std::time::Duration;

use backstop_test::Reply;
use serde_json::{Value, json};

use self::store::{Server, free_port};
use crate::rig::{Rig, send, until};

async fn link(rig: &Rig) -> Value {
    send(rig.get("/report")).await.json["fleet"].clone()
}

#[tokio::test]
async fn a_store_that_is_down_shows_in_the_reports_and_stops_no_request() {
    let rig =
        Rig::new(&format!("[fleet]\nurl = 'redis://:hidden@127.0.0.1:{}'", free_port())).await;
    assert_eq!(rig.chat().await.status, 200);
    until(async || link(&rig).await["state"] == "down").await;
    let table = send(rig.get("/report.txt")).await.text;
    assert!(table.contains("fleet: down") && !table.contains("hidden"), "{table}");
    rig.reload("");
    assert_eq!(link(&rig).await, Value::Null);
}

#[tokio::test]
#[ignore = "needs valkey-server or redis-server"]
async fn a_wait_told_to_one_gateway_steers_another_after_a_reload_too() {
    let store = Server::start().await;
    let settings = format!("[fleet]\nurl = '{}'\nnamespace = 'test'", store.url());
    let (told, other) = (Rig::new(&settings).await, Rig::new(&settings).await);
    until(async || link(&other).await["state"] == "up").await;
    let endpoints = ["a", "b"].iter().zip(&told.servers);
    let endpoints: String = endpoints.map(|(name, at)| crate::rig::endpoint(name, at)).collect();
    other.gateway.reload(crate::rig::parse(&(settings + &endpoints)).unwrap()).unwrap();
    assert_eq!(link(&other).await, json!({"state": "up", "error": null, "connections": 1}));

    told.a.always(Reply::rate_limited(Duration::from_secs(60)));
    assert_eq!(told.chat().await.status, 200);
    until(async || !other.gateway.client().handle().gates()[0].cooldowns().is_empty()).await;
    assert_eq!(other.chat().await.status, 200);
    assert_eq!((told.a.count(), told.b.count()), (1, 2));
}
