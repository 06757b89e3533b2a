//! What a request's URL names.

use super::*;

fn pool(config: FailoverConfig) -> Rig<2> {
    Rig::of(
        config,
        ["a", "b"].map(|name| Endpoint::new(name, format!("http://{name}/api")).bearer(name)),
    )
}

async fn arrives_as(rig: &Rig<2>, uri: &str) -> String {
    let name = rig.served(get(uri)).await;
    rig.fakes[usize::from(name == "b")].last_call().unwrap().uri.to_string()
}

#[tokio::test]
async fn a_query_is_the_callers_data() {
    let query = "key=user42&ns=a&access_token=t&api_key=k";
    let arrived = arrives_as(&pool(defaults()), &format!("/cache?{query}")).await;
    assert_eq!(arrived, format!("http://a/api/cache?{query}"));
}

#[tokio::test]
async fn an_endpoints_own_link_reaches_the_resource_that_it_names_and_no_other() {
    let rig = pool(defaults());
    for link in
        ["http://a/api/items?page=2", "http://b/api/items?page=2", "http://b/api", "http://b/api/"]
    {
        assert_eq!(arrives_as(&rig, link).await, link);
    }
    assert_eq!(rig.fakes[1].last_call().unwrap().header("authorization"), Some("Bearer b"));

    rig.fakes[1].always(Reply::status(503));
    assert_eq!(rig.send(get("http://B:80/api/items")).await.unwrap().status(), 503);
    assert_eq!(rig.counts(), [1, 4]);
}

#[tokio::test]
async fn any_other_absolute_url_is_refused() {
    let rig = pool(defaults().alias("http://pool/v2"));
    for uri in [
        "http://other/blob",
        "http://a/blob",
        "http://a/apiary",
        "https://a/api/x",
        "http://a/api/../admin",
        "http://pool/v3/x",
    ] {
        assert_eq!(rig.send(get(uri)).await.unwrap_err().kind(), ErrorKind::BadRequest, "{uri}");
    }
    assert_eq!(rig.counts(), [0, 0]);
}

#[tokio::test]
async fn an_alias_stands_for_the_whole_pool() {
    let rig = pool(defaults().alias("http://pool/v2").alias("http://a/api"));
    rig.fakes[0].always(Reply::status(503));
    for uri in ["http://pool/v2/items?page=2", "http://a/api/items?page=2"] {
        assert_eq!(arrives_as(&rig, uri).await, "http://b/api/items?page=2");
    }
    let mistake = defaults().alias("pool").build([at("a")]).unwrap_err();
    assert_eq!(mistake.setting(), "aliases");
}

#[tokio::test]
async fn a_relative_location_names_the_same_resource_for_the_caller() {
    for (base, location, expected) in [
        ("http://a/api?key=secret", "/api/items/7", "http://a/api/items/7"),
        ("http://a/api?key=secret", "7?full", "http://a/api/items/7?full"),
        ("http://a/api?key=secret", "#top", "http://a/api/items/new#top"),
        ("http://a/api", "https://other/x", "https://other/x"),
        ("http://a", "/items/7", "/items/7"),
    ] {
        let rig = Rig::of(defaults(), [Endpoint::new("a", base)]);
        rig.fakes[0].always(Reply::body(201, "").header("location", location));
        assert_eq!(rig.send(get("/items/new")).await.unwrap().headers()["location"], expected);
    }
}
