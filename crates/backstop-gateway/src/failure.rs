//! Decides what a caller is told when the stack has found no answer.

use std::{
    borrow::Cow,
    sync::{Arc, LazyLock},
    time::Duration,
};

use backstop::{
    Attempt, Body, Class, Error, ErrorKind, Ledger, SERVED_BY, Stop, Verdict,
    credentials::{CREDENTIAL_HEADERS, is_credential_parameter},
    llm::{ClientConfig, Dialect, Problem, Secret},
};
use bytes::Bytes;
use http::{HeaderMap, HeaderName, HeaderValue, Response, StatusCode, header};
use http_body_util::{BodyExt, Limited};
use memchr::memmem;
use regex::bytes::Regex;
use tokio::time::timeout;

use crate::{api, refusal::Refusal};

/// The response header that tells how many calls were made to providers.
pub const ATTEMPTS: HeaderName = HeaderName::from_static("backstop-attempts");
const SHOULD_RETRY: HeaderName = HeaderName::from_static("x-should-retry");

/// A provider's error is passed on only if it can be read within these.
const MAX_WORDS: usize = 1 << 20;
const PATIENCE: Duration = Duration::from_secs(1);

/// A shorter key is a placeholder for a local server, and could occur in any text.
const MIN_SECRET: usize = 8;

/// A shorter run of a key's letters and digits could be a word.
const MIN_RUN: usize = 14;

/// The ids of OpenAI's and Groq's organisations and projects, and of OpenRouter's users.
static ACCOUNT_ID: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"(?-u)\b(org|proj|user)[-_][A-Za-z0-9]{20,}").expect("the pattern is valid")
});

type Failed = Result<Response<Body>, Error>;

/// Keeps the endpoints' keys and accounts out of what callers are told.
#[derive(Clone)]
pub(crate) struct Censor {
    secrets: Arc<[Box<str>]>,
}

impl Censor {
    pub(crate) fn new(config: &ClientConfig) -> Self {
        let secrets =
            config.endpoints.iter().map(|endpoint| &endpoint.provider).flat_map(|provider| {
                let headers = provider.headers.iter().filter(|(name, _)| {
                    CREDENTIAL_HEADERS.iter().any(|known| name.eq_ignore_ascii_case(known.as_str()))
                });
                let in_url = provider
                    .url
                    .expose()
                    .split(['?', '&'])
                    .filter(|pair| is_credential_parameter(pair));
                let in_url = in_url.filter_map(|pair| Some(pair.split_once('=')?.1));
                provider
                    .key
                    .iter()
                    .chain(headers.map(|(_, value)| value))
                    .map(Secret::expose)
                    .chain(in_url)
            });
        // The last word leaves out a scheme such as `Bearer`.
        let secrets = secrets.filter_map(|secret| secret.split_whitespace().last());
        let secrets = secrets.filter(|secret| secret.len() >= MIN_SECRET).flat_map(|secret| {
            // These stay the same however the key's punctuation is escaped.
            let runs = secret.split(|c: char| !c.is_ascii_alphanumeric());
            runs.filter(|run| run.len() >= MIN_RUN).chain([secret])
        });
        Self { secrets: secrets.map(Into::into).collect() }
    }

    /// The response for a call that failed.
    pub(crate) async fn respond(
        &self,
        failed: Failed,
        dialect: Dialect,
    ) -> axum::response::Response {
        let summary = Summary::of(failed.as_ref());
        let endpoint =
            failed.as_ref().ok().and_then(|theirs| theirs.headers().get(SERVED_BY).cloned());
        let mut response = match self.screen(failed).await {
            Ok(theirs) => {
                let (head, words) = theirs.into_parts();
                api::relayed(head, words.into())
            }
            Err(ours) => ours.in_dialect(dialect),
        };
        if let Some(name) = endpoint {
            response.headers_mut().insert(SERVED_BY, name);
        }
        summary.sign(response.headers_mut());
        response
    }

    /// The same in the gateway's words, for a caller who has had its 200 already.
    pub(crate) async fn retell(&self, failed: Failed) -> Refusal {
        self.screen(failed).await.map_or_else(
            |ours| ours,
            |theirs| {
                let error = Error::new(ErrorKind::Rejected, Verdict::of(Ok(&theirs)))
                    .with_reason(format!("its status is {}", theirs.status().as_u16()));
                self.word(&error.with_response(theirs))
            },
        )
    }

    /// No caller's key goes upstream, so a complaint about an account is always about ours.
    pub(crate) fn word(&self, error: &Error) -> Refusal {
        tracing::debug!(%error, "a request failed");
        let mut problem = Problem::from_error(error);
        let mut quotes_secret = false;
        let texts = [problem.message.to_mut(), problem.code.to_mut()];
        for text in texts.into_iter().chain(&mut problem.original) {
            quotes_secret |= self.objects_to(text.as_bytes());
            *text = String::from_utf8_lossy(&without_ids(text.as_bytes())).into_owned();
        }
        let is_about_account = error.verdict().is_about_account() && error.response().is_some()
            || tells_of_account(problem.status, error.verdict());
        match is_about_account || quotes_secret {
            true => turned_away(),
            false => Refusal(Box::new(problem)),
        }
    }

