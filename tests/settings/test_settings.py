import os
import traceback
from pathlib import Path

import pytest
from dotenv import dotenv_values

from talkover import TurnRules, settings
from talkover.api import create_app
from talkover.cli import main
from talkover.errors import SetupError
from talkover.settings import Settings
from talkover.settings.flags import reject_credentials

SECRET = "hunter2"


def test_precedence_is_flag_then_variable_then_dotenv_then_toml(monkeypatch):
    Path("talkover.toml").write_text('port = 1\nmax_calls = 1\nlanguage = "DE"\nrepair_ms = 1')
    Path(".env").write_text("TALKOVER_PORT=2\nTALKOVER_MAX_CALLS=2\nTALKOVER_REPAIR_MS=2")
    monkeypatch.setenv("TALKOVER_PORT", "3")
    monkeypatch.setenv("TALKOVER_MAX_CALLS", "3")
    loaded = settings.load_settings({"port": "4"})
    assert (loaded.port, loaded.max_calls, loaded.rules.repair_ms) == (4, 3, 2)
    assert loaded.language == "de"


@pytest.mark.parametrize(
    ("name", "text"),
    [("talkover.toml", "\ufeffMax-Calls = 7\r\n\r\n"), (".env", "\ufeffTALKOVER_MAX_CALLS=7\r\n")],
)
def test_byte_order_mark_and_crlf_are_accepted(name, text):
    Path(name).write_bytes(text.encode())
    assert settings.load_settings({}).max_calls == 7


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--udp-ports", "9-8"], "udp_ports"),
        (["--turn-url", "turn:relay"], "TALKOVER_TURN_SECRET"),
        (["--port", "many"], "port: Input should be a valid integer"),
        (["--short-wait-ms", "5000"], "must not exceed long_wait_ms"),
        (["--language", "xx"], "Choose one of: de, en, es, fr"),
        (["--stt", "parrot"], "parrot is unknown"),
        (["--llm", "openai:some-model"], "OPENAI_API_KEY"),
        (["--tts", "local:./missing"], "There is no model at"),
    ],
)
def test_error_names_the_invalid_setting(flags, message):
    with pytest.raises(SystemExit, match=message):
        main.main(["serve", "--engines", "scripted", *flags])


