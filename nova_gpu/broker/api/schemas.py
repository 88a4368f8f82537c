"""JSON Schemas of what the API takes and gives."""

from __future__ import annotations

import dataclasses
from typing import Any, Mapping

from nova_gpu.model.protocols import PATHS, Protocol
from nova_gpu.model.transfer_rules import AS_CLIPBOARD, DIRECTIONS
from nova_gpu.planner.jobs import TERMS, Phase
from nova_gpu.planner.pool_spec import PoolSpec
from nova_gpu.planner.timetable import MOST_LINES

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


def text(description: str, most: int = 255, least: int = 1) -> Schema:
    return {"type": "string", "minLength": least, "maxLength": most, "description": description}


def count(description: str, least: int = 0, most: int = 100_000) -> Schema:
    return {"type": "integer", "minimum": least, "maximum": most, "description": description}


def _minutes(description: str) -> Schema:
    return count(description, most=10 * 366 * 24 * 60)


def choice(description: str, *values: str | None) -> Schema:
    return {"enum": list(values), "description": description}


def or_null(schema: Schema) -> Schema:
    return {"anyOf": [schema, {"type": "null"}]}


NAME = text("A name or an ID.")
TEXT, NUMBER, FLAG = {"type": "string"}, {"type": "integer"}, {"type": "boolean"}
_HOURS = {"type": "number"}
_USAGE_SUBJECTS = ("project", "project_id", "user", "user_id", "server", "server_id", "model")
TIME = {"type": "string", "format": "date-time"}

POOL_FIELDS: Mapping[str, Schema] = {
    "name": {
        **text("Letters, digits, dots, dashes and underscores.", 48),
        "pattern": r"^[A-Za-z0-9][A-Za-z0-9._-]*$",
        "not": {"pattern": r"\n"},
    },
    "description": text("What users read about it.", 500, 0),
    "project": text("The project that owns its servers, in which users have no role."),
    "flavor": text("The desktops' flavor."),
    "image": text("Their image. A new one replaces spares only."),
    "boot_volume_gb": count("Boot from a new volume of this size; 0 for the flavor's disk."),
    "network": text("The UUID of one of the broker's networks. Default: its only one."),
    "security_groups": array(NAME, maxItems=10, description="Beside the broker's own."),
    "protocol": choice("How the guest serves its desktop.", *(each.value for each in Protocol)),
    "cloud_init": text("More user data, such as for home mounts.", 200_000, 0),
    "handover_hook": text("A script that the guest runs as it is handed to its user.", 16_000, 0),
    "cuda": text("A CUDA version for this pool, in place of [gpu_guest]'s.", 16, 0),
    "cuda_libraries": {**FLAG, "description": "Install that version's libraries too."},
    "kind": choice("Destroyed after use, or kept for one user.", "floating", "personal"),
    "entitled_projects": array(NAME, maxItems=500, description="Whose members may use it."),
    "entitled_roles": array(NAME, maxItems=50, description="Who has one, in any project, may too."),
    "owners": array(NAME, maxItems=100, description="Users who may book it, and see who uses it."),
    "maximum": count("The most desktops that hold a GPU at once, spares included."),
    "per_user": count("The most desktops of one user.", least=1, most=100),
    "spares": count("Warm spares, where the timetable says nothing else."),
    "timetable": array(
        text("One line.", 300),
        maxItems=MOST_LINES,
        description="Such as `tue 09:00-11:00 seats=40`.",
    ),
    "time_zone": text("The timetable's, such as Europe/Oslo.", 64),
    "lead_minutes": count("How long before its time a line's desktops start to boot.", most=1440),
    "idle_minutes": _minutes("Time disconnected before it is put to sleep; 0 for never."),
    "loan_minutes": _minutes("The length of a loan; 0 for no end."),
    "warning_minutes": count("The least notice before either.", least=1, most=44640),
    "extension_minutes": _minutes("What an extension adds."),
    "extensions": count("How often a loan can be extended."),
    "destroy_at_end": {
        **FLAG,
        "description": "Destroy a personal desktop `keep_days` after its loan ends.",
    },
    "keep_days": count("How long a desktop sleeps before time destroys it.", least=1, most=3660),
    "discard_ephemeral": {**FLAG, "description": "Let sleep wipe the flavor's ephemeral disk."},
    "clipboard": choice("Which way text may pass: `in` is to the desktop.", *DIRECTIONS),
    "files": choice("Which way files may pass.", AS_CLIPBOARD, *DIRECTIONS),
}
POOL_SETTINGS = record(POOL_FIELDS, optional=tuple(POOL_FIELDS))
POOL_CHANGES = {
    **POOL_SETTINGS,
    "properties": {
        **POOL_FIELDS,
        "add_timetable": {**POOL_FIELDS["timetable"], "description": "Lines to add."},
        "remove_timetable": {**POOL_FIELDS["timetable"], "description": "Lines to remove."},
    },
}
_DEFAULTS = {
    field.name: {"default": [] if field.default == () else field.default}
    for field in dataclasses.fields(PoolSpec)
    if field.default is not dataclasses.MISSING
}
NEW_POOL = {
    **POOL_SETTINGS,
    "properties": {name: {**each, **_DEFAULTS.get(name, {})} for name, each in POOL_FIELDS.items()},
    "required": ["name", "project", "flavor", "image", "maximum"],
}

