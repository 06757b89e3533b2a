//! The validator's rules for every dialect.

mod blame;
mod span;

use std::{
    fmt,
    sync::{Arc, atomic::Ordering::Relaxed},
};

use backstop_core::{Class, Partition, Route};
use backstop_validate::{Event, Flaw, Format, Judge, Plan, Rules, Signal};
use http::{HeaderMap, Request, header, response::Parts};

use self::blame::RequestFacts;
use crate::{
    Api, Price, Tier,
    answer::{self, Answer, Fault},
    api::Purpose,
    chain::Choice,
    dialect::Content,
    extensions::{Probing, VectorHome},
    inspect::declares_json,
    json::Json,
    operation::Operation,
    request::Analysis,
    upstream::Upstream,
};

const UNCONFIRMED: &str = "the vectors may be another model's; set `embedding_models`";

/// The rules by which LLM answers are judged.
///
/// [`AdaptLayer`](crate::AdaptLayer) applies them. They also work alone, and know more of the
/// request, such as its stop sequences, below an [`InspectLayer`](crate::InspectLayer).
///
/// ```
/// let layer = backstop_validate::ValidateLayer::default().rules(backstop_llm::LlmRules::default());
/// ```
#[derive(Clone, Debug, Default)]
pub struct LlmRules {
    pub(crate) upstream: Option<Arc<Upstream>>,
}

impl Rules for LlmRules {
    type Judge = LlmJudge;

    fn judge<B>(&self, request: &Request<B>) -> LlmJudge {
        let extensions = request.extensions();
        let analysis = Analysis::of(extensions);
        let operation =
            analysis.map_or_else(|| Operation::of(request), |analysis| analysis.operation);
        let known = self.upstream.as_deref().zip(analysis);
        let changes = known
            .map(|(upstream, analysis)| upstream.changes(analysis, request.headers(), extensions))
            .unwrap_or_default();
        let price = known.and_then(|(upstream, analysis)| {
            let provider = &upstream.provider;
            let own = changes
                .model
                .or(analysis.model.as_deref())
                .and_then(|model| provider.model_prices.get(model));
            own.copied().or(provider.price.filter(|_| operation.takes_chat_model()))
        });
        let model = changes.model.or_else(|| analysis?.model.as_deref());
        // A file's content is its uploader's, and says nothing of who holds what.
        let remembers = self.upstream.as_ref().is_some_and(|upstream| upstream.has_siblings)
            && !request.uri().path().ends_with("/content");
        let memory = self.upstream.as_ref().map(|upstream| &upstream.memory);
        let model_key = Partition::named(model.unwrap_or_default());
        let mut answer = Answer::new(memory.cloned(), model_key, remembers);
        if let Some(analysis) = analysis {
            answer.choices_asked = analysis.settings.choices.max(1);
            answer.has_stop_sequences = analysis.settings.has_stop;
            answer.may_be_empty = analysis.settings.is_prewarm;
            answer.inputs = analysis.inputs;
            answer.is_background = analysis.is_background;
            answer.is_thread = analysis.is_thread;
            answer.has_effects = analysis.has_effects_in_prompt
                || memory.is_some_and(|memory| memory.has_effects(&analysis.ties));
        }
        // Where text is continued, there may be nothing to add.
        answer.may_be_empty |=
            matches!(operation.api, Some(Api::Completions | Api::OllamaGenerate));
        let is_stand_in = (self.upstream.as_ref().zip(extensions.get()))
            .is_some_and(|(upstream, VectorHome(url))| upstream.provider.url != *url);
        let has_endpoints_model = changes.model.is_some()
            && known
                .is_some_and(|(upstream, _)| upstream.provider.model.as_deref() == changes.model);
        LlmJudge(Box::new(JudgeState {
            span: span::open(operation, self.upstream.as_deref(), model),
            answer,
            asked: RequestFacts {
                operation,
                analysis: analysis.cloned(),
                upstream: self.upstream.clone(),
                model: model_key,
                has_endpoints_model,
                is_search: extensions
                    .get::<Route>()
                    .is_some_and(|route| route.search_on().is_some()),
                added_token_limit: changes.token_limit.is_some(),
                added_temperature: changes.temperature.is_some(),
                is_probe: extensions.get::<Probing>().is_some(),
                target: Partition::named(
                    request.uri().path_and_query().map_or("", |target| target.as_str()),
                )
                .0,
            },
            tier: extensions.get::<Choice>().and_then(|choice| choice.tier),
            price,
            is_stand_in,
            is_served: false,
        }))
    }
}

