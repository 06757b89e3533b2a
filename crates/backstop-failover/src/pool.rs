//! The endpoints of one failover, and the order in which to try them.

use std::{collections::HashMap, iter, sync::Arc, time::Duration};

use backstop_core::{
    Affinity, Availability, Budget, Doubt, Error, RequestContext, Route,
    attempts::DEFAULT_ATTEMPTS,
    context::Placement,
    evidence::{Advice, CallFacts, GRAVE, Phase, Workload},
    queue::Queue,
};
use http::{Request, Uri};
use tokio::time::Instant;

use crate::{
    Balance, Endpoint, FailoverConfig,
    address::Aliases,
    balance::LoadEstimate,
    balancer::{Balancer, PickRequest},
    member::{InFlightCall, Member},
    target::foreign_url,
};

/// How many endpoints are asked how long a workload takes.
const LENDERS: usize = 8;

#[derive(Debug)]
pub(crate) struct Pool {
    pub(crate) members: Vec<Arc<Member>>,
    pub(crate) config: FailoverConfig,
    pub(crate) queue: Queue,
    pub(crate) hedges: Budget,
    endpoints: Arc<[Endpoint]>,
    aliases: Arc<Aliases>,
    has_urls: bool,
    balancer: Balancer,
    by_name: HashMap<Arc<str>, usize>,
}

pub(crate) struct Pick {
    pub(crate) index: usize,
    pub(crate) in_flight_call: Option<InFlightCall>,
    /// Whether it is only the least degraded, and its calls hang or break off.
    pub(crate) may_lose_answer: bool,
}

/// How an endpoint stands for one request.
enum Standing {
    Fit,
    Canary(InFlightCall),
    Degraded(f32),
    Unfit,
}

/// Where one attempt comes among a request's.
pub(crate) struct Turn {
    pub(crate) index: usize,
    /// The attempts before it.
    pub(crate) made: u32,
    /// The endpoints that are left to try after it.
    pub(crate) untried: u32,
    pub(crate) is_harmless: bool,
    pub(crate) is_body_kept: bool,
    pub(crate) is_last_resort: bool,
}

/// Which endpoints that are not ready a request will go to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Tolerance {
    /// None: it is a hedge, or cannot be sent again after a refusal.
    Untroubled,
    /// One on trial, or else a degraded one.
    Trials,
    /// It may also be a degraded endpoint's canary.
    Canaries,
}

impl Pool {
    pub(crate) fn new(
        endpoints: Arc<[Endpoint]>,
        aliases: Arc<Aliases>,
        config: FailoverConfig,
        hedges: Budget,
    ) -> Self {
        let queue = Queue::new(config.max_queued, config.max_queued_bytes);
        let members = endpoints.iter().map(|endpoint| {
            queue.watch(endpoint.gate());
            let weight = endpoint.weight.unwrap_or(1);
            let load =
                (config.balance == Some(Balance::LeastLoaded)).then(|| LoadEstimate::new(weight));
            Arc::new(Member::new(endpoint.gate().clone(), weight, load))
        });
        let members: Vec<_> = members.collect();
        let by_name = members
            .iter()
            .enumerate()
            .map(|(index, member)| (member.gate.name().clone(), index))
            .collect();
        let balancer = Balancer::new(&endpoints, members.clone(), &config);
        let has_urls = endpoints.iter().any(|endpoint| endpoint.target().is_some());
        Self { balancer, members, by_name, endpoints, aliases, has_urls, config, queue, hedges }
    }

    /// Whether `uri` leaves the choice of an endpoint open.
    #[inline]
    pub(crate) fn is_for_any(&self, uri: &Uri) -> bool {
        !self.has_urls || self.aliases.path(uri).is_some()
    }

    /// The request's own route, kept to the endpoints that its URL names.
    pub(crate) fn route_of<B>(&self, request: &Request<B>) -> Result<Option<Route>, Error> {
        let route = request.extensions().get::<Route>().cloned();
        if self.is_for_any(request.uri()) {
            return Ok(route);
        }
        let named = self.endpoints.iter().filter(|endpoint| endpoint.covers(request.uri()));
        let mut names = named.map(Endpoint::name).peekable();
        names.peek().ok_or_else(foreign_url)?;
        Ok(Some(route.unwrap_or_default().only(names)))
    }

    /// The request's affinity key, if that can matter.
    #[inline]
    pub(crate) fn affinity_of<B>(&self, request: &Request<B>) -> Option<Affinity> {
        self.balancer.key_of(request)
    }

    /// Whether the route has an endpoint that comes before this one, and not merely equal to it.
    pub(crate) fn is_backup(&self, index: usize, route: Option<&Route>) -> bool {
        let is_allowed = |index: &usize| {
            route.is_none_or(|route| route.allows(self.members[*index].gate.name()))
        };
        let preferred = route.into_iter().flat_map(Route::preferred);
        if let Some(first) = preferred.filter_map(|name| self.index_of(name)).find(is_allowed) {
            return first != index;
        }
        self.balancer.best(is_allowed).is_some_and(|best| !best.contains(&index))
    }

    pub(crate) fn index_of(&self, name: &str) -> Option<usize> {
        self.by_name.get(name).copied()
    }

