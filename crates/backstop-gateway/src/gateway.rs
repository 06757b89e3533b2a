use std::{fmt, net::SocketAddr, sync::Arc, time::Duration};

use arc_swap::{ArcSwap, ArcSwapOption};
use axum::{
    Router,
    extract::Request,
    response::Response,
    routing::{MethodFilter, any, on},
};
use backstop::{
    ConfigError, Fleet,
    counter::SharedCounter,
    health::Monitor,
    llm::{Client, Dialect},
    valkey::FleetBuilder,
};
use http::{HeaderName, StatusCode};
use parking_lot::Mutex;
use serde_json::json;

use crate::{
    Access, Config, Limits, Monitoring,
    api::Api,
    failure::Censor,
    refusal::Refusal,
    webhook::{self, Webhook},
};

/// An LLM gateway. It is cheap to clone, and clones share all state.
#[derive(Clone)]
pub struct Gateway(Arc<Shared>);

struct Shared {
    live: ArcSwap<Live>,
    monitor: Monitor,
    /// The monitoring routes and the webhook's task follow reloads through these.
    access: Arc<ArcSwap<Access>>,
    webhook: Arc<ArcSwapOption<Webhook>>,
    fleet: Mutex<Option<(FleetBuilder, Fleet)>>,
    listen: SocketAddr,
    /// Where [`Gateway::serve`] has listened. Its lock also puts reloads in order.
    served_at: Mutex<Vec<SocketAddr>>,
}

/// What a request needs, as it stood when the request came.
pub(crate) struct Live {
    pub(crate) client: Client,
    pub(crate) access: Access,
    pub(crate) censor: Censor,
    pub(crate) limits: Limits,
    pub(crate) heartbeat: Option<Duration>,
    pub(crate) forward_headers: Vec<HeaderName>,
    pub(crate) requests: SharedCounter,
    pub(crate) buffered: SharedCounter,
}

impl Live {
    fn new(config: &Config, earlier: Option<&Self>) -> Result<Self, ConfigError> {
        let builder = Client::builder().config(config.client.clone());
        Ok(Self {
            client: earlier
                .iter()
                .fold(builder, |builder, live| builder.resume(&live.client))
                .build()?,
            access: config.access.clone(),
            censor: Censor::new(&config.client),
            limits: config.limits.clone(),
            heartbeat: config.heartbeat,
            forward_headers: config.forward_headers.clone(),
            requests: earlier.map(|live| live.requests.clone()).unwrap_or_default(),
            buffered: earlier.map(|live| live.buffered.clone()).unwrap_or_default(),
        })
    }
}

impl Shared {
    /// The link is kept if its settings are unchanged.
    fn join_fleet(&self, settings: Option<FleetBuilder>) -> Result<(), ConfigError> {
        let mut joined = self.fleet.lock();
        if joined.as_ref().map(|(settings, _)| settings) != settings.as_ref() {
            let fleet = settings.clone().map(FleetBuilder::start).transpose()?;
            *joined = settings.zip(fleet);
        }
        Ok(())
    }

    fn fleet(&self) -> Option<Fleet> {
        self.fleet.lock().as_ref().map(|(_, fleet)| fleet.clone())
    }

    fn share_gates(&self) {
        if let Some(fleet) = self.fleet() {
            fleet.share(self.live.load().client.handle().gates());
        }
    }
}

impl Gateway {
    /// Builds the stack and starts its monitor. It needs a tokio runtime.
    pub fn new(config: Config) -> Result<Self, ConfigError> {
        let live = Live::new(&config, None)?;
        let monitor = Monitor::start(live.client.handle().health(), config.alerts.clone())?;
        let shared = Shared {
            listen: config.listen(),
            live: ArcSwap::from_pointee(live),
            access: Arc::new(ArcSwap::from_pointee(config.access)),
            webhook: Arc::new(ArcSwapOption::from_pointee(config.webhook)),
            fleet: Mutex::default(),
            served_at: Mutex::default(),
            monitor,
        };
        shared.join_fleet(config.fleet)?;
        shared.share_gates();
        tokio::spawn(webhook::deliver(shared.monitor.subscribe(), shared.webhook.clone()));
        Ok(Self(Arc::new(shared)))
    }

    /// Applies new settings to the requests that come from now on, or changes nothing if it fails.
    ///
    /// Requests under way finish as they began. Endpoints that are unchanged keep their health.
    pub fn reload(&self, config: Config) -> Result<(), ConfigError> {
        let shared = &*self.0;
        let served_at = shared.served_at.lock();
        served_at.iter().try_for_each(|&address| config.access.check_exposure(address))?;
        let live = Live::new(&config, Some(&self.live()))?;
        if config.listen() != shared.listen {
            tracing::warn!("a new `listen` takes effect only after a restart");
        }
        shared.join_fleet(config.fleet)?;
        shared.monitor.watch(live.client.handle().health(), config.alerts)?;
        shared.live.store(Arc::new(live));
        shared.share_gates();
        shared.access.store(Arc::new(config.access));
        shared.webhook.store(config.webhook.map(Arc::new));
        Ok(())
    }

    /// The API, under `/v1`. Any other path there is a 404 in the dialect's shape.
    pub fn router<S: Clone + Send + Sync + 'static>(&self) -> Router<S> {
        let router = Router::new().route("/v1/{*rest}", any(unknown_path));
        Api::ALL.into_iter().fold(router, |router, api| {
            let gateway = self.clone();
            let method =
                if api.inference.is_some() { MethodFilter::POST } else { MethodFilter::GET };
            let handler = on(method, move |request: Request| gateway.relay(api, request));
            router.route(api.path, handler.fallback(wrong_method))
        })
    }

    /// The monitoring routes, with the gateway's keys, its spend and its load.
    pub fn monitoring(&self) -> Monitoring {
        let [for_circuits, for_fleet, for_spend, for_load] = [(); 4].map(|()| self.clone());
        Monitoring::new(self.monitor().clone())
            .shared_access(self.0.access.clone())
            .circuits(move |name| for_circuits.client().handle().circuit(name))
            .fleet(move || Some(for_fleet.0.fleet()?.link()))
            .section("spend", move || for_spend.client().spend())
            .section("load", move || {
                let live = for_load.live();
                json!({"requests": live.requests.total(), "buffered_bytes": live.buffered.total()})
            })
    }

    /// The source of alerts and of the health report.
    pub fn monitor(&self) -> &Monitor {
        &self.0.monitor
    }

    /// The client that requests go through, until the next reload.
    pub fn client(&self) -> Client {
        self.0.live.load().client.clone()
    }

    pub(crate) fn live(&self) -> Arc<Live> {
        self.0.live.load_full()
    }

    /// Notes an address that is served, so that no reload can leave it without keys.
    pub(crate) fn expose(&self, address: SocketAddr) -> Result<(), ConfigError> {
        let mut served_at = self.0.served_at.lock();
        self.live().access.check_exposure(address)?;
        served_at.push(address);
        Ok(())
    }
}

pub(crate) async fn unknown_path(request: Request) -> Response {
    Refusal::not_found("the gateway does not forward this path").in_dialect(Dialect::of(&request))
}

async fn wrong_method(request: Request) -> Response {
    let message = "this path does not take that method";
    Refusal::new(StatusCode::METHOD_NOT_ALLOWED, "method_not_allowed", message)
        .in_dialect(Dialect::of(&request))
}

impl fmt::Debug for Gateway {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Gateway").field("client", &self.client()).finish_non_exhaustive()
    }
}
