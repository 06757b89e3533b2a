use super::*;

#[test]
fn a_mistake_names_its_endpoint_and_setting_but_no_secret() {
    let url = |url| Endpoint::new("a", url);
    let cases = [
        (url("a.example/v1?key=s3cret"), "url"),
        (url("ftp://a?key=s3cret"), "url"),
        (url("http://user:s3cret@a"), "url"),
        (url("http://a:s3cret"), "url"),
        (url("http://a:70000"), "url"),
        (url("http://:80"), "url"),
        (url(""), "url"),
        (at("a").bearer(" "), "key"),
        (at("a").bearer("s3cret\nx: y"), "key"),
        (at("a").credential("s3cret key", "x"), "key"),
        (at("a").header("content-length", "1"), "header"),
        (at("a").strip_prefix("v1"), "strip_prefix"),
        (at("a").weight(0), "weight"),
        (at("a").weight(1_000_001), "weight"),
        (Endpoint::named("a").bearer("s3cret"), "key"),
    ];
    for (endpoint, setting) in cases {
        let error = FailoverLayer::new([endpoint]).unwrap_err();
        assert_eq!((error.endpoint(), error.setting()), (Some("a"), setting), "{error}");
        assert!(!format!("{error} {error:?}").contains("s3cret"));
    }
}

#[test]
fn names_are_plain_and_distinct() {
    for name in ["", " a", "a\nb", "é", &"a".repeat(129)] {
        assert_eq!(Endpoint::named(name).check().unwrap_err().setting(), "name");
    }
    Endpoint::new("a".repeat(128), "HTTPS://[::1]:8443/v1").weight(1_000_000).check().unwrap();
    assert_eq!(FailoverLayer::new([at("a"), at("a")]).unwrap_err().setting(), "name");
}

#[test]
fn there_are_from_one_to_ten_thousand_endpoints() {
    let build = |count| FailoverLayer::new((0..count).map(|n: u32| Endpoint::named(n.to_string())));
    assert_eq!(
        [0, 1, 10_000, 10_001].map(|count| build(count).is_ok()),
        [false, true, true, false]
    );
}

#[test]
fn an_endpoint_resumes_a_gate_only_with_the_same_url_and_key() {
    let earlier = at("a").bearer("old");
    assert_eq!(at("a").bearer("old").weight(2).resume(&earlier).gate(), earlier.gate());
    assert_ne!(at("a").bearer("new").resume(&earlier).gate(), earlier.gate());
    assert_ne!(
        Endpoint::new("a", "http://b").bearer("old").resume(&earlier).gate(),
        earlier.gate()
    );
}

#[test]
fn an_account_is_a_url_and_its_secrets() {
    let account =
        |url, key| Endpoint::new("a", url).bearer(key).credential("x-a", "1").gate().account();
    let reordered = Endpoint::new("a", "http://a/v1/").credential("x-a", "1").bearer("k");
    assert_eq!(account("http://a/v1", "k"), reordered.header("x-replica", "2").gate().account());
    assert_ne!(account("http://a/v1", "k"), account("http://a/v1", "other"));
    assert_ne!(account("http://a/v1", "k"), account("http://b/v1", "k"));
}
