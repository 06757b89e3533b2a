"""The official SDKs, unchanged but for the base URL. The model's name picks the fake's fault."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from types import ModuleType

import anthropic
import openai
import pytest

from conftest import CLIENT_KEY

MESSAGES = [{"role": "user", "content": "Hello"}]
ANSWER = "Hello from the fake"


@dataclass
class Api:
    sdk: ModuleType
    whole: Callable[[str], str]
    deltas: Callable[[str], Iterator[str]]


def chat(origin: str, key: str) -> Api:
    create = openai.OpenAI(base_url=f"{origin}/v1", api_key=key).chat.completions.create

    def deltas(model: str) -> Iterator[str]:
        for chunk in create(model=model, messages=MESSAGES, stream=True):
            yield from (choice.delta.content or "" for choice in chunk.choices)

    return Api(
        openai, lambda m: create(model=m, messages=MESSAGES).choices[0].message.content, deltas
    )


def responses(origin: str, key: str) -> Api:
    client = openai.OpenAI(base_url=f"{origin}/v1", api_key=key).responses

    def deltas(model: str) -> Iterator[str]:
        with client.stream(model=model, input="Hello") as stream:
            yield from (e.delta for e in stream if e.type == "response.output_text.delta")

    return Api(openai, lambda m: client.create(model=m, input="Hello").output_text, deltas)


def messages(origin: str, key: str) -> Api:
    client = anthropic.Anthropic(base_url=origin, api_key=key).messages

    def whole(model: str) -> str:
        return client.create(model=model, messages=MESSAGES, max_tokens=50).content[0].text

    def deltas(model: str) -> Iterator[str]:
        with client.stream(model=model, messages=MESSAGES, max_tokens=50) as stream:
            yield from stream.text_stream

    return Api(anthropic, whole, deltas)


every_api = pytest.mark.parametrize("connect", [chat, responses, messages])


@every_api
@pytest.mark.parametrize("model", ["ok", "slow"])
def test_answers_come_from_the_backup(gateway, connect, model):
    api = connect(gateway, CLIENT_KEY)
    assert api.whole(model) == ANSWER
    assert "".join(api.deltas(model)) == ANSWER


def test_embeddings_and_models(gateway):
    client = openai.OpenAI(base_url=f"{gateway}/v1", api_key=CLIENT_KEY)
    assert client.embeddings.create(model="ok", input="Hello").data[0].embedding
    assert client.models.list().data[0].id


@every_api
@pytest.mark.parametrize(
    ("model", "words"),
    [
        ("cut-cleanly", "broke off"),
        ("cut-abruptly", "broke off"),
        ("error-event", "The server had an error"),
    ],
)
def test_a_broken_stream_raises_after_its_deltas(gateway, connect, model, words):
    api, heard = connect(gateway, CLIENT_KEY), []
    with pytest.raises(api.sdk.APIError, match=words):
        heard.extend(api.deltas(model))
    assert "".join(heard).startswith("Hello")


@every_api
def test_a_failure_after_a_heartbeat_raises(gateway, connect):
    api = connect(gateway, CLIENT_KEY)
    with pytest.raises(api.sdk.APIError, match="no such role"):
        list(api.deltas("slow-mistake"))


@every_api
def test_sdk_retries_do_not_multiply_the_gateways(gateway, connect):
    api = connect(gateway, CLIENT_KEY)
    with pytest.raises(api.sdk.APIStatusError) as raised:
        api.whole("failing")
    response = raised.value.response
    assert response.status_code >= 500
    assert response.headers["backstop-attempts"] == "2"
    assert response.request.headers["x-stainless-retry-count"] == "0"


@every_api
def test_a_wrong_key_is_an_authentication_error(gateway, connect):
    api = connect(gateway, "wrong")
    with pytest.raises(api.sdk.AuthenticationError):
        api.whole("ok")
