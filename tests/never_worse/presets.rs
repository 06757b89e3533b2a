//! Plays a world through one of the presets, with its defaults.

use std::{
    sync::{Arc, LazyLock, Mutex},
    time::Duration,
};

use backstop::{
    BoxClient, CallKind, Deadline, Endpoint, Ledger, Partition, Stack, StackHandle,
    health::{AlertConfig, Monitor},
    llm::{Client, EndpointConfig, Provider},
};
use backstop_test::{Call, End, Fake, Hosts, Reply, post_json};
use bytes::Bytes;
use http::Request;
use http_body_util::{BodyExt, Full};
use tokio::{
    task::JoinSet,
    time::{Instant, sleep_until, timeout},
};

use crate::{
    providers::{Behaviour, GAPS, Providers},
    world::{Arrival, FaultKind, PATIENT, World},
};

const WHOLE: &str = r#"{"choices":[{"message":{"content":"Hi"},"finish_reason":"stop"}]}"#;
const DELTA: &str = "data: {\"choices\":[{\"delta\":{\"content\":\"Hi\"}}]}\n\n";
const FINISH: &str =
    "data: {\"choices\":[{\"delta\":{},\"finish_reason\":\"stop\"}]}\n\ndata: [DONE]\n\n";

static IS_TRACED: LazyLock<bool> = LazyLock::new(|| std::env::var_os("TRACE").is_some());

pub(crate) struct Played {
    /// Whether each request got its whole answer.
    pub(crate) served: Vec<bool>,
    pub(crate) moved: usize,
    pub(crate) repeats: usize,
    pub(crate) is_over_limit: bool,
    /// Counted only in a calm world.
    pub(crate) alerts: usize,
}

fn secs(count: f64) -> Duration {
    Duration::from_secs_f64(count)
}

