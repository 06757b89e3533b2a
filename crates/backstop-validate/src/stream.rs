//! Judges a stream event by event, and decides what may be passed on.

use std::{
    mem,
    task::{Context, Poll, ready},
};

use backstop_core::{
    Class, Error, ErrorKind, Progress, ResponseBody, Verdict,
    body::{BytesBuilder, ReadAhead},
};
use bytes::Bytes;
use http::{HeaderMap, Response};
use http_body::Frame;

use crate::{Event, Flaw, Format, Judge, Signal, ValidateConfig, event::Splitter, hold::HeldBytes};

pub(crate) enum Failure {
    /// The judge's finding, and the event that it is about.
    Flaw(Flaw, Bytes),
    Transport(Error),
}

impl Failure {
    /// A stream that is stopped because of its request, as by a policy, blames no endpoint.
    fn verdict_after_commit(&self) -> Verdict {
        let Self::Flaw(Flaw { verdict, .. }, _) = self else { return Class::BrokenStream.into() };
        match verdict.class() {
            Class::CallerError | Class::Unsuitable if !verdict.is_about_account() => *verdict,
            _ => verdict.with_class(Class::BrokenStream).with_wait(None),
        }
    }
}

pub(crate) struct Stream<B, J> {
    /// `None` once it has ended or failed, which hangs up on the server.
    source: Option<ReadAhead<B>>,
    judge: J,
    hold: HeldBytes,
    splitter: Splitter,
    /// The start of an event whose end has yet to come.
    unfinished: BytesBuilder,
    /// Good events to pass on: first `held`, then `fresh`, which is a slice of the last chunk.
    held: BytesBuilder,
    fresh: Bytes,
    trailers: Option<HeaderMap>,
    failure: Option<Failure>,
    /// How many more bytes may be held back. `None` from the commit point on.
    room: Option<usize>,
    max_event: usize,
    /// The bytes since the last output. A flood of them would never let an idle timer run.
    quiet: usize,
    max_quiet: usize,
    pub(crate) progress: Progress,
}

impl<B: ResponseBody, J: Judge> Stream<B, J> {
    pub(crate) fn new(
        source: ReadAhead<B>,
        judge: J,
        hold: HeldBytes,
        format: Format,
        config: &ValidateConfig,
    ) -> Self {
        Self {
            source: Some(source),
            judge,
            hold,
            splitter: Splitter::new(format),
            unfinished: BytesBuilder::default(),
            held: BytesBuilder::default(),
            fresh: Bytes::new(),
            trailers: None,
            failure: None,
            room: Some(config.max_preamble),
            max_event: config.max_event,
            quiet: 0,
            max_quiet: config.max_event.max(config.max_preamble),
            progress: Progress::default(),
        }
    }

