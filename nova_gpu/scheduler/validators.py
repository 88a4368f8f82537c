"""Have nova-api refuse a flavor's `gpu:` extra spec that the scheduler would not understand."""

from __future__ import annotations

from nova import exception
from nova.api.validation.extra_specs import base

from nova_gpu.errors import ExtraSpecError
from nova_gpu.model.request import SPECS, check_spec


class _Validator(base.ExtraSpecValidator):
    """Checks one spec, with a plain message where Nova's would show a regular expression."""

    def validate(self, name: str, value: str) -> None:
        try:
            check_spec(name, str(value))
        except ExtraSpecError as error:
            raise exception.ValidationError(f"Validation failed; {error}.") from error


def register() -> list[base.ExtraSpecValidator]:
    return [
        _Validator(
            name=name,
            description=spec.description,
            value={"type": str, "description": spec.expected},
        )
        for name, spec in SPECS.items()
    ]
