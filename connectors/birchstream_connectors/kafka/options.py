"""The settings of Kafka sources and sinks."""

import re
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated, Any, Literal
from urllib.parse import urlsplit

from pydantic import BaseModel, ConfigDict, Field, SecretStr, ValidationInfo, field_validator


class KafkaOptions(BaseModel):
    """How to reach a cluster, where to start, and how to read the values."""

    # A refused value may be a secret put in the wrong place, so errors do not repeat it.
    model_config = ConfigDict(frozen=True, extra="forbid", hide_input_in_errors=True)

    stop_at_end: bool = Field(default=False, description="Stop at the end that the topics have when the run starts.")
    partitions: tuple[Annotated[int, Field(ge=0)], ...] | None = Field(
        default=None, min_length=1, description="Read only these partitions, such as 0,1,2."
    )
    start_from: str = Field(
        default="beginning", description="Where a new store starts: beginning, end, or an ISO 8601 time."
    )
    group: str = Field(
        default="birchstream", description="The consumer group that lag tools can watch; empty for none."
    )
    value_format: Literal["auto", "json", "arrow", "avro", "protobuf"] = Field(
        default="auto", description="How values are encoded."
    )
    avro_schema: Path | None = Field(default=None, description="The .avsc file that Avro values were written with.")
    protobuf_schema: Path | None = Field(
        default=None, description="The descriptor set that Protobuf values were written with, as protoc makes it."
    )
    protobuf_message: str | None = Field(default=None, description="Their message type, if that file has several.")
    schema_registry: str | None = Field(default=None, description="The URL of a Schema Registry.")
    skip_lost: bool = Field(default=False, description="Go on when a topic no longer holds the stored position.")
    broker_timeout: float = Field(default=10.0, gt=0, le=3600, description="Seconds to wait for a broker at the start.")

    tls: bool = Field(default=False, description="Connect to brokers with TLS. Any other TLS setting implies it.")
    tls_ca: Path | None = Field(default=None, description="The certificates to trust (PEM), in place of the system's.")
    tls_cert: Path | None = Field(default=None, description="The client's certificate (PEM).")
    tls_key: Path | None = Field(default=None, description="The client's private key (PEM).")
    tls_key_password: SecretStr | None = Field(default=None, description="The password of the private key.")
    sasl_mechanism: Literal["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512", "OAUTHBEARER"] | None = Field(
        default=None, description="Log in to brokers with this SASL mechanism."
    )
    sasl_username: str | None = Field(default=None, description="The SASL user.")
    sasl_password: SecretStr | None = Field(default=None, description="The SASL password.")
    oauth_token_url: str | None = Field(default=None, description="Where OAUTHBEARER gets its tokens.")
    oauth_client_id: str | None = Field(default=None, description="The OAuth client.")
    oauth_client_secret: SecretStr | None = Field(default=None, description="The OAuth client's secret.")
    oauth_scope: str | None = Field(default=None, description="The scope to ask a token for.")
    oauth_extensions: str = Field(default="", description="SASL extensions to send with a token, as name=value,...")
    oauth_ca: Path | None = Field(default=None, description="The certificates to trust for the token endpoint (PEM).")
    registry_ca: Path | None = Field(
        default=None, description="The certificates to trust for the Schema Registry (PEM)."
    )
    registry_username: str | None = Field(default=None, description="The Schema Registry's user.")
    registry_password: SecretStr | None = Field(default=None, description="The Schema Registry's password.")

    @field_validator("partitions", mode="before")
    @classmethod
    def _split(cls, value: Any) -> Any:
        if isinstance(value, int):
            return [value]
        return value.split(",") if isinstance(value, str) else value

    @field_validator("start_from", mode="before")
    @classmethod
    def _start(cls, value: Any) -> str:
        if value in ("beginning", "end"):
            return value
        try:
            time = datetime.fromisoformat(str(value))
        except ValueError:
            raise ValueError("must be beginning, end, or an ISO 8601 time such as 2026-03-01T12:00") from None
        return time.replace(tzinfo=time.tzinfo or UTC).isoformat()

    @field_validator("oauth_extensions")
    @classmethod
    def _pairs(cls, value: str) -> str:
        if value and not all(re.fullmatch(r" *[A-Za-z]+=[ -~]+", pair) for pair in value.split(",")):
            raise ValueError("must be pairs such as logicalCluster=lkc-1,identityPoolId=pool-2")
        return value

    @field_validator("schema_registry", "oauth_token_url")
    @classmethod
    def _plain_url(cls, value: str | None, info: ValidationInfo) -> str | None:
        if value is not None and "@" in value:
            if info.field_name == "oauth_token_url":
                raise ValueError("must not hold credentials: set oauth_client_id and oauth_client_secret")
            raise ValueError("must not hold credentials: set registry_username and registry_password")
        if value is not None and urlsplit(value).scheme not in ("http", "https"):
            raise ValueError("must start with http:// or https://")
        return value
