//! Who is compared, and the budget that they all get.

use std::time::Duration;

use backstop::{
    BoxError,
    llm::{self, Provider},
};
use backstop_test::Hosts;
use bytes::Bytes;
use http::Response;
use http_body_util::{BodyExt, combinators::UnsyncBoxBody};
use tower::{Service, ServiceExt, util::BoxCloneSyncService};

use crate::{
    chat::Call,
    peers::{self, Check},
    provider::HOSTS,
};

pub(crate) const DEADLINE: Duration = Duration::from_secs(10);
pub(crate) const ATTEMPT_TIMEOUT: Duration = Duration::from_secs(2);
/// Backstop's default.
pub(crate) const ATTEMPTS: u32 = 4;

pub(crate) type Answer = Response<UnsyncBoxBody<Bytes, BoxError>>;
pub(crate) type Client = BoxCloneSyncService<Call, Answer, BoxError>;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Contender {
    Bare,
    TowerResilience(Check),
    Seatbelt(Check),
    SeatbeltHedged,
    Backstop,
    BackstopHedged,
}

impl Contender {
    pub(crate) const ALL: [Self; 8] = [
        Self::Bare,
        Self::TowerResilience(Check::Status),
        Self::Seatbelt(Check::Status),
        Self::TowerResilience(Check::Body),
        Self::Seatbelt(Check::Body),
        Self::SeatbeltHedged,
        Self::Backstop,
        Self::BackstopHedged,
    ];

    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Bare => "bare client",
            Self::TowerResilience(Check::Status) => "tower-resilience",
            Self::TowerResilience(Check::Body) => "tower-resilience + check",
            Self::Seatbelt(Check::Status) => "seatbelt",
            Self::Seatbelt(Check::Body) => "seatbelt + check",
            Self::SeatbeltHedged => "seatbelt + check, hedged",
            Self::Backstop => "Backstop",
            Self::BackstopHedged => "Backstop, hedged",
        }
    }

    /// tower-resilience's breaker reads the system's clock, which cannot be paused.
    pub(crate) fn needs_real_time(self) -> bool {
        matches!(self, Self::TowerResilience(_))
    }

    /// A client for the first `providers` of the hosts.
    pub(crate) fn client(self, hosts: Hosts, providers: usize) -> anyhow::Result<Client> {
        let names = &HOSTS[..providers];
        Ok(match self {
            Self::Bare => boxed(hosts.map_request(|call| peers::address(call, HOSTS[0]))),
            Self::TowerResilience(check) => boxed(peers::tower_resilience(&hosts, names, check)?),
            Self::Seatbelt(check) => boxed(peers::seatbelt(&hosts, names, check, false)),
            Self::SeatbeltHedged => boxed(peers::seatbelt(&hosts, names, Check::Body, true)),
            Self::Backstop => backstop(hosts, names, false)?,
            Self::BackstopHedged => backstop(hosts, names, true)?,
        })
    }
}

fn backstop(hosts: Hosts, names: &[&str], hedge: bool) -> anyhow::Result<Client> {
    let mut builder =
        llm::Client::builder().deadline(DEADLINE).attempt_timeout(ATTEMPT_TIMEOUT).hedge(hedge);
    for name in names {
        builder = builder.endpoint(Provider::openai(format!("https://{name}/v1")).key("key"));
    }
    Ok(boxed(builder.build_with(hosts)?))
}

fn boxed<S, B>(service: S) -> Client
where
    S: Service<Call, Response = Response<B>, Error: Into<BoxError>, Future: Send>,
    S: Clone + Send + Sync + 'static,
    B: http_body::Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
{
    let answer =
        |response: Response<B>| response.map(|body| body.map_err(Into::into).boxed_unsync());
    Client::new(service.map_response(answer).map_err(Into::into))
}
