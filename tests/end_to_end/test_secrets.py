"""The values of `--env`, of secret variables, and passwords in URLs reach no store, log, trace or report."""

import pytest

from kubeflow_adapter import redaction
from tests.support import plain
from tests.support.plain import PLAIN
from tests.support.workspace import choices

PIPELINE = """
import os
print("loading with", os.environ["TOKEN"])

@component
def connect(url: str, token: str, config: dict) -> str:
    import json, os, subprocess, urllib.parse
    print(url, repr(token), json.dumps(config), urllib.parse.quote(token), flush=True)
    open("key.txt", "w").write(f"key={token}")
    subprocess.run("echo $TOKEN $FROM_SHELL >&2", shell=True)
    return f"{url} {token} {os.environ['FROM_SHELL']}"

@component
def train(x: int, login: str, model: Output[Model], metrics: Output[Metrics]):
    assert open("key.txt").read()[4:] in login
    assert x != 2, f"could not log in with {login!r}"
    open(model.path, "w").write(str(len(login)))
    model.metadata["login"] = login
    metrics.log_metric("score", x)

@component
def deploy(model: Input[Model], login: str):
    open("served", "w").write(f"{login == model.metadata['login']} {login[::-1]}")

@dsl.pipeline
def p(url: str, x: int = 0):
    login = connect(url=url, token=os.environ["TOKEN"], config={"keys": [os.environ["TOKEN"]]}).output
    deploy(model=train(x=x, login=login).outputs["model"], login=login)
"""


def test_secrets_are_stored_nowhere_and_promote_asks_for_them_again(light):
    plain.write(light, PIPELINE).experiment(choices("x", 1, 2))
    light.variables = {"FROM_SHELL": "hunter3shell", "KUBEFLOW_ADAPTER_SECRETS": "FROM_SHELL"}
    token, url = ("--env", 'TOKEN=hunter1 "to/ken"'), ("--param", "url=postgresql://ana:hunter2%40pw@db/sales")
    said = [light.sweep(*token, *url, pipeline=PLAIN)]
    assert "--env TOKEN=" in light.refusal("promote", PLAIN, "tuning", *url)
    assert "--param url=" in light.refusal("promote", PLAIN, "tuning", *token)
    said.append(light.promote(*token, *url, pipeline=PLAIN))
    login = 'postgresql://ana:hunter2%40pw@db/sales hunter1 "to/ken" hunter3shell'
    assert (light / "served").read_text() == f"True {login[::-1]}"

    said += [light.cli("trace", "served", "--json"), light.cli("report", "tuning", "-o", "report.html")]
    assert not [result for result in said if "hunter" in result.out + result.err]
    (light / "key.txt").unlink()  # The promotion has written it for real, as a run would.
    assert not [path for path in light.folder.rglob("*") if path.is_file() and b"hunter" in path.read_bytes()]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("mysql+pymysql://ana:p@ss@db:3306/x", "mysql+pymysql://ana:<password>@db:3306/x"),
        ("mysql://me@corp.com:secret@db/x", "mysql://me@corp.com:<password>@db/x"),
        ("git+ssh://git@host:org/repo@v1", None),
        ("redis://:se/cret@cache", "redis://:<password>@cache"),
        (
            "jdbc:postgresql://db/x?user=ana&password=secret&ssl=1",
            "jdbc:postgresql://db/x?user=ana&password=<password>&ssl=1",
        ),
        ("http://host:8080/users?mail=ana@example.com", None),
        ("docker://trainer:v1@sha256:0123", None),
        ("postgresql://ana:{password}@db", None),
    ],
)
def test_a_password_in_a_url_is_hidden_and_comes_back_in_the_process_that_knows_it(text, expected):
    assert redaction.hidden(text) == (expected or text)
    assert redaction.revealed(redaction.hidden(text)) == text


def test_a_common_value_does_not_break_the_json_around_it():
    with redaction.hiding({"DEBUG": "true"}):
        assert redaction.hidden('{"true": true, "a": "true"}') == '{"true": true, "a": "<value of DEBUG>"}'
