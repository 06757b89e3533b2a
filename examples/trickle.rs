//! Sends a steady trickle of requests to real endpoints, and prints who served each.
//!
//! ```text
//! URL_1=http://localhost:8080/v1 URL_2=https://api.openai.com/v1 KEY_2=sk-... MODEL_2=gpt-5-mini \
//!     cargo run --example trickle
//! ```
//!
//! `KEY_n` and `MODEL_n` are optional. It sends `REQUESTS` requests, 60 by default, of at most 32
//! tokens each, and every other one is streamed. Stop an endpoint meanwhile, and start it again.

use std::{env, time::Duration};

use anyhow::Context;
use backstop::llm::{Answer, Chat, Client, Message, Provider};
use tokio::time::{Instant, MissedTickBehavior, interval};

fn provider(number: u32) -> Option<Provider> {
    let setting = |name| env::var(format!("{name}_{number}")).ok();
    let provider = Provider::openai(setting("URL")?);
    let provider = setting("KEY").into_iter().fold(provider, Provider::key);
    Some(setting("MODEL").into_iter().fold(provider, Provider::model))
}

async fn ask(llm: &Client, is_streamed: bool) -> Result<Answer, backstop::Error> {
    let chat = Chat::new([Message::user("Count from one to twenty.")]).max_tokens(32);
    if is_streamed { llm.chat_stream(chat).await?.finish().await } else { llm.chat(chat).await }
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let builder = (1..).map_while(provider).fold(Client::builder(), |all, one| all.endpoint(one));
    let llm = builder.build().context("set URL_1, URL_2 and so on to base URLs")?;
    let requests = env::var("REQUESTS").map_or(Ok(60), |count| count.parse::<u32>());

    let (start, mut ticks) = (Instant::now(), interval(Duration::from_millis(500)));
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    for index in 0..requests.context("REQUESTS must be a whole number")? {
        ticks.tick().await;
        let is_streamed = index % 2 == 1;
        let outcome = match ask(&llm, is_streamed).await {
            Ok(answer) => format!(
                "{} on attempt {}: {:?}",
                answer.served_by,
                answer.attempts,
                answer.text.chars().take(30).collect::<String>()
            ),
            Err(error) => format!("failed: {error}"),
        };
        let kind = if is_streamed { "stream" } else { "whole" };
        println!("{:6.1} s  {kind:6}  {outcome}", start.elapsed().as_secs_f64());
    }
    for endpoint in llm.health() {
        println!(
            "{}: {:?}, {} errors in {} calls",
            endpoint.name, endpoint.status, endpoint.errors, endpoint.requests
        );
    }
    Ok(())
}