def get_start_error(*flags):
    with pytest.raises(SystemExit) as raised:
        main.main(["serve", "--stt=scripted", "--tts=scripted", *flags])
    return str(raised.value)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("TALKOVER_ADMIN_TOKN=hunter2", "Did you mean TALKOVER_ADMIN_TOKEN?"),
        ("TALKOVER_NO_RECORD=1", "Did you mean TALKOVER_RECORD?"),
        ("TALKOVER_NO_RECORD=", "Did you mean TALKOVER_RECORD?"),
        ("TALKOVR_RECORD=false", "Did you mean TALKOVER_RECORD?"),
        ("talkover-record=false", "Did you mean TALKOVER_RECORD?"),
        ("TALKOVER_RECORD", "expected NAME=value"),
        ("TALKOVER_ADMIN_TOKEN: hunter2", "expected NAME=value"),
        ("TALKOVER_ADMIN_TOKEN:hunter2==", "expected NAME=value"),
        ('OPENAI_API_KEY="hunter2\nTALKOVER_RECORD=false', "unbalanced quote"),
        ('A="hunter2\nTALKOVER_RECORD=false\nB="b"', "unbalanced quote"),
        ("A='hunter2\nTALKOVER_RECORD=false\n# the callers'", "not closed"),
        ("TALKOVER_SYSTEM_PROMPT=You answer the #1 line", "text or a comment"),
        ("TALKOVER_SYSTEM_PROMPT=Say to press # at the end", "text or a comment"),
        ('TALKOVER_SYSTEM_PROMPT="Say "#1" twice"', "text or a comment"),
        ("TALKOVER_ADMIN_TOKEN=hunter2 #3", "text or a comment"),
        ("TALKOVER_DATA_DIR=/srv/room #3", "text or a comment"),
        ("TALKOVER_DATA_DIR=/srv/$USER/x", "write ${NAME}. To keep the text as it is"),
        ('TALKOVER_DATABASE_URL="postgresql://a:$hunter2@db/x"', "single quotes"),
        ("OPENAI_API_KEY=$hunter2", "only ${NAME} is expanded"),
        ("OPENAI_API_KEY:hunter2", "expected NAME=value"),
        ("set TALKOVER_RECORD=false", "expected NAME=value"),
        ("OTHER='hunter2\nexport OPENAI_API_KEY=x'", "not closed"),
        ("TALKOVER_SYSTEM_PROMPT=Greet ${name} warmly", "single quotes"),
        ('TALKOVER_SYSTEM_PROMPT="Ask about their ${PATH}"', "single quotes"),
        ("OPENAI_API_KEY=a${hunter2}", "single quotes"),
        ("TALKOVER_ADMIN_TOKEN=$(cat /run/secrets/hunter2)", "only ${NAME} is expanded"),
        ('TALKOVER_DATA_DIR="C:\\temp"', "escape"),
        ("talkover_port=2", "different value (.env, line 1)"),
        ("TALKOVER_KEEP_DAYS=1.095", "ambiguous"),
        ("TALKOVER_KEEP_DAYS=true", "valid number"),
        ("TALKOVER_DRAIN_S=inf", "finite"),
        ("TALKOVER_RECORD=flase", "valid boolean"),
        ("TALKOVER_REPAIR_MS=-1", "repair_ms"),
        ("TALKOVER_SHORT_WAIT_MS=5000", "must not exceed"),
        ("TALKOVER_ADMIN_TOKEN=hunter2", "at least 16"),
        ("TALKOVER_DATABASE_URL=mysql://user:hunter2@localhost/db", "database_url"),
        ("TALKOVER_RECORDINGS=s3:/bucket", "s3://BUCKET"),
        ("TALKOVER_LLM=parrot", "parrot is unknown"),
        ("TALKOVER_LANGUAGE=xx", "Choose one of"),
        ("TALKOVER_SYSTEM_PROMPT=caf\udce9", "UTF-8"),
    ],
)
def test_invalid_dotenv_line_is_reported_without_its_value(text, expected):
    content = f"TALKOVER_PORT=1\n\n# comment\n\n{text}\n"
    Path(".env").write_text(content, errors="surrogateescape")
    message = get_start_error()
    assert message.startswith("talkover: .env, line 5: ")
    assert expected in message and SECRET not in message


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("'the #1 line, ${name}'", "the #1 line, ${name}"),
        ('"the #1 line" # a comment', "the #1 line"),
        ('"One.\n\nx = 2"', "One.\n\nx = 2"),
        ("It's C# for $5", "It's C# for $5"),
        ("You work for ${COMPANY}.", "You work for Acme."),
    ],
)
def test_dotenv_prompt_is_read_whole(source, expected):
    Path(".env").write_text(f"COMPANY=Acme # a comment\nexport TALKOVER_SYSTEM_PROMPT = {source}\n")
    assert settings.load_settings({}).system_prompt == expected


@pytest.mark.parametrize(
    "text",
    [
        "OTHER_DEBUG=1\nOTHER_DEBUG=0",
        "AWS_PROFILE\nOTHER_NAME",
        "OTHER_URL=http://${OTHER_HOST}/x",
        "OTHER_HOST=a\nOTHER_URL='http://${OTHER_HOST}/$path' #dev",
        "OTHER_TITLE=the #1 line\nAWS_S3_BUCKET=a\nAWS_S3_BUCKET=b",
        'OTHER_PEM="BEGIN\nMIIB_A==\nEND"',
        'source ./other.sh\n[section]\nOTHER_QUOTE="unclosed',
    ],
)
def test_dotenv_lines_of_other_programs_are_read_as_python_dotenv_reads_them(text):
    Path(".env").write_text(f"{text}\nTALKOVER_PORT=9000\n")
    expected = dotenv_values(".env")
    assert settings.load_settings({}).port == 9000
    assert {name: os.environ.get(name) for name in expected} == expected


