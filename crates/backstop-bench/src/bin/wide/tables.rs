//! What is measured.

use std::{iter, time::Duration};

use http::{StatusCode, Uri};

use crate::{
    interface::{
        Bench,
        Interface::{self, *},
    },
    job::{Job, Mode, completion, completion_of, embeddings, events, failure, prose},
    upstream::{Reply, cut},
};

pub(crate) struct Table {
    /// What the times are for.
    pub(crate) unit: &'static str,
    pub(crate) columns: Vec<Interface>,
    pub(crate) jobs: Vec<Job>,
}

type Make = fn(&Bench) -> Table;

pub(crate) const ALL: [(&str, Make); 11] = [
    ("gateway", gateway),
    ("prompts", prompts),
    ("embeddings", vectors),
    ("streams", streams),
    ("live", live_streams),
    ("open", open_streams),
    ("tiers", tiers),
    ("endpoints", endpoints),
    ("origins", origins),
    ("failures", failures),
    ("outage", outage),
];

const EVERY: [Interface; 9] =
    [ByHand, Stack, Client, Chat, Hyper, OnHyper, OnReqwest, Relay, Gateway];
const WITH_FAILOVER: [Interface; 4] = [ByHand, Stack, Client, Gateway];

fn table(unit: &'static str, columns: &[Interface], jobs: impl IntoIterator<Item = Job>) -> Table {
    Table { unit, columns: columns.to_vec(), jobs: jobs.into_iter().collect() }
}

fn prompt(kilobytes: usize) -> Job {
    let callers = if kilobytes > 1000 { 1 } else { 32 };
    Job { prompt: prose(kilobytes * 1000), callers, ..Job::chat(format!("{kilobytes} KB")) }
}

fn gateway(bench: &Bench) -> Table {
    let mut table = table("request", &[Relay, Gateway], [1, 256].map(prompt));
    table.columns.extend(bench.foreign.is_some().then_some(Foreign));
    table
}

fn prompts(_: &Bench) -> Table {
    let by_size = [1, 16, 256, 2000, 20_000].map(|size| Job { units: size, ..prompt(size) });
    let heading = "2000 KB in 10,000 turns".into();
    let turns = Job { heading, turns: 10_000, ..by_size[3].clone() };
    table("KB of prompt", &EVERY, by_size.into_iter().chain([turns]))
}

fn vectors(_: &Bench) -> Table {
    let jobs = [100, 1000, 10_000].map(|size| {
        let reply = embeddings(size * 1000);
        let (uris, units) = ([Uri::from_static("/v1/embeddings")].into(), reply.len() / 1000);
        Job { uris, units, callers: 1, ..Job::chat(format!("{size} KB")).replying(reply) }
    });
    let columns: Vec<_> = EVERY.into_iter().filter(|&column| column != Chat).collect();
    table("KB of embeddings", &columns, jobs)
}

fn stream(heading: String, units: usize, reply: Reply) -> Job {
    Job { units, callers: 1, ..Job::chat(heading).replying(reply) }
}

fn streams(_: &Bench) -> Table {
    let apart = [1000, 100_000].map(|count| {
        stream(format!("{count} events, a chunk each"), count, Reply::stream(events(count).into()))
    });
    let recut = [(100_000, 16_384), (30, 1), (300, 1)].map(|(count, size)| {
        let reply = Reply::stream(cut(events(count).concat().into(), size));
        stream(format!("{count} events, in chunks of {size} B"), count, reply)
    });
    table("event, sent as fast as it is read", &EVERY, apart.into_iter().chain(recut))
}

fn live_streams(_: &Bench) -> Table {
    let jobs = [("one by one", 1), ("in bursts of 4", 4), ("in bursts of 32", 32)];
    let jobs = jobs.map(|(heading, burst)| {
        let (count, pauses) = (100 * burst, Some((Duration::from_millis(2), burst)));
        let reply = Reply { pauses, ..Reply::stream(events(count).into()) };
        Job { callers: 32, ..stream(heading.into(), count, reply) }
    });
    table("event, in 32 streams that pause for 2 ms", &[Relay, Gateway], jobs)
}

fn open_streams(bench: &Bench) -> Table {
    // Each stream is two sockets here, and two in the process between.
    let most = 10_000.min(bench.max_files.saturating_sub(200) as usize / 2);
    let jobs = [(most / 10, 1), (most, 1), (most, 64)].map(|(count, size)| {
        let pauses = Some((Duration::from_secs(3600), 20));
        let reply = Reply { pauses, ..Reply::stream(events(30).into()) };
        let heading = format!("{count} streams, prompts of {size} KB");
        Job { heading, mode: Mode::Held(count), ..prompt(size).replying(reply) }
    });
    table("open stream", &[Relay, Gateway], jobs)
}

/// Prose is the classifier's worst case, since it reads on until it finds code.
fn tiers(_: &Bench) -> Table {
    let jobs = [1, 256, 20_000].map(|size| Job { units: size, mode: Mode::Tiered, ..prompt(size) });
    table("KB of prose, with the tier classifier", &[Client, Chat, Gateway], jobs)
}

fn endpoints(_: &Bench) -> Table {
    let jobs = [("in order", Mode::Plain), ("balanced", Mode::Balanced)].map(|(how, mode)| {
        [2, 32, 1000].map(|count| {
            let replies = vec![completion(); count].into();
            Job { replies, mode, ..Job::chat(format!("{count} endpoints, {how}")) }
        })
    });
    table("request", &WITH_FAILOVER, jobs.into_iter().flatten())
}

fn origins(_: &Bench) -> Table {
    let jobs = [1, 100, 10_000, 100_000].map(|count| {
        let uri = |index| format!("http://host-{index}.example/").parse().expect("it is a URI");
        let uris = (0..count).map(uri).collect();
        Job { uris, mode: Mode::Origins, ..Job::chat(count.to_string()) }
    });
    table("request, to so many origins in turn", &[Stack], jobs)
}

fn failures(_: &Bench) -> Table {
    let job = |heading, replies: &[Reply], mode| Job {
        replies: replies.into(),
        mode,
        ..Job::chat(heading)
    };
    let unavailable = failure(StatusCode::SERVICE_UNAVAILABLE);
    let jobs = [
        job("an answer", &[completion(), completion()], Mode::Forgiving),
        job("503, then an answer", &[unavailable.clone(), completion()], Mode::Forgiving),
        job("a blank 200, then an answer", &[completion_of(""), completion()], Mode::Forgiving),
        job("an open breaker, then an answer", &[unavailable, completion()], Mode::Plain),
        Job::chat("400").replying(failure(StatusCode::BAD_REQUEST)),
        Job::chat("refused, with every key parked").replying(failure(StatusCode::UNAUTHORIZED)),
    ];
    table("request", &[ByHand, Client, Gateway], jobs)
}

fn outage(_: &Bench) -> Table {
    let jobs = [
        ("all answer 503", StatusCode::SERVICE_UNAVAILABLE, Mode::Forgiving),
        ("all parked", StatusCode::UNAUTHORIZED, Mode::Plain),
    ];
    let jobs = jobs.map(|(what, status, mode)| {
        [2, 32, 1000].map(|count| {
            let replies = iter::repeat_n(failure(status), count).collect();
            let job = Job::chat(format!("{count} endpoints, {what}"));
            Job { replies, mode, units: count, callers: 1, ..job }
        })
    });
    table("endpoint, when none can serve", &WITH_FAILOVER, jobs.into_iter().flatten())
}
