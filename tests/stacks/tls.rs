//! The layers over real TLS and HTTP/2, on both kinds of runtime.

use std::{
    future::poll_fn,
    sync::{Arc, Mutex},
};

use backstop::{Endpoint, ErrorKind, Ledger, Stack, Stop};
use backstop_test::read_body;
use bytes::Bytes;
use h2::{Reason, server::SendResponse};
use http::{Response, Version};
use hyper_rustls::HttpsConnectorBuilder;
use hyper_util::{client::legacy::Client, rt::TokioExecutor};
use rustls::{
    ClientConfig, RootCertStore, ServerConfig, crypto::aws_lc_rs, pki_types::CertificateDer,
};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpListener, TcpStream},
    task::JoinSet,
};
use tokio_rustls::{TlsAcceptor, server::TlsStream};

use crate::support::{post, served};

#[derive(Clone, Copy, PartialEq)]
enum Behaviour {
    Answer,
    RefuseStream,
    ResetStream,
    ResetMidBody,
    /// Answers, and tells the client to use another connection from now on.
    AnswerAndGoAway,
    /// Reads a request, and sends GOAWAY with this last stream id in place of an answer.
    GoAway(u8),
}

/// The bodies of the requests that a server has read.
type Processed = Arc<Mutex<Vec<Vec<u8>>>>;

struct Server {
    url: String,
    certificate: CertificateDer<'static>,
    processed: Processed,
}

async fn serve(behaviour: Behaviour) -> Server {
    let issued = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
    let certificate = issued.cert.der().clone();
    let config = ServerConfig::builder_with_provider(aws_lc_rs::default_provider().into());
    let mut config = config
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_no_client_auth()
        .with_single_cert(vec![certificate.clone()], issued.signing_key.into())
        .unwrap();
    config.alpn_protocols = vec![b"h2".to_vec()];
    let (acceptor, listener) =
        (TlsAcceptor::from(Arc::new(config)), TcpListener::bind("127.0.0.1:0").await.unwrap());
    let server = Server {
        url: format!("https://{}", listener.local_addr().unwrap()),
        certificate,
        processed: Arc::default(),
    };

    let processed = server.processed.clone();
    tokio::spawn(async move {
        while let Ok((socket, _)) = listener.accept().await {
            let (accepting, processed) = (acceptor.accept(socket), processed.clone());
            tokio::spawn(async move {
                match (accepting.await.ok()?, behaviour) {
                    (socket, Behaviour::GoAway(last)) => go_away(socket, last).await.ok(),
                    (socket, _) => speak_h2(socket, behaviour, processed).await.ok(),
                }
            });
        }
    });
    server
}

async fn speak_h2(
    socket: TlsStream<TcpStream>,
    behaviour: Behaviour,
    processed: Processed,
) -> Result<(), h2::Error> {
    let mut connection = h2::server::handshake(socket).await?;
    while let Some((request, respond)) = connection.accept().await.transpose()? {
        tokio::spawn(answer(request.into_body(), respond, behaviour, processed.clone()));
        if behaviour == Behaviour::AnswerAndGoAway {
            connection.graceful_shutdown();
        }
    }
    poll_fn(|cx| connection.poll_closed(cx)).await
}

async fn answer(
    mut body: h2::RecvStream,
    mut respond: SendResponse<Bytes>,
    behaviour: Behaviour,
    processed: Processed,
) -> Result<(), h2::Error> {
    let mut read = Vec::new();
    while let Some(data) = body.data().await {
        read.extend(data?);
    }
    processed.lock().unwrap().push(read);
    match behaviour {
        Behaviour::RefuseStream => respond.send_reset(Reason::REFUSED_STREAM),
        Behaviour::ResetStream => respond.send_reset(Reason::INTERNAL_ERROR),
        Behaviour::ResetMidBody => {
            let mut stream = respond.send_response(Response::new(()), false)?;
            stream.send_data("half".into(), false)?;
            tokio::time::sleep(crate::support::secs(0.2)).await;
            stream.send_reset(Reason::REFUSED_STREAM);
        }
        _ => respond.send_response(Response::new(()), false)?.send_data("whole".into(), true)?,
    }
    Ok(())
}

/// h2's server never names a last stream below one that it has read, so this writes the frames.
async fn go_away(mut socket: TlsStream<TcpStream>, last_stream: u8) -> std::io::Result<()> {
    const DATA: u8 = 0;
    const SETTINGS: u8 = 4;
    const GOAWAY: u8 = 7;
    socket.write_all(&[0, 0, 0, SETTINGS, 0, 0, 0, 0, 0]).await?;
    socket.read_exact(&mut [0; 24]).await?;
    let mut header = [0xff; 9];
    while header[3] != DATA {
        socket.read_exact(&mut header).await?;
        socket
            .read_exact(&mut vec![0; usize::from(u16::from_be_bytes([header[1], header[2]]))])
            .await?;
    }
    socket.write_all(&[0, 0, 8, GOAWAY, 0, 0, 0, 0, 0, 0, 0, 0, last_stream, 0, 0, 0, 0]).await?;
    socket.shutdown().await?;
    socket.read_to_end(&mut Vec::new()).await.map(drop)
}

