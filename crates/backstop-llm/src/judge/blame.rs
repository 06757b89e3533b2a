//! Decides whose fault an error is.

use std::sync::{Arc, atomic::Ordering::Relaxed};

use backstop_core::{Class, Partition, Verdict, rate_limit::retry_after};
use backstop_validate::Flaw;
use http::{HeaderMap, StatusCode, response::Parts};

use crate::{
    Api,
    api::Purpose,
    errors::{
        ProviderError,
        ideas::Idea,
        markers::{Cause, MARKERS, Sign},
    },
    operation::Operation,
    request::Analysis,
    upstream::Upstream,
};

const QUOTES: [char; 3] = ['\'', '"', '`'];

/// What is known of the request that an error answers.
pub(super) struct RequestFacts {
    pub(super) operation: Operation,
    /// Dropped at the commit point, so that a long stream does not keep its prompt.
    pub(super) analysis: Option<Arc<Analysis>>,
    pub(super) upstream: Option<Arc<Upstream>>,
    pub(super) model: Partition,
    /// Whether it asks for the model that the endpoint is set up with.
    pub(super) has_endpoints_model: bool,
    /// Whether other endpoints are to be asked for what it names, if this one lacks that.
    pub(super) is_search: bool,
    pub(super) added_token_limit: bool,
    pub(super) added_temperature: bool,
    pub(super) is_probe: bool,
    /// A hash of the path and query that it was sent to.
    pub(super) target: u64,
}

impl RequestFacts {
    fn is_for_main_api(&self) -> bool {
        self.operation
            .api
            .is_some_and(|api| !matches!(api, Api::Responses | Api::Embeddings | Api::Completions))
    }

    fn is_side_path(&self) -> bool {
        matches!(self.operation.purpose, Purpose::Objects | Purpose::Unknown)
    }

    /// Notes that the endpoint has answered it well.
    pub(super) fn prove_target(&self) {
        if let Some(upstream) = self.upstream.as_ref().filter(|_| self.is_for_main_api())
            && upstream.proven_target.load(Relaxed) != self.target
        {
            upstream.proven_target.store(self.target, Relaxed);
        }
    }

    fn proven_target(&self) -> Option<u64> {
        Some(self.upstream.as_ref()?.proven_target.load(Relaxed)).filter(|&target| target != 0)
    }

    /// Judges a response that is not a 2xx. `None` leaves it to its status.
    pub(super) fn judge_failure(&self, head: &Parts, body: &[u8]) -> Option<Flaw> {
        let reported = ProviderError::find(body).with_headers(&head.headers);
        let by_head = Verdict::from_head(head.status, &head.headers);
        let has = |name, value| head.headers.get(name).is_some_and(|own| own == value);
        let status = head.status.as_u16();
        if self.is_probe && status == 400 && reported.message.contains("output limit was reached") {
            return Some(Flaw::new(
                Class::Success,
                "the model ran, and used the probe's tokens on reasoning",
            ));
        }
        // A 403 that states a wait is a rate limit, even if it mentions a model.
        let is_limit = |cause: &Cause| {
            *cause == Cause::Model && by_head.class() == Class::Throttled && status == 403
        };
        let marked =
            self.marked_cause(&reported, Some(status), false).filter(|cause| !is_limit(cause));
        let cause = marked.or_else(|| match status {
            _ if has("cf-mitigated", "challenge") => Some(Cause::Lasting),
            _ if by_head.class() == Class::Throttled => None,
            500.. if by_head.class() == Class::Transient && has("x-should-retry", "false") => {
                Some(Cause::Lasting)
            }
            _ => self.status_cause(status),
        });
        // A 400 may quote the caller, whose words must not hold back other requests.
        let in_prose =
            || reported.wait_in_prose().filter(|_| status == 429 && by_head.wait().is_none());
        let in_body = reported.retry_delay.or_else(in_prose);
        let wait = retry_after(&head.headers).or(in_body);
        match cause {
            // These are found before any tool runs, so even a request with effects may move on.
            Some(cause @ (Cause::Model | Cause::Unserved | Cause::NotHeld))
                if status < 500 && Idea::RunningTool.find(&reported.wording()).is_none() =>
            {
                let (verdict, reason) = self.verdict(cause);
                Some(Flaw::new(verdict.unprocessed().with_wait(wait), reason))
            }
            Some(cause) => Some(self.flaw(cause, wait)),
            None => {
                in_body.map(|_| Flaw::new(by_head.with_wait(wait), "the provider asks for a pause"))
            }
        }
    }

