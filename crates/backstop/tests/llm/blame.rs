//! What one caller asks for must not take an endpoint from the others.

use crate::{wire::judge, *};

#[tokio::test(start_paused = true)]
async fn a_mistyped_url_or_a_side_path_counts_against_no_endpoint_that_is_known_to_work() {
    for (path, status) in [
        ("/v1/v1/chat/completions", 404),
        ("/v1/chat/completions/", 307),
        ("/v1/chat/completions?api-version=typo", 404),
        ("/v1/admin/chat/completions", 403),
        ("/v1/keys", 401),
        ("/v1/keys", 403),
        ("/v1/files", 402),
    ] {
        let a = Fake::new("a").sequence([Reply::ok()], Reply::body(status, ""));
        let client = over(builder([provider("a").probe(backstop::llm::Probe::Off)]), [&a]);
        client.chat(hello()).await.unwrap();
        for _ in 0..20 {
            assert_eq!(post(&client, path, asking("Hi")).await.unwrap().status(), status);
        }
        assert_untouched(&client);

        // The same answer on the path that had worked is the endpoint's fault.
        client.chat(hello()).await.unwrap_err();
        assert_eq!(client.health()[0].errors, 1, "{path}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_side_path_parks_no_key_unless_the_error_names_it() {
    let verdict = async |path, reply| judge(path, json!({}), reply).await.0;
    assert!(!verdict("/v1/keys", Reply::body(401, "")).await.parks_endpoint());
    assert!(verdict("/v1/files", complaint(401, "invalid_api_key", "")).await.parks_endpoint());
    let stale = complaint(400, "FAILED_PRECONDITION", "The batch has finished.");
    assert_eq!(
        verdict("/v1beta/batches/x:cancel", stale.clone()).await.class(),
        Class::CallerError
    );
    assert!(verdict("/v1beta/models/m:generateContent", stale).await.parks_endpoint());
}

#[tokio::test(start_paused = true)]
async fn a_400_about_the_key_parks_it_and_a_404_about_the_callers_routing_does_not_count() {
    for reply in [
        complaint(400, "", "Please pass a valid API key"),
        complaint(400, "", "This organization has been disabled."),
        complaint(400, "", "Incorrect API key provided: xa***yz."),
        complaint(400, "organization_restricted", ""),
    ] {
        assert!(judge(CHAT, asking("Hi"), reply).await.0.parks_endpoint());
    }
    for words in
        ["No allowed providers are available.", "No endpoints found matching your data policy."]
    {
        let (verdict, _) = judge(CHAT, asking("Hi"), complaint(404, "", words)).await;
        assert_eq!(verdict.class(), Class::Unsuitable);
    }
}

#[tokio::test(start_paused = true)]
async fn a_message_that_is_appended_to_something_is_sent_once() {
    for (path, calls) in
        [("/v1/sessions/s/messages", 1), ("/v1/rooms/r/messages", 1), ("/v1/messages", 4)]
    {
        let a = Fake::new("a").always(Reply::status(503));
        let endpoint =
            Provider::anthropic("http://a/v1").key("key").probe(backstop::llm::Probe::Off);
        post(&over(builder([endpoint]), [&a]), path, asking("Hi")).await.unwrap();
        assert_eq!(a.count(), calls, "{path}");
    }
}
