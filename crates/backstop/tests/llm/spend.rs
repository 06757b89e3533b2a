use backstop::llm::{Dialect, Price, Tier, Tiers, Usage};
use backstop_test::read_body;

use crate::*;

#[tokio::test(start_paused = true)]
async fn usage_is_counted_in_every_api_streamed_or_not() {
    for path in [CHAT, "/v1/responses", "/v1/messages"] {
        for stream in [false, true] {
            let [a, ..] = fakes();
            let priced =
                provider("a").also(Dialect::Anthropic).price(Price::per_million(2.0, 10.0));
            let client =
                over(builder([priced]), [&a.always(Reply::ok().usage(1_000_000, 500_000))]);
            read_body(
                post(
                    &client,
                    path,
                    json!({"stream": stream, "stream_options": {"include_usage": true}}),
                )
                .await
                .unwrap(),
            )
            .await;
            let served = client.spend().endpoints["a"].served;
            assert_eq!(
                (served.calls, served.usage.input_tokens, served.usage.output_tokens, served.cost),
                (1, 1_000_000, 500_000, 7.0),
                "{path}"
            );
        }
    }
}

#[tokio::test(start_paused = true)]
async fn wasted_attempts_are_counted_apart_and_spend_outlives_a_rebuild() {
    let [a, b, _] = fakes();
    a.sequence(
        [Reply::blank().usage(30, 0), Reply::refuse()],
        Reply::stream_cut(2, backstop_test::End::Never),
    );
    let settings = builder([
        provider("a").model_price("model-a", Price::per_million(1e6, 0.0)),
        provider("b"),
    ])
    .tiers(Tiers::default());
    let client = over(settings.clone(), [&a, &b]);
    client.chat(hello()).await.unwrap();
    let client = over(settings.resume(&client), [&a, &b]);
    client.chat(hello()).await.unwrap();
    drop(client.chat_stream(hello()).await.unwrap());

    let spend = client.spend();
    let (wasted, served) = (spend.endpoints["a"].wasted, spend.endpoints["b"].served);
    assert_eq!((wasted.calls, wasted.unreported, wasted.cost), (3, 2, 30.0));
    assert_eq!((served.calls, served.unpriced, spend.total.served.calls), (2, 2, 2));
    assert_eq!(spend.tiers[&Tier::Simple], spend.total);
}

#[test]
fn cached_input_is_counted_once_in_every_dialect() {
    for usage in [
        json!({"prompt_tokens": 100, "prompt_tokens_details": {"cached_tokens": 60}, "completion_tokens": 10}),
        json!({"input_tokens": 40, "cache_read_input_tokens": 60, "output_tokens": 10}),
        json!({"promptTokenCount": 100, "cachedContentTokenCount": 60, "candidatesTokenCount": 4, "thoughtsTokenCount": 6}),
        json!({"inputTokens": 40, "cacheReadInputTokens": 60, "outputTokens": 10}),
    ] {
        let read = Usage::parse(usage.to_string().as_bytes()).unwrap();
        assert_eq!(
            (read.input_tokens, Price::per_million(2e6, 3e6).cache_read(1e6).of(read)),
            (100, 170.0),
            "{usage}"
        );
    }
}

#[test]
fn tokens_count_wherever_they_are_reported() {
    let pass =
        |kind, input, output| json!({"type": kind, "input_tokens": input, "output_tokens": output});
    let passes = [pass("compaction", 180_000, 3_500), pass("message", 23_000, 1_000)];
    for (usage, expected) in [
        (
            json!({"prompt_tokens": 32, "completion_tokens": 9, "total_tokens": 135, "completion_tokens_details": {"reasoning_tokens": 94}}),
            [32, 0, 0, 103],
        ),
        (
            json!({"prompt_tokens": 32, "completion_tokens": 9, "completion_tokens_details": {"reasoning_tokens": 94}}),
            [32, 0, 0, 103],
        ),
        (
            json!({"input_tokens": 32, "output_tokens": 103, "total_tokens": 135, "output_tokens_details": {"reasoning_tokens": 94}}),
            [32, 0, 0, 103],
        ),
        (json!({"prompt_tokens": 20, "completion_tokens": 5, "total_tokens": 85}), [20, 0, 0, 65]),
        (
            json!({"prompt_tokens": 11, "completion_tokens": 15, "total_tokens": 401, "prompt_tokens_details": {"audio_tokens": 375}}),
            [386, 0, 0, 15],
        ),
        (
            json!({"input_tokens": 88, "output_tokens": 14, "input_tokens_details": {"cache_write_tokens": 80, "cached_tokens": 6}}),
            [88, 6, 80, 14],
        ),
        (
            json!({"input_tokens": 23_000, "output_tokens": 1_000, "iterations": passes}),
            [203_000, 0, 0, 4_500],
        ),
        (
            json!({"promptTokenCount": 13, "toolUsePromptTokenCount": 289, "candidatesTokenCount": 4}),
            [302, 0, 0, 4],
        ),
        (json!({"total_tokens": 7}), [7, 0, 0, 0]),
    ] {
        let read = backstop::llm::Usage::parse(usage.to_string().as_bytes()).unwrap();
        let counts = [
            read.input_tokens,
            read.cache_read_tokens,
            read.cache_write_tokens,
            read.output_tokens,
        ];
        assert_eq!(counts, expected, "{usage}");
    }
}