    /// Judges an error inside a 2xx body or stream.
    pub(super) fn judge_embedded(&self, text: &[u8]) -> Flaw {
        let (json, code) = self.operation.dialect.protocol().unframe(text);
        let mut reported = ProviderError::find(json);
        reported.codes.extend(code.map(Into::into));
        let status = reported.implied_status();
        let cause =
            self.marked_cause(&reported, status, true).or_else(|| self.status_cause(status?));
        let cause = cause.unwrap_or_else(|| {
            let status = status.and_then(|code| StatusCode::from_u16(code).ok());
            match status.map(|status| Verdict::from_head(status, &HeaderMap::new()).class()) {
                _ if status == Some(StatusCode::FORBIDDEN) => Cause::Lasting,
                Some(Class::CallerError) => Cause::Request,
                Some(Class::Throttled) => Cause::RateLimit,
                Some(Class::Unsuitable) => Cause::Unsupported,
                _ => Cause::Server,
            }
        });
        self.flaw(cause, reported.retry_delay.or_else(|| reported.wait_in_prose()))
    }

    fn marked_cause(
        &self,
        reported: &ProviderError<'_>,
        status: Option<u16>,
        is_embedded: bool,
    ) -> Option<Cause> {
        let (message, wording) = (reported.message.to_ascii_lowercase(), reported.wording());
        let marked = MARKERS.iter().find_map(|&(sign, statuses, cause)| {
            // A block comes inside a 200 under any type. An error with no status at all may still
            // be one of a 400's phrases.
            let is_in_200 = cause == Cause::Policy && is_embedded;
            let status = if is_in_200 { reported.status } else { status };
            if !statuses.is_empty() && !statuses.contains(&status.unwrap_or(400)) {
                return None;
            }
            match sign {
                // With no status, it is the server's failure unless it plainly speaks of size.
                Sign::Says(Idea::UnknownModel | Idea::ModelLacksFeature) if status.is_none() => {
                    None
                }
                Sign::Says(Idea::Overflow)
                    if status.is_none() && Idea::TimeLimit.find(&wording).is_some() =>
                {
                    None
                }
                Sign::Code(code) => reported.has_code(code).then_some(cause),
                Sign::InCode(part) => reported.has_in_code(part).then_some(cause),
                Sign::Phrase(phrase) if statuses == [400] => {
                    self.unless_echo(cause, phrase, &message, reported)
                }
                Sign::Phrase(phrase) => message.contains(phrase).then_some(cause),
                Sign::CodeEnd(end) => reported.has_code_ending(end).then_some(cause),
                // Such an error rightly quotes the request's own field.
                Sign::Says(idea @ (Idea::ForeignState | Idea::RelayedBlock)) => {
                    idea.find(&wording).map(|_| cause)
                }
                Sign::Says(idea) => {
                    self.unless_echo(cause, idea.find(&wording)?, &wording, reported)
                }
                Sign::Status => Some(cause),
            }
        });
        let is_rejected = matches!(status, Some(400 | 422));
        let rejects_addition = is_rejected && self.rejects_addition(&message, &reported.param);
        let is_missing =
            is_rejected && self.is_search && Idea::MissingObject.find(&wording).is_some();
        self.ruled_cause(reported, status, &message)
            .or(marked)
            .or(rejects_addition.then_some(Cause::Unsupported))
            .or(is_missing.then_some(Cause::NotHeld))
    }

    /// Applies the operator's own rules.
    fn ruled_cause(
        &self,
        reported: &ProviderError<'_>,
        status: Option<u16>,
        message: &str,
    ) -> Option<Cause> {
        let rules = self.upstream.as_ref()?.provider.error_rules.iter();
        let mut rules = rules.filter(|rule| {
            rule.status.is_none_or(|only| Some(only) == status)
                && rule.code.as_ref().is_none_or(|code| reported.has_code(code.trim()))
        });
        rules.find_map(|rule| match &rule.phrase {
            Some(phrase) => {
                self.unless_echo(rule.cause.into(), &phrase.to_ascii_lowercase(), message, reported)
            }
            None => Some(rule.cause.into()),
        })
    }

    /// A 400 often quotes the request, and a caller's words must not count against an endpoint.
    fn unless_echo(
        &self,
        cause: Cause,
        phrase: &str,
        message: &str,
        reported: &ProviderError<'_>,
    ) -> Option<Cause> {
        let (before, after) = message.split_once(phrase)?;
        // An apostrophe, as in "model's", opens nothing.
        let opens = |at: usize| !before[..at].ends_with(char::is_alphanumeric);
        let is_in_quotes = QUOTES.iter().any(|&quote| {
            before.match_indices(quote).fold(false, |is_open, (at, _)| !is_open && opens(at))
                && after.contains(quote)
        });
        let is_whole_quote =
            QUOTES.iter().any(|&quote| before.ends_with(quote) && after.starts_with(quote));
        let may_be_echo =
            self.analysis.as_ref().is_some_and(|request| request.may_have_said(phrase));
        match (may_be_echo, cause) {
            (true, _) if is_in_quotes => None,
            (_, Cause::Account | Cause::TooLarge) if is_whole_quote => None,
            // Anthropic puts a colon after an unknown field's name, but also in a real overflow.
            (true, Cause::Account | Cause::Model) if after.starts_with(':') => None,
            (_, Cause::Account)
                if !reported.param.is_empty()
                    || (is_in_quotes && before.ends_with(['\'', '`'])) =>
            {
                None
            }
            // It may be true all the same, so another endpoint is tried.
            (true, Cause::Account | Cause::Model) => Some(Cause::Unsupported),
            _ => Some(cause),
        }
    }