    /// Chooses the first eligible endpoint that will do, or else the least degraded.
    #[inline]
    pub(crate) fn pick(
        &self,
        route: Option<&Route>,
        affinity: Option<Affinity>,
        facts: &CallFacts,
        tolerance: Tolerance,
        is_eligible: impl Fn(usize) -> bool,
    ) -> Option<Pick> {
        let mut fallback: Option<(f32, usize)> = None;
        let mut consider = |index: usize| {
            let member = &self.members[index];
            if !is_eligible(index) || route.is_some_and(|route| !route.allows(member.gate.name())) {
                return None;
            }
            match self.assess(member, facts, tolerance) {
                Standing::Fit => Some(self.take(index)),
                Standing::Canary(call) => {
                    Some(Pick { index, in_flight_call: Some(call), may_lose_answer: false })
                }
                Standing::Degraded(severity) => {
                    if fallback.is_none_or(|(least, _)| severity < least) {
                        fallback = Some((severity, index));
                    }
                    None
                }
                Standing::Unfit => None,
            }
        };
        let preferred = route.and_then(|route| {
            route.preferred().filter_map(|name| self.index_of(name)).find_map(&mut consider)
        });
        let request = PickRequest {
            route,
            partition: facts.workload().partition(),
            affinity,
            is_first_attempt: tolerance == Tolerance::Canaries,
            is_eligible: &is_eligible,
        };
        let chosen = preferred.or_else(|| self.balancer.pick(request, &mut consider));
        if let Some(pick) = chosen.as_ref().filter(|_| tolerance == Tolerance::Canaries) {
            self.excuse_a_backup(pick.index, route);
        }
        chosen.or_else(|| {
            fallback.map(|(severity, index)| Pick {
                may_lose_answer: severity >= GRAVE,
                ..self.take(index)
            })
        })
    }

    #[inline]
    fn assess(&self, member: &Arc<Member>, facts: &CallFacts, tolerance: Tolerance) -> Standing {
        let (gate, is_first_attempt) = (&member.gate, tolerance == Tolerance::Canaries);
        let evidence = gate.evidence();
        match gate.availability() {
            _ if tolerance == Tolerance::Untroubled && !gate.is_untroubled() => {
                return Standing::Unfit;
            }
            Availability::Shut { reason, .. } if !evidence.spares(facts, reason, false) => {
                return Standing::Unfit;
            }
            Availability::Shut { .. } | Availability::OnTrial { .. } => return Standing::Fit,
            // The evidence knows which partitions its own doubt is about.
            Availability::Degraded { doubt: Doubt::Calls, .. } if evidence.is_gathered() => {}
            Availability::Degraded { severity, .. } => {
                let advice = || evidence.advise(facts.workload(), false, iter::empty());
                let may_try = is_first_attempt && !matches!(advice(), Some(Advice::Avoid(_)));
                let canary = may_try.then(|| member.canary(Instant::now())).flatten();
                return canary.map_or(Standing::Degraded(severity), Standing::Canary);
            }
            Availability::Ready => {}
        }
        let siblings = self.members.iter().take(LENDERS).map(|sibling| &sibling.gate);
        match evidence.advise(facts.workload(), is_first_attempt, siblings) {
            None | Some(Advice::Ready) => Standing::Fit,
            Some(Advice::Canary(_)) if is_first_attempt => Standing::Fit,
            Some(_) if tolerance == Tolerance::Untroubled => Standing::Unfit,
            Some(Advice::Canary(severity) | Advice::Avoid(severity)) => {
                Standing::Degraded(severity)
            }
        }
    }

    /// Looks at one endpoint for each request, so that a large pool costs no more.
    #[inline]
    fn excuse_a_backup(&self, chosen: usize, route: Option<&Route>) {
        let other = fastrand::usize(..self.members.len());
        let gate = &self.members[other].gate;
        if gate.evidence().may_have_failures()
            && route.is_none_or(|route| route.allows(gate.name()))
            && self.is_backup(other, route)
            && !self.is_backup(chosen, route)
        {
            gate.evidence().note_unneeded();
        }
    }

    #[inline]
    pub(crate) fn take(&self, index: usize) -> Pick {
        Pick { index, in_flight_call: self.members[index].in_flight_call(), may_lose_answer: false }
    }

    /// How long an attempt may go without output before it is hedged. An endpoint that has no
    /// idea of that goes by the others.
    pub(crate) fn patience(&self, index: usize, workload: Workload) -> Option<Duration> {
        let gate = &self.members[index].gate;
        let others = || {
            self.members
                .iter()
                .take(LENDERS)
                .filter_map(|member| member.gate.patience(workload.kind()))
                .max()
        };
        gate.evidence()
            .patience(workload, Phase::First)
            .or(gate.patience(workload.kind()))
            .or_else(others)
    }

    /// How many endpoints the route allows.
    #[inline]
    pub(crate) fn allowed(&self, route: Option<&Route>) -> usize {
        route.map_or(self.members.len(), |route| {
            self.members.iter().filter(|member| route.allows(member.gate.name())).count()
        })
    }

    /// The most attempts that a request with this context may have.
    pub(crate) fn cap(&self, context: &RequestContext) -> u32 {
        context.max_attempts.unwrap_or_else(|| DEFAULT_ATTEMPTS.max(self.members.len() as u32))
    }

    /// Tells the endpoint's layers of an attempt.
    pub(crate) fn place(&self, context: &mut RequestContext, turn: Turn) {
        let Turn { index, made, untried, is_harmless, is_body_kept, is_last_resort } = turn;
        let cap = self.cap(context);
        // A retry layer inside must leave an attempt for each of the other endpoints. Beside a
        // hedge it gets none, since neither would see the other's attempts until they had ended.
        let is_hedged = self.config.hedge && is_harmless;
        context.max_attempts =
            Some(if is_hedged { 1 } else { cap.saturating_sub(untried).max(made + 1) });
        context.placement = Some(Placement {
            gate: Some(self.members[index].gate.clone()),
            is_last_chance: !is_harmless || !is_body_kept || untried == 0 || made + 1 >= cap,
            is_last_resort,
        });
    }
}
