"""Give each of a world's servers a guest that runs its user data, and the real hook's service."""

from nova_gpu.broker.pools import probes
from nova_gpu.display import userdata
from nova_gpu.errors import DisplayError
from tests.display.hook_rig import HookedGuest, until, use_a_free_port


class Guests:
    """A guest is made when the broker first looks for it, and boots anew when Nova starts it."""

    def __init__(self, world, stack, monkeypatch):
        use_a_free_port(monkeypatch)
        self.world, self._stack, self.by_id, self.fail_hooks = world, stack, {}, False
        act = world.nova.act

        def act_and_boot(server_id, action, *arguments):
            if action in ("reboot", "unshelve", "start"):
                self.by_id[server_id].boot()
            return act(server_id, action, *arguments)

        monkeypatch.setattr(world.nova, "act", act_and_boot)
        monkeypatch.setattr(world.broker.neutron, "address", lambda key, *_: self.of(key).address)
        monkeypatch.setattr(probes, "display_failure", self._display_failure)

    def of(self, server_id):
        if server_id not in self.by_id:
            script = userdata.first_script(self.world.nova.given[server_id])
            address = f"127.0.0.{2 + list(self.world.nova.given).index(server_id)}"
            made = HookedGuest(self._stack, script, address)
            if self.fail_hooks:
                made.fail_hook()
            self.by_id[server_id] = made.boot()
        return self.by_id[server_id]

    def _display_failure(self, broker, server):
        is_open = server.hook_state is None or self.of(server.nova_id).is_open
        return None if is_open else DisplayError("guest", "no answer")

    def run_until(self, condition):
        """The clock stands still once Nova has done its part, so a slow guest is not timed out."""
        self.world.run(4)

        def go_round():
            self.world.go_round()
            self.world.nova.settle()
            self.world.db.clock.now += 0.5
            return condition()

        until(lambda: condition() or go_round())
