//! Who gets the blame, and which traffic moves: long answers, many models and many tenants.

use std::time::Duration;

use backstop::{
    BoxClient, Deadline, Stack,
    health::{AlertState, Status},
};
use backstop_test::{Fake, Hosts, Reply};
use fastrand::Rng;
use http::Request;
use http_body_util::Full;
use tokio::time::sleep;

use crate::{
    support::{Pair, endpoint, get, secs, served},
    traffic::{Traffic, answer_in, both, chat, is_for, llm, monitor},
};

#[tokio::test(start_paused = true)]
async fn nobody_notices_a_tenant_whose_requests_always_crash() {
    let (burst, endless) = (Traffic::new(12, 1000.0), Traffic::new(500, 10.0));
    for (poison, begins) in [(burst, 0.0), (burst, 40.0), (endless, 0.0), (endless, 40.0)] {
        let pair = Pair::new();
        for fake in [&pair.a, &pair.b] {
            fake.script(|call| match call.header("x-poison") {
                Some(_) => Reply::status(500).delay(secs(0.05)),
                None => answer_in(call, 10.0..30.0),
            });
        }
        let client = both(&pair);
        let monitor = monitor(client.handle());
        let tenant = async {
            sleep(secs(begins)).await;
            let request = |_| {
                let mut request = chat("m", false);
                request.headers_mut().insert("x-poison", 1.into());
                request
            };
            poison.send(BoxClient::new(client.clone()), request).await
        };
        let (others, _) = tokio::join!(Traffic::new(200, 2.0).chat(&client, "m", false), tenant);
        assert_eq!(
            (others.by("a"), monitor.alerts().len()),
            (200, 0),
            "{} from {begins}",
            poison.count
        );
    }
}

#[tokio::test(start_paused = true)]
async fn only_the_model_that_fails_moves() {
    for names in [&["a", "b"][..], &["a"]] {
        let pair = Pair::new();
        pair.a.script(|call| match is_for(call, "broken") {
            true => Reply::status(500),
            false => answer_in(call, 1.0..3.0),
        });
        let client = llm(names).build_with(pair.hosts()).unwrap();
        let (healthy, broken) = tokio::join!(
            Traffic::new(60, 0.5).chat(&client, "healthy", false),
            Traffic::new(1200, 10.0).chat(&client, "broken", false)
        );
        assert_eq!(healthy.by("a"), 60);
        if names.len() == 2 {
            assert_eq!(broken.by("b"), 1200);
            assert!(pair.a.count() < 60 + 250, "{} calls", pair.a.count());
        }
    }
}

#[tokio::test(start_paused = true)]
async fn nobody_waits_for_a_long_trial_to_end() {
    let only =
        Fake::new("a").script(|call| match (100.0..104.0).contains(&call.at.as_secs_f64()) {
            true => Reply::status(503),
            false => Reply::ok().delay(secs(90.0)),
        });
    let client = llm(&["a"]).build_with(only).unwrap();
    let servers = Traffic::new(600, 2.0).chat(&client, "m", false).await;
    // Those that come as the outage begins may run out of attempts.
    assert_eq!(servers.after(202).lost(), 0);
}

#[tokio::test(start_paused = true)]
async fn an_endpoint_that_hangs_from_the_start_is_left_though_its_callers_give_up_first() {
    for (answers, models) in [(0.5..2.0, 1), (4.0..8.0, 1), (0.5..2.0, 300)] {
        let pair = Pair::new();
        pair.a.always(Reply::hang());
        pair.b.script(move |call| answer_in(call, answers.clone()));
        let client = both(&pair);
        let monitor = monitor(client.handle());
        let request = |index| chat(&format!("m{}", index % models), false);
        let traffic = Traffic::new(180, 1.0).leaving_after(10.0);
        let lost = traffic.send(BoxClient::new(client.clone()), request).await.after(35).lost();
        assert!(lost <= 10, "{lost} with {models} models");
        assert_eq!(monitor.firing()[0].endpoint, "a");
    }
}

