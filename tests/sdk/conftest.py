"""Starts the gateway over fake providers, for the official SDKs and a browser to use."""

import os
import re
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import pytest

BUILT = Path(os.environ.get("CARGO_TARGET_DIR", Path(__file__).parents[2] / "target")) / "debug"
CLIENT_KEY = "client-key"
ODD_NAME = "<img src=x onerror=alert(1)>"


@contextmanager
def running(*command: str | Path, env: dict[str, str] | None = None) -> Iterator[str]:
    """Runs a program that says where it listens, and yields that origin."""
    with subprocess.Popen(
        command, env={**os.environ, **(env or {})}, stderr=subprocess.PIPE, text=True
    ) as process:
        try:
            line = process.stderr.readline() if process.stderr else ""
            found = re.search(r"listening on (http://[\d.:]+)", line)
            assert found, f"{command[0]} said: {line}"
            yield found[1]
        finally:
            process.kill()


@pytest.fixture(scope="session")
def provider() -> Iterator[str]:
    with running(BUILT / "examples" / "fake_provider") as origin:
        yield origin


@pytest.fixture
def gateway(provider: str, tmp_path: Path) -> Iterator[str]:
    """A fresh gateway whose first endpoint is down."""
    config = tmp_path / "backstop.toml"
    config.write_text(f"""
        client_keys_env = "CLIENT_KEYS"
        deadline = "20s"
        heartbeat = "1s"
        retry.attempts = 2

        [[endpoint]]
        name = "{ODD_NAME}"
        url = "{provider}/down/v1"
        also = ["anthropic"]
        embedding_models = ["ok"]

        [[endpoint]]
        name = "backup"
        url = "{provider}/v1"
        also = ["anthropic"]
        embedding_models = ["ok"]
        price = {{ input = 1000, output = 1000 }}
    """)
    command = [BUILT / "backstop-gateway", "--config", config, "--listen", "127.0.0.1:0"]
    with running(*command, env={"CLIENT_KEYS": f"another-key, {CLIENT_KEY}"}) as origin:
        yield origin
