use std::{fmt, sync::Arc};

use http::{Method, Request, StatusCode, header, response::Parts};

use crate::{Event, Flaw, Format, Judge, Plan, Rules, Signal};

type Check<F> = Option<Arc<F>>;

/// The default rules, and the closures added to them through [`ValidateLayer`](crate::ValidateLayer).
///
/// A 2xx JSON body must arrive whole and not be blank. A 2xx event stream must have an event with
/// data, and none named `error`.
#[derive(Clone, Default)]
#[expect(clippy::type_complexity, reason = "each closure's type is written only here")]
pub struct Checks {
    pub(crate) head: Check<dyn Fn(&Parts) -> Result<(), Flaw> + Send + Sync>,
    pub(crate) body: Check<dyn Fn(&Parts, &[u8]) -> Result<(), Flaw> + Send + Sync>,
    pub(crate) event: Check<dyn Fn(&Event<'_>) -> Result<Signal, Flaw> + Send + Sync>,
    pub(crate) last: Check<dyn Fn(&Event<'_>) -> bool + Send + Sync>,
    is_head_request: bool,
    has_output: bool,
}

impl Rules for Checks {
    type Judge = Self;

    fn judge<B>(&self, request: &Request<B>) -> Self {
        Self { is_head_request: request.method() == Method::HEAD, ..self.clone() }
    }
}

impl Judge for Checks {
    fn head(&mut self, head: &Parts) -> Result<Plan, Flaw> {
        self.head.as_ref().map_or(Ok(()), |check| check(head))?;
        let has_no_body = self.is_head_request
            || matches!(head.status, StatusCode::NO_CONTENT | StatusCode::RESET_CONTENT);
        Ok(match Format::of(&head.headers) {
            _ if has_no_body || !head.status.is_success() => Plan::Pass,
            Some(format) => Plan::Events(format),
            None if self.body.is_some() || is_json(head) => Plan::Body,
            None => Plan::Pass,
        })
    }

    fn body(&mut self, head: &Parts, body: &[u8]) -> Result<(), Flaw> {
        match &self.body {
            Some(check) => check(head, body),
            // An API may well acknowledge a write with a bare 201 or 202.
            None if head.status == StatusCode::OK && body.trim_ascii().is_empty() => {
                Err(Flaw::invalid("the body is blank"))
            }
            None => Ok(()),
        }
    }

    fn event(&mut self, event: &Event<'_>) -> Result<Signal, Flaw> {
        let signal = match &self.event {
            Some(check) => check(event)?,
            None if event.name() == b"error" => {
                return Err(Flaw::invalid("the stream has an error event"));
            }
            None if event.data().trim_ascii().is_empty() => Signal::Quiet,
            None => Signal::Output,
        };
        self.has_output |= signal.commits();
        Ok(if self.last.as_ref().is_some_and(|is_last| is_last(event)) {
            Signal::Complete
        } else {
            signal
        })
    }

    /// Readers drop such an event, so it is no output. But servers do leave the blank line off an
    /// error or an end marker.
    fn unfinished(&mut self, event: &Event<'_>) -> Result<Signal, Flaw> {
        let had_output = self.has_output;
        let signal = self.event(event)?;
        self.has_output = had_output;
        Ok(if had_output && signal == Signal::Complete { signal } else { Signal::Quiet })
    }

    fn end(&mut self) -> Result<(), Flaw> {
        match (self.has_output, &self.last) {
            (false, _) => Err(Flaw::invalid("the stream ended with no output")),
            (true, Some(_)) => Err(Flaw::invalid("the stream ended before its last event")),
            (true, None) => Ok(()),
        }
    }
}

fn is_json(head: &Parts) -> bool {
    let essence = crate::event::media_type(head.headers.get(header::CONTENT_TYPE));
    essence.last_chunk::<4>().is_some_and(|end| end.eq_ignore_ascii_case(b"json"))
}

impl fmt::Debug for Checks {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Checks").finish_non_exhaustive()
    }
}
