//! A real Valkey or Redis server of one's own, on a free loopback port.

use std::{
    net::{TcpListener, TcpStream},
    process::{Child, Command, Stdio},
    time::Duration,
};

use tempfile::TempDir;

pub(crate) struct Server {
    pub(crate) port: u16,
    pub(crate) process: Child,
    _directory: TempDir,
}

impl Server {
    pub(crate) async fn start() -> Self {
        Self::start_on(free_port(), &[]).await
    }

    pub(crate) async fn start_on(port: u16, arguments: &[&str]) -> Self {
        let directory = TempDir::new().unwrap();
        let spawn = |program| {
            Command::new(program)
                .args(["--bind", "127.0.0.1", "--port", &port.to_string(), "--save", ""])
                .args(arguments)
                .current_dir(&directory)
                .stdout(Stdio::null())
                .spawn()
        };
        let process = spawn("valkey-server").or_else(|_| spawn("redis-server"));
        let process = process.expect("valkey-server or redis-server should be on the PATH");
        let mut server = Self { port, process, _directory: directory };
        while TcpStream::connect(("127.0.0.1", port)).is_err() {
            assert!(server.process.try_wait().unwrap().is_none(), "the server did not start");
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
        server
    }

    pub(crate) fn url(&self) -> String {
        format!("redis://127.0.0.1:{}", self.port)
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let _ended = self.process.kill().and_then(|()| self.process.wait());
    }
}

pub(crate) fn free_port() -> u16 {
    TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port()
}