#[tokio::test(start_paused = true)]
async fn streams_that_stall_after_their_first_token_move() {
    for begins in [0.0, 60.0] {
        let pair = Pair::new();
        let healthy = || Reply::ok().text("a few short words").gap(secs(0.05));
        pair.a.script(move |call| match call.at >= secs(begins) {
            true => Reply::stream_stall(1, secs(5.0)),
            false => healthy(),
        });
        pair.b.always(healthy());
        let client = both(&pair);
        let monitor = monitor(client.handle());
        let servers = Traffic::new(300, 1.0).leaving_after(10.0).chat(&client, "m", true).await;
        assert!(servers.lost() <= 35, "{} from {begins}", servers.lost());
        assert_eq!(monitor.firing()[0].endpoint, "a");
    }
}

#[tokio::test(start_paused = true)]
async fn a_rare_model_that_hangs_moves_alone() {
    let pair = Pair::new();
    pair.a.script(|call| match is_for(call, "rare") && call.at > secs(100.0) {
        true => Reply::hang(),
        false => answer_in(call, 0.5..2.0),
    });
    let client = both(&pair);
    let monitor = monitor(client.handle());
    let (common, rare) = tokio::join!(
        Traffic::new(2850, 4.75).leaving_after(10.0).chat(&client, "common", false),
        Traffic::new(150, 0.25).leaving_after(10.0).chat(&client, "rare", false)
    );
    assert_eq!(common.by("a"), 2850);
    assert!(rare.lost() <= 15, "{}", rare.lost());
    assert_eq!(monitor.firing()[0].endpoint, "a");
}

#[tokio::test(start_paused = true)]
async fn a_hanging_replica_is_left_though_every_request_brings_a_short_deadline() {
    let fakes =
        ["a", "b", "c"].map(|name| Fake::new(name).script(|call| answer_in(call, 0.005..0.03)));
    fakes[1].always(Reply::hang());
    let replicas = fakes.iter().map(|fake| endpoint(fake.name()).priority(0));
    let stack: Stack = replicas
        .fold(Stack::builder(), |builder, replica| builder.endpoint(replica))
        .build(Hosts::new(&fakes))
        .unwrap();
    let request = |_| {
        let mut request = get();
        request.extensions_mut().insert(Deadline::after(Duration::from_millis(200)));
        request
    };
    let servers = Traffic::new(3000, 50.0).send(BoxClient::new(stack.clone()), request).await;
    assert!(servers.lost() <= 30, "{}", servers.lost());
    assert_ne!(stack.handle().health().endpoints()[1].status, Status::Healthy);
}

#[tokio::test(start_paused = true)]
async fn a_few_quick_errors_among_slow_answers_move_nothing() {
    let pair = Pair::new();
    pair.a.script(|call| match Rng::with_seed(call.index as u64).f64() < 0.02 {
        true => Reply::status(503),
        false => Reply::ok().delay(secs(30.0)),
    });
    let client = both(&pair);
    let monitor = monitor(client.handle());
    let servers = Traffic::new(3000, 50.0).chat(&client, "m", false).await;
    assert_eq!((pair.a.count(), servers.lost(), monitor.alerts().len()), (3000, 0, 0));
    assert_eq!(client.health()[0].status, Status::Healthy);
}

#[tokio::test(start_paused = true)]
async fn callers_who_leave_in_mid_stream_make_a_few_errors_look_no_worse() {
    let pair = Pair::new();
    pair.a.script(|call| match Rng::with_seed(call.index as u64).f64() {
        ..0.02 => Reply::status(500),
        ..0.1 => Reply::ok(),
        _ => Reply::ok().text("word ".repeat(50)).gap(secs(0.1)),
    });
    let client = both(&pair);
    let monitor = monitor(client.handle());
    Traffic::new(2000, 10.0).leaving_after(1.05).chat(&client, "m", true).await;
    assert_eq!((pair.a.count(), monitor.alerts().len()), (2000, 0));
}

#[tokio::test(start_paused = true)]
async fn a_batch_of_long_calls_to_another_model_moves_nothing_and_is_not_hedged() {
    let pair = Pair::new();
    pair.a.script(|call| match is_for(call, "slow") {
        true => Reply::ok().delay(secs(15.0)),
        false => answer_in(call, 0.04..0.06),
    });
    let client = llm(&["a", "b"]).hedge(true).build_with(pair.hosts()).unwrap();
    let monitor = monitor(client.handle());
    let batch = async {
        sleep(secs(20.0)).await;
        Traffic::new(8, 1000.0).chat(&client, "slow", false).await
    };
    tokio::join!(Traffic::new(600, 10.0).chat(&client, "quick", false), batch);
    assert_eq!((pair.a.count(), pair.b.count(), monitor.alerts().len()), (608, 0, 0));
}