    /// Reads up to the commit point.
    pub(crate) fn poll_commit(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Failure>> {
        while self.room.is_some() && self.source.is_some() {
            self.held.push(mem::take(&mut self.fresh), 0);
            ready!(self.poll_read(cx));
        }
        Poll::Ready(self.failure.take_if(|_| self.room.is_some()).map_or(Ok(()), Err))
    }

    pub(crate) fn poll_frame(
        &mut self,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Error>>> {
        loop {
            let data = match self.held.is_empty() {
                false => {
                    self.hold.release();
                    mem::take(&mut self.held).into_bytes()
                }
                true => mem::take(&mut self.fresh),
            };
            if !data.is_empty() {
                return Poll::Ready(Some(Ok(Frame::data(data))));
            }
            if self.source.is_none() {
                let failure = self.failure.take().map(broken).map(Err);
                return Poll::Ready(
                    failure.or_else(|| self.trailers.take().map(Frame::trailers).map(Ok)),
                );
            }
            ready!(self.poll_read(cx));
        }
    }

    fn poll_read(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        let Some(source) = &mut self.source else { return Poll::Ready(()) };
        let result = match ready!(source.poll_next(cx)).map(|frame| frame.map(Frame::into_data)) {
            Some(Ok(Ok(chunk))) => self.read(chunk),
            Some(Ok(Err(frame))) => {
                self.trailers = frame.into_trailers().ok();
                self.end()
            }
            Some(Err(_)) if self.progress.is_complete() => {
                self.source = None;
                Ok(())
            }
            Some(Err(error)) => Err(Failure::Transport(error)),
            None => self.end(),
        };
        if let Err(failure) = result {
            self.progress.set_failure(failure.verdict_after_commit());
            (self.source, self.trailers, self.failure) = (None, None, Some(failure));
        }
        Poll::Ready(())
    }

    fn read(&mut self, mut chunk: Bytes) -> Result<(), Failure> {
        if !self.unfinished.is_empty() {
            let Some(end) = self.splitter.find_end(&chunk) else {
                return self.keep_unfinished(chunk);
            };
            self.unfinished.push(chunk.split_to(end), 0);
            let event = mem::take(&mut self.unfinished).into_bytes();
            self.judge(&event, J::event)?;
            self.held.push(event, 0);
        }
        let (mut good, mut verdict) = (0, Ok(()));
        while let Some(length) = self.splitter.find_end(&chunk[good..]) {
            verdict = self.judge(&chunk[good..good + length], J::event);
            if verdict.is_err() {
                break;
            }
            good += length;
        }
        self.fresh = chunk.split_to(good);
        verdict.and_then(|()| self.keep_unfinished(chunk))
    }

    fn keep_unfinished(&mut self, part: Bytes) -> Result<(), Failure> {
        self.check_size(self.unfinished.len() + part.len())?;
        self.unfinished.push(part, 0);
        self.hold.cover(self.held.len() + self.unfinished.len()).map_err(Failure::Transport)
    }

    fn check_size(&self, event: usize) -> Result<(), Failure> {
        match event <= self.max_event {
            true => Ok(()),
            false => Err(Failure::Flaw(
                Flaw::invalid("an event is larger than `max_event`"),
                Bytes::new(),
            )),
        }
    }

    fn judge(
        &mut self,
        bytes: &[u8],
        rule: impl FnOnce(&mut J, &Event<'_>) -> Result<Signal, Flaw>,
    ) -> Result<(), Failure> {
        // The LF of a last CRLF never counts, since it may come in a chunk of its own.
        let is_crlf = bytes.ends_with(b"\r\n") || self.splitter.is_late_lf;
        let size = bytes.len().saturating_sub(is_crlf.into());
        self.check_size(size)?;
        let signal = match Event::parse(self.splitter.format, bytes) {
            None => Signal::Quiet,
            Some(event) => {
                let signal = rule(&mut self.judge, &event);
                signal.map_err(|flaw| Failure::Flaw(flaw, Bytes::copy_from_slice(event.data())))?
            }
        };
        if signal != Signal::Quiet {
            self.progress.advance();
        }
        if !signal.commits() {
            self.quiet += size;
            if self.quiet > self.max_quiet {
                let flaw = Flaw::invalid("the stream goes on and on with no output");
                return Err(Failure::Flaw(flaw, Bytes::new()));
            }
            self.room = self.room.and_then(|room| room.checked_sub(bytes.len()));
        } else {
            (self.room, self.quiet) = (None, 0);
        }
        match signal {
            Signal::Complete => self.progress.set_complete(),
            Signal::Resumed => self.progress.set_incomplete(),
            _ => {}
        }
        Ok(())
    }

    fn end(&mut self) -> Result<(), Failure> {
        self.source = None;
        let mut last = mem::take(&mut self.unfinished).into_bytes();
        // A stream that has ended has no need to commit for lack of room.
        self.room = self.room.map(|_| usize::MAX);
        match self.splitter.format {
            // A last line needs no line end.
            Format::Lines => {
                self.judge(&last, J::event)?;
                self.held.push(mem::take(&mut last), 0);
            }
            Format::Sse if self.progress.is_complete() => {}
            // Half a frame would make the reader's decoder fail on an answer that is whole.
            Format::Framed => last.clear(),
            Format::Sse => self.judge(&last, J::unfinished)?,
        }
        if !self.progress.is_complete() {
            self.judge.end().map_err(|flaw| Failure::Flaw(flaw, Bytes::new()))?;
            self.progress.set_complete();
        }
        self.fresh = last;
        Ok(())
    }
}

fn broken(failure: Failure) -> Error {
    let verdict = failure.verdict_after_commit();
    let error = match failure {
        Failure::Transport(error) => Error::wrap_body(error),
        Failure::Flaw(flaw, event) => Error::new(ErrorKind::BrokenStream, verdict)
            .with_reason(flaw.reason)
            .with_response(Response::new(event)),
    };
    tracing::warn!(%error, "a stream failed after its commit point");
    error
}
