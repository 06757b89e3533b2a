//! Callers who make mistakes, lose patience and read slowly.

use std::time::Duration;

use backstop::{BoxClient, Deadline, Error, Replayable};
use bytes::Bytes;
use fastrand::Rng;
use http::{Method, Request, StatusCode};
use http_body_util::{BodyExt, Full};
use tokio::time::{Instant, sleep, timeout};

pub(crate) const CALLERS_KEY: &str = "secret-of-the-caller";

/// A caller with no patience of its own still leaves after this, so that a lost wake-up shows.
const FOR_EVER: Duration = Duration::from_secs(3600);

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Safety {
    Idempotent,
    Replayable,
    Keyed,
    Unsafe,
}

#[derive(Clone, Debug)]
pub(crate) struct Caller {
    pub(crate) id: usize,
    pub(crate) safety: Safety,
    pub(crate) is_stream: bool,
    pub(crate) deadline: Option<Duration>,
    pub(crate) leaves_after: Option<Duration>,
    arrives: Duration,
    is_mistaken: bool,
    reading_pause: Duration,
}

#[derive(Debug)]
pub(crate) struct Report {
    pub(crate) started: Instant,
    /// When the head or the error came.
    pub(crate) answered: Option<Instant>,
    pub(crate) ended: Instant,
    /// `None` if the caller left.
    pub(crate) result: Option<Result<(StatusCode, String), Error>>,
}

impl Caller {
    pub(crate) fn plain(id: usize) -> Self {
        let (arrives, reading_pause) = Default::default();
        Self {
            id,
            safety: Safety::Idempotent,
            is_stream: false,
            deadline: None,
            leaves_after: None,
            arrives,
            is_mistaken: false,
            reading_pause,
        }
    }

    pub(crate) fn draw(rng: &mut Rng, id: usize, spread: Duration) -> Self {
        let mut sometimes = |chance: f32, most_ms: u64| {
            let most_ms = rng.choice([most_ms / 20, most_ms]).unwrap();
            (rng.f32() < chance).then(|| Duration::from_millis(rng.u64(..most_ms)))
        };
        Self {
            id,
            deadline: sometimes(0.15, 3000),
            leaves_after: sometimes(0.2, 4000),
            reading_pause: sometimes(0.15, 9000).unwrap_or_default(),
            safety: rng
                .choice([Safety::Idempotent, Safety::Replayable, Safety::Keyed, Safety::Unsafe])
                .unwrap(),
            is_stream: rng.bool(),
            arrives: spread.mul_f32(rng.f32()),
            is_mistaken: rng.f32() < 0.1,
        }
    }

    pub(crate) async fn run(self, client: BoxClient) -> Report {
        sleep(self.arrives).await;
        let (started, mut answered) = (Instant::now(), None);
        let call = async {
            let response = client.send(self.request()).await;
            answered = Some(Instant::now());
            let (head, mut body) = response?.into_parts();
            let mut text = Vec::new();
            while let Some(frame) = body.frame().await {
                text.extend_from_slice(&frame?.into_data().unwrap());
                if !self.reading_pause.is_zero() {
                    sleep(self.reading_pause).await;
                }
            }
            Ok((head.status, String::from_utf8(text).unwrap()))
        };
        let result = timeout(self.leaves_after.unwrap_or(FOR_EVER), call).await.ok();
        Report { started, answered, ended: Instant::now(), result }
    }

    fn request(&self) -> Request<Full<Bytes>> {
        let request = Request::post(format!("http://a/v1/work?key={CALLERS_KEY}"))
            .header("x-id", self.id)
            .header("x-api-key", CALLERS_KEY);
        let mut request = match self.safety {
            Safety::Idempotent => request.method(Method::PUT),
            Safety::Replayable => request.extension(Replayable),
            Safety::Keyed => request.header("idempotency-key", self.id),
            Safety::Unsafe => request,
        };
        for (name, _) in [("x-stream", self.is_stream), ("x-bad", self.is_mistaken)]
            .into_iter()
            .filter(|(_, is_set)| *is_set)
        {
            request = request.header(name, "yes");
        }
        if let Some(limit) = self.deadline {
            request = request.extension(Deadline::after(limit));
        }
        request.body(Full::from("work")).unwrap()
    }
}
