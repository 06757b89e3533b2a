//! What goes wrong, where and when.

use std::{ops::Range, time::Duration};

use backstop_test::{End, Reply};

/// How long callers keep arriving, in seconds.
pub(crate) const LENGTH: f64 = 20.0;

const PRIMARY: usize = 0;
const BACKUP: usize = 1;

#[derive(Clone)]
pub(crate) struct Scenario {
    pub(crate) name: &'static str,
    pub(crate) seed: u64,
    pub(crate) providers: usize,
    /// Requests a second.
    pub(crate) rate: f64,
    /// Requests on top of that, and the seconds over which they come.
    pub(crate) burst: (usize, Range<f64>),
    /// The share of requests that ask for a stream.
    pub(crate) streamed: f64,
    /// The share of requests that deserve a 400.
    pub(crate) mistaken: f64,
    /// The share of healthy answers that take ten times as long.
    pub(crate) lengthy: f64,
    /// The requests a second that each provider allows, which is also the most at once.
    pub(crate) limit: Option<f64>,
    /// The first that a call draws applies.
    pub(crate) faults: Vec<Fault>,
}

#[derive(Clone)]
pub(crate) struct Fault {
    pub(crate) provider: usize,
    pub(crate) seconds: Range<f64>,
    pub(crate) share: f64,
    pub(crate) effect: Effect,
}

#[derive(Clone)]
pub(crate) enum Effect {
    /// This reply, almost at once.
    Reject(Reply),
    /// This reply, as slowly as a healthy answer.
    Spoil(Reply),
    /// The right answer, this much later.
    Lag(Duration),
    /// A 429 with this `Retry-After`.
    Throttle(Duration),
}

impl Scenario {
    fn new(name: &'static str, rate: f64) -> Self {
        Self {
            name,
            seed: 0,
            providers: 2,
            rate,
            burst: (0, 0.0..0.0),
            streamed: 0.6,
            mistaken: 0.0,
            lengthy: 0.0,
            limit: None,
            faults: Vec::new(),
        }
    }

    fn fault(mut self, provider: usize, seconds: Range<f64>, share: f64, effect: Effect) -> Self {
        self.faults.push(Fault { provider, seconds, share, effect });
        self
    }

    fn primary(self, seconds: Range<f64>, share: f64, effect: Effect) -> Self {
        self.fault(PRIMARY, seconds, share, effect)
    }

    fn both(self, seconds: Range<f64>, share: f64, effect: Effect) -> Self {
        self.primary(seconds.clone(), share, effect.clone()).fault(BACKUP, seconds, share, effect)
    }

    fn alone(self) -> Self {
        Self { providers: 1, ..self }
    }

    fn streams(self) -> Self {
        Self { streamed: 1.0, ..self }
    }
}

pub(crate) fn all(seed: u64) -> Vec<Scenario> {
    use Effect::{Lag, Reject, Spoil, Throttle};
    const END: f64 = f64::INFINITY;

    let new = Scenario::new;
    let status = |code| Reject(Reply::status(code));
    let hang = || Reject(Reply::hang());
    let page = Reply::body(200, "<html>Down for maintenance</html>");
    let stall = Reply::stream_stall(0, Duration::from_millis(300));
    let flapping = [5.0, 8.0, 11.0, 14.0]
        .into_iter()
        .fold(new("flapping", 30.0), |so_far, at| so_far.primary(at..at + 1.5, 1.0, status(503)));

    let mut scenarios = vec![
        new("calm", 30.0),
        Scenario { lengthy: 0.06, ..new("long tail, 2% errors", 35.0) }.primary(
            0.0..END,
            0.02,
            status(500),
        ),
        Scenario { mistaken: 0.25, ..new("callers' mistakes", 25.0) },
        new("connections refused", 25.0).primary(5.0..13.0, 1.0, Reject(Reply::refuse())),
        new("half reset", 30.0).primary(4.0..14.0, 0.5, Reject(Reply::reset())),
        new("all 502", 50.0).primary(6.0..14.0, 1.0, status(502)),
        flapping,
        new("key revoked", 20.0).primary(7.0..END, 1.0, Reject(Reply::bad_key())),
        new("out of quota", 30.0).primary(8.0..END, 1.0, Reject(Reply::out_of_quota())),
        new("a quarter hang", 35.0).primary(5.0..END, 0.25, hang()),
        new("all hang", 30.0).primary(6.0..14.0, 1.0, hang()),
        new("crawling", 25.0).primary(5.0..15.0, 1.0, Lag(Duration::from_millis(1300))),
        new("blank answers", 30.0).primary(5.0..13.0, 0.7, Spoil(Reply::blank())),
        new("errors in a 200", 25.0).primary(6.0..12.0, 1.0, Reject(Reply::error_in_200())),
        new("HTML in a 200", 20.0).primary(
            7.0..12.0,
            1.0,
            Reject(page.header("content-type", "text/html")),
        ),
        new("streams fail at once", 30.0).streams().primary(
            5.0..12.0,
            0.8,
            Spoil(Reply::stream_error(0)),
        ),
        new("streams stall", 25.0).streams().primary(6.0..12.0, 1.0, Spoil(stall)),
        new("streams cut midway", 30.0).streams().primary(
            6.0..12.0,
            0.4,
            Spoil(Reply::stream_cut(3, End::Clean)),
        ),
        new("both flaky", 35.0).both(3.0..END, 0.25, status(500)),
        new("sole provider flaky", 25.0).alone().primary(3.0..END, 0.2, status(503)),
        new("both down for 4 s", 30.0).both(7.0..11.0, 1.0, status(503)),
        new("unused backup hangs", 25.0).primary(6.0..13.0, 0.4, status(503)).fault(
            BACKUP,
            0.0..13.0,
            0.5,
            hang(),
        ),
        new("random 429s", 30.0).primary(4.0..16.0, 0.1, Throttle(Duration::from_secs(2))),
        Scenario { limit: Some(30.0), burst: (110, 6.0..7.0), ..new("burst over a limit", 12.0) }
            .alone(),
    ];
    let mut seeds = fastrand::Rng::with_seed(seed);
    scenarios.iter_mut().for_each(|scenario| scenario.seed = seeds.u64(..));
    scenarios
}
