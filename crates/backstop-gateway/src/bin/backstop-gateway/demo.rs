//! Fake providers that fail on a timetable, and a little traffic to show it.

use std::{io, time::Duration};

use backstop_gateway::Gateway;
use backstop_test::{Call, Fake, Reply, Server, chat_request, read_body, stream_request};
use tokio::time::{MissedTickBehavior, interval};
use tower::ServiceExt;

/// The timetable repeats after this many seconds.
const CYCLE: u64 = 120;
const TRAFFIC: Duration = Duration::from_millis(50);

pub(crate) struct Demo {
    servers: Vec<Server>,
}

fn primary(call: &Call) -> Reply {
    match call.at.as_secs() % CYCLE {
        10..20 => Reply::status(503),
        70..76 if call.index.is_multiple_of(3) => Reply::hang(),
        84..88 => Reply::blank(),
        _ => answer(120),
    }
}

fn backup(call: &Call) -> Reply {
    match call.at.as_secs() % CYCLE {
        15 | 86 => Reply::rate_limited(Duration::from_secs(3)),
        _ => answer(260),
    }
}

fn answer(millis: u64) -> Reply {
    let delay = Duration::from_millis(fastrand::u64(millis..millis * 3 / 2));
    Reply::ok().delay(delay).gap(Duration::from_millis(20)).usage(400, 150)
}

impl Demo {
    pub(crate) async fn start() -> io::Result<Self> {
        let fakes = [
            Fake::new("primary").script(primary),
            Fake::new("backup").script(backup),
            Fake::new("reserve").script(|_| answer(500)),
        ];
        let mut servers = Vec::new();
        for fake in fakes {
            servers.push(fake.log_limit(0).serve().await?);
        }
        Ok(Self { servers })
    }

    pub(crate) fn config(&self) -> String {
        let endpoints = self.servers.iter().zip(1..).map(|(server, price)| {
            let (name, url) = (server.fake().name(), server.url());
            format!(
                "[[endpoint]]\nname = '{name}'\nurl = '{url}/v1'\nmodel = '{name}-model'\n\
                 also = ['anthropic']\nprice = {{ input = {price}, output = {} }}\n",
                price * 4
            )
        });
        format!("deadline = '10s'\nattempt_timeout = '2s'\n{}", endpoints.collect::<String>())
    }

    /// Keeps the providers up, and sends 20 requests a second.
    pub(crate) async fn run(self, gateway: Gateway) {
        let router: axum::Router = gateway.router();
        let mut ticks = interval(TRAFFIC);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Skip);
        for request in [chat_request, stream_request].into_iter().cycle() {
            ticks.tick().await;
            let call = router.clone().oneshot(request(""));
            tokio::spawn(async move {
                let Ok(response) = call.await;
                read_body(response).await;
            });
        }
    }
}
