use backstop_test::chat_request;

use crate::rig::{Rig, endpoint, parse, send, with};

const WATCHED: [&str; 4] = ["/report", "/report.txt", "/status", "/v1/models"];

#[tokio::test]
async fn without_keys_foreign_hosts_and_origins_are_refused() {
    let rig = Rig::new("allowed_hosts = ['gateway.internal']").await;
    let foreign = [
        ("origin", "https://site.example"),
        ("origin", "null"),
        ("origin", "http://localhost:3000"),
        ("host", "site.example"),
        ("host", "localhost.site.example:8080"),
        ("host", "127.0.0.1.site.example"),
    ];
    for (name, value) in foreign {
        let gets =
            WATCHED.iter().chain(&["/metrics", "/healthz", "/readyz"]).map(|path| rig.get(path));
        for request in gets.chain([chat_request(&rig.url)]) {
            assert_eq!(send(with(request, name, value)).await.status, 403, "{name}: {value}");
        }
    }
    assert_eq!(rig.calls(), 0);
    let own = [
        ("origin", &*rig.url),
        ("host", "LOCALHOST:1"),
        ("host", "[::1]:80"),
        ("host", "gateway.internal"),
    ];
    for (name, value) in own {
        assert_eq!(send(with(chat_request(&rig.url), name, value)).await.status, 200, "{value}");
    }
}

#[tokio::test]
async fn with_keys_all_but_the_health_checks_need_one() {
    let rig = Rig::new("client_keys_env = 'CLIENT_KEY'").await;
    for wrong in ["", "Bearer ", "Bearer secret-CLIENT_KE", "Bearer secret-CLIENT_KEYS"] {
        for path in WATCHED.iter().chain(&["/metrics"]) {
            assert_eq!(
                send(with(rig.get(path), "authorization", wrong)).await.status,
                401,
                "{path}"
            );
        }
    }
    assert_eq!(rig.chat().await.json["error"]["code"], "invalid_api_key");
    assert_eq!(rig.calls(), 0);
    for (name, value) in
        [("authorization", "bearer secret-CLIENT_KEY"), ("x-api-key", "secret-CLIENT_KEY")]
    {
        for path in WATCHED {
            let request = with(with(rig.get(path), name, value), "host", "any.example");
            assert_eq!(send(request).await.status, 200, "{path}");
        }
    }
    for path in ["/healthz", "/readyz"] {
        assert_eq!(send(with(rig.get(path), "host", "any.example")).await.status, 200);
    }
}

#[tokio::test]
async fn a_reload_changes_the_keys_of_every_route() {
    let rig = Rig::new("client_keys_env = 'OLD_KEY'").await;
    rig.reload("client_keys_env = 'NEW_KEY'");
    for path in WATCHED {
        assert_eq!(send(with(rig.get(path), "x-api-key", "secret-OLD_KEY")).await.status, 401);
        assert_eq!(send(with(rig.get(path), "x-api-key", "secret-NEW_KEY")).await.status, 200);
    }
}

#[tokio::test]
async fn an_address_off_loopback_needs_keys() {
    let rig = Rig::new("").await;
    let a = endpoint("a", &rig.servers[0]);
    for address in ["0.0.0.0:8080", "[::]:8080", "192.0.2.1:8080"] {
        let mistake = parse(&format!("listen = '{address}'{a}")).unwrap_err().to_string();
        assert!(
            mistake.starts_with("line 1: ") && mistake.contains("client_keys_env"),
            "{mistake}"
        );
        assert!(parse(&format!("listen = '{address}'\nclient_keys_env = 'C_KEY'{a}")).is_ok());
        assert!(parse(&a).unwrap().listen_at(address.parse().ok()).is_err());
    }
    assert!(parse(&a).unwrap().listen().ip().is_loopback());
}
