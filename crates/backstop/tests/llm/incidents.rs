use std::time::Duration;

use backstop::{
    Availability, Class, ErrorKind, Reason, Verdict,
    llm::{Api, Chat, Client, Dialect, Problem},
};
use backstop_test::{End, Reply, post_json, read_body};
use serde_json::json;
use tokio::time::{Instant, sleep};

use crate::*;

const SECOND: Duration = Duration::from_secs(1);

fn availability(client: &Client) -> Availability {
    client.handle().gates()[0].availability()
}

#[tokio::test(start_paused = true)]
async fn an_error_behind_the_opening_event_fails_over_unseen() {
    for (path, opening) in [
        (CHAT, "\"role\""),
        ("/v1/responses", "event: response.created"),
        ("/v1/messages", "event: message_start"),
    ] {
        for offset in (1..700).step_by(7) {
            let [a, b, _] = fakes();
            let client = over(
                builder(["a", "b"].map(|name| provider(name).also(Dialect::Anthropic))),
                [&a, &b],
            );
            a.always(Reply::stream_error(0).split_at(offset));
            let body = read_body(post(&client, path, json!({"stream": true})).await.unwrap()).await;
            assert!(body.error.is_none() && !body.text().contains("model-a"));
            assert_eq!(body.text().matches(opening).count(), 1, "{path}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn errors_inside_streams_open_the_breaker() {
    let [a, b, _] = fakes();
    let mut config = backstop::llm::ClientConfig::default();
    config.breaker.failure_threshold = 5;
    config.health.degrade = false;
    let client = over(builder([provider("a"), provider("b")]).config(config), [&a, &b]);
    a.script(|call| Reply::stream_error(call.index % 2));
    for _ in 0..6 {
        let _some_break = client.chat_stream(hello()).await.unwrap().finish().await;
    }
    assert_eq!((a.count(), client.health()[0].errors), (5, 5));
}

#[tokio::test(start_paused = true)]
async fn a_stream_that_breaks_ends_in_an_error_and_is_not_continued() {
    for end in [End::Clean, End::Abrupt] {
        let (client, a, b) = pair();
        a.always(Reply::stream_cut(4, end).text("word "));
        let mut stream = client.chat_stream(hello()).await.unwrap();
        let error = loop {
            if let Err(error) = stream.next().await.unwrap() {
                break error;
            }
        };
        assert_eq!(
            (error.kind(), stream.answer().text.matches("word").count()),
            (ErrorKind::BrokenStream, 4)
        );
        assert!(stream.finish().await.is_err());
        assert_eq!((client.health()[0].errors, b.count()), (1, 0));
    }
}

#[tokio::test(start_paused = true)]
async fn a_blank_answer_fails_over_and_the_backup_is_named() {
    let (client, a, _) = pair();
    a.always(Reply::blank());
    let streamed = client.chat_stream(hello()).await.unwrap().finish().await.unwrap();
    for answer in [client.chat(hello()).await.unwrap(), streamed] {
        assert_eq!((&*answer.served_by, &*answer.model, answer.attempts), ("b", "model-b", 2));
    }
}

#[tokio::test(start_paused = true)]
async fn keep_alives_are_not_output_and_a_steady_stream_is_never_cut() {
    let [a, b, _] = fakes();
    let client =
        over(builder([provider("a"), provider("b")]).attempt_timeout(2 * SECOND), [&a, &b]);
    a.sequence(
        [Reply::stream_stall(0, SECOND / 2)],
        Reply::ok().text("word ".repeat(1200)).gap(SECOND / 2),
    );
    let start = Instant::now();
    assert_eq!(client.chat_stream(hello()).await.unwrap().answer().served_by, "b");
    assert_eq!(start.elapsed(), 2 * SECOND);
    assert_eq!(client.chat_stream(hello()).await.unwrap().finish().await.unwrap().served_by, "a");
    assert!(start.elapsed() > 600 * SECOND);
}

#[tokio::test(start_paused = true)]
async fn empty_deltas_do_not_hold_off_the_idle_timeout() {
    let (client, a, _) = pair();
    let event =
        |text| (10 * SECOND, format!("data: {}\n\n", chunk(0, json!({"content": text}), None)));
    a.always(Reply::raw(200, ["Hi"].into_iter().chain([""; 100]).map(event), End::Clean));
    let error = client.chat_stream(hello()).await.unwrap().finish().await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::IdleTimeout);
}

#[tokio::test(start_paused = true)]
async fn an_empty_account_is_parked_and_a_throttled_one_retried() {
    for stream in [false, true] {
        let [a, ..] = fakes();
        let client = over(builder([provider("a")]), [&a]);
        a.sequence([Reply::status(429)], Reply::out_of_quota());
        let response = post(&client, CHAT, json!({"stream": stream})).await.unwrap();
        assert_eq!(Problem::in_place_of(&response).unwrap().status, 502);
        assert!(read_body(response).await.text().contains("insufficient_quota"));
        assert_eq!(a.count(), 2);
        assert!(a.calls()[1].at >= SECOND / 4);
        assert!(matches!(availability(&client), Availability::Shut { reason: Reason::Parked, .. }));
    }
}

#[tokio::test(start_paused = true)]
async fn a_callers_mistake_goes_back_unchanged() {
    let (client, a, b) = pair();
    a.always(complaint(400, "invalid_value", "Bad role."));
    let error = client.chat(hello()).await.unwrap_err();
    assert_eq!((error.status().unwrap().as_u16(), b.count()), (400, 0));
    assert_eq!(Problem::from_error(&error).message, "Bad role.");
}

#[tokio::test(start_paused = true)]
async fn no_caller_can_take_an_endpoint_out() {
    const PHRASE: &str = "Your credit balance is too low";
    let echo = |wording: &str| complaint(400, "", &wording.replace("{}", PHRASE));
    let with_header = || {
        let mut request = post_json(CHAT, asking("Hi"));
        request.headers_mut().insert("anthropic-beta", PHRASE.parse().unwrap());
        request
    };
    for (request, answer) in [
        (post_json(CHAT, asking("Hi")), complaint(404, "model_not_found", "")),
        (
            post_json(CHAT, asking("Hi")),
            complaint(403, "", "Project does not have access to model `asked`"),
        ),
        (post_json(CHAT, asking("Hi")), complaint(402, "", "You can only afford 12 tokens.")),
        (post_json("/v1/responses", asking("Hi")), Reply::body(404, "")),
        (post_json("/v1/embeddings", asking("Hi")), Reply::status(501)),
        (post_json("/v1/files", "{}"), complaint(403, "", "Forbidden")),
        (post_json(CHAT, asking(PHRASE)), echo("{}")),
        (post_json(CHAT, json!({PHRASE: 1})), echo("{}: Extra inputs are not permitted")),
        (post_json(CHAT, r#"{"x":"your credit b\u0061lance is too low"}"#), echo("Bad value {}")),
        (with_header(), echo("Unexpected value {}")),
    ] {
        let [a, b, _] = fakes();
        let client = over(builder([open("a"), open("b")]), [&a.always(answer), &b]);
        for _ in 0..30 {
            client.send(request.clone()).await.unwrap();
        }
        assert_eq!((a.count(), availability(&client)), (30, Availability::Ready), "{request:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn an_endpoints_own_missing_model_counts_against_it_but_parks_nothing() {
    let [a, ..] = fakes();
    let client = over(builder([provider("a")]), [&a.always(complaint(404, "model_not_found", ""))]);
    let verdict = Verdict::of(post(&client, CHAT, asking("Hi")).await.as_ref());
    assert_eq!((verdict.class(), verdict.parks_endpoint(), a.count()), (Class::Unusable, false, 1));
}

#[tokio::test(start_paused = true)]
async fn a_cooldown_is_for_the_model_that_reaches_the_endpoint() {
    for (first, other_model_goes_to) in [(open("a"), "a"), (provider("a"), "b")] {
        let [a, b, _] = fakes();
        let client = over(builder([first, open("b")]), [&a, &b]);
        a.sequence([Reply::rate_limited(5 * SECOND)], Reply::ok());
        let ask =
            async |model| client.chat(Chat::new(hello()).model(model)).await.unwrap().served_by;
        assert_eq!(
            [ask("x").await, ask("x").await, ask("y").await],
            ["b", "b", other_model_goes_to]
        );
        sleep(6 * SECOND).await;
        assert_eq!(ask("x").await, "a");
    }
}

#[tokio::test(start_paused = true)]
async fn a_failure_is_worded_in_the_callers_dialect_with_its_wait() {
    let [a, b, _] = fakes();
    a.always(Reply::rate_limited(20 * SECOND));
    b.always(Reply::rate_limited(7 * SECOND));
    let client = over(builder([provider("a"), provider("b")]).deadline(SECOND), [&a, &b]);
    client.chat(hello()).await.unwrap_err();
    let problem = Problem::from_error(&client.chat(hello()).await.unwrap_err());
    for dialect in [Dialect::OpenAi, Dialect::Anthropic] {
        let response = problem.to_response(dialect);
        assert_eq!(
            (response.status().as_u16(), response.headers()["retry-after"].to_str().unwrap()),
            (429, "7")
        );
        assert_eq!(
            serde_json::from_slice::<Value>(response.body()).unwrap()["error"]["type"],
            "rate_limit_error"
        );
    }
    for (api, path) in
        [(Api::Chat, CHAT), (Api::Responses, "/v1/responses"), (Api::Messages, "/v1/messages")]
    {
        let event = Reply::body(200, problem.to_event(api));
        assert_eq!(
            wire::judge(path, json!({"stream": true}), event).await.0.class(),
            Class::Throttled
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_complaint_about_the_key_inside_a_200_is_not_quoted() {
    let [a, ..] = fakes();
    let client = over(
        builder([provider("a")]),
        [&a.always(complaint(200, "invalid_api_key", "key-a is wrong"))],
    );
    let error = client.chat(hello()).await.unwrap_err();
    let problem = Problem::from_error(&error);
    assert_eq!(problem.status, 502);
    assert!(!format!("{problem:?} {error} {error:?} {client:?}").contains("key-a"));
}
