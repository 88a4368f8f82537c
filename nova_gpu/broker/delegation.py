"""Acting for a user later: booting as them, with their rights, for as long as they have those.

A delegation is a Keystone trust wherever Keystone grants one. It grants none to an application
credential, nor by default for a role that comes from a mapped group. The delegation is then the
user's own token, which the services take past its expiry together with the broker's service token.
Either way Keystone checks the user's rights at each use, and Nova applies its policy and quota.
"""

from __future__ import annotations

import contextlib
import logging
import math
from typing import Iterator

from sqlalchemy import delete, select, update
from sqlalchemy.orm import Session

from nova_gpu.broker.db.tables import Delegation, Validity, new_id
from nova_gpu.broker.identity import Caller
from nova_gpu.broker.service import Broker
from nova_gpu.broker.vault import TOKEN
from nova_gpu.clients.cloud import Cloud
from nova_gpu.errors import ApiError, CloudError, TokenRefused

LOG = logging.getLogger(__name__)

# The codes of the errors of `acting`. After the first, the work should wait for `renew`.
SUSPENDED = "sign-in-needed"
ENDED = "no-trust"

# Nova goes on using the user's token while a server builds, and a token dies with its trust.
_BUILD_S = 86400
_RETRY_S = 600
# Keystone forgets a revocation once the tokens that it covers have been expired for this long,
# by default, and then takes them again from a service.
_REVOCATION_KEPT_S = 1800


def grant(broker: Broker, caller: Caller, rule: str, until: float) -> Delegation:
    """Return the caller's leave to boot for them until then, under a rule of the broker's policy.

    Store it in the same transaction as the work that it is for, or else `discard` it.
    """
    granted = Delegation(
        id=new_id(),
        user_id=caller.user_id,
        project_id=caller.project_id,
        rule=rule,
        sign_in=caller.sign_in,
        signed_in_until=caller.token_expires_at,
        checked_at=broker.db.clock(),
        validity=Validity.VALID.value,
        ends_at=until + _BUILD_S,
    )
    token = caller.token
    if caller.credential_id:
        # Some releases of Keystone grant it a trust, which would escape its limits and outlive it.
        if caller.has_access_rules:
            broker.nova.check_access_rules(token)
    else:
        try:
            roles = broker.conf.gpu_harvest.trust_roles
            granted.trust_id = broker.keystone.trust(caller, roles, granted.ends_at)
            return granted
        except ApiError:
            if not caller.identity_provider:
                raise
        # Signing out of the portal revokes its token, but not this copy.
        token = broker.keystone.rescope(token, caller.project_id).token
    granted.sealed_token = broker.vault.seal(TOKEN, token)
    return granted


@contextlib.contextmanager
def acting(broker: Broker, delegation: Delegation | None) -> Iterator[Cloud]:
    """Yield the cloud as the user, if Keystone says that they still have their rights.

    A service token lifts a credential's access rules, and `grant` checks them only for a boot.
    So change nothing else with it.
    """
    now = broker.db.clock()
    if delegation is None or not delegation.holds(now):
        raise ApiError(403, ENDED, "the broker may no longer act for its user")
    try:
        if delegation.sign_in:
            # A trust does not expire with the token that granted it.
            expires_at = math.inf if delegation.trust_id else delegation.signed_in_until
            broker.keystone.check_sign_in(delegation.user_id, delegation.sign_in, expires_at, now)
        if delegation.trust_id:
            yield broker.keystone.as_trustor(delegation.trust_id)
        else:
            yield _as_holder(broker, delegation)
    except TokenRefused as refusal:
        if not (refusal.is_final or delegation.sign_in):
            raise CloudError(str(refusal)) from refusal  # Keystone has just honoured the trust.
        # A federated user's trust works again when a sign-in has renewed their groups.
        is_final = refusal.is_final and not (delegation.trust_id and delegation.sign_in)
        with broker.db.transaction() as session:
            current = session.get(Delegation, delegation.id, with_for_update=True)
            if current is not None and is_final:
                release(session, current.id)
            elif current is not None and _is_unchanged(current, delegation):
                current.validity = Validity.SUSPENDED.value
        raise ApiError(403, ENDED if is_final else SUSPENDED, str(refusal)) from refusal


def stored(broker: Broker, delegation_id: str) -> Delegation | None:
    with broker.db.reading() as session:
        return session.get(Delegation, delegation_id)