#[tokio::test(start_paused = true)]
async fn one_path_that_answers_401_parks_nothing() {
    for is_warm in [true, false] {
        let pair = Pair::new();
        for fake in [&pair.a, &pair.b] {
            fake.script(|call| Reply::status(if call.uri.path() == "/admin" { 401 } else { 200 }));
        }
        let stack = pair.stack();
        if is_warm {
            served(stack.send(get())).await;
        }
        for _ in 0..20 {
            let admin = Request::get("/admin").body(Full::default()).unwrap();
            assert_eq!(stack.send(admin).await.unwrap().status(), 401);
            assert_eq!(served(stack.send(get())).await, "a");
            sleep(secs(0.1)).await;
        }
        let circuits = stack.handle().circuits();
        assert!(!is_warm || circuits.iter().all(|circuit| circuit.stats().openings == 0));
    }
}

#[tokio::test(start_paused = true)]
async fn an_idle_backups_alert_resolves_and_its_next_outage_raises_another() {
    let pair = Pair::new();
    for fake in [&pair.a, &pair.b] {
        fake.script(|call| match (10.0..22.0).contains(&(call.at.as_secs_f64() % 300.0)) {
            true => Reply::status(503),
            false => Reply::ok(),
        });
    }
    let stack = pair.stack();
    let monitor = monitor(stack.handle());
    for outages in 1..=2 {
        Traffic::new(1500, 5.0).send(BoxClient::new(stack.clone()), |_| get()).await;
        let raised = monitor
            .alerts()
            .into_iter()
            .filter(|alert| alert.endpoint == "b" && alert.state == AlertState::Firing);
        assert_eq!((raised.count(), monitor.firing().len()), (outages, 0));
        assert_eq!(stack.handle().health().endpoints()[1].status, Status::Healthy);
    }
}

#[tokio::test(start_paused = true)]
async fn a_healthy_model_is_served_by_an_endpoint_whose_other_models_have_opened_its_circuit() {
    let pair = Pair::new();
    pair.a.script(|call| if is_for(call, "healthy") { Reply::ok() } else { Reply::status(503) });
    let client = both(&pair);
    let busy = Traffic::new(1000, 10.0);
    let later = async {
        sleep(secs(20.0)).await;
        Traffic::new(30, 0.5).chat(&client, "healthy", false).await
    };
    let (healthy, ..) =
        tokio::join!(later, busy.chat(&client, "one", false), busy.chat(&client, "two", false));
    assert_eq!(healthy.by("a"), 30);
}

#[tokio::test(start_paused = true)]
async fn a_burst_of_one_tenants_broken_streams_or_unknown_models_moves_nothing() {
    let pair = Pair::new();
    for fake in [&pair.a, &pair.b] {
        fake.script(|call| match (is_for(call, "m"), call.json()["stream"] == true) {
            (true, true) => Reply::stream_error(2).gap(secs(0.1)),
            (true, false) => answer_in(call, 1.0..3.0),
            (false, _) => Reply::status(500),
        });
    }
    let client = both(&pair);
    let tenant = async {
        sleep(secs(30.0)).await;
        let burst = Traffic::new(40, 1000.0);
        burst.chat(&client, "m", true).await;
        burst.send(BoxClient::new(client.clone()), |index| chat(&index.to_string(), false)).await
    };
    let (others, _) = tokio::join!(Traffic::new(200, 2.0).chat(&client, "m", false), tenant);
    assert_eq!((others.by("a"), client.handle().circuits()[0].stats().openings), (200, 0));
}

#[tokio::test(start_paused = true)]
async fn many_paths_that_answer_401_from_the_start_keep_no_other_path_out() {
    let pair = Pair::new();
    for fake in [&pair.a, &pair.b] {
        fake.script(|call| Reply::status(if call.uri.path() == "/things" { 200 } else { 401 }));
    }
    let client = BoxClient::new(pair.stack());
    let admin = |id| Request::get(format!("/admin/{id}")).body(Full::default()).unwrap();
    let later = async {
        sleep(secs(5.0)).await;
        Traffic::new(10, 0.1).send(client.clone(), |_| get()).await
    };
    let (others, _) = tokio::join!(later, Traffic::new(1000, 10.0).send(client.clone(), admin));
    assert_eq!(others.lost(), 0);
}