    /// The provider's response, if it is fit for the caller's eyes.
    async fn screen(&self, failed: Failed) -> Result<Response<Bytes>, Refusal> {
        if wait_for_another(failed.as_ref()).is_some() {
            return Err(pause("the provider that can take this request is rate limited"));
        }
        let response = failed.map_err(|error| self.word(&error))?;
        in_place_of(&response).map_or(Ok(()), Err)?;
        let (head, body) = response.into_parts();
        let is_plain =
            head.headers.get(header::CONTENT_ENCODING).is_none_or(|coding| coding == "identity");
        let words = timeout(PATIENCE, Limited::new(body, MAX_WORDS).collect()).await;
        match words.ok().and_then(Result::ok).map(|words| words.to_bytes()) {
            Some(words) if self.objects_to(&words) => Err(turned_away()),
            Some(words) if is_plain => {
                Ok(Response::from_parts(head, without_ids(&words).into_owned().into()))
            }
            _ => Err(Refusal::new(
                head.status,
                "upstream_error",
                "the provider's error could not be read",
            )),
        }
    }

    fn objects_to(&self, words: &[u8]) -> bool {
        self.secrets.iter().any(|secret| memmem::find(words, secret.as_bytes()).is_some())
    }
}

/// What to send in place of the kinds of failure in which providers name the account or its key.
fn in_place_of<B>(response: &Response<B>) -> Option<Refusal> {
    // After a failover the response's verdict is for the whole request; its own is in the log.
    let attempts = Ledger::of(Ok(response)).map(Ledger::attempts).unwrap_or_default();
    let own = attempts.iter().rfind(|attempt| {
        attempt.endpoint() == backstop::served_by(response)
            && attempt.status() == Some(response.status())
    });
    let own = own.map_or(Verdict::of(Ok(response)), Attempt::verdict);

    match (response.status().as_u16(), own.class()) {
        _ if own.is_about_account() => Some(turned_away()),
        (_, Class::Throttled) => Some(pause("the provider's rate limit is used up")),
        (429, Class::Unsuitable) => {
            Some(pause("the request is larger than the provider's rate limit"))
        }
        (_, Class::Unusable) | (300..=399, _) => Some(turned_away()),
        _ => tells_of_account(response.status(), own).then(turned_away),
    }
}

fn tells_of_account(status: StatusCode, verdict: Verdict) -> bool {
    match status.as_u16() {
        401 | 402 | 407 => !verdict.is_blocked(),
        403 => verdict.class() != Class::CallerError,
        _ => false,
    }
}

fn without_ids(words: &[u8]) -> Cow<'_, [u8]> {
    ACCOUNT_ID.replace_all(words, &b"[hidden]"[..])
}

/// The shortest wait of the endpoints that were passed over for a rate limit, if those that were
/// asked could not take the request. It is then worth sending again, whatever they have said.
fn wait_for_another<B>(result: Result<&Response<B>, &Error>) -> Option<Duration> {
    let ledger = Ledger::of(result).filter(|_| Verdict::of(result).class() == Class::Unsuitable)?;
    let verdicts = ledger.skipped().iter().map(Attempt::verdict);
    verdicts
        .filter(|verdict| verdict.class() == Class::Throttled)
        .filter_map(|verdict| verdict.wait())
        .min()
}

fn pause(message: &'static str) -> Refusal {
    Refusal::new(StatusCode::TOO_MANY_REQUESTS, "rate_limit_exceeded", message)
}

fn turned_away() -> Refusal {
    Refusal::new(StatusCode::BAD_GATEWAY, "upstream_unusable", "the provider turned the call away")
}

/// What the stack has done for a request that failed.
#[derive(Clone, Copy, Debug)]
struct Summary {
    attempts: usize,
    /// Whether an SDK should not retry: the gateway has, or the provider says not to.
    is_spent: bool,
    wait: Option<Duration>,
}

impl Summary {
    fn of<B>(result: Result<&Response<B>, &Error>) -> Self {
        let (ledger, verdict) = (Ledger::of(result), Verdict::of(result));
        let was_sent = !result.is_err_and(|error| error.kind().is_refusal());
        let attempts = ledger.map_or(0, |ledger| ledger.attempts().len()).max(was_sent.into());
        if let wait @ Some(_) = wait_for_another(result) {
            return Self { attempts, is_spent: false, wait };
        }
        // An SDK may well come back after a wait that was too long to hold the request for.
        let is_put_off =
            ledger.and_then(Ledger::stop) == Some(Stop::WaitTooLong) && verdict.wait().is_some();
        let head = result.map_or_else(
            |error| error.response().map(Response::headers),
            |theirs| Some(theirs.headers()),
        );
        let is_futile =
            head.and_then(|head| head.get(SHOULD_RETRY)).is_some_and(|says| says == "false");
        Self { attempts, is_spent: attempts > 1 && !is_put_off || is_futile, wait: verdict.wait() }
    }

    fn sign(self, headers: &mut HeaderMap) {
        headers.insert(ATTEMPTS, self.attempts.into());
        if self.is_spent {
            headers.insert(SHOULD_RETRY, HeaderValue::from_static("false"));
        }
        if let Some(wait) = self.wait {
            // The provider's own may be stale by now, or be in a form that SDKs do not read.
            let millis = u64::try_from(wait.as_micros().div_ceil(1000)).unwrap_or(u64::MAX);
            headers.insert(header::RETRY_AFTER, millis.div_ceil(1000).into());
            headers.insert("retry-after-ms", millis.into());
        }
    }
}
