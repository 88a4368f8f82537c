# List this file under rule_files. The first alert expects jobs whose names start with nova-gpu.
groups:
  - name: nova-gpu-monitoring
    rules:
      - alert: NovaGpuServiceDown
        expr: up{job=~"nova-gpu.*"} == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} does not answer. Check its nova-gpu service."
      - alert: GpuSourceFailing
        expr: nova_gpu_source_up == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: >-
            {{ $labels.source }} cannot be read on {{ $labels.host }}, so faults may go unseen.
            `nova-gpu card health` there says why.
      - alert: GpuReadingsStale
        expr: time() - nova_gpu_last_poll_timestamp_seconds > 600
        labels: {severity: warning}
        annotations:
          summary: "The agent of {{ $labels.host }} has not polled for ten minutes. Restart it."

  - name: nova-gpu-cards
    rules:
      - alert: GpuSick
        expr: nova_gpu_fault == 1
        labels: {severity: critical}
        annotations:
          summary: >-
            {{ $labels.address }} on {{ $labels.host }} has the fault {{ $labels.fault }}.
            `nova-gpu card health` there gives the remedy and the servers on it.
      - alert: GpuMissing
        expr: nova_gpu_missing == 1
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.address }} is gone from the bus of {{ $labels.host }}."
      - alert: GpuHot
        expr: >-
          nova_gpu_temperature_celsius >= nova_gpu_temperature_limit_celsius - 5
          or nova_gpu_thermal_slowdown == 1
        for: 3m
        labels: {severity: warning}
        annotations:
          summary: >-
            {{ $labels.address }} on {{ $labels.host }} is at or near its temperature limit.
            Check the fans and the airflow.
      - alert: GpuMemoryAgeing
        expr: increase(nova_gpu_ecc_corrected_errors_total[1h]) > 1000
        labels: {severity: warning}
        annotations:
          summary: >-
            {{ $labels.address }} on {{ $labels.host }} corrected over 1,000 errors in an hour.
            Plan to replace it.
      - alert: GpuRemapPending
        expr: nova_gpu_row_remap_pending == 1
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: >-
            {{ $labels.address }} on {{ $labels.host }} needs a reset to replace a row of memory.
            Cordon it, and reset it once it is empty.
      - alert: VgpuUnlicensed
        expr: nova_gpu_vgpu_licensed == 0 or nova_gpu_licensed == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: >-
            {{ or $labels.server $labels.guest "A guest" }} on {{ $labels.host }} has no licence,
            and will be slowed. Check its token and the licence server.

  # Every broker exports the same values, so these take the maximum and never the sum.
  - name: nova-gpu-desktops
    rules:
      - alert: DesktopsQueued
        expr: max by (pool) (nova_gpu_pool_queue_length) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: >-
            People have queued for {{ $labels.pool }} for ten minutes.
            `nova-gpu pool show` says what it lacks.
      - alert: DesktopLoginsSlow
        expr: >-
          histogram_quantile(0.95, max by (pool, le) (rate(nova_gpu_login_wait_seconds_bucket[30m])))
          > 60
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Logins to {{ $labels.pool }} wait for over a minute. Give it more spares."
      - alert: BrokerLeaderless
        expr: max(nova_gpu_broker_leaderless_seconds) > 120
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "No broker is running the loop, so no desktop starts. Check their logs."
      - alert: BrokerPaused
        expr: max(nova_gpu_broker_paused) == 1
        for: 4h
        labels: {severity: warning}
        annotations:
          summary: "The broker has been paused for four hours. `nova-gpu broker resume` ends that."
