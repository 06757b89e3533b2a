use std::{
    io::{BufRead, BufReader, Write},
    net::TcpListener,
    process::Command,
};

use crate::*;

#[tokio::test]
async fn the_built_in_client_leaves_a_dead_port() {
    let [a, b, _] = fakes();
    let (mut a, b) = (a.serve().await.unwrap(), b.serve().await.unwrap());
    let endpoints =
        [&a, &b].map(|server| Provider::openai(server.url() + "/v1").name(server.fake().name()));
    let client = builder(endpoints).build().unwrap();
    assert_eq!(client.chat(hello()).await.unwrap().served_by, "a");
    a.close().await;
    assert_eq!(
        client.chat_stream(hello()).await.unwrap().finish().await.unwrap().text,
        "Hello from b"
    );
}

/// The environment is the whole process's, so the client runs in a child of this test.
#[test]
fn the_proxy_variables_are_honoured() {
    if let Ok(url) = std::env::var("PROXIED_URL") {
        let client = builder([Provider::openai(url).key("secret")]).attempts(1).build().unwrap();
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        runtime.block_on(client.chat(hello())).unwrap_err();
        return;
    }
    let roots = std::path::Path::new(env!("CARGO_TARGET_TMPDIR")).join("proxy-roots.pem");
    std::fs::write(&roots, rcgen::generate_simple_self_signed([]).unwrap().cert.pem()).unwrap();
    let (proxy, origin) =
        (TcpListener::bind("127.0.0.1:0").unwrap(), TcpListener::bind("127.0.0.1:0").unwrap());
    let host = origin.local_addr().unwrap();
    for (scheme, no_proxy, listener, first_line) in [
        ("http", "", &proxy, format!("POST http://{host}/v1/chat/completions ")),
        ("https", "", &proxy, format!("CONNECT {host} ")),
        ("http", "127.0.0.1", &origin, "POST /v1/chat/completions ".to_owned()),
    ] {
        let mut child = Command::new(std::env::current_exe().unwrap());
        let child = child
            .args(["--exact", "sockets::the_proxy_variables_are_honoured"])
            .env(
                format!("{}_PROXY", scheme.to_uppercase()),
                format!("http://user:word@{}", proxy.local_addr().unwrap()),
            )
            .envs([
                ("NO_PROXY", no_proxy),
                ("no_proxy", no_proxy),
                ("PROXIED_URL", &format!("{scheme}://{host}/v1")),
            ])
            .env("SSL_CERT_FILE", &roots)
            .stdout(std::process::Stdio::null());
        let mut child = child.spawn().unwrap();
        let (mut stream, _) = listener.accept().unwrap();
        let head: String = BufReader::new(&stream)
            .lines()
            .map(Result::unwrap)
            .take_while(|line| !line.is_empty())
            .collect();
        stream.write_all(b"HTTP/1.1 502 Bad Gateway\r\ncontent-length: 0\r\n\r\n").unwrap();
        assert!(child.wait().unwrap().success());
        assert!(head.starts_with(&first_line), "{head}");
        assert_eq!(
            (head.contains("Basic dXNlcjp3b3Jk"), head.contains("secret")),
            (no_proxy.is_empty(), scheme == "http")
        );
    }
}

#[cfg(feature = "reqwest")]
#[tokio::test]
async fn reqwest_follows_no_redirect_and_shows_no_url() {
    let [a, b, _] = fakes();
    let mut b = b.serve().await.unwrap();
    let a =
        a.always(Reply::body(307, "").header("location", b.url() + CHAT)).serve().await.unwrap();
    let http = backstop::Reqwest::new(reqwest::Client::builder().no_proxy()).unwrap();
    let endpoints =
        [Provider::azure(a.url()).key("key-a"), Provider::openai(b.url() + "/v1?key=marker")];
    let client = builder(endpoints).attempts(2).build_with(http).unwrap();
    assert_eq!(
        client.chat_stream(hello()).await.unwrap().finish().await.unwrap().text,
        "Hello from b"
    );
    let call = b.fake().last_call().unwrap();
    assert_eq!((b.fake().count(), call.header("api-key")), (1, None));
    assert_eq!(call.header("content-length"), Some(&*call.body.len().to_string()));

    b.close().await;
    let http = backstop::Reqwest::new(reqwest::Client::builder().no_proxy()).unwrap();
    let error = tower::ServiceExt::oneshot(http, post_json(&(b.url() + "/?key=marker"), "{}"))
        .await
        .unwrap_err();
    assert_eq!(error.kind(), backstop::ErrorKind::Connect);
    assert!(!format!("{error:?}").contains("marker"));
}
