"""JSON Schemas of what the API takes and gives."""

from __future__ import annotations

from typing import Any, Mapping

from nova_gpu.model.protocols import PATHS, Protocol
from nova_gpu.model.transfer_rules import AS_CLIPBOARD, DIRECTIONS
from nova_gpu.planner.jobs import TERMS, Phase

Schema = Mapping[str, Any]


def record(properties: Mapping[str, Schema], optional: tuple[str, ...] = ()) -> Schema:
    return {
        "type": "object",
        "properties": properties,
        "required": [name for name in properties if name not in optional],
        "additionalProperties": False,
    }


def array(items: Schema, **more: Any) -> Schema:
    return {"type": "array", "items": items, **more}


def reference(name: str) -> Schema:
    return {"$ref": f"#/components/schemas/{name}"}


def _text(description: str, most: int = 255, least: int = 1) -> Schema:
    return {"type": "string", "minLength": least, "maxLength": most, "description": description}


def _count(description: str, least: int = 0, most: int = 100_000) -> Schema:
    return {"type": "integer", "minimum": least, "maximum": most, "description": description}


def _minutes(description: str) -> Schema:
    return _count(description, most=10 * 366 * 24 * 60)


def _choice(description: str, *values: str | None) -> Schema:
    return {"enum": list(values), "description": description}


def _or_null(schema: Schema) -> Schema:
    return {"anyOf": [schema, {"type": "null"}]}


NAME = _text("A name or an ID.")
_TEXT, _NUMBER, _FLAG = {"type": "string"}, {"type": "integer"}, {"type": "boolean"}
_HOURS = {"type": "number"}
_TIME = {"type": "string", "format": "date-time"}

POOL_FIELDS: Mapping[str, Schema] = {
    "name": {
        **_text("Letters, digits, dots, dashes and underscores.", 48),
        "pattern": r"^[A-Za-z0-9][A-Za-z0-9._-]*$",
        "not": {"pattern": r"\n"},
    },
    "description": _text("What users read about it.", 500, 0),
    "project": _text("The project that owns its servers, in which users have no role."),
    "flavor": _text("The desktops' flavor."),
    "image": _text("Their image. A new one replaces spares only."),
    "boot_volume_gb": _count("Boot from a new volume of this size; 0 for the flavor's disk."),
    "network": _text("The UUID of one of the broker's networks. Default: its only one."),
    "security_groups": array(NAME, maxItems=10, description="Beside the broker's own."),
    "protocol": _choice("How the guest serves its desktop.", *(each.value for each in Protocol)),
    "cloud_init": _text("More user data, such as for home mounts.", 200_000, 0),
    "cuda": _text("A CUDA version for this pool, in place of [gpu_guest]'s.", 16, 0),
    "cuda_libraries": {**_FLAG, "description": "Install that version's libraries too."},
    "kind": _choice("Destroyed after use, or kept for one user.", "floating", "personal"),
    "entitled_projects": array(NAME, maxItems=500, description="Whose members may use it."),
    "entitled_roles": array(NAME, maxItems=50, description="Who has one, in any project, may too."),
    "maximum": _count("The most desktops that hold a GPU at once, spares included."),
    "per_user": _count("The most desktops of one user.", least=1, most=100),
    "spares": _count("Warm spares, where the timetable says nothing else."),
    "timetable": array(
        _text("One line.", 100), maxItems=1000, description="Such as `tue 09:00-11:00 seats=40`."
    ),
    "time_zone": _text("The timetable's, such as Europe/Oslo.", 64),
    "lead_minutes": _count("How long before its time a line's desktops start to boot.", most=1440),
    "idle_minutes": _minutes("Time disconnected before it is put to sleep; 0 for never."),
    "loan_minutes": _minutes("The length of a loan; 0 for no end."),
    "warning_minutes": _count("The least notice before either.", least=1, most=44640),
    "extension_minutes": _minutes("What an extension adds."),
    "extensions": _count("How often a loan can be extended."),
    "destroy_at_end": {
        **_FLAG,
        "description": "Destroy a personal desktop `keep_days` after its loan ends.",
    },
    "keep_days": _count("How long a desktop sleeps before time destroys it.", least=1, most=3660),
    "discard_ephemeral": {**_FLAG, "description": "Let sleep wipe the flavor's ephemeral disk."},
    "clipboard": _choice("Which way text may pass: `in` is to the desktop.", *DIRECTIONS),
    "files": _choice("Which way files may pass.", AS_CLIPBOARD, *DIRECTIONS),
}
POOL_SETTINGS = record(POOL_FIELDS, optional=tuple(POOL_FIELDS))
NEW_POOL = {**POOL_SETTINGS, "required": ["name", "project", "flavor", "image", "maximum"]}

CONNECTION_KINDS = ("gateway", "guacamole", "rdp", "console")
NEW_CONNECTION = record({"kind": _choice("Default: gateway.", *CONNECTION_KINDS)}, ("kind",))
AUTOMATION = record({"paused": _FLAG})
VENDORDATA = {
    "type": "object",
    "properties": {"instance-id": {"type": "string", "pattern": "^[0-9a-f-]{36}$"}},
    "required": ["instance-id"],
}