fn stream(events: impl IntoIterator<Item = (Duration, &'static str)>, end: End) -> Reply {
    Reply::raw(200, events, end).header("content-type", "text/event-stream")
}

fn fault(kind: FaultKind, after: f64) -> Reply {
    match kind {
        FaultKind::Status(status) => Reply::status(status).delay(secs(after)),
        FaultKind::Refuse => Reply::refuse().delay(secs(after)),
        FaultKind::Hang => Reply::hang(),
        FaultKind::Stall => stream([(secs(after), DELTA)], End::Never),
        FaultKind::Cut => stream([(secs(after), DELTA)], End::Abrupt),
    }
}

fn reply(world: &World, providers: &Mutex<Providers>, endpoint: usize, call: &Call) -> Reply {
    let now = call.at.as_secs_f64();
    let Some(arrival) = call.extensions.get::<Arrival>() else {
        let mut faults = world.faults.iter().filter(|fault| fault.fails_probes);
        let found = faults.find(|fault| fault.endpoint == endpoint && fault.during.contains(&now));
        return found.map_or_else(Reply::ok, |found| fault(found.kind, 0.01));
    };
    let (behaviour, quota) = providers.lock().unwrap().call(world, arrival, endpoint, now);
    if *IS_TRACED {
        let Arrival { id, model, is_poison, .. } = arrival;
        println!("{now:.3} call {id} m{model} poison={is_poison} e{endpoint} {behaviour:.3?}");
    }
    let reply = match behaviour {
        Behaviour::Answer { first, rest } if arrival.is_stream => {
            let gap = secs(rest / GAPS as f64);
            let events = stream(
                [(Duration::ZERO, DELTA), (gap, DELTA), (gap, DELTA), (gap, FINISH)],
                End::Clean,
            );
            events.delay(secs(first))
        }
        Behaviour::Answer { first, .. } => {
            Reply::body(200, WHOLE).header("content-type", "application/json").delay(secs(first))
        }
        Behaviour::Fault { kind: kind @ (FaultKind::Stall | FaultKind::Cut), after } => {
            fault(kind, 0.0).delay(secs(after))
        }
        Behaviour::Fault { kind, after } => fault(kind, after),
        Behaviour::Throttle { wait } => Reply::status(429).header("retry-after", wait),
    };
    quota.into_iter().fold(reply, |reply, quota| {
        reply
            .header("x-ratelimit-limit-requests", quota.limit)
            .header("x-ratelimit-remaining-requests", quota.remaining)
            .header("x-ratelimit-reset-requests", format!("{:.3}s", quota.reset))
    })
}

fn preset(world: &World, fakes: &[Fake]) -> (BoxClient, StackHandle) {
    let url = |fake: &Fake| format!("http://{}/v1", fake.name());
    let priority = world.is_balanced.then_some(0);
    if world.is_plain {
        let endpoint = |fake| {
            priority
                .into_iter()
                .fold(Endpoint::new(Fake::name(fake), url(fake)), Endpoint::priority)
        };
        let builder = fakes
            .iter()
            .map(endpoint)
            .fold(Stack::builder(), |builder, each| builder.endpoint(each));
        let stack = builder.build(Hosts::new(fakes)).unwrap();
        return (BoxClient::new(stack.clone()), stack.handle().clone());
    }
    let builder = fakes.iter().fold(Client::builder(), |builder, fake| {
        let mut endpoint = EndpointConfig::from(Provider::openai(url(fake)).key("key"));
        endpoint.priority = priority;
        builder.endpoint(endpoint)
    });
    let client = builder.build_with(Hosts::new(fakes)).unwrap();
    (BoxClient::new(client.clone()), client.handle().clone())
}

fn request(world: &World, arrival: Arrival) -> Request<Full<Bytes>> {
    let Arrival { model, is_stream, patience, .. } = arrival;
    let mut request = match world.is_plain {
        true => Request::get("/things")
            .extension(Partition(model as u64))
            .extension(if is_stream { CallKind::Stream } else { CallKind::Whole })
            .body(Full::default())
            .unwrap(),
        false => post_json(
            "/v1/chat/completions",
            format!(r#"{{"model":"m{model}","stream":{is_stream}}}"#),
        ),
    };
    request.extensions_mut().insert(arrival);
    if let Some(patience) = patience.filter(|_| world.callers.bring_deadlines) {
        request.extensions_mut().insert(Deadline::after(secs(patience)));
    }
    request
}

pub(crate) async fn play(world: &Arc<World>, arrivals: &[Arrival]) -> Played {
    let providers = Arc::new(Mutex::new(Providers::new(arrivals.len())));
    let fakes = (0..world.endpoints.len()).map(|index| {
        let (world, providers) = (world.clone(), providers.clone());
        Fake::new(format!("e{index}"))
            .log_limit(0)
            .script(move |call| reply(&world, &providers, index, call))
    });
    let (client, handle) = preset(world, &fakes.collect::<Vec<_>>());
    let monitor =
        world.is_calm().then(|| Monitor::start(handle.health(), AlertConfig::default()).unwrap());

    let (start, mut requests) = (Instant::now(), JoinSet::new());
    for &arrival in arrivals {
        sleep_until(start + secs(arrival.at)).await;
        let response = client.send(request(world, arrival));
        let answer = async move {
            let result = response.await;
            if let Some(ledger) = Ledger::of(result.as_ref()).filter(|_| *IS_TRACED) {
                println!("{:.3} end {} {ledger}", start.elapsed().as_secs_f64(), arrival.id);
            }
            let response = result.ok().filter(|response| response.status() == 200)?;
            response.into_body().collect().await.ok()
        };
        let patience = secs(arrival.patience.unwrap_or(PATIENT));
        requests.spawn(async move {
            let is_served = matches!(timeout(patience, answer).await, Ok(Some(_)));
            if *IS_TRACED && !is_served {
                println!("{:.3} lost {arrival:.3?}", start.elapsed().as_secs_f64());
            }
            (arrival.id, is_served)
        });
    }
    let mut served = vec![false; arrivals.len()];
    for (id, is_served) in requests.join_all().await {
        served[id as usize] = is_served;
    }
    let providers = providers.lock().unwrap();
    Played {
        served,
        moved: if world.is_balanced { 0 } else { providers.moved() },
        repeats: providers.repeats(),
        is_over_limit: providers.has_run_out,
        alerts: monitor.map_or(0, |monitor| monitor.alerts().len()),
    }
}
