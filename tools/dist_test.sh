#!/usr/bin/env bash
# Score MODEL on CONFIG's dataset, on DEVICES devices in all. Run the same command on every node.
set -euo pipefail

if [ $# -lt 3 ]; then
    echo "usage: $0 CONFIG MODEL DEVICES [options of sage test]" >&2
    exit 2
fi
exec "$(dirname "$0")/sage.sh" test "$2" --recipe "$1" --devices "$3" "${@:4}"