def renew(broker: Broker, caller: Caller) -> None:
    """Bring up to date the delegations that came from the caller's credential or provider."""
    if not caller.sign_in:
        return
    is_theirs = (Delegation.user_id == caller.user_id) & (Delegation.sign_in == caller.sign_in)
    # An older sign-in must not bring back a group that a newer one has lost.
    is_due = (Delegation.signed_in_until < caller.token_expires_at) | (
        (Delegation.signed_in_until == caller.token_expires_at)
        & (Delegation.validity == Validity.SUSPENDED.value)
    )
    due = is_theirs & is_due & (Delegation.validity != Validity.OVER.value)
    with broker.db.reading() as session:
        projects = session.scalars(select(Delegation.project_id).where(due).distinct()).all()
    for project_id in projects:
        try:
            is_bound = caller.credential_id
            current = caller if is_bound else broker.keystone.rescope(caller.token, project_id)
            validity, sealed = Validity.VALID, broker.vault.seal(TOKEN, current.token)
        except ApiError:
            validity, sealed = Validity.SUSPENDED, None
        except CloudError as error:
            LOG.warning("Cannot renew a delegation of user %s: %s", caller.user_id, error)
            continue
        rows = update(Delegation).where(due, Delegation.project_id == project_id)
        rows = rows.values(validity=validity.value, signed_in_until=caller.token_expires_at)
        token = {"sealed_token": sealed, "checked_at": broker.db.clock()}
        with broker.db.transaction() as session:
            session.execute(rows.where(Delegation.trust_id.is_(None)).values(token))
            session.execute(rows)


def forget_revoked(broker: Broker) -> None:
    """Ask Keystone about each stored token, while it still knows of a revocation."""
    with broker.db.reading() as session:
        held = session.scalars(select(Delegation).where(Delegation.sealed_token.is_not(None))).all()
    for each in held:
        now, token = broker.db.clock(), _token_of(broker, each)
        is_good = token is not None and broker.keystone.current(token) is not None
        # It may have been renewed meanwhile.
        is_it = Delegation.id == each.id, Delegation.sealed_token == each.sealed_token
        change = {"checked_at": now} if is_good else {"sealed_token": None}
        with broker.db.transaction() as session:
            session.execute(update(Delegation).where(*is_it).values(change))


def release(session: Session, delegation_id: str) -> None:
    """End a delegation and forget its token. `clear_away` then deletes its trust."""
    over = {"validity": Validity.OVER.value, "sealed_token": None, "ends_at": 0}
    session.execute(update(Delegation).where(Delegation.id == delegation_id).values(over))


def discard(broker: Broker, delegation: Delegation) -> None:
    """End a delegation that was never stored."""
    with broker.db.transaction() as session:
        release(session, session.merge(delegation).id)
    clear_away(broker)


def clear_away(broker: Broker) -> None:
    """Delete the delegations that have ended. A trust is tried again until Keystone has none."""
    now = broker.db.clock()
    with broker.db.reading() as session:
        ended = session.scalars(select(Delegation).where(Delegation.ends_at <= now)).all()
    for each in ended:
        is_it, is_gone = Delegation.id == each.id, True
        try:
            if each.trust_id:
                broker.keystone.end_trust(each.trust_id)
        except (CloudError, TokenRefused) as error:
            LOG.warning("Cannot delete trust %s; will retry: %s", each.trust_id, error)
            is_gone = False
        later = update(Delegation).values(validity=Validity.OVER.value, ends_at=now + _RETRY_S)
        with broker.db.transaction() as session:
            session.execute((delete(Delegation) if is_gone else later).where(is_it))


def _is_unchanged(current: Delegation, read: Delegation) -> bool:
    return (current.validity, current.signed_in_until) == (read.validity, read.signed_in_until)


def _token_of(broker: Broker, delegation: Delegation) -> str | None:
    """Return the stored token, unless a revocation of it could have gone unseen."""
    is_known_until = max(delegation.signed_in_until, delegation.checked_at + _REVOCATION_KEPT_S)
    if broker.db.clock() > is_known_until:
        return None
    return broker.vault.open(TOKEN, delegation.sealed_token or "")


def _as_holder(broker: Broker, delegation: Delegation) -> Cloud:
    token = _token_of(broker, delegation)
    if token is None:
        raise TokenRefused("its user's last sign-in no longer gives access to the project")
    holder, cloud = broker.keystone.as_holder(token)
    if not broker.rules.allow(holder, delegation.rule):
        raise TokenRefused(f"the policy gpu:{delegation.rule} no longer allows its user this")
    return cloud
