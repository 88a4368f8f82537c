- job:
    name: nova-gpu-devstack
    parent: devstack
    description: |
      Install nova-gpu with its DevStack plugin, offer the kernel's mtty
      sample as a card, and run the smoke test.
    run: playbooks/smoke.yaml
    irrelevant-files:
      - ^.*\.md$
      - ^doc/.*$
    vars:
      devstack_plugins:
        # It builds the sample.
        nova: https://opendev.org/openstack/nova
        nova-gpu: "https://{{ zuul.project.canonical_name }}"
      devstack_localrc:
        NOVA_MDEV_SAMPLES: mtty
        NOVA_GPU_SAMPLE_MDEV: true
      devstack_services:
        c-bak: false
        s-account: false
        s-container: false
        s-object: false
        s-proxy: false
      zuul_copy_output:
        /etc/nova-gpu/broker.conf: logs

- job:
    name: nova-gpu-devstack-multinode
    parent: nova-gpu-devstack
    description: The same, with a second compute node.
    nodeset: openstack-two-node-noble
    group-vars:
      # A group's own localrc takes the place of the job's.
      subnode:
        devstack_localrc:
          NOVA_MDEV_SAMPLES: mtty
          NOVA_GPU_SAMPLE_MDEV: true

- project:
    check:
      jobs:
        - nova-gpu-devstack
        - nova-gpu-devstack-multinode
    gate:
      jobs:
        - nova-gpu-devstack
