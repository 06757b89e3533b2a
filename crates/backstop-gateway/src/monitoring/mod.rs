//! The routes that show and steer any stack.

mod overview;

use std::{fmt, sync::Arc};

use arc_swap::ArcSwap;
use axum::{
    Router,
    extract::{Path, State},
    response::{IntoResponse, Response},
    routing::{get, post},
};
use backstop::{
    Availability, ConfigError, Reason, StackHandle,
    breaker::CircuitHandle,
    health::{AlertConfig, EndpointHealth, Monitor},
    valkey::Link,
};
use http::{HeaderMap, StatusCode, Uri, header};
use serde::Serialize;
use serde_json::Value;

use self::overview::Overview;
use crate::{Access, refusal::Refusal};

const PAGE: &str = concat!(
    include_str!("status.html"),
    "<style>\n",
    include_str!("status.css"),
    "</style>\n<script type=\"module\">\n",
    include_str!("status.js"),
    "</script>\n",
);
const PAGE_POLICY: &str = "default-src 'none'; script-src 'unsafe-inline'; style-src 'unsafe-inline'; \
    img-src data:; connect-src 'self'; form-action 'none'; frame-ancestors 'none'";

type Source<T> = Arc<dyn Fn() -> T + Send + Sync>;
type FindCircuit = Arc<dyn Fn(&str) -> Option<CircuitHandle> + Send + Sync>;
type Shared = State<Arc<Monitoring>>;

/// Health checks, the report, metrics, a status page and operator actions, for any stack.
///
/// | Route | |
/// |---|---|
/// | `GET /healthz` | 200 while the process serves |
/// | `GET /readyz` | 200 unless every endpoint is shut |
/// | `GET /report` | The report as JSON, with `?history` for each endpoint's last two minutes |
/// | `GET /report.txt` | The report as a table |
/// | `GET /metrics` | What [`metrics`](Self::metrics) renders |
/// | `GET /status` | A live page |
/// | `POST /endpoints/{name}/{action}` | `drain`, `force-open` or `reset`, with the operator key |
///
/// ```
/// # fn mount(stack: backstop::Stack) -> Result<axum::Router, backstop::ConfigError> {
/// use backstop_gateway::Monitoring;
///
/// let app = axum::Router::new().nest("/ops", Monitoring::of_stack(stack.handle())?.router());
/// # Ok(app) }
/// ```
#[derive(Clone)]
#[must_use]
pub struct Monitoring {
    monitor: Monitor,
    access: Arc<ArcSwap<Access>>,
    circuits: FindCircuit,
    fleet: Source<Option<Link>>,
    metrics: Option<Source<String>>,
    sections: Vec<(&'static str, Source<Value>)>,
}

impl Monitoring {
    /// Shows what `monitor` watches, to callers on this machine.
    pub fn new(monitor: Monitor) -> Self {
        let circuits = Arc::new(|_: &str| None);
        Self {
            monitor,
            access: Arc::default(),
            circuits,
            fleet: Arc::new(|| None),
            metrics: None,
            sections: Vec::new(),
        }
    }

    /// Starts a monitor for a preset stack, with the default alerts. It needs a tokio runtime.
    pub fn of_stack(stack: &StackHandle) -> Result<Self, ConfigError> {
        let monitor = Monitor::start(stack.health(), AlertConfig::default())?;
        let stack = stack.clone();
        Ok(Self::new(monitor).circuits(move |name| stack.circuit(name)))
    }

    /// Sets who may read and who may act.
    pub fn access(self, access: Access) -> Self {
        self.shared_access(Arc::new(ArcSwap::from_pointee(access)))
    }

    /// Lets operator actions and `/readyz` find an endpoint's circuit by its name.
    pub fn circuits(
        self,
        find: impl Fn(&str) -> Option<CircuitHandle> + Send + Sync + 'static,
    ) -> Self {
        Self { circuits: Arc::new(find), ..self }
    }

    /// Adds the state of a [`Fleet`](backstop::Fleet)'s link to the reports, while there is one.
    pub fn fleet(self, link: impl Fn() -> Option<Link> + Send + Sync + 'static) -> Self {
        Self { fleet: Arc::new(link), ..self }
    }

    /// Serves `render()`, which is Prometheus text from your recorder, at `/metrics`.
    pub fn metrics(self, render: impl Fn() -> String + Send + Sync + 'static) -> Self {
        Self { metrics: Some(Arc::new(render)), ..self }
    }

    /// Adds `read()` to the JSON report, under `name`.
    pub fn section<T: Serialize>(
        mut self,
        name: &'static str,
        read: impl Fn() -> T + Send + Sync + 'static,
    ) -> Self {
        let read =
            move || serde_json::to_value(read()).unwrap_or_else(|error| error.to_string().into());
        self.sections.push((name, Arc::new(read)));
        self
    }

