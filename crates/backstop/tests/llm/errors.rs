//! Whose fault an error is, however it is worded, and what follows from that.

use std::time::Duration;

use backstop::{
    Class::*,
    Verdict,
    llm::{ErrorCause, ErrorRule},
};
use backstop_test::read_body;

use crate::{wire::judge, *};

fn failed(code: &str) -> Value {
    let error = json!({"code": code, "message": "No.", "type": "server_error"});
    json!({"type": "response.failed", "response": {"status": "failed", "error": error}})
}

fn anthropic(status: u16, code: &str) -> Reply {
    reply(
        status,
        json!({"type": "error", "error": {"message": "No.", "details": {"error_code": code}}}),
    )
}

#[tokio::test(start_paused = true)]
async fn a_policy_block_is_final_and_blames_nobody() {
    let text = json!({"type": "response.output_text.delta", "delta": "Hi"});
    for code in
        ["bio_policy", "cyber_policy", "misalignment_policy_violation", "some_new_safety_rule"]
    {
        for (is_stream, answer) in [
            (false, reply(200, failed(code)["response"].clone())),
            (true, events([failed(code)])),
            (true, events([text.clone(), failed(code)])),
        ] {
            let (client, a, b) = polyglots();
            a.always(answer);
            let error = match post(&client, RESPONSES, json!({"stream": is_stream})).await {
                Ok(response) => read_body(response).await.error.unwrap(),
                Err(error) => error,
            };
            assert_eq!(backstop::llm::Problem::from_error(&error).code, code);
            assert_eq!((a.count(), b.count()), (1, 0), "{code}");
            assert_untouched(&client);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_backups_objection_is_passed_over_unless_it_is_a_policy_block() {
    for (objection, status, calls) in [
        (complaint(400, "", "Function call is missing a thought_signature."), 200, 2),
        (complaint(422, "", "Extra inputs are not permitted."), 200, 2),
        (complaint(400, "content_filter", ""), 400, 1),
        (complaint(400, "", "Output blocked by content filtering policy"), 400, 1),
    ] {
        let (client, a, b) = polyglots();
        a.sequence([Reply::status(503)], Reply::ok());
        b.always(objection);
        assert_eq!(post(&client, CHAT, asking("Hi")).await.unwrap().status(), status);
        assert_eq!((a.count(), b.count()), (calls, 1));
    }
}

#[tokio::test(start_paused = true)]
async fn if_all_fail_the_caller_hears_from_the_first_choice() {
    for first in [Reply::status(503), complaint(400, "context_length_exceeded", "")] {
        let (client, a, b) = polyglots();
        a.always(first);
        b.always(complaint(400, "unsupported_parameter", ""));
        assert_eq!(who_serves(&client, CHAT, asking("Hi")).await, "a");
    }
}

#[tokio::test(start_paused = true)]
async fn an_overflow_or_an_unknown_model_fails_over_in_any_words() {
    let messages = [
        "Model three is not deployed",
        "no model named three",
        "Unable to access non-serverless model three",
        "Range of input length should be [1, 30720]",
        "Model three is not supported. Supported models are ['one']",
        "Unknown model: three",
        "The model `three` has been deprecated.",
        "Invocation of model ID three with on-demand throughput isn’t supported.",
        "The model returned the following errors: Input Tokens Exceeded: Number of input tokens exceeds maximum length.",
        "This model's maximum prompt length is 131072 but the request contains 537812 tokens.",
        "Your request exceeded model token limit: 262144",
        "Trying to keep the first 9000 tokens when context overflows.",
        "Input validation error: `inputs` tokens + `max_new_tokens` must be <= 4096.",
        "Please reduce the length of the messages or completion.",
        "prompt token count of 9000 exceeds the limit of 8192",
    ];
    let bodies = messages.map(|message| json!({"code": "invalid-argument", "error": message}));
    for body in bodies.into_iter().chain([
        json!({"detail": "Too many input tokens."}),
        json!({"error": {"code": "model_max_prompt_tokens_exceeded"}}),
        json!({"error": {"message": "Provider returned error", "metadata": {"raw": "prompt is too long"}}}),
        json!({"error": {"code": "tool_use_failed", "failed_generation": "maybe"}}),
        json!({"error": {"code": "json_validate_failed", "failed_generation": ""}}),
    ]) {
        let (client, a, _) = polyglots();
        a.always(reply(400, body.clone()));
        assert_eq!(who_serves(&client, CHAT, asking("Hi")).await, "b", "{body}");
        assert_untouched(&client);
    }
}

#[tokio::test(start_paused = true)]
async fn a_loose_match_blames_no_endpoint() {
    for (message, expected) in [
        ("Model not found: model-a", Unusable),
        ("The supported API model names are one or two, but you passed model-a.", Unusable),
        ("Unsupported model model-a for tool 'computer'.", Unsuitable),
        ("The model output is invalid.", Unsuitable),
        ("Invalid 'temperature': it is above the maximum.", CallerError),
        ("messages: roles must alternate", CallerError),
        ("you must provide a model parameter", CallerError),
    ] {
        assert_eq!(
            class(CHAT, asking("Hi"), complaint(400, "", message)).await,
            expected,
            "{message}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn an_operators_rules_outrank_the_built_in_ones() {
    for (error, expected) in [
        (complaint(400, "", "It does NOT fit the window."), "b"),
        (complaint(422, "", "It does not fit the window."), "a"),
        (reply(400, json!({"error": {"code": 1261}})), "b"),
        (complaint(500, "bad_template", ""), "a"),
    ] {
        let [a, b, _] = fakes();
        let own = provider("a").error_rule(ErrorRule::code("1261", ErrorCause::Unsupported));
        let builder = builder([own, provider("b")])
            .error_rule(ErrorRule::phrase("not fit the Window", ErrorCause::TooLarge).status(400))
            .error_rule(ErrorRule::code("bad_template", ErrorCause::Request));
        let client = over(builder, [&a.always(error), &b]);
        assert_eq!(who_serves(&client, CHAT, asking("Hi")).await, expected);
        assert_eq!(a.count(), 1);
    }
    let blank = builder([provider("a")]).error_rule(ErrorRule::phrase(" ", ErrorCause::Server));
    assert_eq!(blank.build_with(Fake::new("a")).unwrap_err().setting(), "error_rules");
}

#[tokio::test(start_paused = true)]
async fn only_trouble_with_the_endpoints_own_account_parks_it() {
    for (answer, parks) in [
        (anthropic(402, "linked_organization_spend_limit_reached"), false),
        (anthropic(402, "linked_organization_billing_unavailable"), false),
        (anthropic(400, "organization_on_hold"), true),
        (complaint(429, "billing_not_active", ""), true),
        (complaint(429, "api_key_spend_limit_exceeded", ""), true),
    ] {
        let (verdict, _) = judge(MESSAGES, json!({}), answer).await;
        assert_eq!((verdict.parks_endpoint(), verdict == Verdict::blocked()), (parks, !parks));
    }
}

#[tokio::test(start_paused = true)]
async fn a_wait_binds_everyone_on_any_failure_of_the_endpoints() {
    for failure in [Reply::status(503).header("x-should-retry", "false"), Reply::blank()] {
        let (client, a, _) = polyglots();
        a.sequence([failure.header("retry-after", 5)], Reply::ok());
        for (pause, expected) in [(0, "b"), (4, "b"), (2, "a")] {
            tokio::time::sleep(Duration::from_secs(pause)).await;
            assert_eq!(who_serves(&client, CHAT, asking("Hi")).await, expected);
        }
        assert_eq!(a.count(), 2);
    }
}

#[tokio::test(start_paused = true)]
async fn a_rate_limit_on_one_speed_or_tier_leaves_the_others_alone() {
    for special in [json!({"speed": "fast"}), json!({"service_tier": "flex"})] {
        let (client, a, _) = polyglots();
        a.sequence([Reply::rate_limited(Duration::from_secs(30))], Reply::ok());
        for (request, expected) in
            [(&special, "b"), (&json!({"speed": "standard"}), "a"), (&special, "b")]
        {
            assert_eq!(who_serves(&client, MESSAGES, request).await, expected);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn an_error_in_a_200_with_no_status_is_the_servers_unless_it_is_about_size() {
    for (message, expected) in [
        ("context deadline exceeded", Transient),
        ("The model is unavailable, please retry", Transient),
        ("Tokens per minute limit exceeded", Transient),
        ("The prompt is too long.", Unsuitable),
    ] {
        assert_eq!(
            class(CHAT, asking("Hi"), complaint(200, "", message)).await,
            expected,
            "{message}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_refusal_of_the_account_or_of_a_field_is_no_policy_block() {
    let details = json!([{"reason": "SECURITY_POLICY_VIOLATED"}]);
    for refusal in [
        reply(403, json!({"error": {"status": "PERMISSION_DENIED", "details": details}})),
        reply(403, json!({"error": {"code": "access_terminated", "type": "policy_violation"}})),
        complaint(403, "", "Your account has been suspended for violating our usage policies."),
    ] {
        let (client, a, _) = polyglots();
        a.always(refusal);
        assert_eq!(who_serves(&client, CHAT, asking("Hi")).await, "b");
    }
    let (client, a, b) = polyglots();
    a.sequence([Reply::status(503)], Reply::ok());
    b.always(complaint(400, "invalid_safety_identifier", ""));
    assert_eq!(who_serves(&client, CHAT, asking("Hi")).await, "a");
}

#[tokio::test(start_paused = true)]
async fn a_block_that_a_router_relays_is_final() {
    let choice = json!({"finish_reason": "error", "native_finish_reason": "PROHIBITED_CONTENT"});
    let raw = json!({"error": {"code": "cyber_policy"}}).to_string();
    for body in [
        json!({"choices": [choice]}),
        json!({"error": {"code": 502, "message": "Provider returned error", "metadata": {"raw": raw}}}),
    ] {
        let (client, a, b) = polyglots();
        a.always(reply(200, body.clone()));
        assert!(post(&client, CHAT, asking("Hi")).await.is_err());
        assert_eq!((a.count(), b.count()), (1, 0), "{body}");
        assert_untouched(&client);
    }
}
