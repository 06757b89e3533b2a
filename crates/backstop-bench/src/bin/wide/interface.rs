//! The columns of the tables: each way to use Backstop, and the floors beside them.

use std::{
    fmt::Write as _,
    fs,
    net::{SocketAddr, TcpListener, TcpStream},
    path::PathBuf,
    process::Command,
    thread,
    time::Duration,
};

use anyhow::Context;
use backstop::{
    BoxClient, DeadlineLayer, Endpoint, Reqwest, StackConfig, TimeoutLayer,
    breaker::BreakerConfig,
    failover::{Balance, FailoverConfig},
    health::HealthConfig,
    llm::{self, ClientConfig, InspectLayer, Provider, Providers, Tiers},
    retry::RetryConfig,
};
use bytes::Bytes;
use http::{Request, Uri, uri::Authority};
use http_body_util::Full;
use tower::{Layer, ServiceExt, service_fn};

use crate::{
    caller::Caller,
    job::{Job, Mode},
    process::{Cores, Process},
    relay,
    upstream::{self, ANY_PORT},
};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Interface {
    /// Inspect, deadline, retry, failover, breaker, rewrite, timeout and adapt, in memory.
    ByHand,
    /// The plain preset, which reads no bodies, in memory.
    Stack,
    /// `Client` as a service, in memory.
    Client,
    /// `Client::chat` and `chat_stream`, which write the request and parse the answer, in memory.
    Chat,
    Hyper,
    OnHyper,
    OnReqwest,
    Relay,
    Gateway,
    Foreign,
}

impl Interface {
    pub(crate) fn heading(self) -> &'static str {
        match self {
            Self::ByHand => "by hand",
            Self::Stack => "`Stack`",
            Self::Client => "`Client`",
            Self::Chat => "`chat`",
            Self::Hyper => "bare hyper",
            Self::OnHyper => "on hyper",
            Self::OnReqwest => "on reqwest",
            Self::Relay => "bare relay",
            Self::Gateway => "gateway",
            Self::Foreign => "other gateway",
        }
    }

    pub(crate) fn is_in_memory(self) -> bool {
        matches!(self, Self::ByHand | Self::Stack | Self::Client | Self::Chat)
    }
}

/// A gateway that someone else has started.
pub(crate) struct Foreign {
    pub(crate) url: Uri,
    pub(crate) pid: i32,
    pub(crate) model: String,
}

pub(crate) struct Bench {
    pub(crate) gateway: PathBuf,
    pub(crate) foreign: Option<Foreign>,
    pub(crate) provider: upstream::Server,
    pub(crate) cores: Cores,
    pub(crate) max_files: u64,
}

impl Bench {
    /// Sets `interface` up for `job`. With no process, the work is done on this thread.
    pub(crate) fn open(
        &self,
        interface: Interface,
        job: &Job,
    ) -> anyhow::Result<(Caller, Option<Process>)> {
        let replies = job.replies.clone();
        let memory = service_fn(move |request| upstream::answer(replies.clone(), request));
        let memory = BoxClient::new(memory);
        let (mut process, mut model) = (None, "auto");
        let service = match interface {
            Interface::ByHand => self.by_hand(job, memory)?,
            Interface::Stack => self.stack(job, memory)?,
            Interface::Client => BoxClient::new(self.client(job).build_with(memory)?),
            Interface::Chat => {
                return Ok((Caller::chat(self.client(job).build_with(memory)?, job), None));
            }
            Interface::Hyper => calling(self.provider.address)?,
            Interface::OnHyper => BoxClient::new(self.client(job).build()?),
            Interface::OnReqwest => {
                let reqwest = Reqwest::new(reqwest::Client::builder().no_proxy())?;
                BoxClient::new(self.client(job).build_with(reqwest)?)
            }
            Interface::Relay => {
                let mut command = Command::new(std::env::current_exe()?);
                command.args(["--relay-to", &self.provider.address.to_string()]);
                self.start(command, &mut process)?
            }
            Interface::Gateway => {
                let file = tempfile::NamedTempFile::new()?;
                fs::write(&file, self.gateway_config(job)?)?;
                let mut command = Command::new(&self.gateway);
                command.args(["--log", "error", "--config"]).arg(file.path());
                self.start(command, &mut process)?
            }
            Interface::Foreign => {
                let foreign = self.foreign.as_ref().context("there is no other gateway")?;
                (process, model) = (Some(Process::foreign(foreign.pid)), &foreign.model);
                let url = foreign.url.clone();
                sending_to(move |_| url.clone())
            }
        };
        Ok((Caller::http(service, job, model), process))
    }

