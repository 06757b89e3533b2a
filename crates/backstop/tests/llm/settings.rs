use std::time::Duration;

use backstop::llm::{Chain, ClientConfig, Price, Probe, Tier};

use crate::*;

#[test]
fn settings_load_with_serde_and_keep_the_llm_defaults() {
    let config: ClientConfig = serde_json::from_value(json!({
        "retry": {"attempts": 2},
        "endpoints": [{"name": "a", "url": "http://a/v1?key=marker", "key": "marker", "headers": {"x-team": "marker"}, "also": ["anthropic"], "weight": 2, "attempt_timeout": "2s"}],
        "tiers": {"simple": {"endpoints": ["a"], "models": {"a": "mini"}}},
    }))
    .unwrap();
    assert_eq!(
        (config.retry.backoff, config.retry.attempts),
        (Duration::from_millis(500), Some(2))
    );
    let builder = Client::builder().config(config);
    assert!(!format!("{builder:?}").contains("marker"));

    // No runtime is running yet.
    let client = over(builder, &fakes());
    assert!(!format!("{client:?} {:?}", client.handle()).contains("marker"));
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
    let answer = runtime.block_on(client.chat(hello())).unwrap();
    assert_eq!((&*answer.model, answer.tier), ("mini", Some(Tier::Simple)));
    assert!(client.handle().probes().all(|probe| probe.is_running()));
}

#[test]
fn a_misspelt_setting_is_named() {
    for file in [
        json!({"typo": 1}),
        json!({"retry": {"typo": 1}}),
        json!({"endpoints": [{"url": "http://a", "typo": 1}]}),
    ] {
        assert!(
            serde_json::from_value::<ClientConfig>(file).unwrap_err().to_string().contains("typo")
        );
    }
}

#[test]
fn a_senseless_setting_is_named() {
    for (builder, setting) in [
        (builder([]), "endpoint"),
        (builder([Provider::openai("a.example/v1")]), "url"),
        (builder([open("a").key(" ")]), "key"),
        (builder([open("a").key("line\nbreak")]), "key"),
        (builder([open("a").name("x"), open("b").name("x")]), "name"),
        (builder([open("a").probe(Probe::Completion)]), "probe"),
        (builder([open("a").price(Price::per_million(f64::NAN, 1.0))]), "price"),
        (builder([open("a")]).route("m", Chain::default().endpoint("b")), "endpoints"),
        (builder([open("a")]).classifier(|_| Tier::Simple), "classifier"),
    ] {
        assert_eq!(builder.build().unwrap_err().setting(), setting);
    }
}

#[tokio::test(start_paused = true)]
async fn two_keys_for_one_host_are_two_endpoints_and_a_rebuild_remembers_them() {
    let [a, ..] = fakes();
    a.script(|call| {
        if call.header("authorization") == Some("Bearer key-a") {
            Reply::bad_key()
        } else {
            Reply::ok()
        }
    });
    let settings = builder([provider("a"), provider("a").key("second")]);
    let client = over(settings.clone(), [&a]);
    assert_eq!(client.chat(hello()).await.unwrap().served_by, "a#2");
    let rebuilt = over(settings.resume(&client), [&a]);
    assert_eq!((rebuilt.chat(hello()).await.unwrap().attempts, rebuilt.health()[0].errors), (1, 1));
}
