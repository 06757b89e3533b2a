use backstop_core::Verdict;
use backstop_validate::{Judge, Plan};
use bytes::Bytes;
use http::{Method, response::Parts};
use http_body::Body;
use http_body_util::{BodyExt, Full};
use tokio::time::Instant;
use tower::service_fn;

use super::*;

fn rejecting_all() -> ValidateLayer {
    ValidateLayer::default().check_body(|_, _| Err(Flaw::invalid("no good")))
}

/// Tells an empty account from a throttle by the body of a 429.
#[derive(Clone)]
struct Quota;

impl Rules for Quota {
    type Judge = Self;

    fn judge<B>(&self, _: &http::Request<B>) -> Self {
        Self
    }
}

impl Judge for Quota {
    fn head(&mut self, _: &Parts) -> Result<Plan, Flaw> {
        Ok(Plan::Body)
    }

    fn body(&mut self, _: &Parts, body: &[u8]) -> Result<(), Flaw> {
        match body.starts_with(b"quota") {
            true => Err(Flaw::new(Class::Unusable, "out of quota")),
            false => Ok(()),
        }
    }
}

#[tokio::test]
async fn a_good_body_passes_unchanged_and_a_blank_one_is_refused() {
    let layer = ValidateLayer::default();
    assert_however_cut(&layer, json(r#"{"a":1}"#), 7, Seen::Whole(r#"{"a":1}"#.into())).await;
    assert_however_cut(&layer, json(" \r\n\n"), 4, INVALID).await;
    assert_eq!(see(&layer, typed("Application/Problem+JSON; q=1", "", End::Clean)).await, INVALID);
}

#[tokio::test]
async fn responses_that_need_no_body_pass() {
    for status in [201, 202, 204, 304] {
        let reply = Reply::body(status, "").header("content-type", "application/json");
        assert_eq!(see(&ValidateLayer::default(), reply).await, Seen::Whole(String::new()));
    }
    let mut request = chat_request("http://a");
    *request.method_mut() = Method::HEAD;
    assert!(rejecting_all().layer(Fake::new("a")).oneshot(request).await.is_ok());
}

#[tokio::test]
async fn a_rejected_body_comes_back_with_its_head_and_bytes_but_is_never_shown() {
    let fake = serving(json("sk-secret").header("x-id", "sk-secret").chunks_of(2));
    let error = send(&rejecting_all(), &fake).await.unwrap_err();
    let response = error.response().unwrap();
    assert_eq!((response.status().as_u16(), &response.body()[..]), (200, &b"sk-secret"[..]));
    assert_eq!(response.headers()["x-id"], "sk-secret");
    assert!(error.to_string().contains("no good"));
    assert!(!format!("{error} {error:?}").contains("sk-secret"));
}

#[tokio::test]
async fn a_body_that_breaks_off_fails_before_it_is_handed_over() {
    let reply = typed("application/json", r#"{"a":"#, End::Abrupt);
    let expected = Seen::Refused(ErrorKind::Transport, Class::Transient);
    assert_however_cut(&ValidateLayer::default(), reply, 5, expected).await;
}

#[tokio::test(start_paused = true)]
async fn a_body_with_no_rule_is_not_held() {
    let fake = serving(typed("application/octet-stream", "abc", End::Never));
    let mut body = send(&ValidateLayer::default(), &fake).await.unwrap().into_body();
    assert_eq!(body.frame().await.unwrap().unwrap().into_data().unwrap(), "abc");
}

#[tokio::test]
async fn a_head_check_fails_a_2xx_and_restamps_any_other_status() {
    let layer = ValidateLayer::default().check_head(|head| match head.headers.get("x-busy") {
        Some(_) => Err(Flaw::new(Class::Throttled, "busy")),
        None => Ok(()),
    });
    let busy = |reply: Reply| serving(reply.header("x-busy", 1).header("retry-after", 7));
    let expected = Verdict::new(Class::Throttled).with_wait(Some(7 * SECOND));
    assert_eq!(send(&layer, &busy(Reply::ok())).await.unwrap_err().verdict(), expected);
    let response = send(&layer, &busy(Reply::body(400, "why"))).await.unwrap();
    assert_eq!(Verdict::of(Ok(&response)), expected);
    assert_eq!(read_body(response).await.text(), "why");
}

#[tokio::test]
async fn failed_responses_are_told_apart_by_their_bodies_which_stay_intact() {
    let layer = ValidateLayer::default().rules(Quota);
    for (text, class) in [("quota is gone", Class::Unusable), ("slow down", Class::Throttled)] {
        for offset in 0..text.len() {
            let fake = serving(Reply::body(429, text).split_at(offset));
            let response = send(&layer, &fake).await.unwrap();
            assert_eq!(Verdict::of(Ok(&response)).class(), class);
            assert_eq!(read_body(response).await.text(), text);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn an_error_body_that_stalls_or_is_huge_is_judged_by_its_head() {
    let (layer, start) = (ValidateLayer::default().rules(Quota), Instant::now());
    let stalled = serving(Reply::raw(429, [(Duration::ZERO, "quota")], End::Never));
    let response = send(&layer, &stalled).await.unwrap();
    assert_eq!((Verdict::of(Ok(&response)).class(), start.elapsed()), (Class::Throttled, SECOND));

    for (len, class) in [(1 << 20, Class::Unusable), ((1 << 20) + 1, Class::Throttled)] {
        let text = "quota".to_owned() + &" ".repeat(len - 5);
        let response = send(&layer, &serving(Reply::body(429, text))).await.unwrap();
        assert_eq!(Verdict::of(Ok(&response)).class(), class);
        assert_eq!(read_body(response).await.bytes.len(), len);
    }
}

#[tokio::test]
async fn trailers_and_the_length_survive() {
    for (content_type, length) in [("application/json", Some(9)), ("text/event-stream", None)] {
        let server = service_fn(|_| async move {
            let trailers = [("x-sum".parse().unwrap(), 5.into())].into_iter().collect();
            let body = Full::<Bytes>::from("data: a\n\n");
            let body = body.with_trailers(std::future::ready(Some(Ok(trailers))));
            Response::builder().header("content-type", content_type).body(body)
        });
        let service = ValidateLayer::default().layer(server);
        let body = service.oneshot(chat_request("http://a")).await.unwrap().into_body();
        assert_eq!(body.size_hint().exact(), length);
        assert_eq!(body.collect().await.unwrap().trailers().unwrap()["x-sum"], "5");
    }
}