_ONE_LINE = {"not": {"pattern": r"[\x00-\x1f\x7f]"}}
_JOB_OPTIONS = {
    "count": _count("How many. Their names then end in -1, -2 and so on.", least=1, most=1000),
    "boot_volume_gb": POOL_FIELDS["boot_volume_gb"],
    "networks": array(_text("A UUID."), maxItems=10, description="Default: the only internal one."),
    "security_groups": array(NAME, maxItems=10),
    "key_name": _text("One of your key pairs."),
    "user_data": _text("In base64.", 65535, 0),
}
NEW_JOBS = record(
    {
        "name": {**_text("The servers' name.", 240), **_ONE_LINE},
        "flavor": _text("One with gpu:priority=harvest."),
        "image": NAME,
        **_JOB_OPTIONS,
    },
    optional=tuple(_JOB_OPTIONS),
)

_WAITING_FOR = _choice(
    "Why no more desktops are starting.",
    "no-gpu",
    "over-quota",
    "boot-failed",
    "maximum",
    "paused",
    "cloud-outage",
    "project-has-users",
    None,
)
_RENDERER = {
    **_or_null(_TEXT),
    "description": 'The OpenGL renderer that the guest reports, or "software" if it is no GPU.',
}
_STATES = ("queued", "starting", "ready", "stopped", "broken", "shelving", "shelved", "ended")

COMPONENTS = {
    "pool": record(
        {
            **dict.fromkeys(("id", "name", "description", "kind", "protocol"), _TEXT),
            **dict.fromkeys(("ready", "starting", "in_use", "queued", "maximum"), _NUMBER),
            **dict.fromkeys(("entitled", "closing", "recovered", "discard_ephemeral"), _FLAG),
            "waiting_for": _WAITING_FOR,
            "settings": {**POOL_SETTINGS, "description": "Shown to operators only."},
        },
        optional=("settings",),
    ),
    "desktop": record(
        {
            **dict.fromkeys(("id", "title", "user_id", "user_name", "project_id"), _TEXT),
            **dict.fromkeys(("pool", "kind", "protocol", "server_id", "ended"), _or_null(_TEXT)),
            "renderer": _RENDERER,
            "state": _choice("Only a ready desktop takes connections.", *_STATES),
            "place": _or_null(_count("In the queue, from 1.")),
            "waiting_for": _WAITING_FOR,
            "ends_at": _or_null(_TIME),
            "delete_at": {**_or_null(_TIME), "description": "Unless it is woken before then."},
            "keep_days": _or_null(_NUMBER),
            "destroy_at_end": _FLAG,
            **dict.fromkeys(("idle_minutes", "extensions_left"), _NUMBER),
            "notice": _or_null(record({"reason": _TEXT, "action": _TEXT, "at": _TIME})),
            "clipboard": _TEXT,
            "files": _choice("Which way the gateway carries files.", *DIRECTIONS),
            "paths": array(_choice("The gateway's, the best first.", *PATHS)),
            "connections": array(_choice("The ways in.", *CONNECTION_KINDS)),
        }
    ),
    "network": record(
        {
            **dict.fromkeys(("id", "name"), _TEXT),
            **dict.fromkeys(("broker_cidrs", "guacd_cidrs"), array(_TEXT)),
            "drive_folder": _or_null(_TEXT),
        }
    ),
    "connection": record(
        {"kind": _TEXT, **dict.fromkeys(("ticket", "url", "file", "user", "password"), _TEXT)},
        optional=("ticket", "url", "file", "user", "password"),
    ),
    "card": record(
        {
            **dict.fromkeys(("host", "address", "model", "mode", "state"), _TEXT),
            "slots": _NUMBER,
            "used": _or_null(_NUMBER),
            "occupants": array(
                record(
                    {
                        "server": _TEXT,
                        "role": _TEXT,
                        "user_name": _or_null(_TEXT),
                        "harvest": _FLAG,
                        "renderer": _RENDERER,
                    }
                )
            ),
        }
    ),
    "event": record(
        {
            "id": _NUMBER,
            "at": _TIME,
            **dict.fromkeys(("action", "subject", "reason"), _TEXT),
            **dict.fromkeys(("pool", "actor"), _or_null(_TEXT)),
        }
    ),
    "job": record(
        {
            **dict.fromkeys(("id", "name", "flavor", "project_id", "reason"), _TEXT),
            "server_id": _or_null(_TEXT),
            "state": _choice("Nothing resumes a shelved one.", *(each.value for each in Phase)),
            "since": {**_TIME, "description": "When it began to run, or to wait."},
            "park_at": _or_null(_TIME),
        }
    ),
    "harvest": record(
        {
            "mode": _choice("Only `on` acts.", "on", "dry-run", "paused"),
            "as_of": _or_null(_TIME),
            "rule": array(record({"kind": _TEXT, **dict.fromkeys((*TERMS, "slots"), _NUMBER)})),
            "servers": record(dict.fromkeys((each.value for each in Phase), _NUMBER)),
            "park_seconds": _or_null(_NUMBER),
            "recovered_gpu_hours": _HOURS,
            "actions": array(reference("event")),
        }
    ),
    "usage": record(
        {
            "project": _or_null(_TEXT),
            "project_id": _TEXT,
            "priority": _choice("What held the GPUs.", "ordinary", "desktop", "spare", "harvest"),
            **dict.fromkeys(("gpu_hours", "slot_hours"), _HOURS),
        }
    ),
    "error": record({"error": record({"code": _TEXT, "message": _TEXT})}),
}
