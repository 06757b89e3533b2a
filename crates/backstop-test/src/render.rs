//! Turns a reply and the call that it answers into a head and timed chunks.

use std::{io, iter, sync::Arc, time::Duration};

use bytes::Bytes;
use http::{
    HeaderValue, Method, Response, StatusCode,
    header::{CONTENT_LENGTH, CONTENT_TYPE},
};
use serde_json::Value;

use crate::{
    Call, End, Reply,
    body::Plan,
    dialect::{Answer, Api},
    reply::{Fault, Kind},
};

const JSON: &str = "application/json";
const INPUT_TOKENS: u64 = 10;

impl Reply {
    pub(crate) fn render(self, name: &str, call: &Call) -> io::Result<Response<Plan>> {
        let api = Api::of(call.uri.path());
        let error = |(status, body): (StatusCode, Value)| {
            (status, Some(JSON), Plan::whole(body.to_string()))
        };
        let (status, content_type, mut plan) = match &self.kind {
            Kind::Fail(kind, why) => return Err(io::Error::new(*kind, format!("{name}: {why}"))),
            Kind::Status(status) => error((*status, api.error(*status, self.text.as_deref()))),
            Kind::OutOfQuota => error(api.out_of_quota(self.text.as_deref())),
            Kind::Raw(status, chunks, end) => {
                let chunks = chunks.clone();
                let chunks = (0..chunks.len()).map(move |index| chunks[index].clone());
                (*status, None, Plan::open(chunks, *end))
            }
            Kind::Answer | Kind::Tool(_) | Kind::Broken(..) => {
                let (content_type, plan) = self.answer(api, name, call);
                (StatusCode::OK, Some(content_type), plan)
            }
        };

        let mut headers = self.headers;
        if let Some(content_type) = content_type {
            headers.entry(CONTENT_TYPE).or_insert(HeaderValue::from_static(content_type));
        }
        let bodiless = matches!(status, StatusCode::NO_CONTENT | StatusCode::NOT_MODIFIED);
        if headers.contains_key(CONTENT_LENGTH) {
            // A scripted length may be wrong on purpose.
            plan.length = None;
        } else if let Some(length) = plan.length.filter(|_| !bodiless) {
            headers.insert(CONTENT_LENGTH, length.into());
        }
        if bodiless || call.method == Method::HEAD {
            plan = Plan::whole("");
        }
        plan.chunks = Box::new(plan.chunks.enumerate().map(move |(index, (pause, chunk))| {
            let gap = if index == 0 { Duration::ZERO } else { self.gap };
            (pause.saturating_add(gap), chunk)
        }));
        if let Some(cut) = self.cut {
            plan.chunks = cut.apply(plan.chunks);
        }

        let mut response = Response::new(plan);
        *response.status_mut() = status;
        *response.headers_mut() = headers;
        Ok(response)
    }

    fn answer(&self, api: Api, name: &str, call: &Call) -> (&'static str, Plan) {
        let text = self.text.clone().unwrap_or_else(|| format!("Hello from {name}").into());
        let (input_tokens, output_tokens) = match self.usage {
            Some((input, output)) => (input.into(), output.into()),
            None => (INPUT_TOKENS, text.split_inclusive(' ').count() as u64),
        };
        let (tool, fault) = match &self.kind {
            Kind::Tool(tool) => (Some(tool.clone()), None),
            Kind::Broken(deltas, fault) => (None, Some((*deltas, *fault))),
            _ => (None, None),
        };
        let request = call.json();
        let answer = Answer { api, request, text, tool, input_tokens, output_tokens };
        if answer.is_streamed() {
            return ("text/event-stream", stream(answer, fault));
        }

        let content_type = if api == Api::Plain { "text/plain; charset=utf-8" } else { JSON };
        let mut body = Bytes::from(answer.whole());
        match fault.map(|(_, fault)| fault) {
            None => (content_type, Plan::whole(body)),
            Some(Fault::Error) => (JSON, Plan::whole(api.error(StatusCode::OK, None).to_string())),
            Some(Fault::Cut(end)) => {
                body.truncate(body.len() / 2);
                (content_type, Plan::open(iter::once((Duration::ZERO, body)), end))
            }
            Some(Fault::Stall(interval)) => {
                (content_type, Plan::open(iter::repeat((interval, "\n".into())), End::Never))
            }
        }
    }
}

fn stream(answer: Answer, fault: Option<(usize, Fault)>) -> Plan {
    let api = answer.api;
    let words = words(answer.text.clone());
    let (words, closing): (Box<dyn Iterator<Item = String> + Send + Sync>, _) = match fault {
        None => (Box::new(words), answer.closing()),
        Some((deltas, fault)) => {
            let error = matches!(fault, Fault::Error).then(|| api.error_event());
            (Box::new(words.cycle().take(deltas)), Vec::from_iter(error))
        }
    };
    let (end, keep_alive) = match fault {
        Some((_, Fault::Cut(end))) => (end, None),
        Some((_, Fault::Stall(interval))) => {
            (End::Never, Some((interval, ": keep-alive\n\n".into())))
        }
        _ => (End::Clean, None),
    };
    let events = (answer.opening().into_iter())
        .chain(words.map(move |word| answer.delta(&word)))
        .chain(closing)
        .enumerate()
        .map(move |(index, event)| (Duration::ZERO, api.frame(index, event).into()));
    Plan::open(events.chain(keep_alive.into_iter().cycle()), end)
}

/// Each word with the space after it.
fn words(text: Arc<str>) -> impl Iterator<Item = String> + Clone {
    let mut start = 0;
    iter::from_fn(move || {
        let word = text[start..].split_inclusive(' ').next()?;
        start += word.len();
        Some(word.to_owned())
    })
}
