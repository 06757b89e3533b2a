use std::{fs, path::PathBuf, process::Stdio, time::Duration};

use backstop_test::{Fake, Reply, chat_request, stream_request};
use tokio::{
    io::{AsyncBufReadExt, BufReader, Lines},
    process::{Child, ChildStderr, Command},
    time::timeout,
};

use crate::rig::{Answer, open, send};

pub(crate) fn program(arguments: &[&str]) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_backstop-gateway"));
    command.args(arguments).stderr(Stdio::piped()).kill_on_drop(true);
    command
}

pub(crate) fn write(name: &str, text: &str) -> String {
    let file = PathBuf::from(env!("CARGO_TARGET_TMPDIR")).join(format!("{name}.toml"));
    fs::write(&file, text).unwrap();
    file.display().to_string()
}

pub(crate) struct Running {
    pub(crate) child: Child,
    pub(crate) log: Lines<BufReader<ChildStderr>>,
    pub(crate) url: String,
}

impl Running {
    async fn start(arguments: &[&str]) -> Self {
        Self::spawn(&mut program(arguments)).await
    }

    pub(crate) async fn spawn(command: &mut Command) -> Self {
        let mut child = command.args(["--listen", "127.0.0.1:0"]).spawn().unwrap();
        let log = BufReader::new(child.stderr.take().unwrap()).lines();
        let mut running = Self { child, log, url: String::new() };
        running.url = running.hear("listening on ").await.split("/v1").next().unwrap().to_owned();
        running
    }

    /// Waits for a line of the log that has `words`, and returns what follows them.
    async fn hear(&mut self, words: &str) -> String {
        loop {
            let line = timeout(Duration::from_secs(30), self.log.next_line()).await;
            if let Some((_, rest)) = line.unwrap().unwrap().unwrap().split_once(words) {
                return rest.to_owned();
            }
        }
    }
}

pub(crate) async fn signal(child: &Child, name: &str) {
    let script = format!("kill -s {name} {}", child.id().unwrap());
    assert!(Command::new("sh").args(["-c", &script]).status().await.unwrap().success());
}

#[tokio::test]
async fn check_tells_a_good_file_from_a_bad_one() {
    let good = write("good", "[[endpoint]]\nurl = 'http://localhost:1/v1'");
    assert!(program(&["--check", &good]).output().await.unwrap().status.success());
    let bad = write("bad", "[[endpoint]]\nurl = 'localhost'");
    let output = program(&["--config", &bad, "--check"]).output().await.unwrap();
    assert_eq!(output.status.code(), Some(1));
    assert!(String::from_utf8_lossy(&output.stderr).contains("bad.toml: line 2: "));
}

#[tokio::test]
async fn a_file_may_be_in_utf_16_and_one_in_a_code_page_is_told_so() {
    let (file, text) =
        (write("encoded", ""), "\u{feff}[[endpoint]]\nurl = 'http://localhost:1/v1'");
    fs::write(&file, Vec::from_iter(text.encode_utf16().flat_map(u16::to_le_bytes))).unwrap();
    assert!(program(&["--check", &file]).output().await.unwrap().status.success());
    fs::write(&file, b"[[endpoint]]\nname = 'caf\xe9'").unwrap();
    let output = program(&["--check", &file]).output().await.unwrap();
    assert!(String::from_utf8_lossy(&output.stderr).contains("line 2: save the file as UTF-8"));
}

#[tokio::test]
async fn the_demo_answers_and_has_metrics() {
    let running = Running::start(&["--demo"]).await;
    assert!(send(chat_request(&running.url)).await.text.contains("Hello from"));
    let metrics = http::Request::get(format!("{}/metrics", running.url)).body("".into()).unwrap();
    let metrics = send(metrics).await.text;
    for name in [
        "backstop_calls_total{",
        "backstop_first_output_seconds_bucket{",
        "backstop_gateway_responses_total{",
    ] {
        assert!(metrics.contains(name), "{metrics}");
    }
}

#[tokio::test]
async fn sighup_reloads_a_good_file_and_sigterm_lets_a_stream_finish() {
    let fake = Fake::new("a");
    let server = fake.serve().await.unwrap();
    let settings = |model| format!("[[endpoint]]\nurl = '{}/v1/'\nmodel = {model}", server.url());
    let mut running = Running::start(&["--config", &write("live", &settings("'old'"))]).await;
    for (model, words, served) in
        [("oops", "keeping the old settings", "old"), ("'new'", "reloaded", "new")]
    {
        write("live", &settings(model));
        signal(&running.child, "HUP").await;
        running.hear(words).await;
        assert_eq!(send(chat_request(&running.url)).await.json["model"], served);
    }
    assert_eq!(fake.last_call().unwrap().uri, "/v1/chat/completions");

    fake.always(Reply::ok().gap(Duration::from_millis(200)));
    let stream = open(stream_request(&running.url)).await;
    signal(&running.child, "TERM").await;
    running.hear("stopping").await;
    signal(&running.child, "TERM").await;
    assert!(Answer::of(stream).await.text.ends_with("data: [DONE]\n\n"));
    assert!(running.child.wait().await.unwrap().success());
}
