"""The API as a WSGI application behind Keystone's token middleware."""

from __future__ import annotations

import dataclasses
import functools
from typing import Any

from keystonemiddleware import auth_token
from werkzeug.routing import Map, Rule
from werkzeug.wrappers import Request, Response

from nova_gpu.broker import options, web
from nova_gpu.broker.api import desktops, help_desk, openapi
from nova_gpu.broker.api.call import Call
from nova_gpu.broker.api.route import Route
from nova_gpu.broker.api.routes import ROUTES
from nova_gpu.broker.history import refusals
from nova_gpu.broker.identity import Caller
from nova_gpu.broker.pools import summaries
from nova_gpu.broker.reservations.survey import Surveyor
from nova_gpu.broker.service import Broker
from nova_gpu.clients.broker import SERVICE_TYPE
from nova_gpu.errors import ApiError

# For this long, a token that has been revoked may still be taken.
_TOKEN_CACHE_S = 30
_KEYSTONE_TIMEOUT_S = 10
# A live desktop outlasts its sign-in, and its page must still show a warning and act on it.
_OUTLIVE_THE_TOKEN = (desktops.show, desktops.extend, help_desk.dismiss_message)


class Api:
    """The API's routes, which take the caller from what the token middleware has found."""

    def __init__(self, broker: Broker) -> None:
        self._broker = broker
        self._routes = Map(
            Rule(r.path.replace("{", "<").replace("}", ">"), endpoint=index, methods=[r.method])
            for index, r in enumerate(ROUTES)
        )
        self._rules = broker.rules
        self._surveyor = Surveyor(broker)
        self._summaries = summaries.Shared(broker.db)

    def __call__(self, environ: Any, start_response: Any) -> Any:
        return web.guarded(lambda: self._handle(Request(environ)))(environ, start_response)

    def _handle(self, request: Request) -> Response:
        if request.path.rstrip("/") == "/v1":
            root = (self._broker.conf.gpu_broker.public_url or request.host_url).rstrip("/")
            links = [{"rel": "self", "href": f"{root}/v1/"}]
            return web.answer({"version": {"id": "v1.0", "status": "CURRENT", "links": links}})
        if request.path == "/v1/openapi.json":
            return web.answer(openapi.document())
        index, path = self._routes.bind_to_environ(request.environ).match()
        route: Route = ROUTES[index]
        caller = self._caller(request, route)
        may = functools.lru_cache(functools.partial(self._rules.allow, caller))
        call = Call(self._broker, caller, may, self._summaries, self._surveyor, path, request.args)
        call.require(route.rule)
        if route.body is not None:
            call = dataclasses.replace(call, body=web.read_json(request, route.body))
        with refusals.of_request(self._broker.db, request.path, caller.user_name):
            result = route.handler(call)
        if request.method != "GET" and not route.path.endswith("connections"):
            self._summaries.forget()
            self._broker.nudge.set()
        return web.answer(result, route.status)

    def _caller(self, request: Request, route: Route) -> Caller:
        environ, caller = request.environ, None
        token, visit = environ.get("HTTP_X_AUTH_TOKEN", ""), environ.get(web.VISIT_KEY, "")
        if environ.get("HTTP_X_IDENTITY_STATUS") == "Confirmed":
            caller = Caller.from_token(token, environ["keystone.token_info"]["token"])
        elif token and token.isascii() and token.isprintable():
            # The middleware calls a token invalid also when Keystone is down, or refuses the
            # broker's own user. This call then fails, and the answer is 503.
            found = self._broker.keystone.current(token)
            if found is None or not found.has_access_rules:
                caller = found if visit and route.handler in _OUTLIVE_THE_TOKEN else None
            elif found.token_expires_at > self._broker.db.clock():
                rule = f"{request.method} {request.path} for the service {SERVICE_TYPE}"
                raise ApiError(403, "forbidden", f"your credential needs the access rule {rule}")
        if caller is None:
            raise ApiError(401, "not-signed-in", "sign in, or send a valid X-Auth-Token")
        return self._rules.with_membership(dataclasses.replace(caller, visit=visit))


class _TokenCheck(auth_token.AuthProtocol):  # type: ignore[misc]
    """Keystone's token middleware, which holds every request to its token's access rules."""

    def __init__(self, application: Any, settings: dict[str, Any]) -> None:
        super().__init__(application, settings)
        # Left to the first request, the memcached pool would import eventlet in that request's
        # thread. Python could then never join the thread, and the broker would never end.
        self._token_cache.initialize({})

    def process_request(self, request: Any) -> Any:
        # A service token would lift the rules, and no service calls the broker for a user.
        request.headers.pop("X-Service-Token", None)
        return super().process_request(request)

    def validate_allowed_request(self, request: Any, token: dict[str, Any]) -> None:
        # It looks for our service in the catalogue, which is too large to fetch with every token.
        catalog = [{"type": self._conf.get("service_type")}]
        super().validate_allowed_request(request, {**token, "catalog": catalog})


def with_tokens(broker: Broker, application: Any) -> Any:
    broker.conf.register_opts(dict(auth_token.list_opts())[options.AUTH_GROUP], options.AUTH_GROUP)
    broker.conf.set_default("token_cache_time", _TOKEN_CACHE_S, options.AUTH_GROUP)
    broker.conf.set_default("http_connect_timeout", _KEYSTONE_TIMEOUT_S, options.AUTH_GROUP)
    broker.conf.set_default("http_request_max_retries", 1, options.AUTH_GROUP)
    broker.conf.set_default("include_service_catalog", False, options.AUTH_GROUP)
    broker.conf.set_default("service_type", SERVICE_TYPE, options.AUTH_GROUP)
    settings = {"oslo_config_config": broker.conf, "delay_auth_decision": True}
    return _TokenCheck(application, settings)
