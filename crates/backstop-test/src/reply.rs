use std::{io::ErrorKind, num::NonZeroUsize, sync::Arc, time::Duration};

use bytes::Bytes;
use http::{HeaderMap, HeaderName, HeaderValue, StatusCode};

use crate::body::Cut;

/// How a body ends after its last chunk.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum End {
    /// As HTTP says it should.
    Clean,
    /// With a `ConnectionReset` error, or over a socket a broken connection or stream.
    Abrupt,
    /// It stays open and silent.
    Never,
}

/// What a fake does with one call.
///
/// The end of the request's path picks the shape: `/chat/completions`, `/responses`,
/// `/embeddings` and `/models` as OpenAI, `/messages` as Anthropic. Any other path gets the bare
/// text, and errors in OpenAI's shape. Chat, Responses and Messages are streamed, one word a delta,
/// if the request has `"stream": true`.
///
/// A reply built from an invalid status, header or chunk size fails its call with an
/// `InvalidInput` error that names the mistake.
#[derive(Clone, Debug)]
#[must_use]
pub struct Reply {
    pub(crate) kind: Kind,
    pub(crate) text: Option<Arc<str>>,
    pub(crate) usage: Option<(u32, u32)>,
    pub(crate) headers: HeaderMap,
    pub(crate) delay: Duration,
    pub(crate) gap: Duration,
    pub(crate) cut: Option<Cut>,
}

#[derive(Clone, Debug)]
pub(crate) enum Kind {
    Answer,
    Tool(Arc<str>),
    Broken(usize, Fault),
    Status(StatusCode),
    OutOfQuota,
    Raw(StatusCode, Arc<[(Duration, Bytes)]>, End),
    Fail(ErrorKind, String),
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Fault {
    Error,
    Cut(End),
    Stall(Duration),
}

impl Reply {
    fn new(kind: Kind) -> Self {
        Self {
            kind,
            text: None,
            usage: None,
            headers: HeaderMap::new(),
            delay: Duration::ZERO,
            gap: Duration::ZERO,
            cut: None,
        }
    }

    fn invalid(mistake: String) -> Self {
        Self::new(Kind::Fail(ErrorKind::InvalidInput, mistake))
    }

    fn with_status(status: u16, kind: impl FnOnce(StatusCode) -> Kind) -> Self {
        match StatusCode::from_u16(status) {
            Ok(status) => Self::new(kind(status)),
            Err(_) => Self::invalid(format!("{status} is not an HTTP status")),
        }
    }

    /// A healthy answer that says `Hello from NAME` and echoes the requested model.
    pub fn ok() -> Self {
        Self::new(Kind::Answer)
    }

    /// A healthy answer that calls one tool with these JSON arguments.
    pub fn tool_call(name: &str, arguments: &str) -> Self {
        Self::new(Kind::Tool(name.into())).text(arguments)
    }

    /// A well-formed 200 with no output.
    pub fn blank() -> Self {
        Self::ok().text("")
    }

    /// This status, with an error body in the provider's shape.
    pub fn status(status: u16) -> Self {
        Self::with_status(status, Kind::Status)
    }

    /// A 429 with `Retry-After` in seconds, rounded up. A wait that is not whole seconds is also
    /// given in `retry-after-ms`.
    pub fn rate_limited(wait: Duration) -> Self {
        let millis = wait.as_nanos().div_ceil(1_000_000);
        let reply = Self::status(429).header("retry-after", millis.div_ceil(1000));
        match wait.subsec_nanos() {
            0 => reply,
            _ => reply.header("retry-after-ms", millis),
        }
    }

    /// OpenAI's 429 `insufficient_quota`, or Anthropic's 400 for a low credit balance.
    pub fn out_of_quota() -> Self {
        Self::new(Kind::OutOfQuota)
    }

    /// A 401 that rejects the API key.
    pub fn bad_key() -> Self {
        Self::status(401)
    }

    /// A 200 whose body is a JSON error, whether or not a stream was asked for.
    pub fn error_in_200() -> Self {
        Self::status(200)
    }

