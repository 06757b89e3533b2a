use backstop::llm::{Chain, Chat, Dialect, LimitField, Tier, Tiers};
use backstop_test::post_json;

use crate::*;

fn tiered() -> ClientBuilder {
    let a = Provider::openai("http://a").also(Dialect::Gemini);
    builder([a, provider("b").limit_field(LimitField::MaxCompletionTokens)]).tiers(Tiers {
        simple: Chain::default()
            .endpoint_with("a", "mini")
            .endpoint_with("b", "small")
            .max_tokens(64)
            .temperature(0.5),
        standard: Chain::default().model("middle"),
        complex: Chain::default().endpoint("b").model("large"),
    })
}

#[tokio::test(start_paused = true)]
async fn code_and_mathematics_are_complex_and_length_counts_characters() {
    let client = over(tiered(), &fakes());
    let simple = [
        "What is the capital of France?",
        "Summarise https://example.com/page?id=3&x=y please",
        "See example.com/search?q=cats or /find?q=dogs",
        "Call +1 555-0100 on 2026-03-03 or 3/4, at 10:30 :)",
        "Import duties are high (I think); let me select one from the class.",
        "Title\n=====\nThe item(s) arrived. What is the function of the liver?",
        &"é".repeat(1000),
    ];
    let complex = [
        "```\nls\n```",
        "def add(a, b):",
        "Solve 2x + 3 = 7",
        "what is 12 * 7",
        "∫ x dx",
        "Why does foo() fail?",
        "Write a Python function to sort",
        "https://a.example/?q=1 gives x = 2",
    ];
    let long = "é".repeat(1001);
    for (tier, prompts) in
        [(Tier::Simple, &simple[..]), (Tier::Standard, &[&*long]), (Tier::Complex, &complex)]
    {
        for &prompt in prompts {
            for content in [
                json!(prompt),
                json!([{"type": "image_url", "image_url": {"url": "data:a=b"}}, {"type": "text", "text": prompt}]),
            ] {
                let answer =
                    client.chat([Message::system("x = 1"), Message::user(content)]).await.unwrap();
                assert_eq!(answer.tier, Some(tier), "{prompt}");
            }
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_tier_fails_over_along_its_chain_with_each_endpoints_names() {
    let [a, b, _] = fakes();
    let client = over(tiered(), [&a.always(Reply::status(503)), &b]);
    let response =
        post(&client, CHAT, json!({"model": "auto", "temperature": null})).await.unwrap();
    assert_eq!(response.headers()["backstop-tier"], "simple");
    assert_eq!(a.calls()[0].body, r#"{"max_tokens":64,"model":"mini","temperature":0.5}"#);
    assert_eq!(
        b.calls()[0].json(),
        json!({"model": "small", "max_completion_tokens": 64, "temperature": 0.5})
    );
}

#[tokio::test(start_paused = true)]
async fn a_tier_fills_in_only_what_the_caller_left_unset() {
    let [a, b, _] = fakes();
    let client = over(tiered(), [&a, &b]);
    let own = json!({"model": "mine", "max_completion_tokens": 9, "temperature": 0});
    for forced in [None, Some("simple")] {
        let mut request = post_json(CHAT, &own);
        request
            .headers_mut()
            .extend(forced.map(|tier| (backstop::llm::TIER, tier.parse().unwrap())));
        assert_eq!(
            client.send(request).await.unwrap().extensions().get::<Tier>().is_some(),
            forced.is_some()
        );
        let call = a.last_call().unwrap();
        assert_eq!((call.json(), call.header("backstop-tier")), (own.clone(), None));
    }
    for (given, sent) in [
        (json!({}), json!({"maxOutputTokens": 64, "temperature": 0.5})),
        (json!({"generationConfig": null}), json!({"maxOutputTokens": 64, "temperature": 0.5})),
        (
            json!({"generationConfig": {"temperature": 1}}),
            json!({"maxOutputTokens": 64, "temperature": 1}),
        ),
    ] {
        a.always(Reply::status(400));
        post(&client, "/v1beta/models/auto:generateContent", given).await.unwrap();
        let call = a.last_call().unwrap();
        assert_eq!(
            (call.json(), call.uri.path()),
            (json!({"generationConfig": sent}), "/v1beta/models/mini:generateContent")
        );
    }
}

#[tokio::test(start_paused = true)]
async fn the_classifier_can_be_replaced_and_a_tier_forced() {
    let client = over(
        tiered().classifier(|prompt| {
            if prompt.user_texts() == ["Hello"] { Tier::Complex } else { Tier::Simple }
        }),
        &fakes(),
    );
    assert_eq!(client.chat(hello()).await.unwrap().model, "large");
    assert_eq!(client.chat(Chat::new(hello()).tier(Tier::Standard)).await.unwrap().model, "middle");
}

#[tokio::test(start_paused = true)]
async fn a_stored_conversation_keeps_to_the_tiers_that_have_its_endpoint() {
    let client = over(tiered(), &fakes());
    let first = backstop_test::read_body(
        post(&client, "/v1/responses", json!({"input": "Hi"})).await.unwrap(),
    )
    .await
    .json();
    let second = json!({"input": "x = 1", "previous_response_id": first["id"]});
    assert_eq!(
        post(&client, "/v1/responses", second).await.unwrap().extensions().get(),
        Some(&Tier::Standard)
    );
}

#[tokio::test(start_paused = true)]
async fn a_tiers_rejected_setting_or_model_blames_nobody() {
    for answer in
        [complaint(400, "", "`temperature` may only be 1."), complaint(404, "model_not_found", "")]
    {
        let [a, b, _] = fakes();
        let client = over(tiered(), [&a.always(answer), &b]);
        assert_eq!(
            (&*client.chat(hello()).await.unwrap().served_by, client.health()[0].errors),
            ("b", 0)
        );
    }
}
