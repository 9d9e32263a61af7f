import re

import pytest

from sortal import SortalError
from sortal_services.settings import Settings, load_settings, stray_variables
from support.commands import ROOT, run


def test_flags_beat_variables_which_beat_the_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "sortal.toml").write_text('prefix = "file"\ngroup = "file"\nmodels = "file"\n')
    monkeypatch.setenv("SORTAL_PREFIX", "variable")
    monkeypatch.setenv("SORTAL_GROUP", "variable")
    monkeypatch.setenv("SORTAL_BROKERS", "a:1, b:2")
    settings = load_settings(prefix="flag", group=None)
    assert (settings.prefix, settings.group, settings.models) == ("flag", "variable", "file")
    assert settings.brokers == ["a:1", "b:2"]

    (tmp_path / "sortal.toml").write_text('prefx = "file"\n')
    with pytest.raises(SortalError, match="no setting 'prefx'"):
        load_settings()


def test_a_password_is_never_shown():
    assert "hunter2" not in repr(load_settings(redis="redis://:hunter2@127.0.0.1"))
    with pytest.raises(SortalError, match="'redis'") as raised:
        load_settings(redis="http://:hunter2@127.0.0.1")
    assert "hunter2" not in str(raised.value)


@pytest.mark.parametrize(
    ("given", "protocol"),
    [
        ({}, "PLAINTEXT"),
        ({"ssl_ca_location": __file__}, "SSL"),
        ({"sasl_username": "a", "sasl_password": "b"}, "SASL_SSL"),
        (
            {"sasl_username": "a", "sasl_password": "b", "security_protocol": "sasl_plaintext"},
            "SASL_PLAINTEXT",
        ),
    ],
)
def test_any_security_setting_turns_tls_on(given, protocol):
    assert load_settings(**given).protocol == protocol


@pytest.mark.parametrize(
    ("given", "said"),
    [
        ({"ssl_ca_location": __file__, "security_protocol": "PLAINTEXT"}, "would ignore it"),
        ({"sasl_password": "hunter2", "security_protocol": "SSL"}, "would ignore it"),
        ({"sasl_password": "hunter2"}, "needs 'sasl_username'"),
        ({"redis": "redis://127.0.0.1", "redis_ca_location": __file__}, "rediss://"),
        ({"schema_registry_url": "https://a:hunter2@127.0.0.1"}, "settings of their own"),
        ({"sasl_password_file": "hunter2"}, "cannot be read"),
        (
            {"sasl_oauthbearer_callable": "a:b", "sasl_oauthbearer_token_endpoint_url": "http://idp.invalid"},
            "https://",
        ),
    ],
)
def test_a_half_made_choice_is_refused(given, said):
    with pytest.raises(SortalError, match=said) as raised:
        load_settings(**given)
    assert "hunter2" not in str(raised.value)


def test_a_misspelt_variable_is_an_error_and_those_of_kubernetes_are_not(monkeypatch):
    for name in (
        "PORT",
        "REDIS_PORT",
        "REDIS_PORT_6379_TCP_ADDR",
        "SERVICE_HOST",
        "WORKER_SERVICE_PORT_HTTP",
        "OWN",
    ):
        monkeypatch.setenv(f"SORTAL_{name}", "1")
    assert load_settings() and stray_variables() == ["SORTAL_OWN"]
    monkeypatch.setenv("SORTAL_SECURITY_PROTOCAL", "SSL")
    with pytest.raises(SortalError, match="did you mean SORTAL_SECURITY_PROTOCOL"):
        load_settings()


def test_config_shows_each_origin_and_no_secret(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "sortal.toml").write_text('group = "g"\nsasl_username = "a"\nsasl_password_file = "absent"\n')
    variables = {"SORTAL_SASL_PASSWORD": "hunter2", "SORTAL_REDIS": "redis://:hunter2@127.0.0.1"}
    output = run("config", "--prefix", "p", env=variables).stdout
    rows = {name: rest for name, *rest in map(str.split, output.splitlines())}
    assert (rows["prefix"], rows["group"], rows["start"]) == (
        ["p", "flag"],
        ["g", "sortal.toml"],
        ["earliest", "default"],
    )
    assert rows["sasl_password"][1] == "SORTAL_SASL_PASSWORD" and "hunter2" not in output


def test_the_file_in_the_docs_has_every_setting_and_loads(tmp_path, monkeypatch):
    page = (ROOT / "docs" / "settings.md").read_text()
    [whole] = re.findall(r"```toml\n(.*?)```", page, re.DOTALL)
    named = set(re.findall(r"^(?:# )?(\w+) = ", whole, re.MULTILINE))
    assert {name.removesuffix("_file") for name in named} == {
        name.removesuffix("_file") for name in Settings.model_fields
    }
    monkeypatch.chdir(tmp_path)
    (tmp_path / "sortal.toml").write_text(whole)
    from_the_docs = load_settings()
    (tmp_path / "sortal.toml").unlink()
    assert from_the_docs.model_dump() == load_settings().model_dump()
