//! Providers that draw a fault for each call, and log what they did.

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use backstop_test::{Call, End, Fake, Hosts, Reply};
use fastrand::Rng;
use tokio::time::Instant;

pub(crate) const NAMES: [&str; 3] = ["a", "b", "c"];

pub(crate) fn key_of(name: &str) -> String {
    format!("secret-of-{name}")
}

pub(crate) fn answer(name: &str, id: usize, is_stream: bool) -> String {
    match is_stream {
        false => format!("<{name} answers {id}>"),
        true => format!(
            "data: open\r\n\r\n: wait\n\ndata: {name} answers\n\ndata: {id}\n\ndata: end\n\n"
        ),
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Fault {
    Refuse,
    Reset,
    Hang,
    Status(u16),
    Wait(u16, Duration),
    /// The answer stops after this share of it.
    Cut(f32, End),
    ErrorEvent(usize),
}

#[derive(Clone, Debug)]
pub(crate) struct Entry {
    pub(crate) endpoint: usize,
    /// `None` for a probe.
    pub(crate) id: Option<usize>,
    pub(crate) at: Instant,
    pub(crate) fault: Option<Fault>,
    /// The URI and headers.
    pub(crate) head: String,
}

impl Entry {
    pub(crate) fn may_have_had_effect(&self) -> bool {
        !matches!(self.fault, Some(Fault::Refuse | Fault::Status(401 | 429) | Fault::Wait(429, _)))
    }
}

struct Dice {
    rng: Rng,
    /// Each endpoint's share of faulty calls, and the one fault that it favours.
    troubles: Vec<(f32, Fault)>,
    log: Vec<Entry>,
}

pub(crate) struct Providers {
    fakes: Vec<Fake>,
    dice: Arc<Mutex<Dice>>,
}

impl Providers {
    pub(crate) fn draw(rng: &mut Rng, count: usize) -> Self {
        let troubles = (0..count)
            .map(|_| (rng.choice([0.0, 0.0, 0.3, 0.7, 1.0]).unwrap(), draw_fault(rng)))
            .collect();
        let dice = Arc::new(Mutex::new(Dice { rng: rng.fork(), troubles, log: Vec::new() }));
        let fakes = (0..count).map(|endpoint| {
            let dice = dice.clone();
            Fake::new(NAMES[endpoint])
                .log_limit(0)
                .script(move |call| dice.lock().unwrap().reply(endpoint, call))
        });
        Self { fakes: fakes.collect(), dice }
    }

    pub(crate) fn hosts(&self) -> Hosts {
        Hosts::new(&self.fakes)
    }

    pub(crate) fn recover(&self) {
        self.dice.lock().unwrap().troubles.iter_mut().for_each(|(share, _)| *share = 0.0);
    }

    pub(crate) fn log(&self) -> Vec<Entry> {
        self.dice.lock().unwrap().log.clone()
    }

    pub(crate) fn in_flight(&self) -> usize {
        self.fakes.iter().map(Fake::in_flight).sum()
    }
}

fn draw_fault(rng: &mut Rng) -> Fault {
    match rng.u8(..10) {
        0 => Fault::Refuse,
        1 => Fault::Reset,
        2 => Fault::Hang,
        3 | 4 => Fault::Status(rng.choice([401, 403, 429, 500, 503, 503]).unwrap()),
        5 | 6 => Fault::Wait(
            rng.choice([429, 429, 503]).unwrap(),
            Duration::from_secs(rng.choice([1, 2, 8, 90]).unwrap()),
        ),
        7 => Fault::ErrorEvent(rng.usize(..2)),
        _ => Fault::Cut(rng.f32(), rng.choice([End::Clean, End::Abrupt, End::Never]).unwrap()),
    }
}

impl Dice {
    fn reply(&mut self, endpoint: usize, call: &Call) -> Reply {
        let (rng, (share, favourite)) = (&mut self.rng, self.troubles[endpoint]);
        let id = call.header("x-id").map(|id| id.parse().unwrap());
        let fault = (id.is_some() && rng.f32() < share)
            .then(|| if rng.f32() < 0.7 { favourite } else { draw_fault(rng) });
        let values = call.headers.values().map(|value| value.to_str().unwrap());
        let head = values.fold(call.uri.to_string(), |head, value| head + " " + value);
        self.log.push(Entry { endpoint, id, at: Instant::now(), fault, head });

        let is_stream = call.header("x-stream").is_some();
        let whole = answer(NAMES[endpoint], id.unwrap_or(0), is_stream);
        let (body, end) = match fault {
            Some(Fault::Refuse) => return Reply::refuse(),
            Some(Fault::Reset) => return Reply::reset(),
            Some(Fault::Hang) => return Reply::hang(),
            Some(Fault::Status(status)) => {
                return Reply::body(status, "no").delay(Duration::from_millis(rng.u64(..20)));
            }
            Some(Fault::Wait(status, wait)) => {
                return Reply::body(status, "wait").header("retry-after", wait.as_secs());
            }
            Some(Fault::Cut(share, end)) => {
                (whole[..(share * whole.len() as f32) as usize].to_owned(), end)
            }
            Some(Fault::ErrorEvent(after)) => {
                ("data: text\n\n".repeat(after) + "data: error\n\ndata: end\n\n", End::Clean)
            }
            None if call.header("x-bad").is_some() => return Reply::body(400, "bad"),
            None => (whole, End::Clean),
        };
        let mut rest = body.as_bytes();
        let chunks = std::iter::from_fn(|| {
            let chunk = rest
                .split_off(..rng.usize(1..40).min(rest.len()))
                .filter(|chunk| !chunk.is_empty())?;
            Some((Duration::from_millis(rng.u64(..10)), chunk.to_vec()))
        });
        let reply = Reply::raw(200, chunks.collect::<Vec<_>>(), end)
            .delay(Duration::from_millis(rng.u64(..300)));
        if is_stream { reply.header("content-type", "text/event-stream") } else { reply }
    }
}
