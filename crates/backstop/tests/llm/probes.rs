use std::time::Duration;

use backstop::{health::ProbeResult, llm::Probe};
use tokio::time::sleep;

use crate::*;

#[tokio::test(start_paused = true)]
async fn an_idle_hour_makes_no_billable_call() {
    let (client, a, _) = pair();
    sleep(Duration::from_secs(3600)).await;
    assert_eq!(client.health()[0].last_probe, Some(ProbeResult::Passed));
    for call in a.calls() {
        assert_eq!(
            (call.method.as_str(), call.uri.path(), call.header("authorization")),
            ("GET", "/v1/models", Some("Bearer key-a"))
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_completion_probe_waits_for_a_lull_and_suits_a_reasoning_model() {
    let [a, ..] = fakes();
    a.script(|call| match (&call.json()["max_tokens"], &call.json()["max_completion_tokens"]) {
        (Value::Null, Value::Null) => Reply::ok(),
        (Value::Null, _) => complaint(
            400,
            "",
            "Could not finish because max_tokens or model output limit was reached.",
        ),
        _ => complaint(400, "unsupported_parameter", "Use 'max_completion_tokens' instead."),
    });
    let client = over(builder([provider("a").probe(Probe::Completion)]), [&a]);
    for _ in 0..20 {
        client.chat(hello()).await.unwrap();
        sleep(Duration::from_secs(3)).await;
    }
    assert_eq!(a.count(), 20);
    sleep(Duration::from_secs(35)).await;
    assert_eq!(client.health()[0].last_probe, Some(ProbeResult::Passed));
    let probe = a.last_call().unwrap().json();
    assert_eq!((&probe["model"], &probe["max_completion_tokens"]), (&json!("model-a"), &json!(16)));
}

#[tokio::test(start_paused = true)]
async fn a_rejected_probe_leaves_the_endpoint_in_rotation() {
    for rejection in [
        Reply::status(400),
        Reply::status(404),
        complaint(401, "", "Missing scopes: api.model.read"),
    ] {
        let (client, a, _) = pair();
        a.script(move |call| if call.method == "GET" { rejection.clone() } else { Reply::ok() });
        sleep(Duration::from_secs(100)).await;
        assert_eq!(client.health()[0].last_probe, Some(ProbeResult::Misconfigured));
        assert_eq!(client.chat(hello()).await.unwrap().served_by, "a");
    }
}
