#cloud-config
# A batch job that survives being parked. Replace step() with your own work.
#   nova-gpu harvest submit --flavor vgpu.t4-4q.harvest --image debian-12 --user-data job.yaml sums
write_files:
  - path: /usr/local/bin/job
    permissions: "0755"
    content: |
      #!/usr/bin/env python3
      import json, os, pathlib, signal, sys, threading, time, urllib.request

      STATE = pathlib.Path(os.environ["STATE_DIRECTORY"], "checkpoint.json")
      STEPS = int(os.environ["STEPS"])
      wanted, stopping = threading.Event(), threading.Event()

      def step(state):
          time.sleep(0.1)
          return {"step": state["step"] + 1, "sum": state["sum"] + state["step"]}

      def save(state):
          # Whole or not at all, since the power may go at any moment.
          with open(STATE.with_suffix(".new"), "w") as draft:
              json.dump(state, draft)
              draft.flush()
              os.fsync(draft.fileno())
          os.replace(draft.name, STATE)
          print("saved at step", state["step"], flush=True)

      def watch():
          opener, last = urllib.request.build_opener(urllib.request.ProxyHandler({})), None
          while True:
              try:
                  with opener.open(os.environ["METADATA_URL"], timeout=5) as answer:
                      notice = json.load(answer).get("meta", {}).get("nova-gpu:park-at")
              except (OSError, ValueError):
                  notice = last
              if notice and notice != last:
                  wanted.set()
              last = notice
              time.sleep(2)

      signal.signal(signal.SIGTERM, lambda *_: stopping.set())
      threading.Thread(target=watch, daemon=True).start()
      state = json.loads(STATE.read_text()) if STATE.exists() else {"step": 0, "sum": 0}
      # It works on after a notice, which may be withdrawn.
      while state["step"] < STEPS and not stopping.is_set():
          state = step(state)
          if wanted.is_set():
              wanted.clear()
              save(state)
      save(state)
      sys.exit(state["step"] < STEPS)
  # User data runs once, and a parked server boots again, so the job is a service.
  - path: /etc/systemd/system/job.service
    content: |
      [Unit]
      Description=A batch job
      # A server that is powered off gives up its slot, and is not resumed.
      SuccessAction=poweroff

      [Service]
      ExecStart=/usr/local/bin/job
      StateDirectory=job
      Environment=STEPS=100000
      Environment=METADATA_URL=http://169.254.169.254/openstack/latest/meta_data.json

      [Install]
      WantedBy=multi-user.target
runcmd:
  - systemctl enable --now job.service
