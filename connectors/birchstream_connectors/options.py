"""The settings of sources and sinks."""

from typing import Literal

from pydantic import Field, field_validator

from birchstream_connectors.kafka.options import KafkaOptions


class SourceOptions(KafkaOptions):
    """How to read files and topics. Whatever is left unset comes from a file's name and first lines."""

    format: Literal["parquet", "arrow", "csv", "tsv", "jsonl", "log", "access", "syslog", "logfmt", "zeek"] | None = (
        Field(default=None, description="The format of the files, when their names and contents do not show it.")
    )
    pattern: str | None = Field(
        default=None, description="A regular expression for the lines of a log. Its named groups become the columns."
    )
    delimiter: str | None = Field(
        default=None, description="The character between the cells of a CSV file; or tab, or space."
    )
    quote: str = Field(default='"', max_length=1, description="The character that quotes a cell; empty for none.")
    skip_rows: int | None = Field(default=None, ge=0, description="How many lines come before a CSV file's header.")
    header: bool | None = Field(default=None, description="Whether a CSV file starts with the names of its columns.")
    as_text: tuple[str, ...] = Field(
        default=(), description="A column of a CSV file to keep as it is written, even if it looks like numbers."
    )
    encoding: str = Field(default="utf-8", description="The encoding of text files, such as cp1252 or utf-16.")
    follow: bool = Field(default=False, description="Keep waiting for new files and new lines.")

    @field_validator("delimiter")
    @classmethod
    def _one_character(cls, value: str | None) -> str | None:
        value = {"tab": "\t", "\\t": "\t", "space": " "}.get(value or "", value)
        if value is not None and (len(value) != 1 or not value.isascii() or value in "\r\n"):
            raise ValueError("must be one ASCII character, or tab, or space")
        return value

    @field_validator("quote")
    @classmethod
    def _ascii(cls, value: str) -> str:
        if not value.isascii() or value.isspace():
            raise ValueError("must be one ASCII character, or empty")
        return value

    @field_validator("encoding")
    @classmethod
    def _known(cls, value: str) -> str:
        try:
            "a".encode(value)
        except LookupError:
            raise ValueError("must name a text encoding, such as utf-8, cp1252 or utf-16") from None
        return value