    /// No response, ever.
    pub fn hang() -> Self {
        Self::ok().delay(Duration::MAX)
    }

    /// A `ConnectionRefused` error. Over a socket it is `REFUSED_STREAM` in HTTP/2 and a closed
    /// connection in HTTP/1.1; close the server for a port that really refuses.
    pub fn refuse() -> Self {
        Self::new(Kind::Fail(ErrorKind::ConnectionRefused, "connection refused".into()))
    }

    /// A `ConnectionReset` error before the head; over a socket, a broken connection or stream.
    pub fn reset() -> Self {
        Self::new(Kind::Fail(ErrorKind::ConnectionReset, "connection reset".into()))
    }

    /// The opening events, this many deltas, an error event and a clean end.
    /// Unstreamed, an error in a 200.
    pub fn stream_error(deltas: usize) -> Self {
        Self::new(Kind::Broken(deltas, Fault::Error))
    }

    /// The opening events, this many deltas and then `end`, with no closing events.
    /// Unstreamed, half the answer and then `end`.
    pub fn stream_cut(deltas: usize, end: End) -> Self {
        Self::new(Kind::Broken(deltas, Fault::Cut(end)))
    }

    /// The opening events, this many deltas and then only a comment at each interval (at least
    /// 1 ms), for ever. Unstreamed, only blank lines.
    pub fn stream_stall(deltas: usize, keep_alive: Duration) -> Self {
        let interval = keep_alive.max(Duration::from_millis(1));
        Self::new(Kind::Broken(deltas, Fault::Stall(interval)))
    }

    /// Exactly this status and these chunks, each after its pause, with no headers of its own.
    pub fn raw<C: Into<Bytes>>(
        status: u16,
        chunks: impl IntoIterator<Item = (Duration, C)>,
        end: End,
    ) -> Self {
        let chunks = chunks.into_iter().map(|(pause, chunk)| (pause, chunk.into()));
        Self::with_status(status, |status| Kind::Raw(status, chunks.collect(), end))
    }

    /// A [`raw`](Self::raw) reply of one chunk that ends cleanly.
    pub fn body(status: u16, body: impl Into<Bytes>) -> Self {
        Self::raw(status, [(Duration::ZERO, body)], End::Clean)
    }

    /// Sets the answer's text or the error's message. A stream that breaks repeats the text as
    /// often as its deltas need.
    pub fn text(mut self, text: impl AsRef<str>) -> Self {
        self.text = Some(text.as_ref().into());
        self
    }

    /// Sets the tokens reported. By default they are 10 in, and one out for each word.
    pub fn usage(mut self, input: u32, output: u32) -> Self {
        self.usage = Some((input, output));
        self
    }

    /// Adds a header, in place of any that the fake would have made up under that name.
    pub fn header(mut self, name: &str, value: impl ToString) -> Self {
        match (HeaderName::try_from(name), HeaderValue::try_from(value.to_string())) {
            (Ok(name), Ok(value)) => _ = self.headers.append(name, value),
            _ => return Self::invalid(format!("header {name:?} has an invalid name or value")),
        }
        self
    }

    /// Waits this much longer before the head, or before failing.
    pub fn delay(mut self, delay: Duration) -> Self {
        self.delay = self.delay.saturating_add(delay);
        self
    }

    /// Waits between one event, or raw chunk, and the next.
    pub fn gap(mut self, gap: Duration) -> Self {
        self.gap = gap;
        self
    }

    /// Cuts the body every `size` bytes, and otherwise only where it pauses.
    pub fn chunks_of(mut self, size: usize) -> Self {
        let Some(size) = NonZeroUsize::new(size) else {
            return Self::invalid("chunks must hold at least one byte".into());
        };
        self.cut = Some(Cut::Every(size));
        self
    }

    /// Cuts the body at `offset`, and otherwise only where it pauses.
    pub fn split_at(mut self, offset: usize) -> Self {
        self.cut = Some(Cut::At(offset));
        self
    }
}
