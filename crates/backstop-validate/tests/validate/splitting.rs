use std::sync::{Arc, Mutex};

use super::*;

/// The name and data of each event, read line by line from the whole text.
fn reference(text: &str) -> Vec<(String, String)> {
    let text = text.strip_prefix('\u{feff}').unwrap_or(text);
    let text = text.replace("\r\n", "\n").replace('\r', "\n");
    let (mut events, mut name, mut data) = (Vec::new(), None, Vec::new());
    for line in text.split_inclusive('\n').filter_map(|line| line.strip_suffix('\n')) {
        let (field, value) = line.split_once(':').unwrap_or((line, ""));
        let value = value.strip_prefix(' ').unwrap_or(value);
        match field {
            "event" => name = Some(value),
            "data" => data.push(value),
            _ if line.is_empty() && (name.is_some() || !data.is_empty()) => {
                events.push((name.take().unwrap_or("").to_owned(), data.join("\n")));
                data.clear();
            }
            _ => {}
        }
    }
    events
}

#[tokio::test]
async fn any_stream_in_any_chunks_gives_the_events_of_a_naive_reader() {
    let pieces =
        ["\n", "\n", "\r", "\r\n", "data", "data:", "data: ", "event:", ":", " ", "é", "id"];
    let mut rng = fastrand::Rng::with_seed(7);
    for _ in 0..5000 {
        let mut text = String::from(["", "\u{feff}"][rng.usize(..2)]);
        text.extend((0..rng.usize(..40)).map(|_| pieces[rng.usize(..pieces.len())]));
        text.push_str(["\n\ndata\n\n", "\r\rdata\r\r", "\r\n\r\ndata\r\n\r\n"][rng.usize(..3)]);
        let (mut chunks, mut rest, most) = (Vec::new(), text.as_bytes(), rng.usize(1..30));
        while !rest.is_empty() {
            let chunk = rest.split_off(..rng.usize(..=most).min(rest.len())).unwrap();
            chunks.push((Duration::ZERO, chunk.to_vec()));
        }

        let events = Arc::new(Mutex::new(Vec::new()));
        let log = events.clone();
        let layer = ValidateLayer::default().check_event(move |event| {
            let text = |bytes: &[u8]| String::from_utf8(bytes.to_vec()).unwrap();
            log.lock().unwrap().push((text(event.name()), text(event.data())));
            Ok(if event.data().len() > 2 { Signal::Quiet } else { Signal::Output })
        });
        let reply = Reply::raw(200, chunks, End::Clean).header("content-type", "text/event-stream");
        assert_eq!(see(&layer, reply).await, Seen::Whole(text.clone()));
        assert_eq!(*events.lock().unwrap(), reference(&text), "{text:?}");
    }
}
