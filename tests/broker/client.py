"""The API as a caller with a valid token meets it. Answers are checked against its description."""

import re

import jsonschema
from werkzeug.test import Client

from nova_gpu.broker.api import openapi
from nova_gpu.broker.api.app import Api
from nova_gpu.broker.portal.app import Portal

DOCUMENT = openapi.document()


def identity(caller, **scope):
    """What Keystone's middleware leaves for a valid token."""
    token = {
        "user": {"id": caller.user_id, "name": caller.user_name},
        **({"project": {"id": caller.project_id}} if caller.project_id else {}),
        **scope,
        "roles": [{"name": role} for role in caller.roles],
    }
    return {
        "HTTP_X_IDENTITY_STATUS": "Confirmed",
        "HTTP_X_AUTH_TOKEN": caller.token,
        "keystone.token_info": {"token": token},
    }


def client_of(world):
    client = Client(Portal(world.broker, Api(world.broker)))

    def call(caller, method, path, status=200, **arguments):
        answer = client.open(
            f"/v1{path}", method=method, environ_base=identity(caller), **arguments
        )
        assert status in (None, answer.status_code), answer.text
        assert answer.status_code != 500, answer.text
        asked = f"/v1{path.partition('?')[0]}"
        (template,) = (
            t for t in DOCUMENT["paths"] if re.fullmatch(re.sub("{.*?}", "[^/]+", t), asked)
        )
        described = DOCUMENT["paths"][template][method.lower()]["responses"]
        content = described.get(str(answer.status_code), described["default"]).get("content")
        if content:
            schema = {**content["application/json"]["schema"], **DOCUMENT}
            jsonschema.Draft202012Validator(schema).validate(answer.json)
        return answer.json

    call.client = client
    return call
