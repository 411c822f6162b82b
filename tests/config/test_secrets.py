"""No secret reaches a report, an export, a log, an error or a page."""

import json
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import smoothrl
from fakes import Counter, Labeller
from helpers import cli, fake_settings, files_in
from smoothrl.config import secrets
from smoothrl.config.settings import read_arguments
from smoothrl.core import redaction
from smoothrl.core.errors import InputError
from smoothrl.launch.resolve import resolve
from smoothrl.workflows import exports
from smoothrl.workflows.sweep import run_sweep
from smoothrl.workflows.sweep_plan import read_plan

GIVEN = {}


def robot(**kwargs):
    GIVEN.update(kwargs)
    return Counter(4, info=lambda *_: int(kwargs["password"]) if kwargs["fails"] else {})


def base(api_key, **_):
    GIVEN["api_key"] = api_key
    return Labeller()


def improve(fails=False):
    camera = {"urls": ["rtsp://admin:s3cr@t/1@camera", "ws://host/?size=2&token=s3cret2"]}
    kwargs = {"password": "s3cret3", "camera": camera, "fails": fails, "port": "${env:ROBOT_PORT}"}
    model = {"api_key": "s3cret4", "headers": {"Authorization": "Bearer s3cret5"}, "max_tokens": 77}
    config = fake_settings(environment={"kwargs": kwargs}, model={"kwargs": model})
    return smoothrl.improve(robot, base, config, out="run", progress=False)


def test_no_file_holds_one_and_a_stored_config_asks_for_it_again(monkeypatch):
    monkeypatch.setenv("ROBOT_PORT", "s3cret-port")
    improve()
    assert (GIVEN["port"], GIVEN["api_key"]) == ("s3cret-port", "s3cret4")
    monkeypatch.delenv("ROBOT_PORT")
    assert cli("export", "run", "--out", "head").returncode == 0
    assert [name for name, data in files_in(".").items() if b"s3cr" in data] == []
    assert "${env:ROBOT_PORT}" in Path("run/config.yaml").read_text()
    report = Path("run/report.html").read_text()
    assert "rtsp://admin:${env:SMOOTHRL_ENVIRONMENT_CAMERA_URLS_PASSWORD}@camera" in report
    assert "max_tokens: 77" in report
    with pytest.raises(InputError, match="needs the environment variable SMOOTHRL_"):
        smoothrl.evaluate("head", robot, base, progress=False)
    for name in secrets.VARIABLE.findall(Path("head/config.yaml").read_text()):
        monkeypatch.setenv(name, "given again")
    assert smoothrl.evaluate("head", robot, base, progress=False)["trials"] == 2
    assert GIVEN["api_key"] == "given again"


def test_an_error_of_the_robots_that_quotes_one_does_not(monkeypatch):
    monkeypatch.setenv("ROBOT_PORT", "s3cret-port")
    with pytest.raises(smoothrl.SmoothRLError, match=r"base 10: '\(hidden\)'"):
        improve(fails=True)


@pytest.mark.parametrize(
    "stated",
    ["model.path=ws://admin:s3cret@127.0.0.1:9", "model.path=ws://127.0.0.1:9/?token=s3cret"],
)
def test_an_address_is_never_echoed_with_its_password(stated, monkeypatch):
    monkeypatch.setenv("SMOOTHRL_TRACEBACK", "1")
    result = cli("train", "environment.name=Pendulum-v1", stated, "model.connect_timeout_sec=0.1")
    assert result.returncode == 2 and "(hidden)" in result.stderr and "s3cret" not in result.stderr


def test_a_variable_is_for_kwargs_and_addresses():
    with pytest.raises(InputError, match=r"safety\.max_step cannot come from the environment"):
        secrets.expand({"safety": {"max_step": "${env:HOME}"}})
    shell = {"environment": {"kwargs": {"command": "echo ${HOME} $PATH"}}}
    assert secrets.expand(shell) == shell


@given(
    st.text("abcXYZ019!$%*+-._~@:", min_size=1),
    st.sampled_from(["rtsp://me:{}@host/a", "see https://h:80/?a=1&api_key={}z, then"]),
)
def test_the_rest_of_an_address_stays(secret, text):
    assert redaction.redact(text.format(secret)) == text.replace("}z", "}").format(redaction.MASK)


NAMES = ["openai_key", "api_keys", "tokens", "jwt", "access_code", "userpassword", "password_desk"]
NAMES += ["backend_token"]
TEXTS = ["Authorization: Bearer s3cret", "host=db password=s3cret", "rtspsrc user-pw=s3cret"]
TEXTS += ["rtsp://cam:554/user=admin_password=s3cret_channel=1", ["--api-key", "s3cret"]]


def test_secrets_are_known_by_many_names_and_forms_and_ordinary_settings_are_not():
    stated = dict.fromkeys(NAMES, "s3cret") | {str(i): text for i, text in enumerate(TEXTS)}
    assert "s3cret" not in str(secrets.hidden({"model": {"kwargs": stated}}))
    ordinary = {"render_pass": "color", "reset_pin": "GPIO17", "auth": "none", "image_key": "top"}
    ordinary = {"model": {"kwargs": ordinary | {"pad_token": "<pad>", "token_file": "a.txt"}}}
    assert secrets.hidden(ordinary) == ordinary
    for typed in ("model.kwargs=api_key=s3cret", "model.kwargs.api_key:s3cret"):
        with pytest.raises(InputError) as raised:
            resolve([fake_settings(), read_arguments([typed])])
        assert "s3cret" not in str(raised.value)


