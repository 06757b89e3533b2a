//! The fake providers, which act out a scenario and count the calls they get.

use std::{
    collections::HashMap,
    hash::{DefaultHasher, Hash, Hasher},
    ops::Range,
    sync::Arc,
    time::Duration,
};

use backstop_test::{Call, Fake, Hosts, Reply};
use fastrand::Rng;
use http::Method;
use parking_lot::Mutex;

use crate::{
    chat::Question,
    scenario::{Effect, Scenario},
    score::Score,
};

pub(crate) const HOSTS: [&str; 2] = ["primary.example", "backup.example"];

const REJECTION: Duration = Duration::from_millis(8);
const BETWEEN_EVENTS: Duration = Duration::from_millis(5);
/// A call this soon after a 429 may have left before the 429 was read.
const GRACE: Duration = Duration::from_millis(20);

/// One client that reaches the scenario's providers, which count their calls in `score`.
pub(crate) fn start(scenario: &Scenario, score: &Arc<Mutex<Score>>) -> Hosts {
    let fakes = HOSTS.iter().take(scenario.providers).enumerate().map(|(index, host)| {
        let provider = Mutex::new(Provider {
            index,
            scenario: scenario.clone(),
            attempts: HashMap::new(),
            waits: Vec::new(),
            used: (0.0, Duration::ZERO),
        });
        let score = score.clone();
        Fake::new(*host)
            .log_limit(0)
            .script(move |call| provider.lock().reply(call, &mut score.lock()))
    });
    Hosts::new(&fakes.collect::<Vec<_>>())
}

struct Provider {
    index: usize,
    scenario: Scenario,
    /// The calls so far for each question.
    attempts: HashMap<usize, u32>,
    /// The spans for which it has asked to be left alone.
    waits: Vec<Range<Duration>>,
    /// How much of the rate limit was in use, and when.
    used: (f64, Duration),
}

impl Provider {
    fn reply(&mut self, call: &Call, score: &mut Score) -> Reply {
        score.calls += 1;
        score.early += usize::from(self.waits.iter().any(|wait| wait.contains(&call.at)));
        if call.method == Method::GET {
            // A probe of the model list, which gives no fault away.
            return Reply::ok().delay(REJECTION);
        }
        let question = Question::read(&call.json()).expect("the question arrives intact");
        if question.mistaken {
            return Reply::status(400).delay(REJECTION);
        }

        let mut luck = self.luck(&question);
        let stretch = if luck.f64() < self.scenario.lengthy { 10 } else { 1 };
        let latency = Duration::from_millis(luck.u64(40..120) * stretch);
        let generate = |reply: Reply| reply.delay(latency).gap(BETWEEN_EVENTS);
        let answer = generate(Reply::ok().text(question.answer()));
        let effect = self.over_limit(call.at).or_else(|| self.fault(call.at, &mut luck));
        score.wasted += usize::from(!matches!(effect, None | Some(Effect::Lag(_))));
        let reply = match effect {
            None => answer,
            Some(Effect::Lag(lag)) => answer.delay(lag),
            Some(Effect::Spoil(reply)) => generate(reply),
            Some(Effect::Reject(reply)) => reply.delay(REJECTION),
            Some(Effect::Throttle(wait)) => {
                self.waits.push(call.at + REJECTION + GRACE..call.at + wait);
                Reply::rate_limited(wait).delay(REJECTION)
            }
        };
        self.with_limit_headers(reply)
    }

    /// A question's nth call to a provider has the same luck whoever sends it.
    fn luck(&mut self, question: &Question) -> Rng {
        let attempt = self.attempts.entry(question.id).or_default();
        *attempt += 1;
        let mut hasher = DefaultHasher::new();
        (self.scenario.seed, self.index, question.id, *attempt).hash(&mut hasher);
        Rng::with_seed(hasher.finish())
    }

    fn fault(&self, now: Duration, luck: &mut Rng) -> Option<Effect> {
        let mut faults = self.scenario.faults.iter().filter(|fault| {
            fault.provider == self.index && fault.seconds.contains(&now.as_secs_f64())
        });
        faults.find(|fault| luck.f64() < fault.share).map(|fault| fault.effect.clone())
    }

    fn over_limit(&mut self, now: Duration) -> Option<Effect> {
        let limit = self.scenario.limit?;
        let (used, then) = self.used;
        let used = (used - (now - then).as_secs_f64() * limit).max(0.0);
        let is_over = used + 1.0 > limit;
        self.used = (if is_over { used } else { used + 1.0 }, now);
        is_over.then_some(Effect::Throttle(Duration::from_secs(1)))
    }

    fn with_limit_headers(&self, reply: Reply) -> Reply {
        let (Some(limit), (used, _)) = (self.scenario.limit, self.used) else { return reply };
        reply
            .header("x-ratelimit-limit-requests", limit)
            .header("x-ratelimit-remaining-requests", (limit - used).floor())
            .header("x-ratelimit-reset-requests", format!("{:.0}ms", used / limit * 1000.0))
    }
}
