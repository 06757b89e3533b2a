//! Any wait hints and rate-limit headers, through the verdict, the LLM rules and the pace layer.
//!
//! The input is a byte for the status, lines of `name:value`, a blank line and the body.

#![no_main]

use std::{cell::LazyCell, convert::Infallible, future::ready, time::Duration};

use backstop_core::{Class, Error, Verdict, Weight, rate_limit};
use backstop_fuzz::{choose, post};
use backstop_llm::LlmRules;
use backstop_pace::PaceLayer;
use backstop_validate::ValidateLayer;
use bytes::Bytes;
use http::{HeaderMap, HeaderName, HeaderValue, Request, Response};
use http_body_util::Full;
use tokio::{
    runtime::{Builder, Runtime},
    time::{Instant, sleep},
};
use tower::{Layer, ServiceExt, service_fn};

/// The pace layer's defaults, and a timer's grain.
const MAX_COOLDOWN: Duration = Duration::from_secs(300);
const MAX_WAIT: Duration = Duration::from_secs(60);
const TICK: Duration = Duration::from_millis(2);

thread_local! {
    static RUNTIME: LazyCell<Runtime> = LazyCell::new(|| {
        Builder::new_current_thread().enable_time().start_paused(true).build().unwrap()
    });
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let Some((&status, text)) = input.split_first() else { return };
    let mut lines = text.split(|&byte| byte == b'\n');
    let mut response = Response::new(Full::default());
    *response.status_mut() = choose(status, &[429, 503, 200, 403, 400]).try_into().unwrap();
    *response.headers_mut() =
        lines.by_ref().take_while(|line| !line.is_empty()).filter_map(header).collect();
    *response.body_mut() = Full::from(lines.collect::<Vec<_>>().concat());

    if let Some(wait) = plain_wait(response.headers()) {
        assert_eq!(rate_limit::stated_wait(response.headers()), Some(wait));
        let verdict = Verdict::of(Ok(&response));
        assert!(verdict.class() == Class::Success || verdict.wait() == Some(wait));
    }
    RUNTIME.with(|runtime| runtime.block_on(pace(response)));
});

fn header(line: &[u8]) -> Option<(HeaderName, HeaderValue)> {
    let colon = line.iter().position(|&byte| byte == b':')?;
    Some((line[..colon].try_into().ok()?, line[colon + 1..].try_into().ok()?))
}

/// The wait, if it is stated only once and in whole seconds.
fn plain_wait(headers: &HeaderMap) -> Option<Duration> {
    let mut hints = headers.iter().filter(|(name, _)| name.as_str().contains("retry-after"));
    let (name, value) = hints.next().filter(|_| hints.next().is_none())?;
    let seconds: u32 = value.to_str().ok()?.trim().parse().ok()?;
    (name == "retry-after").then(|| Duration::from_secs(seconds.into()))
}

/// No call is sent within a stated wait, none waits too long, and no header shuts the way for good.
async fn pace(response: Response<Full<Bytes>>) {
    let server = service_fn(move |_: Request<_>| ready(Ok::<_, Infallible>(response.clone())));
    let judged = ValidateLayer::default().rules(LlmRules::default()).layer(server);
    let stack = PaceLayer::default().layer(judged);
    let mut not_before = Instant::now();
    let mut is_sent = async |weight| {
        let mut request = post("/v1/chat/completions", "");
        request.extensions_mut().insert(Weight(weight));
        let asked = Instant::now();
        let result: Result<_, Error> = stack.clone().oneshot(request).await;
        assert!(asked.elapsed() <= MAX_WAIT + TICK, "a call waited too long");
        if result.as_ref().is_err_and(|error| error.kind().is_refusal()) {
            return false;
        }
        assert!(Instant::now() >= not_before, "a wait was cut short");
        let verdict = Verdict::of(result.as_ref());
        if matches!(verdict.class(), Class::Throttled | Class::Transient) {
            not_before = Instant::now() + verdict.wait().unwrap_or_default().min(MAX_COOLDOWN);
        }
        true
    };
    for weight in [1, 0, 5000, u64::MAX, 1] {
        is_sent(weight).await;
    }
    sleep(MAX_COOLDOWN + TICK).await;
    assert!(is_sent(1).await, "the endpoint is shut for longer than `max_cooldown`");
}