/// Judges one LLM answer, and counts its spend when it is dropped.
// Boxed, since it is moved with the future through every layer above.
pub struct LlmJudge(Box<JudgeState>);

struct JudgeState {
    asked: RequestFacts,
    answer: Answer,
    tier: Option<Tier>,
    price: Option<Price>,
    /// Whether its vectors count only if it confirms their model.
    is_stand_in: bool,
    is_served: bool,
    span: tracing::Span,
}

impl JudgeState {
    fn wants_stream(&self) -> bool {
        self.asked.analysis.as_ref().is_some_and(|analysis| analysis.is_stream)
    }

    fn plan(&self, headers: &HeaderMap) -> Plan {
        let content_type = headers.get(header::CONTENT_TYPE).map(|value| value.as_bytes());
        let is_text = content_type.is_none_or(|name| {
            name.get(..5).is_none_or(|kind| kind.eq_ignore_ascii_case(b"text/"))
        });
        let content = match Format::of(headers) {
            Some(format) => Content::Events(format),
            None if declares_json(headers) => Content::Json,
            None if is_text => Content::Text,
            None => Content::Binary,
        };
        let Operation { api, purpose, dialect } = self.asked.operation;
        let Some(api) = api else {
            let is_read = match purpose {
                Purpose::Objects => self.answer.objects().is_some(),
                purpose => purpose != Purpose::Unknown,
            };
            return if is_read && content == Content::Json { Plan::Body } else { Plan::Pass };
        };
        dialect.protocol().plan(api, content, self.wants_stream()).unwrap_or(match content {
            // Home-made servers label their answers as anything at all.
            Content::Events(Format::Sse) => Plan::SseUnlessJson,
            _ if self.wants_stream() => Plan::SseUnlessJson,
            Content::Events(format) => Plan::Events(format),
            _ => Plan::Body,
        })
    }

    fn check_vectors(&self, headers: &HeaderMap) -> Result<(), Fault> {
        let (Some(upstream), Some(analysis)) = (&self.asked.upstream, &self.asked.analysis) else {
            return Ok(());
        };
        let Some(asked) = analysis.model.as_deref() else { return Ok(()) };
        // llama.cpp repeats any name that it is given.
        if self.answer.named_model == asked && !is_llama_cpp(headers) {
            return Ok(());
        }
        upstream.memory.ignores_embedding_name.store(true, Relaxed);
        if self.is_stand_in { Err(Fault::Unsuitable(UNCONFIRMED)) } else { Ok(()) }
    }

    fn conclude<T>(&mut self, finding: Result<T, Fault>, text: &[u8]) -> Result<T, Flaw> {
        finding.map_err(|fault| {
            self.is_served = false;
            match fault {
                Fault::Reported => self.asked.judge_embedded(text),
                Fault::Invalid(reason) => Flaw::invalid(reason),
                Fault::Unsuitable(reason) => Flaw::new(Class::Unsuitable, reason),
            }
        })
    }
}

fn is_llama_cpp(headers: &HeaderMap) -> bool {
    headers.get(header::SERVER).is_some_and(|name| name == "llama.cpp")
}

impl Judge for LlmJudge {
    fn reads_bodies(&self) -> bool {
        // Errors are read on every path, but a download is left its compression.
        self.0.asked.operation.purpose != Purpose::Unknown
    }