    fn urls(&self, job: &Job) -> impl Iterator<Item = (String, String)> {
        let count = if job.mode == Mode::Origins { 0 } else { job.replies.len() };
        let address = self.provider.address;
        (0..count).map(move |index| (format!("e{index}"), format!("http://{address}/{index}/v1")))
    }

    fn providers(&self, job: &Job) -> impl Iterator<Item = Provider> {
        self.urls(job).map(|(name, url)| Provider::openai(url).name(name).key("key").model("big"))
    }

    fn endpoints(&self, job: &Job) -> impl Iterator<Item = Endpoint> {
        self.urls(job).map(|(name, url)| Endpoint::new(name, url).bearer("key"))
    }

    fn by_hand(&self, job: &Job, client: BoxClient) -> anyhow::Result<BoxClient> {
        let (config, providers) = (settings(job), Providers::new(self.providers(job))?);
        let breaker = config.breaker.build()?;
        let failover = config.failover.build(self.endpoints(job))?.services(|endpoint, rewrite| {
            let breaker = breaker.clone().gates(endpoint.gate());
            let adapt = providers.adapt(endpoint.name()).expect("each endpoint is a provider");
            (breaker, rewrite, TimeoutLayer::default(), adapt).layer(client.clone())
        });
        let layers = (InspectLayer::default(), DeadlineLayer::default(), config.retry.build()?);
        Ok(BoxClient::new(layers.layer(failover)))
    }

    fn stack(&self, job: &Job, client: BoxClient) -> anyhow::Result<BoxClient> {
        let stack = backstop::Stack::builder().config(settings(job)).replayable(true);
        let stack = self.endpoints(job).fold(stack, |stack, endpoint| stack.endpoint(endpoint));
        Ok(BoxClient::new(stack.build(client)?))
    }

    fn client(&self, job: &Job) -> llm::ClientBuilder {
        let StackConfig { retry, failover, breaker, health, .. } = settings(job);
        let config = ClientConfig::default()
            .endpoints(self.providers(job).map(Into::into).collect::<Vec<_>>())
            .tiers((job.mode == Mode::Tiered).then(Tiers::default))
            .retry(retry)
            .failover(failover)
            .breaker(breaker)
            .health(health);
        llm::Client::builder().config(config)
    }

    fn gateway_config(&self, job: &Job) -> anyhow::Result<String> {
        let mut config = match job.mode {
            Mode::Balanced => "failover.balance = 'round_robin'\n".into(),
            Mode::Tiered => "[tiers]\n".into(),
            Mode::Forgiving => format!(
                "breaker.enabled = false\nhealth.degrade = false\nretry.attempts = {}\n",
                job.replies.len()
            ),
            _ => String::new(),
        };
        for (name, url) in self.urls(job) {
            writeln!(config, "[[endpoint]]\nname = '{name}'\nurl = '{url}'")?;
            writeln!(config, "key = 'key'\nmodel = 'big'")?;
        }
        Ok(config)
    }

    /// Starts a program that takes `--listen`, and waits until it does listen.
    fn start(&self, mut command: Command, slot: &mut Option<Process>) -> anyhow::Result<BoxClient> {
        let address = TcpListener::bind(ANY_PORT)?.local_addr()?;
        *slot = Some(self.cores.spawn(command.args(["--listen", &address.to_string()]))?);
        let is_listening = |_| {
            thread::sleep(Duration::from_millis(10));
            TcpStream::connect(address).is_ok()
        };
        anyhow::ensure!((0..1000).any(is_listening), "{command:?} is not listening");
        calling(address)
    }
}

fn settings(job: &Job) -> StackConfig {
    let config = StackConfig::default();
    match job.mode {
        Mode::Balanced => {
            config.failover(FailoverConfig::default().balance(Some(Balance::RoundRobin)))
        }
        Mode::Forgiving => config
            .breaker(BreakerConfig::default().enabled(false))
            .health(HealthConfig::default().degrade(false))
            .retry(RetryConfig::default().attempts(Some(job.replies.len() as u32))),
        _ => config,
    }
}

fn calling(address: SocketAddr) -> anyhow::Result<BoxClient> {
    let host: Authority = address.to_string().parse()?;
    Ok(sending_to(move |uri| relay::at(&host, uri)))
}

fn sending_to(url: impl Fn(&Uri) -> Uri + Clone + Send + Sync + 'static) -> BoxClient {
    BoxClient::new(relay::client().map_request(move |mut request: Request<Full<Bytes>>| {
        *request.uri_mut() = url(request.uri());
        request
    }))
}
