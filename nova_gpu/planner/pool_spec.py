"""A pool of desktops, as its operator describes it."""

from __future__ import annotations

from dataclasses import asdict, dataclass
from typing import Any, Collection, Sequence

from nova_gpu.model.transfer_rules import AS_CLIPBOARD, TransferRules

FLOATING = "floating"
PERSONAL = "personal"
# The settings that cannot change once a pool exists.
FIXED = ("name", "project", "kind")


@dataclass(frozen=True)
class PoolSpec:
    """Projects, the flavor, the image and the network are given by ID. 0 minutes means never.

    `owners` are users' IDs. `booked` is no setting: it sums up the pool's bookings, as
    `booked.as_text` writes them, so that whoever has a pool has all its demand.
    """

    name: str
    project: str
    flavor: str
    image: str
    network: str
    maximum: int
    description: str = ""
    kind: str = FLOATING
    protocol: str = "vnc"
    boot_volume_gb: int = 0
    cloud_init: str = ""
    handover_hook: str = ""
    security_groups: Sequence[str] = ()
    cuda: str = ""
    cuda_libraries: bool = True
    entitled_projects: Sequence[str] = ()
    entitled_roles: Sequence[str] = ()
    owners: Sequence[str] = ()
    per_user: int = 1
    spares: int = 1
    timetable: Sequence[str] = ()
    time_zone: str = "UTC"
    lead_minutes: int = 15
    idle_minutes: int = 60
    loan_minutes: int = 0
    warning_minutes: int = 10
    extension_minutes: int = 60
    extensions: int = 1
    destroy_at_end: bool = False
    keep_days: int = 7
    discard_ephemeral: bool = False
    clipboard: str = "both"
    files: str = AS_CLIPBOARD
    booked: str = ""

    @property
    def settings(self) -> dict[str, Any]:
        """All that its operator sets."""
        return {name: value for name, value in asdict(self).items() if name != "booked"}

    @property
    def transfer_rules(self) -> TransferRules:
        files = self.clipboard if self.files == AS_CLIPBOARD else self.files
        return TransferRules(self.clipboard, files)

    def server_name(self, row_id: str) -> str:
        return f"{self.name}-{row_id[:8]}"

    def entitles(self, project_id: str, roles: Collection[str]) -> bool:
        """Keystone compares role names without regard to case."""
        wanted = {role.lower() for role in self.entitled_roles}
        return project_id in self.entitled_projects or any(r.lower() in wanted for r in roles)
