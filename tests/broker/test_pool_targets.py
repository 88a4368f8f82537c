"""A rule that ends at some pools holds on the routes that name no pool in their path."""

import dataclasses

import pytest

from tests.broker.fakes import ADMIN, student
from tests.broker.test_bookings import School

TUTOR = dataclasses.replace(student(2), roles=("tutor",))
ONLY_LAB = "role:admin or (role:tutor and 'lab':%(pool_name)s)"
NOT_EXAM = "role:admin or (role:tutor and not 'exam':%(pool_name)s)"


def school_with(new_world, folder, rule, check):
    (folder / "policy.yaml").write_text(f'"gpu:{rule}": "{check}"\n')
    school = new_world(folder, School)
    for name in ("lab", "exam"):
        school.add_pool(name)
    return school


@pytest.mark.parametrize("check", [ONLY_LAB, NOT_EXAM])
def test_the_list_of_all_desktops_has_those_that_one_manages(new_world, tmp_path, check):
    school = school_with(new_world, tmp_path, "desktop:manage", check)
    for name in ("lab", "exam"):
        school.request(1, name)

    def pools_seen_by(caller):
        found = school.call(caller, "GET", "/desktops?all=true")["desktops"]
        return sorted(each["pool"] for each in found)

    assert pools_seen_by(TUTOR) == ["lab"]
    assert pools_seen_by(ADMIN) == ["exam", "lab"]
    school.call(student(1), "GET", "/desktops?all=true", 403)


def test_a_file_of_pools_reaches_only_those_that_one_manages(new_world, tmp_path):
    school = school_with(new_world, tmp_path, "pool:manage", NOT_EXAM)
    exam, lab = before = school.call(ADMIN, "GET", "/pool-settings")["pools"]
    assert school.call(TUTOR, "GET", "/pool-settings")["pools"] == [lab]
    changed = [{**each, "description": "Changed"} for each in (lab, exam)]
    for dry_run in (True, False):
        body = {"pools": changed, "dry_run": dry_run}
        school.call(TUTOR, "POST", "/pool-settings", 403, json=body)
    assert school.call(ADMIN, "GET", "/pool-settings")["pools"] == before
    assert school.call(TUTOR, "POST", "/pool-settings", json={"pools": changed[:1]})["changes"]
