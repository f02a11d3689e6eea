# Shared by the install tests. Each works in a folder outside the checkout, which goes when it ends.
source "$(dirname "${BASH_SOURCE[0]}")/../../scripts/common.sh"

work=$(mktemp -d)
running=
export no_proxy=127.0.0.1

finish() {
  local code=$?
  [ -z "$running" ] || { kill "$running" 2>/dev/null && wait "$running"; } || true
  [ $code = 0 ] || tail -n 20 "$work/log" >&2 || true
  rm -rf "$work"
  [ $code != 0 ] || echo "ok $0, in $SECONDS s"
  exit $code
}
trap finish EXIT

# check COMMAND...
check() {
  "$@" || fail "this does not hold: $*"
}

# await COMMAND...: until it succeeds, while the process in $running lives.
await() {
  local deadline=$((SECONDS + 180))
  until "$@" >/dev/null 2>&1; do
    kill -0 "$running" && [ $SECONDS -lt $deadline ] || fail "gave up waiting for: $*"
    sleep 0.1
  done
}

free_port() {
  python3 -c 'import socket; print(socket.create_server(("127.0.0.1", 0)).getsockname()[1])'
}

# example_runs FERRULE_BINARY EXAMPLES_FOLDER: with no home and no build tools' settings to lean on.
example_runs() {
  cd "$work"
  env -i PATH=/usr/bin:/bin PORT="$(free_port)" "$2/pipeline/run" "$1" example >log 2>&1 &
  running=$!
  await grep -q Ctrl-C log
  check cmp example/in.txt example/out.txt
  kill $running
  wait $running || true
  running=
  check grep -q stopping log
}
