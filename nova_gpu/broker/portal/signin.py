"""Signing in and out. The cookie holds the user's Keystone token, encrypted."""

from __future__ import annotations

import contextlib
import logging
import unicodedata
from urllib.parse import quote, urlencode

from werkzeug.utils import redirect
from werkzeug.wrappers import Request, Response

from nova_gpu.broker import delegation, origin, web
from nova_gpu.broker.api import schemas
from nova_gpu.broker.db.tables import SignOut, new_id
from nova_gpu.broker.identity import Caller
from nova_gpu.broker.portal.attempts import Attempts
from nova_gpu.broker.service import Broker
from nova_gpu.errors import ApiError, CloudError

LOG = logging.getLogger(__name__)

_SESSION = "nova_gpu_session"
_PAGE_TOKEN = "page-token"
# Carries a token of the visit in one project, sealed, so that each tab can stay in its own.
_TOKEN_HEADER = "X-Nova-Gpu-Sealed-Token"
_WEBSSO = "nova_gpu_websso"
_WEBSSO_LIFETIME_S = 900
_PASSWORD = {"type": "string", "minLength": 1, "maxLength": 1024}
_CREDENTIALS = schemas.record(
    {"user": schemas.NAME, "password": _PASSWORD, "domain": schemas.NAME}, optional=("domain",)
)

_USER_IN_PROJECT = schemas.record({"user_id": schemas.NAME, "project_id": schemas.NAME})


