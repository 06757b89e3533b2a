use std::fs;

use tempfile::{NamedTempFile, TempDir};

use super::*;

async fn assert_shares(builder: FleetBuilder) {
    let [a, b] = [(); 2].map(|()| Replica::start(builder.clone(), Gate::new("primary")));
    a.gate.cool(MODEL, Instant::now() + MINUTE);
    eventually(|| b.cooling().is_some()).await;
}

async fn failure(builder: FleetBuilder) -> String {
    let replica = Replica::start(builder, Gate::new("primary")).when(LinkState::Down).await;
    format!("{:?}", replica.fleet)
}

#[tokio::test]
#[ignore = "needs valkey-server or redis-server"]
async fn a_password_works_and_is_never_shown() {
    let log = NamedTempFile::new().unwrap();
    let subscriber = tracing_subscriber::fmt().with_max_level(tracing::Level::TRACE);
    subscriber.with_writer(log.reopen().unwrap()).init();
    let with = |password, server: &Server| {
        Fleet::builder(format!("redis://:{password}@127.0.0.1:{}", server.port))
    };

    let server = Server::start_on(free_port(), &["--requirepass", "s3cret/@"]).await;
    assert_shares(with("s3cret%2F%40", &server)).await;
    let mut shown = failure(with("s3cret-wrong", &server)).await;
    assert!(shown.contains("WRONGPASS") || shown.contains("authentication"), "{shown}");
    // This server quotes the password back, as the arguments of an unknown command.
    let old = Server::start_on(free_port(), &["--rename-command", "HELLO", ""]).await;
    shown += &failure(with("s3cret", &old)).await;
    shown += &format!("{:?}", with("s3cret", &old));
    shown += &fs::read_to_string(log.path()).unwrap();
    assert!(shown.contains("store is down") && !shown.contains("s3cret"), "{shown}");
}

#[tokio::test]
#[ignore = "needs valkey-server or redis-server"]
async fn tls_works_and_checks_the_certificate() {
    let (directory, tls_port) = (TempDir::new().unwrap(), free_port().to_string());
    let [ours, other] =
        [(); 2].map(|()| rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap());
    let [certificate, key] = [("cert", ours.cert.pem()), ("key", ours.signing_key.serialize_pem())]
        .map(|(name, pem)| {
            let path = directory.path().join(name);
            fs::write(&path, pem).unwrap();
            path.to_str().unwrap().to_owned()
        });
    let arguments = [
        "--tls-port",
        &tls_port,
        "--tls-auth-clients",
        "no",
        "--tls-cert-file",
        &certificate,
        "--tls-key-file",
        &key,
    ];
    let _server = Server::start_on(free_port(), &arguments).await;

    let builder = Fleet::builder(format!("rediss://127.0.0.1:{tls_port}"));
    assert_shares(builder.clone().root_certificates(ours.cert.pem())).await;
    for distrustful in [builder.clone().root_certificates(other.cert.pem()), builder] {
        let shown = failure(distrustful).await;
        assert!(shown.contains("certificate"), "{shown}");
    }
}

#[tokio::test]
#[ignore = "needs valkey-server or redis-server"]
async fn the_store_holds_only_hashes_and_numbers() {
    let server = Server::start().await;
    let a = Replica::start(Fleet::builder(server.url()), Gate::new("s3cret"));
    a.gate.cool(MODEL, Instant::now() + MINUTE);
    a.gate.hold(Reason::Drained);
    eventually(|| server.entries().len() == 2).await;
    // Replicas of other versions rely on these names.
    let subject = Partition::named("s3cret").0;
    let fields = [format!("cool:{subject:016x}:0000000000000007"), format!("drain:{subject:016x}")];
    assert!(server.entries().into_keys().eq(fields));
    assert_eq!(server.run::<Vec<String>>(&["KEYS", "*"]), [KEY]);
}

#[test]
fn a_mistake_names_its_setting_but_no_password() {
    let good = || Fleet::builder("redis://:s3cret@127.0.0.1");
    let cases = [
        (Fleet::builder("http://:s3cret@127.0.0.1"), "url"),
        (Fleet::builder("redis://:s3cret/x@127.0.0.1"), "url"),
        (Fleet::builder("redis://:s3cret@127.0.0.1/db"), "url"),
        (Fleet::builder(""), "url"),
        (good().root_certificates("x"), "url"),
        (Fleet::builder("rediss://127.0.0.1").root_certificates("x"), "root_certificates"),
        (good().namespace(""), "namespace"),
        (good().namespace("a b"), "namespace"),
        (good().namespace("a".repeat(129)), "namespace"),
    ];
    for (builder, setting) in cases {
        let error = builder.check().unwrap_err();
        assert_eq!(error.setting(), setting);
        assert!(!format!("{error} {error:?} {builder:?}").contains("s3cret"));
    }
    good().namespace("a".repeat(128)).check().unwrap();
    assert!(good().start().unwrap_err().to_string().contains("tokio runtime"));
}
