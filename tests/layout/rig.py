"""Run `layout render` in this process, on a host in a folder."""

import io
from types import SimpleNamespace

from nova_gpu.cli.layout import RenderLayout
from nova_gpu.errors import NovaGpuError
from nova_gpu.layout import novaconf
from nova_gpu.layout.offers import card_facts
from tests.fakes.domains import uri
from tests.support import cards_in

COMPUTE = "nova/nova.conf.d/60-nova-gpu-compute.conf"
CONTROLLER = "nova/nova.conf.d/60-nova-gpu-controller.conf"


class Site:
    def __init__(self, folder, root):
        self.folder, self.root, self.etc = folder, root, folder / "etc"
        self.source = ["--sysfs-root", root]

    def put(self, text, name="nova/nova.conf"):
        path = self.etc / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        return path

    def render(self, layout="", *options, guests=None):
        """Write, and return the refusal if there is one. With `guests`, libvirt is asked."""
        (self.folder / "layout.yaml").write_text(layout)
        words = [*self.source, "--output-dir", self.etc, "--node-name", "gpu-07", "--write"]
        words += ["--layout", self.folder / "layout.yaml", *options]
        words += [] if guests is None else ["--uri", uri(self.folder, *guests)]
        app = SimpleNamespace(
            stdout=io.StringIO(), stderr=io.StringIO(), options=SimpleNamespace(os_cloud=None)
        )
        command, before = RenderLayout(app, None), self.files()
        try:
            command.run(command.get_parser("x").parse_args(list(map(str, words))))
        except NovaGpuError as error:
            assert self.files() == before
            return str(error)
        finally:
            self.notes = app.stderr.getvalue()
        return ""

    def files(self, folder="."):
        found = (path for path in (self.etc / folder).rglob("*") if path.is_file())
        return {str(path.relative_to(self.etc)): path.read_bytes() for path in found}

    def text(self):
        return b"".join(self.files("nova").values()).decode()

    def conf(self):
        return novaconf.load(novaconf.files_in(self.etc / "nova"))

    def offers(self):
        """By card, as the agent would publish them."""
        settings = novaconf.compute_settings(self.conf())
        return [
            [(o.profile, o.resource_class, o.slots) for o in card_facts(card, settings).offers]
            for card in cards_in(self.root)
        ]