    /// Whether it objects to a setting that the caller never sent.
    fn rejects_addition(&self, message: &str, param: &str) -> bool {
        let names = |field: &str| param.contains(field) || message.contains(field);
        if let Some(upstream) = self.upstream.as_ref().filter(|_| self.added_token_limit)
            && message.contains("use 'max_completion_tokens'")
        {
            upstream.memory.rejects_max_tokens.store(true, Relaxed);
        }
        let subject = if param.is_empty() { message } else { param };
        let mut words = subject.split(|c: char| !c.is_alphanumeric() && c != '_');
        let rejects_temperature = self.added_temperature && words.any(|word| word == "temperature");
        let is_about_model = ["support", "deprecated"].iter().any(|word| message.contains(word));
        if let Some(upstream) =
            self.upstream.as_ref().filter(|_| rejects_temperature && is_about_model)
        {
            upstream.memory.habits.note_no_temperature(self.model);
        }
        rejects_temperature || (self.added_token_limit && names("_tokens"))
    }

    fn status_cause(&self, status: u16) -> Option<Cause> {
        let names_object =
            self.analysis.as_ref().is_some_and(|request| !request.ties.ids.is_empty());
        // The caller chose the path and query, so if others have worked, these may be mistyped.
        let proven = self.proven_target();
        let is_main_path =
            self.is_for_main_api() && proven.is_none_or(|target| target == self.target);
        let is_side_path = self.is_side_path();
        let has_key = self.upstream.as_ref().map(|upstream| upstream.provider.key.is_some());
        match status {
            403 | 404 if self.is_search => Some(Cause::NotHeld),
            403 | 404 if names_object => Some(Cause::Request),
            // It may want another kind of key, as an admin API does.
            401 | 402 if is_side_path && has_key == Some(true) && proven.is_none() => {
                Some(Cause::Lasting)
            }
            401..=403 if is_side_path && has_key.is_some() => Some(Cause::Unsupported),
            401 | 402 => Some(Cause::Account),
            300..=399 if is_main_path => Some(Cause::Lasting),
            404 if is_main_path => Some(Cause::Model),
            // The caller chose the path, and many endpoints have only the main one.
            300..=399 | 404 | 405 if self.operation.is_inference() => Some(Cause::Unsupported),
            404 | 405 if self.operation.purpose == Purpose::ListModels && !self.is_probe => {
                Some(Cause::Unsupported)
            }
            403 if !is_main_path && self.operation.purpose != Purpose::Unknown => {
                Some(Cause::Unsupported)
            }
            403 => Some(Cause::Forbidden),
            _ => None,
        }
    }

    fn flaw(&self, cause: Cause, wait: Option<std::time::Duration>) -> Flaw {
        let (verdict, reason) = self.verdict(cause);
        Flaw::new(verdict.with_wait(wait), reason)
    }

    fn verdict(&self, cause: Cause) -> (Verdict, &'static str) {
        match cause {
            Cause::Account => (Verdict::bad_account(), "the key is refused, or has no credit"),
            Cause::Precondition if !self.is_side_path() => self.verdict(Cause::Account),
            Cause::Forbidden => (Verdict::forbidden(), "the key may not make this call"),
            Cause::Policy => (Verdict::blocked(), "a policy blocks the request"),
            Cause::NotHeld => {
                (Class::Unsuitable.into(), "the request has another endpoint's state")
            }
            Cause::Model if self.has_endpoints_model => {
                (Class::Unusable.into(), "the endpoint's model is not served")
            }
            Cause::Model | Cause::Unserved => {
                (Class::Unsuitable.into(), "the model is not served here")
            }
            Cause::TooLarge => {
                (Class::Unsuitable.into(), "the request is too large for this endpoint")
            }
            Cause::Unsupported => {
                (Class::Unsuitable.into(), "the endpoint does not support this request")
            }
            Cause::Request | Cause::Precondition => {
                (Class::CallerError.into(), "the provider rejects the request")
            }
            Cause::RateLimit => (Class::Throttled.into(), "a rate limit is used up"),
            Cause::Server => (Class::Transient.into(), "the provider reports an error"),
            Cause::Lasting => (Class::Unusable.into(), "the endpoint turns calls away"),
        }
    }
}
