"""Why a notice was not delivered. The texts are recorded, so they hold no secret."""


class Undelivered(Exception):
    """A later attempt may work."""


class Refused(Undelivered):
    """No later attempt would work."""


class NoAddress(Refused):
    """Keystone has no mail address for the user."""
