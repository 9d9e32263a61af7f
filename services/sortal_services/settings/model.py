"""Every setting, with its type and default."""

import re
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    NonNegativeFloat,
    PositiveFloat,
    PositiveInt,
    ValidationError,
    ValidatorFunctionWrapHandler,
    field_validator,
)
from pydantic_settings import (
    BaseSettings,
    NoDecode,
    PydanticBaseSettingsSource,
    SettingsConfigDict,
    TomlConfigSettingsSource,
)

from sortal_model.text.cleaning import Cleaning
from sortal_services.settings.security import FromPairs, Security

FILE = "sortal.toml"
PREFIX = "SORTAL_"
_HOST_AND_PORT = r"(\[[0-9a-fA-F:]+\]|[\w.-]+)(:\d{1,5})?"
Share = Annotated[float, Field(gt=0, le=1)]
Address = Annotated[str, Field(pattern=r"^(.*:)?\d{1,5}$")]
TopicName = Annotated[str, Field(pattern=r"^[A-Za-z0-9._-]{1,200}$")]
Time = Annotated[datetime, AfterValidator(lambda time: time if time.tzinfo else time.replace(tzinfo=UTC))]


def _split_at_commas(value: Any) -> Any:
    return [part.strip() for part in value.split(",") if part.strip()] if isinstance(value, str) else value


Item = TypeVar("Item")  # pydantic-settings looks for NoDecode on the annotation itself
Several = Annotated[list[Item], NoDecode, BeforeValidator(_split_at_commas)]
OneOrMore = Annotated[
    list[str], NoDecode, BeforeValidator(lambda value: [value] if isinstance(value, str) else value)
]


class Settings(BaseSettings, Security):
    model_config = SettingsConfigDict(env_prefix=PREFIX, env_ignore_empty=True, toml_file=FILE, frozen=True)

    models: str = "./models"
    copies_dir: Path | None = None
    parser_dir: Path | None = None
    log_format: Literal["auto", "text", "json"] = "auto"
    log_level: Literal["debug", "info", "warning", "error"] = "info"

    text_column: Several[str] = []
    label_column: OneOrMore = []
    label_separator: Annotated[str, Field(min_length=1)] | None = None
    id_column: str | None = None
    encoding: str | None = None
    sheet: str | None = None
    clean: Cleaning = "none"

    brokers: Several[str] = ["127.0.0.1:9092"]
    prefix: TopicName = "sortal"
    documents_topic: Several[TopicName] = []
    results_topic: TopicName | None = None
    corrections_topic: TopicName | None = None
    dead_letters_topic: TopicName | None = None
    review_topic: TopicName | None = None
    routes: Annotated[dict[str, TopicName], NoDecode, FromPairs] = {}

    format: Literal["json", "text", "avro", "json-schema", "protobuf"] = "json"
    text_field: Annotated[Several[str], Field(min_length=1)] = ["text"]
    id_field: str = "id"
    copy_fields: Several[str] = []
    results_format: Literal["json", "avro", "json-schema"] = "json"
    corrections_format: Literal["json", "avro", "json-schema", "protobuf"] = "json"
    correction_label_field: str = "label"
    correction_id_field: str = "id"
    correction_text_field: Annotated[Several[str], Field(min_length=1)] = ["text"]

    cache_ttl_seconds: PositiveInt = 7 * 24 * 3600
    cache_timeout_ms: PositiveFloat = 50

    explain: bool = False
    group: str | None = None
    start: Literal["earliest", "latest"] | Time = "earliest"
    delivery: Literal["at-least-once", "exactly-once"] = "at-least-once"
    http: Address | None = None
    processes: PositiveInt | None = None
    batch_words: PositiveInt | None = None
    batch_wait_ms: NonNegativeFloat = 0
    compute_timeout_seconds: PositiveFloat = 60
    session_timeout_seconds: PositiveFloat = 10
    drain_seconds: PositiveFloat = 20
    champion_poll_seconds: PositiveFloat = 1

    serve_http: Address = "127.0.0.1:8451"
    dashboard_http: Address = "127.0.0.1:8450"
    dashboard_hosts: Several[str] = []

    new_label_examples: PositiveInt = 10
    retrain_after_documents: PositiveInt = 5000
    gate_margin: Share = 0.03
    gate_label_margin: Share = 0.10
    gate_new_label_share: Share = 0.33
    keep_versions: PositiveInt = 10
    lock_seconds: PositiveFloat = 30
    intake_seconds: PositiveFloat = 60

    @property
    def explicit_text_field(self) -> list[str]:
        """`text_field` if it is set. Otherwise this is empty, and a version's stored text columns apply."""
        return self.text_field if "text_field" in self.model_fields_set else []

    @property
    def workers_group(self) -> str:
        return self.group or self.prefix

    @field_validator("start", mode="wrap")
    @classmethod
    def _check_start(cls, start: Any, validate: ValidatorFunctionWrapHandler) -> Any:
        with suppress(ValidationError):
            if not str(start).isdecimal():  # 20270101 would be taken for seconds, and so for 1970
                return validate(start)
        raise ValueError("expected earliest, latest, or a time such as 2027-01-31 or 2027-01-31T09:30+01:00")

    @field_validator("brokers")
    @classmethod
    def _check_brokers(cls, brokers: list[str]) -> list[str]:
        if not brokers or not all(re.fullmatch(_HOST_AND_PORT, broker) for broker in brokers):
            raise ValueError("expected HOST:PORT, or several with commas between")
        return brokers

    @classmethod
    def settings_customise_sources(
        cls,
        settings_cls: type[BaseSettings],
        init_settings: PydanticBaseSettingsSource,
        env_settings: PydanticBaseSettingsSource,
        dotenv_settings: PydanticBaseSettingsSource,
        file_secret_settings: PydanticBaseSettingsSource,
    ) -> tuple[PydanticBaseSettingsSource, ...]:
        return init_settings, env_settings, TomlConfigSettingsSource(settings_cls)
