"""Hand a notice to the site's mail server."""

from __future__ import annotations

import contextlib
import smtplib
import ssl
from typing import Any, Iterator

from nova_gpu.broker.db.research_tables import Notice
from nova_gpu.broker.notices import letters
from nova_gpu.broker.notices.failures import NoAddress, Refused, Undelivered
from nova_gpu.broker.service import Broker

_PORTS = {"starttls": 587, "tls": 465, "none": 25}
_MUST_SIGN_IN = 530


def send(broker: Broker, notice: Notice) -> None:
    own = broker.conf.gpu_mail
    given = broker.keystone.contact(notice.user_id).email
    if not given:
        raise NoAddress("Keystone has no mail address for this user")
    to, sender = letters.address_of(given), letters.sender_of(own.sender)
    if to is None:
        raise NoAddress("what Keystone has for this user is not one mail address")
    assert sender is not None
    portal_url = broker.conf.gpu_broker.public_url
    message = letters.compose(sender, to, notice.at, notice.title, notice.text, portal_url)
    try:
        with _connected(own) as server:
            server.sendmail(sender[1], [to], message.as_bytes())
    except smtplib.SMTPRecipientsRefused as error:
        raise _failure(*error.recipients[to]) from None
    except smtplib.SMTPDataError as error:
        raise _failure(error.smtp_code, error.smtp_error) from None
    except smtplib.SMTPResponseException as error:
        # It refuses the broker itself, which an operator can mend while the notices wait.
        raise Undelivered(_answer(error.smtp_code, error.smtp_error)) from None
    except OSError as error:
        raise Undelivered(f"the mail server failed: {error}") from None


@contextlib.contextmanager
def _connected(own: Any) -> Iterator[smtplib.SMTP]:
    """`own` is the group [gpu_mail]."""
    where = own.host, own.port or _PORTS[own.security]
    server: smtplib.SMTP
    if own.security == "tls":
        server = smtplib.SMTP_SSL(*where, timeout=own.timeout, context=_verifying(own))
    else:
        server = smtplib.SMTP(*where, timeout=own.timeout)
    with contextlib.closing(server):
        if own.security == "starttls":
            server.starttls(context=_verifying(own))
        if own.user and own.security != "none":
            server.login(own.user, own.password)
        yield server
        # The message has been taken, and must not be sent again for want of a goodbye.
        with contextlib.suppress(OSError):
            server.quit()


def _verifying(own: Any) -> ssl.SSLContext:
    return ssl.create_default_context(cafile=own.cafile)


def _failure(code: int, words: bytes | str) -> Undelivered:
    is_final = code >= 500 and code != _MUST_SIGN_IN
    return (Refused if is_final else Undelivered)(_answer(code, words))


def _answer(code: int, words: bytes | str) -> str:
    text = words.decode(errors="replace") if isinstance(words, bytes) else words
    return f"the mail server answered {code} {' '.join(text.split())}"
