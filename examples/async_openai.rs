//! async-openai over Backstop, whole and streamed: `cargo run --example async_openai`.

use async_openai::{
    config::OpenAIConfig,
    error::OpenAIError,
    middleware::HttpRequestFactory,
    types::chat::{ChatCompletionRequestUserMessage, CreateChatCompletionRequestArgs},
};
use backstop::llm::{Client, Provider};
use backstop_test::{Fake, Reply};
use futures_util::TryStreamExt;

/// The service takes the place of async-openai's own client and retries. Backstop replaces the
/// host and the key, so async-openai's are left as they are.
fn bridge(llm: Client) -> async_openai::Client<OpenAIConfig> {
    let service = tower::service_fn(move |request: HttpRequestFactory| {
        let llm = llm.clone();
        async move {
            let request = http::Request::<reqwest::Body>::try_from(request.build().await?)?;
            let response =
                llm.send(request).await.map_err(|error| OpenAIError::Boxed(error.into()))?;
            Ok::<_, OpenAIError>(response.map(reqwest::Body::wrap).into())
        }
    });
    async_openai::Client::new().with_http_service(service)
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let primary = Fake::new("primary").always(Reply::blank()).serve().await?;
    let backup = Fake::new("backup").serve().await?;
    let llm = Client::builder()
        .endpoint(Provider::openai(primary.url() + "/v1").key("key-a").model("big"))
        .endpoint(Provider::openai(backup.url() + "/v1").key("key-b").model("other"))
        .build()?;
    let openai = bridge(llm);

    let hello = ChatCompletionRequestUserMessage::from("Hello");
    let request = CreateChatCompletionRequestArgs::default()
        .model("auto")
        .messages([hello.into()])
        .build()?;

    let whole = openai.chat().create(request.clone()).await?;
    let text = whole.choices[0].message.content.clone().unwrap_or_default();
    println!("whole, from {}: {text}", whole.model);
    anyhow::ensure!(text == "Hello from backup");

    let chunks: Vec<_> = openai.chat().create_stream(request.clone()).await?.try_collect().await?;
    let choices = chunks.into_iter().flat_map(|chunk| chunk.choices);
    let streamed: String = choices.filter_map(|choice| choice.delta.content).collect();
    println!("streamed: {streamed}");
    anyhow::ensure!(streamed == text);

    // By itself, async-openai would take this for a whole answer.
    backup.fake().always(Reply::stream_cut(2, backstop_test::End::Clean));
    let broken = openai.chat().create_stream(request).await?.try_collect::<Vec<_>>().await;
    anyhow::ensure!(broken.inspect_err(|error| println!("cut short: {error}")).is_err());
    Ok(())
}

#[test]
fn the_backup_answers_and_a_broken_stream_is_an_error() {
    main().unwrap();
}