def test_a_known_secret_is_found_when_it_is_quoted_and_a_plain_word_only_as_a_value(monkeypatch):
    monkeypatch.setattr(redaction, "_known", {})
    secrets.remember({"model": {"kwargs": {"password": "robot", "token": "a\\b c"}}})
    said = redaction.redact(r"the robot refused 'robot', 'a\\b c' and a%5Cb%20c")
    assert said == "the robot refused '(hidden)', '(hidden)' and (hidden)"


def test_a_sweep_names_its_runs_without_them():
    grid = {"environment.kwargs.camera": ["rtsp://me:s3cret1@cam", "rtsp://me:s3cret2@cam"]}
    Path("sweep.yaml").write_text(json.dumps({"settings": fake_settings(), "grid": grid}))
    names = {f"{cell.label} {cell.name}" for cell in read_plan(Path("sweep.yaml"), {})}
    assert len(names) == 2 and "s3cret" not in str(names)


def test_a_run_resumes_with_its_secret_stated_again_and_reports_no_change(capsys):
    stated = {"model": {"kwargs": {"api_key": "s3cret"}}}
    smoothrl.improve(None, base, fake_settings(**stated), out="run", progress=False)
    with pytest.raises(InputError, match="variable SMOOTHRL_MODEL_API_KEY; set it, or give"):
        smoothrl.improve(resume="run", progress=False)
    GIVEN.clear()
    smoothrl.improve(None, base, stated | {"train": {"episodes": 3}}, resume="run", progress=False)
    assert GIVEN["api_key"] == "s3cret"
    assert "model.kwargs changed" not in capsys.readouterr().err
    assert not [name for name, data in files_in(".").items() if b"s3cret" in data]


def test_a_sweep_hands_them_to_its_runs_and_writes_none():
    Path("locked.py").write_text(
        "from fakes import Labeller\n"
        "def base(api_key):\n"
        "    assert api_key == 's3' + 'cret'\n"
        "    return Labeller()\n"
    )
    stated = fake_settings(model={"path": "locked:base", "kwargs": {"api_key": "s3cret"}})
    Path("sweep.yaml").write_text(json.dumps({"settings": stated}))
    (cell,) = read_plan(Path("sweep.yaml"), {})
    for _ in range(2):  # the second finds it done, and with the same settings
        run_sweep([cell], Path("out"), 1, 0, None)
        assert json.loads(Path("out", cell.name, "summary.json").read_text())["status"] == "done"
    assert not [name for name, data in files_in("out").items() if b"s3cret" in data]


def test_each_secret_of_a_list_gets_its_own_variable(monkeypatch):
    stated = {"model": {"standby": ["ws://me:s3cret1@a", "ws://me:s3cret2@b"]}}
    stored, variables = secrets.separated(stated)
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr(redaction, "_known", {})
    monkeypatch.setattr(secrets, "_templates", {})
    assert "s3cret" not in str(stored)
    assert secrets.expand(stored) == stated


@pytest.mark.parametrize(
    "login", ["s3cret", "${env:LOGIN}", "${env:LOGIN}:s3cret", "${env:LOGIN}:${env:LOGIN}"]
)
def test_a_stored_address_comes_back_whole_whatever_its_login(login, monkeypatch):
    monkeypatch.setattr(redaction, "_known", {})
    monkeypatch.setattr(secrets, "_templates", {})
    monkeypatch.setenv("LOGIN", "s3cret-login")
    filled = secrets.expand({"model": {"path": f"wss://{login}@host/a"}})
    stored, variables = secrets.separated(filled)
    assert "s3cret" not in str(stored)
    assert set(variables.values()) <= {"s3cret"}
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    assert secrets.expand(stored) == filled


def test_a_prompt_is_no_secret_and_its_exported_head_loads():
    prompt = "enter passcode=1234 on the keypad"
    smoothrl.improve(
        config=fake_settings(environment={"prompt": prompt}), out="run", progress=False
    )
    assert cli("export", "run", "--out", "head").returncode == 0
    assert prompt in Path("head/config.yaml").read_text()
    assert smoothrl.evaluate("head", progress=False)["trials"] == 2
    assert redaction.redact(prompt) == prompt
    names = ("system_prompt", "question", "language_instruction", "task", "task_description")
    told = dict.fromkeys(names, prompt) | {"prompts": [prompt]}
    in_kwargs = {"model": {"kwargs": told}}
    assert secrets.as_stored(in_kwargs) == in_kwargs
    assert "hunter2" not in str(
        secrets.as_stored({"model": {"kwargs": {"task": "ws://a:hunter2@b"}}})
    )


def test_an_exported_head_names_the_secrets_that_it_lacks(capsys):
    config = fake_settings(intervention={"kwargs": {"password": "hunter2"}})
    smoothrl.improve(config=config, out="run", progress=False)
    exports.head(Path("run"), None, Path("head"))
    assert "set SMOOTHRL_INTERVENTION_PASSWORD" in capsys.readouterr().err
