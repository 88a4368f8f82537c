"""JSON in and out, for the API and the portal alike."""

from __future__ import annotations

import itertools
import json
import logging
from typing import Any, Callable, Mapping

import jsonschema
from oslo_db import exception as db_errors
from sqlalchemy.exc import OperationalError
from werkzeug.exceptions import HTTPException
from werkzeug.wrappers import Request, Response

from nova_gpu.errors import (
    ApiError,
    CloudError,
    DisplayError,
    NovaGpuError,
    UsageError,
    UserDataError,
)

LOG = logging.getLogger(__name__)

# Marks a request of the portal's pages. Another site cannot send it without our leave.
PAGE_HEADER = "X-Nova-Gpu-Portal"
# Where the portal tells the API that a token came from the cookie of this visit.
VISIT_KEY = "nova_gpu.visit"
# A body can have a problem in each of a hundred thousand items.
_PROBLEMS_WEIGHED = 20

# JSON Schema takes 1.0 for an integer, which Python would then not count with.
_Validator = jsonschema.validators.extend(  # type: ignore[no-untyped-call]
    jsonschema.Draft202012Validator,
    type_checker=jsonschema.Draft202012Validator.TYPE_CHECKER.redefine(
        "integer", lambda _, value: type(value) is int
    ),
)


def read_json(request: Request, schema: Mapping[str, Any]) -> Any:
    try:
        body = json.loads(request.get_data() or b"{}")
        json.dumps(body, ensure_ascii=False).encode()  # No database takes half a surrogate pair.
        problems = itertools.islice(_Validator(schema).iter_errors(body), _PROBLEMS_WEIGHED)
        problem = jsonschema.exceptions.best_match(problems)
    except (ValueError, RecursionError) as error:
        raise UsageError(f"the body is not usable JSON: {error}") from None
    if problem is None:
        return body
    where = ".".join(map(str, problem.absolute_path)) or "the body"
    # The message quotes the value, which may be long, or a password.
    message = problem.message.replace(repr(problem.instance), "it")[:300]
    raise UsageError(f"{where}: {message}")


def answer(body: Any, status: int = 200) -> Response:
    if body is None:
        return Response(status=status)
    encoded = body if isinstance(body, bytes) else json.dumps(body)
    return Response(encoded, status, content_type="application/json")


def refusal(status: int, code: str, message: str, **facts: object) -> Response:
    return answer({"error": {"code": code, "message": message, **facts}}, status)


def guarded(handle: Callable[[], Response]) -> Response:
    try:
        return handle()
    except ApiError as error:
        return refusal(error.status, error.code, str(error), **error.facts)
    except (UsageError, UserDataError) as error:
        return refusal(400, error.code, str(error))
    except DisplayError as error:
        return refusal(502, error.code, str(error))
    except HTTPException as error:
        return refusal(error.code or 500, error.name.lower().replace(" ", "-"), error.name)
    except (CloudError, db_errors.DBConnectionError, db_errors.DBDeadlock) as error:
        # The details name internal addresses.
        LOG.warning("A request failed: %s", error)
        return refusal(503, "unavailable", "a service behind the broker does not answer; try again")
    except Exception as error:
        if isinstance(error, OperationalError) and "database is locked" in str(error):
            return refusal(503, "unavailable", "the broker's database is busy; try again")
        LOG.error("A request failed: %s", error, exc_info=not isinstance(error, NovaGpuError))
        return refusal(500, "internal-error", "the broker failed; its log has the cause")