fn stack(servers: &[&Server], trusted: &[&Server]) -> Stack {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(trusted.iter().map(|server| server.certificate.clone()));
    let config = ClientConfig::builder_with_provider(aws_lc_rs::default_provider().into());
    let config = config
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_root_certificates(roots)
        .with_no_client_auth();
    let connector = HttpsConnectorBuilder::new()
        .with_tls_config(config)
        .https_only()
        .enable_all_versions()
        .build();
    let endpoints =
        ["a", "b"].into_iter().zip(servers).map(|(name, server)| Endpoint::new(name, &server.url));
    endpoints
        .fold(Stack::builder(), |builder, endpoint| builder.endpoint(endpoint))
        .build(Client::builder(TokioExecutor::new()).build(connector))
        .unwrap()
}

async fn a_post_that_the_server_turned_away_goes_elsewhere() {
    for behaviour in [Behaviour::RefuseStream, Behaviour::GoAway(0)] {
        let (a, b) = (serve(behaviour).await, serve(Behaviour::Answer).await);
        let response = stack(&[&a, &b], &[&a, &b]).send(post()).await.unwrap();
        assert_eq!(
            (response.version(), backstop::served_by(&response)),
            (Version::HTTP_2, Some("b"))
        );
        assert!(!Ledger::of(Ok(&response)).unwrap().attempts()[0].may_have_been_processed());
    }
}

async fn a_post_that_the_server_may_have_taken_is_not_sent_again() {
    for behaviour in [Behaviour::ResetStream, Behaviour::GoAway(1)] {
        let (a, b) = (serve(behaviour).await, serve(Behaviour::Answer).await);
        let error = stack(&[&a, &b], &[&a, &b]).send(post()).await.unwrap_err();
        assert_eq!(
            (error.kind(), error.ledger().unwrap().stop()),
            (ErrorKind::Transport, Some(Stop::NotReplayable))
        );
        assert_eq!(b.processed.lock().unwrap().len(), 0);
    }
}

async fn a_stream_that_is_reset_after_its_head_fails_the_body() {
    let a = serve(Behaviour::ResetMidBody).await;
    let stack = stack(&[&a], &[&a]);
    let received = read_body(stack.send(post()).await.unwrap()).await;
    assert_eq!(
        (received.text().as_str(), received.error.unwrap().kind()),
        ("half", ErrorKind::BrokenStream)
    );
    assert_eq!(
        (a.processed.lock().unwrap().len(), stack.handle().circuit("a").unwrap().stats().failures),
        (1, 1)
    );
}

async fn an_untrusted_certificate_is_a_connect_failure() {
    let (a, b) = (serve(Behaviour::Answer).await, serve(Behaviour::Answer).await);
    assert_eq!(served(stack(&[&a, &b], &[&b]).send(post())).await, "b");
    assert_eq!(a.processed.lock().unwrap().len(), 0);
}

async fn no_post_is_processed_twice_while_the_server_keeps_going_away() {
    let (a, b) = (serve(Behaviour::AnswerAndGoAway).await, serve(Behaviour::Answer).await);
    let stack = stack(&[&a, &b], &[&a, &b]);
    let mut callers = JoinSet::new();
    for caller in 0..8 {
        let stack = stack.clone();
        callers.spawn(async move {
            let mut results = Vec::new();
            for id in (0..10).map(|turn| vec![caller, turn]) {
                results.push((id.clone(), stack.send(post().map(|_| id.into())).await.err()));
            }
            results
        });
    }
    let results: Vec<_> = callers.join_all().await.into_iter().flatten().collect();
    let processed = [a, b].map(|server| server.processed.lock().unwrap().clone()).concat();
    for (id, error) in &results {
        let times = processed.iter().filter(|body| *body == id).count();
        // A connection can close under a request in a way that leaves its fate unknown.
        let is_unknown = error
            .as_ref()
            .is_some_and(|error| error.ledger().unwrap().stop() == Some(Stop::NotReplayable));
        assert!(times == 1 || times == 0 && is_unknown, "{id:?}: {times} times, {error:?}");
    }
    assert!(results.iter().filter(|(_, error)| error.is_none()).count() >= 40);
}

macro_rules! on_both_runtimes {
    ($($test:ident,)*) => {
        mod current_thread {
            $(#[tokio::test] async fn $test() { super::$test().await })*
        }
        mod multi_thread {
            $(#[tokio::test(flavor = "multi_thread")] async fn $test() { super::$test().await })*
        }
    };
}

on_both_runtimes! {
    a_post_that_the_server_turned_away_goes_elsewhere,
    a_post_that_the_server_may_have_taken_is_not_sent_again,
    a_stream_that_is_reset_after_its_head_fails_the_body,
    an_untrusted_certificate_is_a_connect_failure,
    no_post_is_processed_twice_while_the_server_keeps_going_away,
}
