#!/usr/bin/env bash
# The sage command for batch jobs, whose shells have read no profile.
set -eo pipefail

root="$(cd "$(dirname "$0")/.." && pwd)"
cann=/usr/local/Ascend/ascend-toolkit/set_env.sh
if [ -z "${ASCEND_HOME_PATH:-}" ] && [ -f "$cann" ]; then
    # shellcheck disable=SC1090
    source "$cann"
fi

# $PYTHON, or the active environment's, or the one that `make install` set up.
python=python3
if [ -z "${VIRTUAL_ENV:-}${CONDA_PREFIX:-}" ] && [ -x "$root/.venv/bin/python" ]; then
    python="$root/.venv/bin/python"
fi
export PYTHONPATH="$root${PYTHONPATH:+:$PYTHONPATH}"
exec "${PYTHON:-$python}" -m sage "$@"