CONNECTION_KINDS = ("gateway", "guacamole", "rdp", "console")
NEW_CONNECTION = record({"kind": choice("Default: gateway.", *CONNECTION_KINDS)}, ("kind",))
AUTOMATION = record({"paused": FLAG})
VENDORDATA = {
    "type": "object",
    "properties": {"instance-id": {"type": "string", "pattern": "^[0-9a-f-]{36}$"}},
    "required": ["instance-id"],
}

ONE_LINE = {"not": {"pattern": r"[\x00-\x1f\x7f]"}}
_JOB_OPTIONS = {
    "count": count("How many. Their names then end in -1, -2 and so on.", least=1, most=1000),
    "boot_volume_gb": POOL_FIELDS["boot_volume_gb"],
    "networks": array(text("A UUID."), maxItems=10, description="Default: the only internal one."),
    "security_groups": array(NAME, maxItems=10),
    "key_name": text("One of your key pairs."),
    "user_data": text("In base64.", 65535, 0),
}
NEW_JOBS = record(
    {
        "name": {**text("The servers' name.", 240), **ONE_LINE},
        "flavor": text("One with gpu:priority=harvest."),
        "image": NAME,
        **_JOB_OPTIONS,
    },
    optional=tuple(_JOB_OPTIONS),
)

WAITING_FOR = choice(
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
    **or_null(TEXT),
    "description": 'The OpenGL renderer that the guest reports, or "software" if it is no GPU.',
}
_STATES = ("queued", "starting", "ready", "stopped", "broken", "shelving", "shelved", "ended")

USAGES = record({"usages": array({"anyOf": [reference("usage"), reference("usage_by")]})})

