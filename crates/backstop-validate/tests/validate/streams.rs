use backstop_core::Progress;
use http_body_util::BodyExt;
use tokio::time::{Instant, timeout};

use super::*;

fn layer() -> ValidateLayer {
    dialect(ValidateLayer::default())
}

#[tokio::test]
async fn a_good_stream_passes_unchanged_with_any_line_end() {
    for line_end in ["\n", "\r\n", "\r"] {
        let text = "\u{feff}: hi\n\ndata:open\n\nid: 1\ndata: é\ndata: b\n\ndata: done\n\n";
        let text = text.replace('\n', line_end);
        assert_stream(&layer(), &text, End::Clean, Seen::Whole(text.clone())).await;
    }
}

#[tokio::test]
async fn an_error_behind_an_opening_event_is_caught_before_the_commit_point() {
    let text = "data: open\r\n\r\ndata: quota\r\n\r\ndata: done\r\n\r\n";
    let expected = Seen::Refused(ErrorKind::Rejected, Class::Unusable);
    assert_stream(&layer(), text, End::Clean, expected).await;
}

#[tokio::test]
async fn an_error_after_output_fails_the_body_and_nothing_follows_it() {
    let text = "data: a\r\n\r\ndata: quota\r\n\r\ndata: done\r\n\r\n";
    assert_stream(&layer(), text, End::Clean, Seen::Broken("data: a\r\n\r\n".into())).await;

    let fake = serving(sse(text, End::Never));
    let error = read_body(send(&layer(), &fake).await.unwrap()).await.error.unwrap();
    assert!(error.to_string().contains("out of quota"));
    assert_eq!(error.response().unwrap().body(), "quota");
    assert_eq!(fake.in_flight(), 0);
}

#[tokio::test]
async fn half_an_answer_ends_in_an_error_however_politely_it_closes() {
    let deltas = "data: a\n\n".repeat(4);
    for end in [End::Clean, End::Abrupt] {
        for tail in ["", "data: hal"] {
            let text = format!("{deltas}{tail}");
            assert_stream(&layer(), &text, end, Seen::Broken(deltas.clone())).await;
        }
    }
}

#[tokio::test]
async fn a_stream_that_ends_with_no_output_is_refused() {
    for text in ["", ": hi\n\n", "event: ping\n\n", "data:\n\n", "data: a", r#"{"error":1}"#] {
        assert_stream(&ValidateLayer::default(), text, End::Clean, INVALID).await;
    }
    let expected = Seen::Refused(ErrorKind::Transport, Class::Transient);
    assert_stream(&layer(), "data: open\n\n", End::Abrupt, expected).await;
}

#[tokio::test]
async fn the_default_rules_catch_error_events_even_with_no_blank_line() {
    let layer = ValidateLayer::default();
    for error in ["event: error\ndata: x\n\n", "error: x\n\n", "event: error\ndata: x\n"] {
        assert_stream(&layer, error, End::Clean, INVALID).await;
        let text = format!("data: a\n\n{error}");
        assert_stream(&layer, &text, End::Clean, Seen::Broken("data: a\n\n".into())).await;
    }
}

#[tokio::test]
async fn a_whole_answer_ends_cleanly_whatever_comes_of_the_connection() {
    let endings = [("\n\n", End::Abrupt), ("\n", End::Clean), ("", End::Clean)];
    for (ending, end) in endings {
        let text = format!("data: a\n\ndata: done{ending}");
        assert_stream(&layer(), &text, end, Seen::Whole(text.clone())).await;
    }
}

#[tokio::test]
async fn lines_are_events_and_the_last_needs_no_line_end() {
    let cases = [
        ("open\r\n\na\ndone", Seen::Whole("open\r\n\na\ndone".into())),
        ("open\nquota", Seen::Refused(ErrorKind::Rejected, Class::Unusable)),
        ("a\nb", Seen::Broken("a\nb".into())),
        ("a\nquota\ndone\n", Seen::Broken("a\n".into())),
    ];
    for (text, expected) in cases {
        let reply = typed("application/x-ndjson", text, End::Clean);
        assert_however_cut(&layer(), reply, text.len(), expected).await;
    }
}

#[tokio::test(start_paused = true)]
async fn the_first_output_commits_and_later_events_pass_at_once() {
    let chunks = [": hi\n\n", "data: open\n\n", "data: a\n\n", ": hi\n\n", "data: done\n\n"];
    let reply = Reply::raw(200, chunks.map(|chunk| (SECOND, chunk)), End::Never);
    let reply = reply.header("content-type", "text/event-stream").header("content-length", 45);
    let start = Instant::now();
    let (head, mut body) = send(&layer(), &serving(reply)).await.unwrap().into_parts();
    assert!(!head.headers.contains_key("content-length"));
    let progress = head.extensions.get::<Progress>().unwrap();

    let held = chunks[..2].concat();
    for (at, text, outputs) in
        [(3, &*held, 1), (3, chunks[2], 1), (4, chunks[3], 1), (5, chunks[4], 2)]
    {
        assert_eq!(body.frame().await.unwrap().unwrap().into_data().unwrap(), text);
        assert_eq!((start.elapsed(), progress.outputs()), (at * SECOND, outputs));
        assert_eq!(progress.is_complete(), at == 5);
    }
}

#[tokio::test(start_paused = true)]
async fn keep_alives_never_commit_and_leaving_hangs_up() {
    let reply = Reply::raw(200, [(SECOND, ": hi\n\n"); 100], End::Never);
    let fake = serving(reply.header("content-type", "text/event-stream"));
    assert!(timeout(60 * SECOND, send(&layer(), &fake)).await.is_err());
    assert_eq!((fake.in_flight(), fake.abandoned()), (0, 1));
}

#[tokio::test]
async fn a_failure_shows_in_progress_before_the_reader_reaches_it() {
    let fake = serving(sse("data: a\n\ndata: quota\n\n", End::Clean).split_at(0));
    let response = send(&layer(), &fake).await.unwrap();
    assert!(response.extensions().get::<Progress>().unwrap().failure().is_some());
}
