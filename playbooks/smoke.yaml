- name: Run DevStack
  hosts: all
  # The role needs it, to finish the controller before the other nodes.
  strategy: linear
  roles:
    - orchestrate-devstack

- name: Try nova-gpu
  hosts: controller
  tasks:
    - name: Run the smoke test
      become: true
      become_user: stack
      ansible.builtin.command: /opt/stack/data/venv/bin/nova-gpu --os-cloud devstack-admin smoke
      changed_when: false