    fn head(&mut self, head: &Parts) -> Result<Plan, Flaw> {
        if let Some(upstream) = &self.0.asked.upstream
            && is_llama_cpp(&head.headers)
        {
            upstream.memory.hangs_up_after_streams.store(true, Relaxed);
        }
        if !head.status.is_success() {
            return Ok(Plan::Body);
        }
        let plan = self.0.plan(&head.headers);
        // Only OpenAI's form of an answer names its model.
        if self.0.is_stand_in && (plan == Plan::Pass || self.0.asked.operation.api.is_none()) {
            return Err(Flaw::new(Class::Unsuitable, UNCONFIRMED));
        }
        self.0.is_served = plan == Plan::Pass;
        Ok(plan)
    }

    fn body(&mut self, head: &Parts, body: &[u8]) -> Result<(), Flaw> {
        let this = &mut *self.0;
        if !head.status.is_success() {
            return this.asked.judge_failure(head, body).map_or(Ok(()), Err);
        }
        let body = body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(body);
        let (answer, Operation { api, dialect, .. }) = (&mut this.answer, this.asked.operation);
        let finding = match api {
            Some(api) => {
                dialect.protocol().judge_whole(api, answer, body).and_then(|()| match api {
                    Api::Embeddings => this.check_vectors(&head.headers),
                    _ => Ok(()),
                })
            }
            // An object may well describe an error, as a batch that has failed does.
            None if this.asked.operation.purpose == Purpose::Objects => {
                answer.remember_all_in(Json::parse(body));
                Ok(())
            }
            None => answer::check_other(answer, body),
        };
        this.conclude(finding, body)?;
        // A reader of events would take it for an empty stream.
        if this.wants_stream() && this.asked.operation.api.is_some() {
            return Err(Flaw::new(
                Class::Unsuitable,
                "a stream was asked for, and a whole answer came",
            ));
        }
        this.asked.prove_target();
        this.is_served = true;
        Ok(())
    }

    /// The largest batch of embeddings that OpenAI takes comes to about 140 MB of JSON.
    fn max_response_body(&self, configured: usize) -> usize {
        let is_batch = self.0.asked.operation.api == Some(Api::Embeddings);
        configured.saturating_mul(if is_batch { 4 } else { 1 })
    }

    fn oversized(&mut self) -> Result<(), Flaw> {
        match self.0.asked.operation.api {
            Some(_) => Err(Flaw::invalid("the answer is larger than `max_response_body`")),
            None => Ok(()),
        }
    }

    fn event(&mut self, event: &Event<'_>) -> Result<Signal, Flaw> {
        let this = &mut *self.0;
        let (answer, data) = (&mut this.answer, event.data());
        let finding = match (this.asked.operation.api, event.name()) {
            (_, b"error") => Err(Fault::Reported),
            (_, b"ping" | b"keepalive") => Ok(answer.ping()),
            _ if data.trim_ascii().is_empty() => Ok(Signal::Quiet),
            (Some(api), name) => {
                this.asked.operation.dialect.protocol().judge_event(api, answer, name, data)
            }
            (None, _) => Ok(Signal::Output),
        };
        let signal = this.conclude(finding, data)?;
        if signal.commits() {
            if this.asked.analysis.take().is_some() {
                this.asked.prove_target();
            }
            this.is_served =
                signal == Signal::Complete || this.is_served && signal != Signal::Resumed;
        }
        Ok(signal)
    }

    fn end(&mut self) -> Result<(), Flaw> {
        let finding = self.0.answer.check_finished();
        self.0.is_served = true;
        self.0.conclude(finding, &[])
    }
}

impl Drop for JudgeState {
    fn drop(&mut self) {
        span::close(&self.span, self.is_served, || self.answer.usage.usage());
        if let Some(upstream) = &self.asked.upstream
            && matches!(self.asked.operation.purpose, Purpose::Generate | Purpose::Embed)
        {
            upstream.memory.meter.record(
                self.tier,
                self.is_served,
                self.answer.usage.usage(),
                self.price,
            );
        }
    }
}

impl fmt::Debug for LlmJudge {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("LlmJudge")
            .field("operation", &self.0.asked.operation)
            .finish_non_exhaustive()
    }
}
