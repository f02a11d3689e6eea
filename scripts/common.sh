# Shared by the set-up scripts. Everything they install goes under one cache folder.
set -euo pipefail

repo=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
tools=${FERRULE_TOOLS:-${XDG_CACHE_HOME:-$HOME/.cache}/ferrule/tools}
mkdir -p "$tools"

fail() {
  echo "error: $*" >&2
  exit 1
}

# need PROGRAM REMEDY
need() {
  command -v "$1" >/dev/null || fail "$1 is not installed. $2"
}

# once DIR COMMAND...: fills DIR by COMMAND, unless an earlier run finished doing so.
once() {
  local dir=$1
  shift
  [ -e "$dir/.complete" ] && return
  echo "Installing $(basename "$dir") in $tools" >&2
  rm -rf "$dir"
  "$@" >&2
  touch "$dir/.complete"
}
