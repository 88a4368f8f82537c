"""The agent reads Nova's settings from the files that nova-compute would."""

import pytest

from nova_gpu.agent import main
from nova_gpu.agent.settings import SettingsFiles


@pytest.mark.parametrize("step", [1, -1])
def test_the_last_file_or_folder_on_the_command_line_wins(tmp_path, step):
    (tmp_path / "d/nova.conf.d").mkdir(parents=True)
    for name in ("nova", "d/dropin", "d/nova.conf.d/unread"):
        (tmp_path / f"{name}.conf").write_text(f"[devices]\nenabled_mdev_types = {name}\n")
    arguments = [f"--config-file={tmp_path}/nova.conf", f"--config-dir={tmp_path}/d"][::step]
    conf = main.load_configuration(arguments)
    (kind,) = SettingsFiles(conf.files).current().mdev_types
    assert kind.id == ("d/dropin" if step == 1 else "nova")
