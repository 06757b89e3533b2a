use backstop::{Endpoint, Stack};
use backstop_gateway::{Access, Monitoring};
use backstop_test::{Fake, Reply, chat_request, post_json, read_body};
use http::Request;
use tower::ServiceExt;

use crate::rig::{Rig, parse, send, until, with};

async fn act(rig: &Rig, path: &str, key: &str) -> u16 {
    let request = post_json(&format!("{}/endpoints/{path}", rig.url), "");
    send(with(request, "authorization", &format!("Bearer {key}"))).await.status
}

#[tokio::test]
async fn the_report_has_health_alerts_and_spend_but_no_secret() {
    let rig = Rig::new("").await;
    rig.a.always(Reply::bad_key().text("secret-a_KEY is wrong"));
    rig.chat().await;
    until(async || !rig.gateway.monitor().firing().is_empty()).await;
    let report = send(rig.get("/report?history")).await;
    assert_eq!(report.json["status"], "degraded");
    assert_eq!(report.json["endpoints"][0]["availability"], "parked");
    assert_eq!(report.json["firing"][0]["cause"], "parked");
    assert_eq!(report.json["spend"]["endpoints"]["b"]["served"]["calls"], 1);
    assert!(report.json["history"]["b"].is_array() && !report.text.contains("secret"));
    assert!(send(rig.get("/report.txt")).await.text.contains("its key was refused"));
}

#[tokio::test]
async fn one_request_that_fails_again_and_again_counts_once() {
    let rig = Rig::new("retry = { attempts = 8, backoff = '1ms' }").await;
    rig.both(Reply::status(500));
    rig.chat().await;
    let a = &rig.gateway.monitor().report().endpoints[0];
    assert!(a.errors > 1 && a.consecutive_failures == 1, "{a:?}");
}

#[tokio::test]
async fn operator_actions_are_off_without_their_key() {
    let rig = Rig::new("").await;
    assert_eq!(act(&rig, "a/drain", "").await, 403);
    rig.reload("client_keys_env = 'CLIENT_KEY'\noperator_key_env = 'OPERATOR_KEY'");
    assert_eq!(act(&rig, "a/drain", "secret-CLIENT_KEY").await, 401);
    let as_operator = with(chat_request(&rig.url), "x-api-key", "secret-OPERATOR_KEY");
    assert_eq!(send(as_operator).await.status, 401);
}

#[tokio::test]
async fn an_operator_can_drain_force_open_and_reset() {
    const SETTINGS: &str = "operator_key_env = 'OPERATOR_KEY'";
    let rig = Rig::new(SETTINGS).await;
    let act = async |path| act(&rig, path, "secret-OPERATOR_KEY").await;
    assert_eq!([act("a/drain").await, act("c/drain").await, act("a/burn").await], [204, 404, 404]);
    rig.reload(SETTINGS);
    assert_eq!(rig.chat().await.header("backstop-endpoint"), Some("b"));
    assert_eq!(send(rig.get("/readyz")).await.status, 200);

    act("b/force-open").await;
    assert_eq!([rig.chat().await.status, send(rig.get("/readyz")).await.status], [503, 503]);
    assert_eq!(rig.chat().await.header("retry-after"), None);
    act("a/reset").await;
    assert_eq!(rig.chat().await.header("backstop-endpoint"), Some("a"));
}

#[tokio::test]
async fn alerts_are_posted_to_the_webhook_until_it_takes_them() {
    let hook = Fake::new("hook").sequence([Reply::status(500)], Reply::ok());
    let server = hook.serve().await.unwrap();
    let rig = Rig::new(&format!("webhook = '{}/hook?token=t'", server.url())).await;
    rig.a.always(Reply::bad_key());
    rig.chat().await;
    until(async || hook.count() == 2).await;
    let call = hook.last_call().unwrap();
    assert_eq!(call.uri, "/hook?token=t");
    assert_eq!([&call.json()["endpoint"], &call.json()["state"]], ["a", "firing"]);
    assert_eq!(call.json()["text"], "a: its key was refused or has no credit");
}

#[tokio::test]
async fn the_routes_mount_on_any_stack() {
    let stack = Stack::builder()
        .endpoint(Endpoint::new("api", "http://api"))
        .build(Fake::new("api"))
        .unwrap();
    stack.send(chat_request("")).await.unwrap();
    let monitoring = Monitoring::of_stack(stack.handle()).unwrap().metrics(|| "up 1".into());
    let access = Access::default().operator_key("key").unwrap();
    let app = axum::Router::new().nest("/ops", monitoring.access(access).router());
    let get = async |path| {
        let request = Request::get(path).body(String::new()).unwrap();
        read_body(app.clone().oneshot(request).await.unwrap()).await
    };
    assert_eq!(get("/ops/report").await.json()["endpoints"][0]["requests"], 1);
    assert_eq!(get("/ops/metrics").await.text(), "up 1");

    let drain = with(post_json("/ops/endpoints/api/drain", ""), "x-api-key", "key");
    app.clone().oneshot(drain).await.unwrap();
    assert!(stack.send(chat_request("")).await.is_err());
}

#[tokio::test]
async fn with_every_key_parked_it_is_ready_again_as_soon_as_a_trial_is_due() {
    let rig = Rig::new("").await;
    rig.both(Reply::out_of_quota());
    rig.chat().await;
    assert_eq!(send(rig.get("/readyz")).await.status, 503);
    rig.both(Reply::ok());
    until(async || send(rig.get("/readyz")).await.status == 200).await;
    assert_eq!(rig.chat().await.status, 200);
}

#[tokio::test]
async fn the_report_says_what_went_wrong_last() {
    let rig = Rig::new("").await;
    rig.a.always(Reply::status(404));
    for _ in 0..5 {
        rig.chat().await;
    }
    let health = rig.gateway.client().health().remove(0);
    assert_eq!(health.last_error.as_deref(), Some("status 404"));
    assert!(health.reason.unwrap().ends_with("(status 404)"));
}

#[tokio::test]
async fn a_reload_that_keeps_the_account_keeps_its_health() {
    let server = Fake::new("a").always(Reply::bad_key()).serve().await.unwrap();
    let settings =
        |more: &str| parse(&format!("[[endpoint]]\nurl = '{}/v1{more}", server.url())).unwrap();
    let gateway = backstop_gateway::Gateway::new(settings("'\nkey = 'old'")).unwrap();
    gateway.client().send(backstop_test::chat_request("")).await.unwrap();
    for (edit, errors) in [("/'\nkey = 'old'\nheaders.x-title = 'app'", 1), ("'\nkey = 'new'", 0)] {
        gateway.reload(settings(edit)).unwrap();
        assert_eq!(gateway.client().health()[0].errors, errors);
    }
}
