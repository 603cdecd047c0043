"""Answers and errors as HTTP responses."""

from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from pydantic_core import to_json

from birchstream.errors import BirchstreamError, DataError, OptionError


def as_response(value: Any) -> Response:
    return Response(to_json(value, inf_nan_mode="null"), media_type="application/json")


def explain_errors(app: FastAPI) -> None:
    app.add_exception_handler(RequestValidationError, _bad_parameters)
    app.add_exception_handler(BirchstreamError, _known_failure)
    app.add_exception_handler(OSError, _known_failure)


def _bad_parameters(_: Request, error: Any) -> Response:
    problems: dict[str, str] = {}
    for problem in error.errors():
        unknown = problem["type"] == "extra_forbidden"
        message = "there is no such parameter" if unknown else problem["msg"].removeprefix("Value error, ")
        problems.setdefault(str(problem["loc"][:2][-1]), message)
    return JSONResponse({"detail": "; ".join(f"{name}: {message}" for name, message in problems.items())}, 400)


def _known_failure(_: Request, error: Exception) -> Response:
    code = 400 if isinstance(error, OptionError) else 409 if isinstance(error, DataError) else 503
    return JSONResponse({"detail": str(error)}, code)
