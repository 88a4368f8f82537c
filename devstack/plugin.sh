#!/bin/bash
# DevStack's plugin for nova-gpu; see doc/install/devstack.md. In the local.conf of every node:
#   enable_plugin nova-gpu <URL of this repository>

# shellcheck source-path=SCRIPTDIR
source "$(dirname "${BASH_SOURCE[0]}")/lib/nova-gpu"
# shellcheck source-path=SCRIPTDIR
source "$(dirname "${BASH_SOURCE[0]}")/lib/broker"

case "$1 ${2:-}" in
    "stack pre-install")
        if is_service_enabled nova-gpu-guacd; then
            echo_summary "Installing guacd"
            install_nova_gpu_guacd
        fi
        ;;
    "stack install")
        echo_summary "Installing nova-gpu"
        if is_service_enabled nova-gpu-broker; then
            install_nova_gpu_broker
        else
            install_nova_gpu
        fi
        ;;
    "stack post-config")
        echo_summary "Configuring nova-gpu"
        configure_nova_gpu
        if is_service_enabled nova-gpu-agent; then
            configure_nova_gpu_agent
        fi
        if is_service_enabled nova-gpu-changer; then
            configure_nova_gpu_changer
        fi
        if is_service_enabled nova-gpu-broker; then
            create_nova_gpu_accounts
            configure_nova_gpu_broker
            init_nova_gpu_broker
        fi
        ;;
    "stack extra")
        echo_summary "Starting nova-gpu"
        if is_service_enabled nova-gpu-agent; then
            start_nova_gpu
        fi
        if is_service_enabled nova-gpu-changer; then
            start_nova_gpu_changer
        fi
        if is_service_enabled nova-gpu-broker; then
            start_nova_gpu_broker
        fi
        ;;
    "stack test-config")
        check_nova_gpu
        ;;
    "unstack "*)
        stop_nova_gpu_broker
        stop_nova_gpu
        ;;
    "clean "*)
        cleanup_nova_gpu
        cleanup_nova_gpu_broker
        ;;
esac
