"""The agent reads Nova's settings from the files that nova-compute would."""

import pytest

from nova_gpu.agent import main
from nova_gpu.agent.settings import SettingsFiles

pytestmark = pytest.mark.usefixtures("newest_nova")


@pytest.mark.parametrize("step", [1, -1])
def test_the_last_file_or_folder_on_the_command_line_wins(tmp_path, step):
    (tmp_path / "d/nova.conf.d").mkdir(parents=True)
    for name in ("nova", "d/dropin", "d/nova.conf.d/unread"):
        (tmp_path / f"{name}.conf").write_text(f"[devices]\nenabled_mdev_types = {name}\n")
    arguments = [f"--config-file={tmp_path}/nova.conf", f"--config-dir={tmp_path}/d"][::step]
    conf = main.load_configuration(arguments)
    (kind,) = SettingsFiles(conf.files).current().mdev_types
    assert kind.id == ("d/dropin" if step == 1 else "nova")


def test_default_files_may_come_and_go_and_hidden_ones_are_not_read(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    folder = tmp_path / ".nova"
    (folder / "nova.conf.d").mkdir(parents=True)
    (folder / "nova.conf.d/.#edited.conf").symlink_to("nowhere")
    (folder / "nova.conf").write_text("[devices]\nenabled_mdev_types = first\n")
    settings = SettingsFiles(main.load_configuration([]).files)
    (folder / "nova-compute.conf").write_text("[devices]\nenabled_mdev_types = second\n")
    assert [kind.id for kind in settings.current().mdev_types] == ["second"]
    (folder / "nova-compute.conf").unlink()
    assert [kind.id for kind in settings.current().mdev_types] == ["first"]