    /// The routes, to merge or nest.
    pub fn router<S: Clone + Send + Sync + 'static>(self) -> Router<S> {
        Router::new()
            .route("/healthz", get(alive))
            .route("/readyz", get(ready))
            .route("/report", get(report))
            .route("/report.txt", get(table))
            .route("/metrics", get(metrics))
            .route("/status", get(page))
            .route("/endpoints/{name}/{action}", post(act))
            .with_state(Arc::new(self))
    }

    pub(crate) fn shared_access(self, access: Arc<ArcSwap<Access>>) -> Self {
        Self { access, ..self }
    }
}

async fn alive(State(this): Shared, uri: Uri, headers: HeaderMap) -> Result<&'static str, Refusal> {
    this.access.load().admit_probe(&uri, &headers).map(|()| "ok\n")
}

/// Whether a request would be sent there if it had nowhere else to go. Only traffic can close a
/// circuit, so a load balancer must not keep it away for all of a long pause.
fn takes_calls(endpoint: &EndpointHealth, circuits: &FindCircuit) -> bool {
    match endpoint.availability {
        Availability::Shut { reason, .. } if reason.needs_trial() => {
            circuits(&endpoint.name).is_some_and(|circuit| circuit.takes_last_resort())
        }
        Availability::Shut { reason, .. } => reason == Reason::PeerParked,
        _ => true,
    }
}

async fn ready(State(this): Shared, uri: Uri, headers: HeaderMap) -> Result<Response, Refusal> {
    this.access.load().admit_probe(&uri, &headers)?;
    let endpoints = this.monitor.health().endpoints();
    let are_all_shut = !endpoints.is_empty()
        && !endpoints.iter().any(|endpoint| takes_calls(endpoint, &this.circuits));
    Ok(match are_all_shut {
        true => (StatusCode::SERVICE_UNAVAILABLE, "every endpoint is shut\n").into_response(),
        false => "ready\n".into_response(),
    })
}

async fn report(State(this): Shared, uri: Uri, headers: HeaderMap) -> Result<Response, Refusal> {
    this.access.load().admit_reader(&uri, &headers)?;
    Ok(Overview::new(&this, uri.query() == Some("history")).into_response())
}

async fn table(State(this): Shared, uri: Uri, headers: HeaderMap) -> Result<String, Refusal> {
    this.access.load().admit_reader(&uri, &headers)?;
    let fleet = (this.fleet)().map(|link| format!("fleet: {link}\n"));
    Ok(format!("{}\n{}", this.monitor.report(), fleet.unwrap_or_default()))
}

async fn metrics(State(this): Shared, uri: Uri, headers: HeaderMap) -> Result<Response, Refusal> {
    this.access.load().admit_reader(&uri, &headers)?;
    let render =
        this.metrics.as_ref().ok_or(Refusal::not_found("no recorder of metrics is set"))?;
    Ok(([(header::CONTENT_TYPE, "text/plain; version=0.0.4")], render()).into_response())
}

/// The page holds no data, so it is also the body of a 401, where it asks for a key.
async fn page(State(this): Shared, uri: Uri, headers: HeaderMap) -> Result<Response, Refusal> {
    let status = match this.access.load().admit_reader(&uri, &headers) {
        Ok(()) => StatusCode::OK,
        Err(refusal) if refusal.status() == StatusCode::UNAUTHORIZED => refusal.status(),
        Err(refusal) => return Err(refusal),
    };
    let headers = [
        (header::CONTENT_TYPE, "text/html; charset=utf-8"),
        (header::CONTENT_SECURITY_POLICY, PAGE_POLICY),
    ];
    Ok((status, headers, PAGE).into_response())
}

async fn act(
    State(this): Shared,
    Path((name, action)): Path<(String, String)>,
    headers: HeaderMap,
) -> Result<StatusCode, Refusal> {
    this.access.load().admit_operator(&headers)?;
    let circuit = (this.circuits)(&name).ok_or(Refusal::not_found("no endpoint has that name"))?;
    match &*action {
        "drain" => circuit.gate().hold(Reason::Drained),
        "force-open" => circuit.force_open(),
        "reset" => {
            circuit.reset();
            circuit.gate().lift(Reason::Drained);
        }
        _ => return Err(Refusal::not_found("the actions are drain, force-open and reset")),
    }
    tracing::warn!(endpoint = name, action, "an operator acted");
    Ok(StatusCode::NO_CONTENT)
}

impl fmt::Debug for Monitoring {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Monitoring").field("access", &self.access).finish_non_exhaustive()
    }
}
