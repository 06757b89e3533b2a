//! Takes requests in, within limits on their number, size and pace.

use std::time::Duration;

use backstop::{ConfigError, body::BytesBuilder, config, counter::CounterGuard};
use bytes::Bytes;
use http::StatusCode;
use http_body::Body;
use http_body_util::BodyExt;
use serde::Deserialize;
use tokio::time::{Instant, timeout, timeout_at};

use crate::refusal::Refusal;

/// Each of these bytes that arrives earns a body another second.
const BYTES_A_SECOND: usize = 64 << 10;

/// How long the rest of a refused body is read and thrown away.
const LINGER: Duration = Duration::from_secs(5);

/// The limits on what callers can make the gateway hold.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Limits {
    /// The largest request body, in bytes. Default: 32 MiB.
    pub(crate) max_body: usize,
    /// The most requests under way at once, open streams included. Default: 16,384.
    pub(crate) max_requests: usize,
    /// The most bytes held at once, of requests and of large answers. Default: 1 GiB.
    pub(crate) max_buffered: usize,
    /// The time to send a request's head, and the time to send its body, which gets another second
    /// for each 64 KiB that arrives. An idle HTTP/1.1 connection is closed after it too, and so is
    /// an answer that is not being read. Default: 75 s.
    #[serde(with = "config::duration::required")]
    pub(crate) read_timeout: Duration,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            max_body: 32 << 20,
            max_requests: 16_384,
            max_buffered: 1 << 30,
            // Above the 60 s for which load balancers usually keep an idle connection.
            read_timeout: Duration::from_secs(75),
        }
    }
}

impl Limits {
    pub(crate) fn check(&self) -> Result<(), ConfigError> {
        ConfigError::ensure(self.max_body > 0, "max_body", "must be at least 1")?;
        ConfigError::ensure(self.max_requests > 0, "max_requests", "must be at least 1")?;
        let has_room = self.max_buffered >= self.max_body;
        match self.max_buffered == Self::default().max_buffered {
            true => ConfigError::ensure(has_room, "max_body", "must be at most `max_buffered`")?,
            false => ConfigError::ensure(has_room, "max_buffered", "must be at least `max_body`")?,
        }
        let is_sane =
            (Duration::from_millis(1)..=Duration::from_secs(86_400)).contains(&self.read_timeout);
        ConfigError::ensure(is_sane, "read_timeout", "must be from 1 ms to 24 h")
    }
}

/// Adds to `share`, and refuses the request if the total is then over `limit`.
pub(crate) fn claim(share: &mut CounterGuard, more: usize, limit: usize) -> Result<(), Refusal> {
    if share.add(more) <= limit {
        return Ok(());
    }
    let message = "the gateway is at its limit of requests or buffered bytes";
    let refusal = Refusal::new(StatusCode::SERVICE_UNAVAILABLE, "overloaded", message);
    Err(refusal.retry_after(Some(Duration::from_secs(1))))
}

/// Reads a body whole. Only bytes that arrive are added to `held`, whatever length is declared.
pub(crate) async fn read<B>(
    body: &mut B,
    held: &mut CounterGuard,
    limits: &Limits,
) -> Result<Bytes, Refusal>
where
    B: Body<Data = Bytes> + Unpin,
{
    let too_large = || {
        let message = format!("the request's body is over the limit of {} bytes", limits.max_body);
        Refusal::new(StatusCode::PAYLOAD_TOO_LARGE, "request_too_large", message)
    };
    if body.size_hint().lower() > limits.max_body as u64 {
        return Err(too_large());
    }
    let (mut whole, started) = (BytesBuilder::default(), Instant::now());
    while !body.is_end_stream() {
        let earned = Duration::from_secs((whole.len() / BYTES_A_SECOND) as u64);
        let chunk = match timeout_at(started + limits.read_timeout + earned, body.frame()).await {
            Ok(Some(Ok(frame))) => frame.into_data().unwrap_or_default(),
            Ok(None) => break,
            Ok(Some(Err(_))) => {
                let message = "the request's body broke off";
                return Err(Refusal::new(StatusCode::BAD_REQUEST, "invalid_request", message));
            }
            Err(_) => {
                let message = "the request's body came too slowly";
                return Err(Refusal::new(StatusCode::REQUEST_TIMEOUT, "request_timeout", message));
            }
        };
        if whole.len() + chunk.len() > limits.max_body {
            return Err(too_large());
        }
        claim(held, chunk.len(), limits.max_buffered)?;
        whole.push(chunk, body.size_hint().lower());
    }
    Ok(whole.into_bytes())
}

/// Reads on for a while, since a caller whose upload is cut off sees a reset and not the refusal.
pub(crate) fn discard<B: Body<Data = Bytes> + Send + Unpin + 'static>(mut body: B) {
    if !body.is_end_stream() {
        tokio::spawn(timeout(LINGER, async move {
            while body.frame().await.is_some_and(|frame| frame.is_ok()) {
                tokio::task::consume_budget().await;
            }
        }));
    }
}
