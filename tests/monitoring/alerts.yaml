# For `promtool test rules`. Each alert has a series that fires it, and a neighbour that must not.
rule_files: [../../etc/prometheus/nova-gpu.rules.yaml]
tests:
  - name: monitoring
    interval: 1m
    input_series:
      - {series: 'up{job="nova-gpu", instance="a:9835"}', values: "0x20"}
      - {series: 'up{job="node", instance="a:9100"}', values: "0x20"}
      - {series: 'nova_gpu_source_up{host="a", source="nvml"}', values: "0x20"}
      - {series: 'nova_gpu_source_up{host="a", source="sysfs"}', values: "0x5 1 0x14"}
      - {series: 'nova_gpu_last_poll_timestamp_seconds{host="a"}', values: "0x20"}
      - {series: 'nova_gpu_last_poll_timestamp_seconds{host="b"}', values: "0+60x20"}
    alert_rule_test:
      - {alertname: NovaGpuServiceDown, eval_time: 4m}
      - alertname: NovaGpuServiceDown
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: warning, job: nova-gpu, instance: "a:9835"}
            exp_annotations: {summary: "a:9835 does not answer. Check its nova-gpu service."}
      - alertname: GpuSourceFailing
        eval_time: 12m
        exp_alerts:
          - exp_labels: {severity: warning, host: a, source: nvml}
            exp_annotations:
              summary: >-
                nvml cannot be read on a, so faults may go unseen.
                `nova-gpu card health` there says why.
      - alertname: GpuReadingsStale
        eval_time: 11m
        exp_alerts:
          - exp_labels: {severity: warning, host: a}
            exp_annotations: {summary: "The agent of a has not polled for ten minutes. Restart it."}

  - name: faults
    interval: 1m
    input_series:
      - {series: 'nova_gpu_fault{host="a", address="1", fault="xid-79"}', values: "1x5 stale"}
      - {series: 'nova_gpu_xid_events_total{host="a", address="2", xid="13"}', values: "1+1x10"}
      - {series: 'nova_gpu_missing{host="a", address="1"}', values: "1x10"}
      - {series: 'nova_gpu_missing{host="a", address="2"}', values: "0x10"}
    alert_rule_test:
      - alertname: GpuSick
        eval_time: 1m
        exp_alerts:
          - exp_labels: {severity: critical, host: a, address: "1", fault: xid-79}
            exp_annotations:
              summary: >-
                1 on a has the fault xid-79.
                `nova-gpu card health` there gives the remedy and the servers on it.
      - {alertname: GpuSick, eval_time: 7m}
      - alertname: GpuMissing
        eval_time: 2m
        exp_alerts:
          - exp_labels: {severity: critical, host: a, address: "1"}
            exp_annotations: {summary: "1 is gone from the bus of a."}

  - name: warnings
    interval: 1m
    input_series:
      - {series: 'nova_gpu_temperature_celsius{host="a", address="1"}', values: "86x10"}
      - {series: 'nova_gpu_temperature_limit_celsius{host="a", address="1"}', values: "90x10"}
      - {series: 'nova_gpu_temperature_celsius{host="a", address="2"}', values: "86x10"}
      - {series: 'nova_gpu_temperature_limit_celsius{host="a", address="2"}', values: "100x10"}
      - {series: 'nova_gpu_thermal_slowdown{host="a", address="3"}', values: "0x5 1x10"}
      - {series: 'nova_gpu_ecc_corrected_errors_total{host="a", address="1"}', values: "0+30x60"}
      - {series: 'nova_gpu_ecc_corrected_errors_total{host="a", address="2"}', values: "9000+1x60"}
      - {series: 'nova_gpu_row_remap_pending{host="a", address="1"}', values: "1x60"}
      - {series: 'nova_gpu_row_remap_pending{host="a", address="2"}', values: "0x60"}
      - {series: 'nova_gpu_vgpu_licensed{host="a", server="s1"}', values: "0x20"}
      - {series: 'nova_gpu_vgpu_licensed{host="a", server="booting"}', values: "0x3 1x20"}
      - {series: 'nova_gpu_licensed{host="guest"}', values: "0x20"}
    alert_rule_test:
      - alertname: GpuHot
        eval_time: 4m
        exp_alerts:
          - exp_labels: {severity: warning, host: a, address: "1"}
            exp_annotations:
              summary: 1 on a is at or near its temperature limit. Check the fans and the airflow.
      - alertname: GpuHot
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: warning, host: a, address: "3"}
            exp_annotations:
              summary: 3 on a is at or near its temperature limit. Check the fans and the airflow.
      - alertname: GpuMemoryAgeing
        eval_time: 1h
        exp_alerts:
          - exp_labels: {severity: warning, host: a, address: "1"}
            exp_annotations:
              summary: 1 on a corrected over 1,000 errors in an hour. Plan to replace it.
      - alertname: GpuRemapPending
        eval_time: 1h
        exp_alerts:
          - exp_labels: {severity: warning, host: a, address: "1"}
            exp_annotations:
              summary: >-
                1 on a needs a reset to replace a row of memory.
                Cordon it, and reset it once it is empty.
      - alertname: VgpuUnlicensed
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: warning, host: a, server: s1}
            exp_annotations:
              summary: >-
                s1 on a has no licence, and will be slowed. Check its token and the licence server.
          - exp_labels: {severity: warning, host: guest}
            exp_annotations:
              summary: >-
                A guest on guest has no licence, and will be slowed.
                Check its token and the licence server.

  - name: two brokers give one alert
    interval: 1m
    input_series:
      - {series: 'nova_gpu_pool_queue_length{pool="cad", instance="a"}', values: "2x20"}
      - {series: 'nova_gpu_pool_queue_length{pool="cad", instance="b"}', values: "2x20"}
      - {series: 'nova_gpu_pool_queue_length{pool="lab", instance="a"}', values: "9x5 0x15"}
      - {series: 'nova_gpu_login_wait_seconds_bucket{pool="cad", le="60"}', values: "0+1x40"}
      - {series: 'nova_gpu_login_wait_seconds_bucket{pool="cad", le="300"}', values: "0+2x40"}
      - {series: 'nova_gpu_login_wait_seconds_bucket{pool="cad", le="+Inf"}', values: "0+2x40"}
      - {series: 'nova_gpu_login_wait_seconds_bucket{pool="lab", le="60"}', values: "0+2x40"}
      - {series: 'nova_gpu_login_wait_seconds_bucket{pool="lab", le="+Inf"}', values: "0+2x40"}
      - {series: 'nova_gpu_broker_leaderless_seconds{instance="a"}', values: "0+60x10"}
      - {series: 'nova_gpu_broker_leaderless_seconds{instance="b"}', values: "0+60x10"}
      - {series: 'nova_gpu_broker_paused{instance="a"}', values: "1x240"}
    alert_rule_test:
      - alertname: DesktopsQueued
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: warning, pool: cad}
            exp_annotations:
              summary: >-
                People have queued for cad for ten minutes. `nova-gpu pool show` says what it lacks.
      - alertname: DesktopLoginsSlow
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: warning, pool: cad}
            exp_annotations: {summary: "Logins to cad wait for over a minute. Give it more spares."}
      - {alertname: BrokerLeaderless, eval_time: 3m}
      - alertname: BrokerLeaderless
        eval_time: 4m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: No broker is running the loop, so no desktop starts. Check their logs.
      - {alertname: BrokerPaused, eval_time: 3h}
      - alertname: BrokerPaused
        eval_time: 4h
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: The broker has been paused for four hours. `nova-gpu broker resume` ends that.
