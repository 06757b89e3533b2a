use std::{
    io,
    sync::{Arc, Mutex},
};

use backstop_test::Call;
use http::{Uri, Version};

use super::*;

const SECRET: &str = "s3cret";

async fn arriving(endpoint: Endpoint, request: Request) -> Result<Call, Error> {
    let rig = Rig::of(defaults().alias("*"), [endpoint]);
    rig.send(request).await?;
    Ok(rig.fakes[0].last_call().unwrap())
}

const PROJECT: http::HeaderName = http::HeaderName::from_static("openai-project");

fn with_credentials(origin: &str) -> Request {
    let uri = format!("{origin}/x?key={SECRET}&page=2&KEY={SECRET}&%6Bey={SECRET}");
    let names =
        ["authorization", "cookie", "x-api-key", "api-key", "x-goog-api-key", "openai-project"];
    let mut request =
        names.into_iter().fold(get(&uri), |request, name| with_header(request, name, SECRET));
    let mut marked = http::HeaderValue::from_static(SECRET);
    marked.set_sensitive(true);
    request.headers_mut().insert("x-marked", marked);
    request
}

fn has_secret(call: &Call) -> bool {
    call.uri.to_string().contains(SECRET) || call.headers.values().any(|value| value == SECRET)
}

#[tokio::test]
async fn each_endpoint_sees_its_own_credentials_and_no_others() {
    let a = at("a").credential("x-token", "key-a").header("x-tier", "gold").account_header(PROJECT);
    let rig = Rig::of(
        defaults().alias("http://a"),
        [a, at("b").bearer(" key-b\n"), Endpoint::new("c", "http://c?key=key-c"), at("d")],
    );
    rig.fakes[..3].iter().for_each(|fake| drop(fake.always(Reply::status(503))));
    let request =
        with_header(with_header(with_credentials("http://a"), "x-token", SECRET), "x-tier", "tin");
    assert_eq!(rig.served(request).await, "d");

    let seen = rig.fakes.each_ref().map(|fake| {
        let call = fake.last_call().unwrap();
        let mut headers: Vec<_> = call
            .headers
            .iter()
            .map(|(name, value)| format!("{name}={}", value.to_str().unwrap()))
            .collect();
        headers.sort();
        format!("{} {}", call.uri, headers.join(" "))
    });
    let expected = [
        "http://a/x?page=2 x-tier=gold x-token=key-a",
        "http://b/x?page=2 authorization=Bearer key-b x-tier=tin",
        "http://c/x?page=2&key=key-c x-tier=tin",
        "http://d/x?page=2 x-tier=tin",
    ];
    assert_eq!(seen, expected);
}

#[tokio::test]
async fn a_callers_credentials_cross_origins_only_where_the_endpoint_opts_in() {
    let forwarding = || at("a").forward_credentials(true);
    let cases = [
        (at("a"), "http://A:80", true),
        (at("a"), "https://a", false),
        (at("a"), "http://a:81", false),
        (at("a"), "", false),
        (forwarding(), "http://other", true),
        (forwarding().header("openai-organization", "ours"), "", true),
        (forwarding().header("x-api-key", "ours"), "", false),
    ];
    for (endpoint, origin, passes) in cases {
        let call = arriving(
            endpoint.credential_parameter("key").account_header(PROJECT),
            with_credentials(origin),
        )
        .await
        .unwrap();
        assert_eq!(
            (has_secret(&call), call.headers.contains_key("cookie")),
            (passes, passes),
            "{origin}"
        );
    }
}

#[tokio::test]
async fn paths_and_queries_are_joined_to_the_base_url() {
    let cases = [
        ("http://a/v1", "/chat?x=1", "http://a/v1/chat?x=1"),
        ("http://a/v1/", "http://other/api/chat", "http://a/v1/chat"),
        ("http://a/api", "/api/chat", "http://a/api/chat"),
        ("http://a", "/apiary", "http://a/apiary"),
        ("http://a", "/api", "http://a/"),
        ("http://a", "//other/x", "http://a//other/x"),
        ("http://a/rpc", "/", "http://a/rpc"),
        ("http://a/rpc/", "/?x", "http://a/rpc/?x"),
        ("http://a/v1?v=2", "/a..b%20?v=1&%76=1&x=%26", "http://a/v1/a..b%20?x=%26&v=2"),
    ];
    for (base, asked, expected) in cases {
        let call = arriving(Endpoint::new("a", base).strip_prefix("/api/"), get(asked)).await;
        assert_eq!(call.unwrap().uri.to_string(), expected);
    }
}

#[tokio::test]
async fn a_path_cannot_take_the_key_out_of_the_base_url() {
    for path in ["/../admin", "/x/%2E%2e/../admin", "/..%2fadmin", "/..%5Cadmin", "/..;/admin", "*"]
    {
        let mut request = get("/");
        *request.uri_mut() = Uri::try_from(path).unwrap();
        let error = arriving(Endpoint::new("a", "http://a/v1").bearer("key"), request).await;
        assert_eq!(error.unwrap_err().kind(), ErrorKind::BadRequest, "{path}");
    }
}

#[tokio::test]
async fn what_concerned_the_last_hop_is_dropped() {
    let headers = [
        ("host", "old"),
        ("content-length", "0"),
        ("connection", "x-hop, authorization"),
        ("x-hop", "1"),
        ("transfer-encoding", "chunked"),
        ("proxy-authorization", SECRET),
    ];
    let mut request = headers
        .into_iter()
        .fold(post("body"), |request, (name, value)| with_header(request, name, value));
    *request.version_mut() = Version::HTTP_2;
    let call = arriving(at("a").bearer("key"), request).await.unwrap();
    assert!(call.headers.keys().eq(["authorization"]));
    assert_eq!(call.version, Version::HTTP_11);

    let empty = arriving(at("a"), with_header(post(""), "content-length", "0")).await.unwrap();
    assert_eq!(empty.header("content-length"), Some("0"));
}

#[derive(Clone, Default)]
struct Log(Arc<Mutex<Vec<u8>>>);

impl io::Write for Log {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.lock().unwrap().write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[tokio::test]
async fn no_secret_reaches_an_error_a_log_or_debug_output() {
    let log = Log::default();
    let writer = log.clone();
    // For all threads: other tests share the call sites, whose interest is cached.
    let subscriber = tracing_subscriber::fmt().with_max_level(tracing::Level::TRACE);
    subscriber
        .with_span_events(tracing_subscriber::fmt::format::FmtSpan::CLOSE)
        .with_writer(move || writer.clone())
        .init();

    let endpoints = ["a", "b"].map(|name| {
        Endpoint::new(name, format!("http://{name}/{SECRET}?key={SECRET}"))
            .bearer(SECRET)
            .header("x-any", SECRET)
    });
    let layer = FailoverLayer::new(endpoints.clone()).unwrap();
    let mut shown = format!("{endpoints:?} {layer:?}");
    layer.services(|_, rewrite| shown += &format!("{rewrite:?}"));
    let rig = Rig::of(defaults(), endpoints);
    for failure in [Reply::refuse(), Reply::reset(), Reply::bad_key(), Reply::status(500)] {
        rig.fakes.iter().for_each(|fake| drop(fake.always(failure.clone())));
        let result = rig.send(with_credentials("")).await;
        shown += &format!("{result:?} {:?} {:?}", Ledger::of(result.as_ref()), rig.service);
    }
    shown += str::from_utf8(&log.0.lock().unwrap()).unwrap();
    assert!(shown.contains("an attempt failed") && shown.contains("server.address"));
    assert!(!shown.contains(SECRET));
}