class SignIn:
    def __init__(self, broker: Broker) -> None:
        self._broker = broker
        self._attempts = Attempts()

    def visit(self, request: Request) -> tuple[str, str]:
        """Return the name and the token of the user's sign-in, or two empty strings."""
        sealed = request.cookies.get(self._cookie_name(request))
        text = self._broker.vault.open(_SESSION, sealed) if sealed else None
        visit, _, token = (text or "").partition(" ")
        with self._broker.db.reading() as session:
            signed_out = session.get(SignOut, visit) is not None
        return ("", "") if signed_out else (visit, token)

    def of_page(self, request: Request) -> tuple[str, str]:
        """Return the visit with the token that the page has sent, or else with the cookie's."""
        visit, token = self.visit(request)
        sealed = request.headers.get(_TOKEN_HEADER)
        if not (visit and sealed):
            return visit, token
        its_visit, _, token = (self._broker.vault.open(_PAGE_TOKEN, sealed) or "").partition(" ")
        if its_visit != visit:
            raise ApiError(409, "signed-in-anew", "this page is of an earlier sign-in; reload it")
        return visit, token

    def seal_for_page(self, visit: str, token: str) -> str:
        """Return what a page may hold of a token. It is of no use without the visit's cookie."""
        return self._broker.vault.seal(_PAGE_TOKEN, f"{visit} {token}")

    def token_in_project(self, request: Request) -> Response:
        """Give a page a token in one of its user's projects, and leave the other tabs in theirs."""
        body = web.read_json(request, _USER_IN_PROJECT)
        visit, token = self.visit(request)
        holder = self._broker.keystone.current(token) if token else None
        if holder is not None and holder.user_id != body["user_id"]:
            raise ApiError(409, "other-user", "someone else has signed in with this browser")
        caller = self._rescope(token, body["project_id"])
        return web.answer({"sealed_token": self.seal_for_page(visit, caller.token)})

    def projects_of(self, token: str) -> list[dict[str, str]]:
        """Return the user's projects, or none if the token no longer holds."""
        try:
            return self._broker.keystone.projects_of(token) if token else []
        except ApiError:
            return []

    def by_password(self, request: Request) -> Response:
        portal = self._broker.conf.gpu_portal
        if not portal.password_sign_in:
            raise ApiError(403, "forbidden", "this portal takes no passwords")
        body = web.read_json(request, _CREDENTIALS)
        user, domain = body["user"].strip(), body.get("domain", portal.default_domain).strip()
        take_back = self._attempts.begin(
            {
                f"user {_folded(user)} {_folded(domain)}": portal.attempts_per_user,
                f"address {self._address(request)}": portal.attempts_per_address,
            }
        )
        try:
            caller = self._broker.keystone.sign_in(user, domain, body["password"])
        except CloudError:
            take_back()
            raise
        except ApiError:
            raise ApiError(
                401, "sign-in-failed", "the user name or the password is wrong"
            ) from None
        take_back()
        return self._remember(
            request, web.answer(None, 204), self._in_a_project(caller.token, caller)
        )

    def to_websso(self, request: Request) -> Response:
        conf = self._broker.conf
        if not conf.gpu_portal.websso_protocol:
            raise ApiError(404, "not-found", "this portal has no WebSSO")
        protocol, provider = conf.gpu_portal.websso_protocol, conf.gpu_portal.websso_provider
        path = f"websso/{quote(protocol)}"
        if provider:
            path = f"identity_providers/{quote(provider)}/protocols/{quote(protocol)}/websso"
        back = urlencode({"origin": f"{conf.gpu_broker.public_url.rstrip('/')}/portal/websso"})
        response = redirect(
            f"{self._broker.keystone.public_url()}/auth/OS-FEDERATION/{path}?{back}"
        )
        secure = self._is_secure(request)
        # Keystone's page posts the answer, so the cookie has to cross sites.
        response.set_cookie(
            _WEBSSO,
            self._broker.vault.seal(_WEBSSO, ""),
            max_age=_WEBSSO_LIFETIME_S,
            path="/portal/websso",
            httponly=True,
            secure=secure,
            samesite="None" if secure else "Lax",
        )
        return response

    def from_websso(self, request: Request) -> Response:
        """Sign in the user whom Keystone's page posts back, if the sign-in began here."""
        # Without these two checks, any page could sign a visitor in as somebody else.
        sealed = request.cookies.get(_WEBSSO, "")
        started = self._broker.vault.open(_WEBSSO, sealed, _WEBSSO_LIFETIME_S) is not None
        keystone = origin.of(self._broker.keystone.public_url())
        poster = request.headers.get("Origin")
        if not started or poster != keystone:
            LOG.warning(
                "Refused a WebSSO answer from %r; expected %s, and its cookie", poster, keystone
            )
            return redirect("/#/failed-sign-in", 303)
        token = request.form.get("token", "").strip()
        try:
            # This comes first, since a user who has lost their last group gets no further.
            if _is_usable(token) and (holder := self._broker.keystone.current(token)):
                delegation.renew(self._broker, holder)
            caller = self._in_a_project(token)
        except ApiError:
            return redirect("/#/failed-sign-in", 303)
        response = self._remember(request, redirect("/", 303), caller)
        response.delete_cookie(_WEBSSO, path="/portal/websso")
        return response

    def change_project(self, request: Request) -> Response:
        project_id = web.read_json(request, schemas.record({"project_id": schemas.NAME}))[
            "project_id"
        ]
        visit, token = self.visit(request)
        caller = self._rescope(token, project_id)
        return self._remember(request, web.answer(None, 204), caller, visit)

    def sign_out(self, request: Request) -> Response:
        visit, token = self.visit(request)
        if visit:
            # Keystone would revoke neither an expired token nor this visit's earlier ones.
            with self._broker.db.transaction() as session:
                session.merge(SignOut(visit=visit, at=self._broker.db.clock()))
            self._broker.keystone.revoke(token)
        response = web.answer(None, 204)
        response.delete_cookie(self._cookie_name(request), secure=self._is_secure(request))
        return response

    def _rescope(self, token: str, project_id: str) -> Caller:
        with contextlib.suppress(ApiError):
            if token:
                return self._broker.keystone.rescope(token, project_id)
        if self.projects_of(token):
            raise ApiError(403, "not-entitled", "you have no role in that project")
        raise ApiError(401, "not-signed-in", "your sign-in has ended; sign in again")

    def _in_a_project(self, token: str, caller: Caller | None = None) -> Caller:
        if caller is not None and caller.project_id:
            return caller
        projects = self._broker.keystone.projects_of(token) if _is_usable(token) else []
        if not projects:
            raise ApiError(403, "no-project", "you are in no project; ask the cloud's operators")
        return self._broker.keystone.rescope(token, projects[0]["id"])

    def _remember(
        self, request: Request, response: Response, caller: Caller, visit: str = ""
    ) -> Response:
        response.set_cookie(
            self._cookie_name(request),
            self._broker.vault.seal(_SESSION, f"{visit or new_id()} {caller.token}"),
            httponly=True,
            secure=self._is_secure(request),
            samesite="Lax",
        )
        return response

    def _is_secure(self, request: Request) -> bool:
        """Return whether the browser uses HTTPS, although a proxy may have taken it off."""
        public_url = self._broker.conf.gpu_broker.public_url
        if request.is_secure and not public_url:
            return True
        return not origin.allows_plain_http(public_url, request.host)

    def _cookie_name(self, request: Request) -> str:
        """Return the cookie's name, with a prefix that keeps other hosts from planting one."""
        return f"__Host-{_SESSION}" if self._is_secure(request) else _SESSION

    def _address(self, request: Request) -> str:
        proxies = self._broker.conf.gpu_broker.trusted_proxies
        hops = [hop.strip() for hop in request.headers.get("X-Forwarded-For", "").split(",")]
        hops.append(request.remote_addr or "")
        return next((hop for hop in reversed(hops) if hop not in proxies), "")


def _is_usable(token: str) -> bool:
    return bool(token) and token.isascii() and token.isprintable()


def _folded(name: str) -> str:
    """Return the name without case or accents, which Keystone's database and LDAP ignore."""
    plain = unicodedata.normalize("NFKD", name).casefold()
    return "".join(c for c in plain if unicodedata.category(c)[0] not in "MCZ")
