"""Pass a warning or a notice on, so that the site can tell a user who is away."""

from __future__ import annotations

from typing import Any, Mapping

import requests
from requests.adapters import HTTPAdapter, Retry

from nova_gpu.broker.db.research_tables import Notice
from nova_gpu.broker.notices.failures import Refused, Undelivered
from nova_gpu.broker.service import Broker

_TIMEOUT_S = 10
_TRY_LATER = (408, 429)
_RETRY = Retry(
    total=4, backoff_factor=2, allowed_methods=None, status_forcelist=(500, 502, 503, 504)
)


def send(broker: Broker, warning: Mapping[str, Any]) -> None:
    url = broker.conf.gpu_broker.warning_webhook
    try:
        with requests.Session() as http:
            http.mount(url, HTTPAdapter(max_retries=_RETRY))
            http.post(url, json=warning, timeout=_TIMEOUT_S).raise_for_status()
    except requests.RequestException as error:
        # Its text would hold the URL, which often is the webhook's only secret.
        reason = f"the warning webhook failed with {type(error).__name__}"
        with broker.db.transaction() as session:
            broker.db.record(session, warning["pool"], "notice", warning["user_name"], reason)


def post_notice(broker: Broker, notice: Notice) -> None:
    """Make one attempt."""
    own = ("kind", "user_id", "project_id", "title", "text", "at")
    body = {**notice.facts, **{name: getattr(notice, name) for name in own}}
    body["user_name"] = broker.keystone.contact(notice.user_id).name
    url = broker.conf.gpu_broker.warning_webhook
    try:
        status = requests.post(url, json=body, timeout=_TIMEOUT_S).status_code
    except requests.RequestException as error:
        raise Undelivered(f"the webhook failed with {type(error).__name__}") from None
    if status >= 400:
        is_final = status < 500 and status not in _TRY_LATER
        raise (Refused if is_final else Undelivered)(f"the webhook answered {status}")
