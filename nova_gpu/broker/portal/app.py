"""The portal's pages, in front of the API, which its scripts call with a cookie for a token."""

from __future__ import annotations

from typing import Any, Callable

from werkzeug.routing import Map, Rule
from werkzeug.utils import send_from_directory
from werkzeug.wrappers import Request, Response

from nova_gpu.broker import origin, web
from nova_gpu.broker.portal import libraries
from nova_gpu.broker.portal.signin import SignIn
from nova_gpu.broker.service import Broker
from nova_gpu.errors import ApiError

_YEAR_S = 365 * 86400
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src 'self' data: blob:; "
    "frame-ancestors 'none'; base-uri 'none'; form-action 'self'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
}


class Portal:
    def __init__(self, broker: Broker, api: Any) -> None:
        self._broker = broker
        self._api = api
        self._sign_in = sign_in = SignIn(broker)
        routes: tuple[tuple[str, str, Callable[..., Response]], ...] = (
            ("GET", "/", self._page),
            ("GET", "/static/<path:name>", self._page),
            ("GET", "/portal/session", self._session),
            ("POST", "/portal/session", sign_in.by_password),
            ("PUT", "/portal/session", sign_in.change_project),
            ("DELETE", "/portal/session", sign_in.sign_out),
            ("POST", "/portal/session/tokens", sign_in.token_in_project),
            ("GET", "/portal/websso", sign_in.to_websso),
            ("POST", "/portal/websso", sign_in.from_websso),
        )
        self._routes = Map(Rule(path, methods=[verb], endpoint=call) for verb, path, call in routes)

    def __call__(self, environ: Any, start_response: Any) -> Any:
        response = web.guarded(lambda: self._handle(Request(environ)))
        response.headers.update(_HEADERS)
        response.headers.setdefault("Cache-Control", "no-store")
        return response(environ, start_response)

    def _handle(self, request: Request) -> Response:
        from_page = web.PAGE_HEADER in request.headers
        public_url = self._broker.conf.gpu_broker.public_url
        foreign = origin.is_foreign(request.headers.get("Origin"), public_url, request.host)
        changes_session = request.path.startswith("/portal/session") and request.method != "GET"
        if (from_page and foreign) or (changes_session and not from_page):
            raise ApiError(403, "cross-origin", "this request is not from the portal's own page")
        if request.path.startswith("/v1"):
            visit, token = self._sign_in.of_page(request) if from_page else ("", "")
            if visit:
                request.environ.update({"HTTP_X_AUTH_TOKEN": token, web.VISIT_KEY: visit})
            return Response.from_app(self._api, request.environ, buffered=True)
        handler, arguments = self._routes.bind_to_environ(request.environ).match()
        response: Response = handler(request, **arguments)
        return response

    def _page(self, request: Request, name: str = "index.html") -> Response:
        # noVNC is fifty files, in a folder that is named for its version.
        max_age_s = _YEAR_S if name.startswith(f"{libraries.NOVNC.name}/") else 0
        return send_from_directory(libraries.STATIC, name, request.environ, max_age=max_age_s)

    def _session(self, request: Request) -> Response:
        portal = self._broker.conf.gpu_portal
        facts: dict[str, Any] = {
            "title": portal.title,
            "password": portal.password_sign_in,
            "domain": portal.default_domain,
            "websso": portal.websso_label if portal.websso_protocol else None,
            "missing_client": libraries.COMMAND if libraries.missing() else None,
            "shows_desktops": libraries.GUACAMOLE.is_installed,
            "user": None,
        }
        visit, token = self._sign_in.visit(request)
        projects = self._sign_in.projects_of(token)
        caller = self._broker.keystone.current(token) if token and projects else None
        if caller is not None:
            facts.update(user=caller.user_name, project_id=caller.project_id, projects=projects)
            facts["user_id"] = caller.user_id
            facts["sealed_token"] = self._sign_in.seal_for_page(visit, token)
        return web.answer(facts)