@pytest.mark.parametrize(
    ("name", "source", "expected"),
    [
        ("TALKOVER_PORT", "9000 #dev", "9000"),
        ("TALKOVER_RECORD", "false #dev", "false"),
        ("TALKOVER_LOG_LEVEL", "debug #dev", "debug"),
        ("TALKOVER_LLM_URL", "http://localhost/v1 #dev", "http://localhost/v1"),
        ("OPENAI_API_KEY", "sk-1 #dev", "sk-1"),
        ("OPENAI_API_KEY", "${OPENAI_API_KEY}", ""),
        ("TALKOVER_DATA_DIR", '"/srv/room #3" #dev', "/srv/room #3"),
        ("TALKOVER_DATA_DIR", "'/srv/$OWNER/x'", "/srv/$OWNER/x"),
        ("TALKOVER_DATA_DIR", "/srv/${OWNER}/x", "/srv/ada/x"),
        ("TALKOVER_SYSTEM_PROMPT", "Quote $AAPL in US$", "Quote $AAPL in US$"),
    ],
)
def test_unambiguous_dotenv_value_is_accepted(name, source, expected):
    Path(".env").write_text(f"OWNER=ada\n{name}={source}\n")
    settings.load_settings({})
    assert os.environ[name] == expected


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("OPENAI_API_KEY=hunter2\nOPENAI_API_KEY=other", "different value"),
        ("TALKOVER_SYSTEM_PROMPT=Be brief\nand be kind.", "quote the prompt"),
        ("COMPANY=Acme\nTALKOVER_SYSTEM_PROMPT=You work for $COMPANY", "write ${NAME}"),
    ],
)
def test_dotenv_line_that_conflicts_with_an_earlier_line_is_refused(text, expected):
    Path(".env").write_text(text)
    message = get_start_error()
    assert message.startswith("talkover: .env, line 2: ")
    assert expected in message and SECRET not in message


def test_dotenv_exports_vendor_keys_and_expands_variables(monkeypatch):
    monkeypatch.setenv("CARTESIA_API_KEY", "from-environment")
    monkeypatch.setenv("DB_PASSWORD", SECRET)
    Path(".env").write_text(
        "OPENAI_API_KEY=from-file\nCARTESIA_API_KEY=from-file\nTALKOVER_TOKEN=for-loadtest\n"
        "TALKOVER_ADMIN_TOKEN=\nTALKOVER_DATABASE_URL=postgresql://u:${DB_PASSWORD}@localhost/db"
    )
    assert settings.load_settings({}).database_url == f"postgresql://u:{SECRET}@localhost/db"
    assert os.environ["OPENAI_API_KEY"] == "from-file"
    assert os.environ["CARTESIA_API_KEY"] == "from-environment"


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("keep_days = true", "does not take true or false"),
        ("rules.repair_ms = true", "does not take true or false"),
        ("prices.deepgram.per_audio_minute = true", "does not take true or false"),
        ("prices.deepgram.per_minute = 1", "per_minute"),
        ("no_record = true", "Did you mean record?"),
        ('admin_tokn = "hunter2"', "Did you mean admin_token?"),
        ("[rule]", "Did you mean rules?"),
        ("port.number = 1", "port must be a value"),
        ("rules = 1", "must be a table"),
        ("max_calls = 2", "invalid TOML"),
        ("Max-Calls = 2", "different value (talkover.toml, line 1)"),
        ('admin_token = """hunter2\nrecord = false', "invalid TOML"),
        ('allow_origin = [\n"https://a.example",\n"b"]', "allow_origin"),
        ('data_dir = ""', "empty"),
    ],
)
def test_invalid_toml_line_is_reported_without_its_value(text, expected):
    Path("talkover.toml").write_text(f'max_calls = 1\nvoice = """\n[a]"""\n\n{text}\n')
    message = get_start_error()
    assert message.startswith("talkover: talkover.toml, line 5: ")
    assert expected in message and SECRET not in message


@pytest.mark.parametrize("text", ["[rules]\nrepair_ms = -1", "[prices.deepgram]\nkeep_days = 1"])
def test_invalid_value_in_a_table_is_reported_at_its_own_line(text):
    Path("talkover.toml").write_text(text)
    assert get_start_error().startswith("talkover: talkover.toml, line 2: ")


