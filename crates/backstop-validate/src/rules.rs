use std::borrow::Cow;

use backstop_core::{Class, Verdict};
use http::{Request, response::Parts};

use crate::{Event, Format};

/// Makes a [`Judge`] for each request.
pub trait Rules: Clone {
    /// Judges one response.
    type Judge: Judge;

    /// The judge for this request's response.
    fn judge<B>(&self, request: &Request<B>) -> Self::Judge;
}

/// Judges one response. It never sees compressed bytes.
pub trait Judge {
    /// Whether a 2xx body may be read. If so, the request accepts only codings that can be decoded.
    fn reads_bodies(&self) -> bool {
        true
    }

    /// Judges the status and headers, and says how to read the body.
    fn head(&mut self, head: &Parts) -> Result<Plan, Flaw>;

    /// Judges a whole body, under [`Plan::Body`].
    ///
    /// For a non-2xx response whose body cannot be read, `body` is empty.
    fn body(&mut self, _head: &Parts, _body: &[u8]) -> Result<(), Flaw> {
        Ok(())
    }

    /// The most bytes of a 2xx body to hold, given the layer's `max_response_body`.
    fn max_response_body(&self, configured: usize) -> usize {
        configured
    }

    /// Judges a 2xx whose body is larger than that. By default it passes, as a download should.
    fn oversized(&mut self) -> Result<(), Flaw> {
        Ok(())
    }

    /// Judges one event that has a name or data, under [`Plan::Events`].
    fn event(&mut self, _event: &Event<'_>) -> Result<Signal, Flaw> {
        Ok(Signal::Output)
    }

    /// Judges the event that a stream of server-sent events ended in, with no blank line after it
    /// and no [`Signal::Complete`] before it. It may be cut short, so by default it is ignored.
    fn unfinished(&mut self, _event: &Event<'_>) -> Result<Signal, Flaw> {
        Ok(Signal::Quiet)
    }

    /// Judges a stream that has ended cleanly with no [`Signal::Complete`].
    fn end(&mut self) -> Result<(), Flaw> {
        Ok(())
    }
}

/// How to read a body.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Plan {
    /// Hand it over unread.
    Pass,
    /// Hold it, and judge it whole.
    Body,
    /// Judge it event by event.
    Events(Format),
    /// Whatever its label: judge it whole if it begins as JSON does, and else as server-sent events.
    SseUnlessJson,
}

/// What a good event amounts to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Signal {
    /// A preamble or keep-alive, which neither commits nor counts as progress.
    Quiet,
    /// A sign that the server is at work on the answer. It is progress, but does not commit.
    Alive,
    /// Real output. The first commits the response.
    Output,
    /// The answer is whole. This commits too, and the body then ends cleanly even if the
    /// connection does not.
    Complete,
    /// Real output after a [`Complete`](Self::Complete) that turns out to have come too soon.
    Resumed,
}

impl Signal {
    /// Whether it commits the response.
    pub fn commits(self) -> bool {
        !matches!(self, Self::Quiet | Self::Alive)
    }
}

/// Why a response is a failure.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Flaw {
    pub(crate) verdict: Verdict,
    pub(crate) reason: Cow<'static, str>,
}

impl Flaw {
    /// A failure with this verdict. `reason` is logged, so it must not quote the response.
    ///
    /// A verdict with no wait is given the one in the response's headers.
    pub fn new(verdict: impl Into<Verdict>, reason: impl Into<Cow<'static, str>>) -> Self {
        Self { verdict: verdict.into(), reason: reason.into() }
    }

    /// An answer that is empty or malformed.
    pub fn invalid(reason: impl Into<Cow<'static, str>>) -> Self {
        Self::new(Class::Invalid, reason)
    }

    /// What the failure means for the request and the endpoint.
    pub fn verdict(&self) -> Verdict {
        self.verdict
    }
}
