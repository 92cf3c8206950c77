#!/usr/bin/env bash
# Train on DEVICES devices in all. Run the same command on every node.
set -euo pipefail

if [ $# -lt 2 ]; then
    echo "usage: $0 CONFIG DEVICES [options of sage train]" >&2
    exit 2
fi
exec "$(dirname "$0")/sage.sh" train "$1" --devices "$2" "${@:3}"