def test_tables_merge_with_higher_precedence_sources():
    Path("talkover.toml").write_text(
        'llm = "openai"\n[rules]\n# comment\nrepair_ms = 1\nshort_wait_ms = 1\n\n'
        '[prices."openai:Model"]\nper_million_input_tokens = 2\n\n[prices.free]\n'
    )
    loaded = settings.load_settings({"engines": "scripted", "rules": TurnRules(short_wait_ms=2)})
    assert (loaded.llm, loaded.rules.repair_ms, loaded.rules.short_wait_ms) == (None, 1, 2)
    assert loaded.get_price("openai:Model").per_million_input_tokens == 2
    assert loaded.get_price("free").per_audio_minute == 0


def test_unknown_variable_keyword_or_flag_suggests_the_closest_name(monkeypatch):
    assert get_start_error("--admin-tokn", SECRET).endswith("Did you mean --admin-token?")
    assert get_start_error(f"--admin-token={SECRET}").endswith("Set TALKOVER_ADMIN_TOKEN instead.")
    with pytest.raises(SetupError, match=r"keyword keepdays: .* Did you mean keep_days\?"):
        create_app(keepdays=1)
    monkeypatch.setenv("TALKOVER_NO_RECORD", "1")
    assert "environment variable TALKOVER_NO_RECORD" in get_start_error()


def test_traceback_of_an_invalid_secret_omits_it():
    with pytest.raises(SetupError) as raised:
        create_app(admin_token=SECRET)
    assert SECRET not in "".join(traceback.format_exception(raised.value))


def test_kubernetes_service_variables_are_ignored():
    os.environ |= {
        "TALKOVER_SERVICE_HOST": "10.0.0.1",
        "TALKOVER_SERVICE_PORT_HTTP": "80",
        "TALKOVER_PORT": "tcp://10.0.0.1:80",
        "TALKOVER_PORT_80_TCP_PROTO": "tcp",
        "TALKOVER_POSTGRES_PORT": "tcp://10.0.0.2:5432",
    }
    assert settings.load_settings({}).port == 8080


def test_constructor_ignores_the_environment(monkeypatch):
    monkeypatch.setenv("PORT", "1")
    monkeypatch.setenv("TALKOVER_PORT", "2")
    assert Settings().port == 8080


@pytest.mark.parametrize(
    "flag", ["--host=0.0.0.0", "--host=::", "--host=voice.example", "--public-url=http://localhost"]
)
def test_no_auth_is_refused_off_loopback(flag):
    message = get_start_error("--no-auth", flag)
    assert "--no-auth" in message and flag.partition("=")[0] in message


@pytest.mark.parametrize("host", ["localhost", "127.0.0.2", "::1"])
def test_no_auth_is_accepted_on_loopback(host):
    assert not settings.load_settings({"auth": False, "host": host}).auth


@pytest.mark.parametrize("command", ["serve", "loadtest"])
@pytest.mark.parametrize(
    ("name", "url"),
    [
        ("database-url", "postgresql://user:hunter2@localhost/db"),
        ("database-url", "postgresql+psycopg://user:a/hunter2#@localhost/db"),
        ("database-url", "postgresql://localhost/db?sslmode=require&pass%77ord=hunter2"),
        ("llm-url", "http://hunter2@localhost/v1"),
        ("otlp-url", "http://localhost/v1/traces?api-key=hunter2"),
        ("mcp", "mcp-database redis://:hunter2@localhost"),
    ],
)
def test_url_flag_with_a_credential_is_refused(command, name, url):
    with pytest.raises(
        SystemExit, match=f"Set TALKOVER_{name.upper().replace('-', '_')}"
    ) as raised:
        main.main([command, f"--{name}", url])
    assert SECRET not in str(raised.value)


def test_url_flags_without_a_credential_are_accepted():
    flags = {
        "database_url": "postgresql://user@localhost:5432/db?sslkey=/client.key&passfile=/pgpass",
        "mcp": ["http://localhost:9000/@org/server", "uvx git+ssh://git@localhost/server@v1"],
    }
    reject_credentials(flags)
    assert settings.load_settings(flags, are_flags=True).database_url == flags["database_url"]
