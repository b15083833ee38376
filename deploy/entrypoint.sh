#!/bin/sh
# The image's `slotwise` command. Secrets travel in the environment, never as arguments.
set -eu

if [ "${1:-}" = probe ]; then
    shift
    exec python -P -c 'import sys, slotwise.probe; slotwise.probe.main(sys.argv[1:])' "$@"
fi

fail() {
    echo "slotwise: $*" >&2
    exit 1
}

prepare_secrets() {
    mkdir -p "$secrets" 2>/dev/null && [ -w "$secrets" ] && return
    [ -d "$secrets" ] || secrets=${secrets%/*}
    user=$(id -u):$(id -g)
    fail "user $user may not write to $secrets." \
        "Run \`chown -R $user\` on that folder, or on the host's if it is a bind mount"
}

# Writes standard input to a new file beside that secret, and prints its name.
draft_of() {
    draft=$(mktemp "$secrets/$1.XXXXXX") && cat >"$draft" && sync "$draft" && echo "$draft"
}

replace() {
    draft=$(draft_of "$1") && mv "$draft" "$secrets/$1" && sync "$secrets"
}

read_secret() {
    [ -r "$secrets/$1" ] || fail "user $(id -u):$(id -g) may not read $secrets/$1"
    grep . "$secrets/$1" || fail "$secrets/$1 holds no secret"
}

# Prints the secret of that name, which the first container to start makes up for all.
shared_secret() {
    if [ ! -e "$secrets/$1" ]; then
        prepare_secrets
        draft=$(python -c 'import secrets; print(secrets.token_hex(32))' | draft_of "$1") || exit
        # A link appears whole or not at all, and never replaces another container's.
        ln "$draft" "$secrets/$1" 2>/dev/null || true
        rm "$draft"
        sync "$secrets"
    fi
    read_secret "$1"
}

# A given password replaces the stored one, but only when it is news to this service. Otherwise a
# container that merely restarts would bring back the one that it was created with.
store_given_password() {
    record=given-$(uname -n)
    digest=${given:+$(printf %s "$given" | sha256sum)}
    if [ "$digest" != "$(cat "$secrets/$record" 2>/dev/null)" ] ||
        { [ -n "$given" ] && [ ! -e "$secrets/password" ]; }; then
        prepare_secrets
        [ -z "$given" ] || printf '%s\n' "$given" | replace password
        echo "$digest" | replace "$record"
    fi
}

choose_password() {
    given=${SLOTWISE_REQUIREPASS:-${SLOTWISE_PASSWORD:-}}
    case ${SLOTWISE_NO_PASSWORD:-no} in
        no)
            store_given_password
            SLOTWISE_REQUIREPASS=$(shared_secret password)
            export SLOTWISE_REQUIREPASS
            echo "slotwise: to read the password: docker exec CONTAINER cat $secrets/password"
            ;;
        yes)
            [ -z "$given" ] || fail "SLOTWISE_NO_PASSWORD=yes, but a password is given too"
            export SLOTWISE_PROTECTED_MODE=no
            echo "slotwise: there is no password, so whoever reaches a port may do anything"
            ;;
        *) fail "SLOTWISE_NO_PASSWORD must be yes or no" ;;
    esac
    # A server would take them for settings.
    unset SLOTWISE_PASSWORD SLOTWISE_NO_PASSWORD
}

# Whether `up` is given a password as an option, or a file that may define users.
states_access() {
    shift
    while [ $# -gt 0 ]; do
        case $1 in
            --requirepass* | --aclfile* | --user | --user=*) return 0 ;;
            --*=*) ;;
            -*) [ $# -eq 1 ] || shift ;;
            *) ! grep -Eiqs '^[^#a-z]*(requirepass|user|aclfile|include)\s' "$1" || return 0 ;;
        esac
        shift
    done
    return 1
}

# A container that runs alone keeps its password with its data.
secrets=${SECRETS_DIR:-/var/lib/slotwise/data/secrets}

case ${1:-}:${2:-} in
    *:--help | *:-h) ;;
    up:*)
        export SLOTWISE_BIND="${SLOTWISE_BIND:-0.0.0.0}"
        export SLOTWISE_METRICS_PORT="${SLOTWISE_METRICS_PORT:-9121}"
        if ! states_access "$@" || [ -n "${SLOTWISE_PASSWORD:-}${SLOTWISE_NO_PASSWORD:-}" ]; then
            choose_password
        else
            rm -f "$secrets/password"
        fi
        ;;
    node:* | proxy:*)
        if [ -n "${SECRETS_DIR:-}" ]; then
            choose_password
            SLOTWISE_CLUSTER_SECRET=${SLOTWISE_CLUSTER_SECRET:-$(shared_secret cluster)}
            export SLOTWISE_CLUSTER_SECRET
        fi
        ;;
    *)
        if [ -z "${SLOTWISE_PASSWORD:-}" ] && [ "${SLOTWISE_NO_PASSWORD:-}" != yes ]; then
            SLOTWISE_PASSWORD=${SLOTWISE_REQUIREPASS:-}
            [ ! -e "$secrets/password" ] || SLOTWISE_PASSWORD=$(read_secret password)
            export SLOTWISE_PASSWORD
        fi
        ;;
esac

exec python -P -m slotwise "$@"
