use backstop_core::{Deadline, Verdict};
use tokio::time::Instant;

use super::*;

type Headers = &'static [(&'static str, &'static str)];

fn throttled(headers: Headers) -> Reply {
    let dated = Reply::status(429).header("date", "Tue, 03 Mar 2026 10:00:00 GMT");
    headers.iter().fold(dated, |reply, (name, value)| reply.header(name, value))
}

#[rustfmt::skip]
const FORMS: &[(Headers, u64)] = &[
    (&[("retry-after", "7")], 7000),
    (&[("retry-after", " 1.5 ")], 1500),
    (&[("retry-after", "2"), ("retry-after", "9")], 9000),
    (&[("retry-after", "Tue, 03 Mar 2026 10:00:20 GMT")], 20_000),
    (&[("retry-after", "Tuesday, 03-Mar-26 10:00:21 GMT")], 21_000),
    (&[("retry-after", "Tue Mar  3 10:00:22 2026")], 22_000),
    (&[("retry-after-ms", "1250"), ("retry-after", "2")], 1250),
    (&[("retry-after-ms", "soon"), ("retry-after", "2")], 2000),
    (&[("x-amz-retry-after", "900")], 900),
    (&[("x-ratelimit-remaining-requests", "0"), ("x-ratelimit-reset-requests", "577ms")], 577),
    (&[("x-ratelimit-remaining-tokens", "0"), ("x-ratelimit-reset-tokens", "0h0m26.4s")], 26_400),
    (&[("x-ratelimit-remaining-tokens", "0"), ("x-ratelimit-reset-tokens", "12")], 12_000),
    (&[("x-ratelimit-remaining-requests", "0"), ("x-ratelimit-reset-requests", "3s"),
       ("x-ratelimit-remaining-tokens", "0"), ("x-ratelimit-reset-tokens", "8s")], 8000),
    (&[("x-ratelimit-remaining-requests", "0"), ("x-ratelimit-reset-requests", "3s"),
       ("x-ratelimit-remaining-tokens", "9000"), ("x-ratelimit-reset-tokens", "6m0s")], 3000),
    (&[("retry-after", "4"), ("x-ratelimit-remaining", "0"), ("x-ratelimit-reset", "50")], 4000),
    (&[("anthropic-ratelimit-requests-remaining", "0"), ("anthropic-ratelimit-requests-reset", "2026-03-03T10:00:55Z")], 55_000),
    (&[("anthropic-ratelimit-tokens-remaining", "0"), ("anthropic-ratelimit-tokens-reset", "2026-03-03T11:00:05+01:00")], 5000),
    (&[("anthropic-ratelimit-input-tokens-remaining", "0"), ("anthropic-ratelimit-input-tokens-reset", "2026-03-03T10:00:06.5Z")], 6500),
    (&[("anthropic-ratelimit-output-tokens-remaining", "0"), ("anthropic-ratelimit-output-tokens-reset", "2026-03-03T10:00:07Z")], 7000),
    (&[("x-ratelimit-remaining", "0"), ("x-ratelimit-reset", "1772532030")], 30_000),
    (&[("x-ratelimit-remaining", "0"), ("x-ratelimit-reset", "1772532040000")], 40_000),
    (&[("x-ratelimit-remaining", "0.0"), ("x-ratelimit-reset", "14")], 14_000),
    (&[("ratelimit-remaining", "0"), ("ratelimit-reset", "15")], 15_000),
    (&[("ratelimit", r#""day";r=800;t=50000, "burst";r=0;t=12"#)], 12_000),
];

#[tokio::test(start_paused = true)]
async fn every_form_of_hint_is_obeyed() {
    for &(headers, wait) in FORMS {
        let fake = fails_once(throttled(headers));
        let response = send(exact(), &fake, request("POST")).await.unwrap();
        let first = &Ledger::of(Ok(&response)).unwrap().attempts()[0];
        assert_eq!(first.verdict().wait(), Some(ms(wait)), "{headers:?}");
        assert!((ms(wait)..=ms(wait + wait / 10 + 1)).contains(&gaps(&fake)[0]), "{headers:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn jitter_is_only_added_to_a_hint() {
    fastrand::seed(2);
    for (wait, most) in [(2000, 2200), (50_000, 51_000)] {
        let fake = always(Reply::rate_limited(ms(wait)));
        let config = exact().backoff(ms(0)).attempts(Some(100)).budget_reserve(100);
        send(config, &fake, request("POST")).await.unwrap();
        let (gaps, middle) = (gaps(&fake), ms((wait + most) / 2));
        assert!((ms(wait)..middle).contains(gaps.iter().min().unwrap()));
        assert!((middle..=ms(most)).contains(gaps.iter().max().unwrap()));
    }
}

#[tokio::test(start_paused = true)]
async fn negative_past_and_garbled_hints_leave_the_backoff() {
    let values = [
        "-5",
        "0",
        "",
        "NaN",
        "inf",
        "soon",
        "1 2",
        "Tue, 03 Mar 2026 09:00:00 GMT",
        "Tue, 99 Mar 2026 10:00:00 GMT",
        "-3s",
        "1999-01-01T00:00:00Z",
        "\"a\";r=0;t=-1",
    ];
    for name in ["retry-after", "retry-after-ms", "x-ratelimit-reset", "ratelimit"] {
        for value in values {
            let fake = fails_once(throttled(&[("x-ratelimit-remaining", "0")]).header(name, value));
            send(exact(), &fake, request("POST")).await.unwrap();
            assert_eq!(gaps(&fake), [ms(100)], "{name}: {value}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn an_unknown_remainder_is_not_a_used_up_limit() {
    let headers = &[("x-ratelimit-remaining-tokens", "-1"), ("x-ratelimit-reset-tokens", "30")];
    let fake = fails_once(throttled(headers));
    send(exact(), &fake, request("POST")).await.unwrap();
    assert_eq!(gaps(&fake), [ms(100)]);
}

#[tokio::test(start_paused = true)]
async fn a_wait_beyond_max_wait_is_handed_over_at_once() {
    let cases: [Headers; 7] = [
        &[("retry-after", "61")],
        &[("retry-after", "99999999999999999999999999999")],
        &[("retry-after", "Fri, 31 Dec 9999 23:59:59 GMT")],
        &[("retry-after-ms", "1e999")],
        &[("x-ratelimit-remaining", "0"), ("x-ratelimit-reset", "1e300")],
        &[("x-ratelimit-remaining", "0"), ("x-ratelimit-reset", "2000000000000000h")],
        &[("ratelimit", "\"a\";r=0;t=18446744073709551616")],
    ];
    for headers in cases {
        let (fake, start) = (fails_once(throttled(headers)), Instant::now());
        let outcome = send(exact(), &fake, request("POST")).await;
        assert_eq!(
            (stop(&outcome), start.elapsed()),
            (Some(Stop::WaitTooLong), ms(0)),
            "{headers:?}"
        );
        assert_eq!(outcome.unwrap().status(), 429);
    }
}

#[tokio::test(start_paused = true)]
async fn a_wait_is_sat_out_only_if_it_fits_the_deadline() {
    for (deadline, status, took) in [(10_000, 429, 0), (60_000, 429, 0), (60_001, 200, 60_000)] {
        fastrand::seed(3);
        let (fake, start) = (fails_once(Reply::rate_limited(ms(60_000))), Instant::now());
        let response = send(exact(), &fake, with("POST", Deadline::after(ms(deadline)))).await;
        assert_eq!((response.unwrap().status().as_u16(), start.elapsed()), (status, ms(took)));
    }
}

#[tokio::test(start_paused = true)]
async fn other_statuses_can_carry_a_wait() {
    for status in [403, 503] {
        let fake = fails_once(Reply::status(status).header("retry-after", 5));
        send(exact(), &fake, request("GET")).await.unwrap();
        assert!(gaps(&fake)[0] >= ms(5000));
    }
}

#[tokio::test(start_paused = true)]
async fn the_caller_is_told_the_latest_wait() {
    for status in [429, 503] {
        let long = Reply::status(status).header("retry-after", 3600);
        let fake = Fake::new("a").sequence([Reply::rate_limited(ms(1000))], long);
        let outcome = send(exact(), &fake, request("GET")).await;
        assert_eq!(Verdict::of(outcome.as_ref()).wait(), Some(ms(3_600_000)));
    }
}
