#!/bin/sh
# The image's `slotwise` command. Secrets travel in the environment, never as arguments.
set -eu

# Prints the secret of that name, which the first container to start makes up for all.
shared_secret() {
    file=$SECRETS_DIR/$1
    if [ ! -e "$file" ]; then
        draft=$(mktemp "$file.XXXXXX") || exit
        python -c 'import secrets; print(secrets.token_hex(32))' >"$draft" && sync "$draft" || exit
        # A link appears whole or not at all, and never replaces another container's.
        ln "$draft" "$file" 2>/dev/null || true
        rm "$draft"
        sync "$SECRETS_DIR"
    fi
    grep . "$file" || { echo "slotwise: $file holds no secret" >&2; exit 1; }
}

if [ -n "${SECRETS_DIR:-}" ]; then
    SLOTWISE_REQUIREPASS=${SLOTWISE_REQUIREPASS:-$(shared_secret password)}
    export SLOTWISE_REQUIREPASS
    if [ "${1:-}" = node ] || [ "${1:-}" = proxy ]; then
        SLOTWISE_CLUSTER_SECRET=${SLOTWISE_CLUSTER_SECRET:-$(shared_secret cluster)}
        export SLOTWISE_CLUSTER_SECRET
    fi
fi

case ${1:-} in
    node | proxy | up) ;;
    *) export SLOTWISE_PASSWORD="${SLOTWISE_PASSWORD:-${SLOTWISE_REQUIREPASS:-}}" ;;
esac

exec python -P -m slotwise "$@"