COMPONENTS = {
    "pool": record(
        {
            **dict.fromkeys(("id", "name", "description", "kind", "protocol"), TEXT),
            **dict.fromkeys(("ready", "starting", "in_use", "queued", "maximum"), NUMBER),
            **dict.fromkeys(
                ("entitled", "may_book", "closing", "recovered", "discard_ephemeral"), FLAG
            ),
            "waiting_for": WAITING_FOR,
            "settings": {**POOL_SETTINGS, "description": "Shown to operators only."},
        },
        optional=("settings",),
    ),
    "desktop": record(
        {
            **dict.fromkeys(("id", "title", "user_id", "user_name", "project_id"), TEXT),
            **dict.fromkeys(("pool", "kind", "protocol", "server_id", "ended"), or_null(TEXT)),
            "renderer": _RENDERER,
            "state": choice("Only a ready desktop takes connections.", *_STATES),
            "place": or_null(count("In the queue, from 1.")),
            "waiting_for": WAITING_FOR,
            "wait_minutes": or_null(count("About how long it may yet wait, if known.", most=2**31)),
            "slept_for": choice(
                "Why it was put to sleep.", "loan-ended", "idle", "pool-closed", "maintenance", None
            ),
            "hook": choice(
                "How its pool's hand-over hook stands.",
                "waiting",
                "running",
                "done",
                "failed",
                "skipped",
                None,
            ),
            "messages": array(reference("message")),
            "ends_at": or_null(TIME),
            "delete_at": {**or_null(TIME), "description": "Unless it is woken before then."},
            "keep_days": or_null(NUMBER),
            "destroy_at_end": FLAG,
            **dict.fromkeys(("idle_minutes", "extensions_left"), NUMBER),
            "notice": or_null(record({"reason": TEXT, "action": TEXT, "at": TIME})),
            "clipboard": TEXT,
            "files": choice("Which way the gateway carries files.", *DIRECTIONS),
            "paths": array(choice("The gateway's, the best first.", *PATHS)),
            "connections": array(choice("The ways in.", *CONNECTION_KINDS)),
        }
    ),
    "network": record(
        {
            **dict.fromkeys(("id", "name"), TEXT),
            **dict.fromkeys(("broker_cidrs", "guacd_cidrs"), array(TEXT)),
            "drive_folder": or_null(TEXT),
        }
    ),
    "connection": record(
        {"kind": TEXT, **dict.fromkeys(("ticket", "url", "file", "user", "password"), TEXT)},
        optional=("ticket", "url", "file", "user", "password"),
    ),
    "event": record(
        {
            "id": NUMBER,
            "at": TIME,
            **dict.fromkeys(("action", "subject", "reason"), TEXT),
            **dict.fromkeys(("pool", "actor"), or_null(TEXT)),
        }
    ),
    "job": record(
        {
            **dict.fromkeys(("id", "name", "flavor", "project_id", "reason"), TEXT),
            "server_id": or_null(TEXT),
            "state": choice("Nothing resumes a shelved one.", *(each.value for each in Phase)),
            "since": {**TIME, "description": "When it began to run, or to wait."},
            "park_at": or_null(TIME),
        }
    ),
    "harvest": record(
        {
            "mode": choice("Only `on` acts.", "on", "dry-run", "paused"),
            "as_of": or_null(TIME),
            "rule": array(record({"kind": TEXT, **dict.fromkeys((*TERMS, "slots"), NUMBER)})),
            "servers": record(dict.fromkeys((each.value for each in Phase), NUMBER)),
            "park_seconds": or_null(NUMBER),
            "recovered_gpu_hours": _HOURS,
            "actions": array(reference("event")),
        }
    ),
    "usage": record(
        {
            "project": or_null(TEXT),
            "project_id": TEXT,
            "priority": choice("What held the GPUs.", "ordinary", "desktop", "spare", "harvest"),
            **dict.fromkeys(("gpu_hours", "slot_hours"), _HOURS),
        }
    ),
    "usage_by": record(
        {
            **dict.fromkeys(_USAGE_SUBJECTS, or_null(TEXT)),
            "held_hours": {**_HOURS, "description": "GPU-hours for which servers held GPUs."},
            "measured_hours": {**_HOURS, "description": "Those in which their use could be read."},
            "busy_hours": {**or_null(_HOURS), "description": "The busy part of those measured."},
        },
        optional=_USAGE_SUBJECTS,
    ),
    "error": record(
        {
            "error": record(
                {
                    "code": TEXT,
                    "message": TEXT,
                    "earliest_start": or_null(TIME),
                    "problems": array(
                        record({"pool": TEXT, "setting": or_null(TEXT), "message": TEXT})
                    ),
                },
                ("earliest_start", "problems"),
            )
        }
    ),
}
