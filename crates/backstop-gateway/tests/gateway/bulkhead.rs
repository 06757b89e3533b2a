use backstop_test::Reply;

use crate::rig::{Rig, send, until, with};

#[tokio::test]
async fn a_full_gateway_spills_queues_and_sheds_by_priority() {
    let rig = Rig::new("bulkhead = { max_in_flight = 1, max_queued = 1 }\n").await;
    rig.both(Reply::hang());
    let chat =
        |priority| with(rig.request("/v1/chat/completions", false), "backstop-priority", priority);
    let report = || rig.gateway.client().handle().health().report().endpoints;

    let holders = [(); 2].map(|()| tokio::spawn(send(chat("normal"))));
    until(async || rig.calls() == 2).await;
    let batch = tokio::spawn(send(chat("low")));
    until(async || report()[1].queued == 1).await;
    let urgent = tokio::spawn(send(chat("High")));
    let shed = batch.await.unwrap();
    assert_eq!((shed.status, &shed.json["error"]["code"]), (503, &"overloaded".into()));

    let health = send(rig.get("/report")).await.json;
    let first = &health["endpoints"][0];
    assert_eq!(
        ["limit", "queued", "spilled", "shed", "errors"].map(|key| &first[key]),
        [1, 1, 1, 1, 0].map(serde_json::Value::from).each_ref()
    );

    rig.both(Reply::ok());
    holders.iter().for_each(|holder| holder.abort());
    assert_eq!(urgent.await.unwrap().status, 200);
    assert!(rig.a.calls().iter().all(|call| !call.headers.contains_key("backstop-priority")));
}

#[tokio::test]
async fn an_unknown_priority_is_the_callers_mistake() {
    let rig = Rig::new("").await;
    let answer =
        send(with(rig.request("/v1/chat/completions", false), "backstop-priority", "9")).await;
    assert_eq!((answer.status, rig.calls()), (400, 0));
    assert!(answer.text.contains("low, normal or high"));
}
