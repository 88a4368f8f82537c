#!/bin/bash
# Stand-ins for DevStack's helpers. They change nothing outside $DEST and $NOVA_CONF_DIR's parent,
# and only record in $DEST/calls what would change the machine.

function _record {
    echo "$*" >>"$DEST/calls"
}

function sudo {
    case $1 in
        install | rmdir)
            [[ ${*: -1} == "$(dirname "$NOVA_CONF_DIR")"/* ]] || die $LINENO "outside: $*"
            "$@"
            ;;
        modprobe)
            _record "$@"
            return 1
            ;;
        *) _record "$@" ;;
    esac
}

function install_package { _record install_package "$@"; }
function pip_install { _record pip_install "$@"; }
function restart_service { _record restart_service "$@"; }
function is_ubuntu { true; }
function setup_logging { :; }
function echo_summary { echo "$@"; }
function get_python_exec_prefix { echo "$DEVSTACK_VENV/bin"; }
function database_connection_url { echo "sqlite:///$DEST/$1.sqlite"; }
function recreate_database { rm -f "$DEST/$1.sqlite"; }

function warn { echo "${*:2}" >&2; }

function die {
    echo "${*:2}" >&2
    exit 1
}

# In the place of systemd. Each process leads a group, whose id is kept in $DEST/SERVICE.pid.
function run_process {
    [[ $2 == /* ]] || die $LINENO "systemd needs an absolute path: $2"
    if is_service_enabled "$1"; then
        # shellcheck disable=SC2086
        setsid timeout 900 $2 </dev/null &>"$DEST/$1.log" &
        echo $! >"$DEST/$1.pid"
    fi
}

function stop_process {
    if is_service_enabled "$1" && [[ -f $DEST/$1.pid ]]; then
        kill -- "-$(<"$DEST/$1.pid")"
        rm "$DEST/$1.pid"
    fi
}

function wait_for_service {
    test_with_retry "curl -s --noproxy '*' -o /dev/null $2" "$2 does not answer" "$1"
}

# DevStack's own take the place of all that follow, where DEVSTACK_SOURCE names a checkout.

function define_plugin { :; }
function ipv6_unquote { echo "${1//[][]/}"; }

function trueorfalse {
    case ${!2:-} in
        True | true | yes | 1) echo True ;;
        False | false | no | 0) echo False ;;
        *) echo "$1" ;;
    esac
}

function is_service_enabled {
    local name
    for name in "$@"; do
        if [[ ,$ENABLED_SERVICES, == *,${name/#neutron/q-svc},* ]]; then
            return 0
        fi
    done
    return 1
}

function enable_service {
    if [[ ,$DISABLED_SERVICES, != *,$1,* ]]; then
        ENABLED_SERVICES+=,$1
    fi
}

function test_with_retry {
    local deadline=$((SECONDS + ${3:-10}))
    until sh -c "$1"; do
        ((SECONDS < deadline)) || die $LINENO "$2"
        sleep "${4:-0.5}"
    done
}

function ini_has_option {
    awk -v want="[$2]" -v key="$3" '/^\[/ {here = $0} here == want && $1 == key {found = 1}
        END {exit !found}' "$1"
}

function inidelete {
    local rest
    rest=$(awk -v want="[$2]" -v key="$3" '/^\[/ {here = $0} here != want || $1 != key' "$1")
    echo "$rest" >"$1"
}

function iniset {
    local lines
    grep -qsxF "[$2]" "$1" || echo "[$2]" >>"$1"
    inidelete "$1" "$2" "$3"
    lines=$(awk -v want="[$2]" -v line="$3 = $4" '{print} $0 == want {print line}' "$1")
    echo "$lines" >"$1"
}

function _keystone {
    openstack --os-cloud devstack-system-admin "$@"
}

function get_or_create_project { _keystone project create --or-show --domain "$2" "$1"; }
function get_or_create_service { _keystone service create --name "$1" --description "$3" "$2"; }
function get_or_create_endpoint { _keystone endpoint create --region "$2" "$1" public "$3"; }

function create_service_user {
    local role
    _keystone user create --domain "$SERVICE_DOMAIN_NAME" --password "$SERVICE_PASSWORD" "$1"
    for role in service "$2"; do
        _keystone role add --user "$1" --project "$SERVICE_PROJECT_NAME" "$role"
    done
}

function configure_keystone_authtoken_middleware {
    local pair
    for pair in auth_type=password "username=$2" "password=$SERVICE_PASSWORD" interface=public \
        {auth_url,www_authenticate_uri}="$KEYSTONE_SERVICE_URI" \
        {user,project}_domain_name="$SERVICE_DOMAIN_NAME" "project_name=$SERVICE_PROJECT_NAME"; do
        iniset "$1" "${3:-keystone_authtoken}" "${pair%%=*}" "${pair#*=}"
    done
}
