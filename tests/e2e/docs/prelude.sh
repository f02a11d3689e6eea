# Runs before a page's commands. PATH holds only the programs that a page may use.
set -Eeuo pipefail
trap 'echo "FAILED: $BASH_COMMAND" >&2' ERR

curl() {
  command curl -q --silent --show-error --fail-with-body "$@"
}

ferrule() {
  if [ "$1" = run ]; then run_for_a_while "$@"; else command ferrule "$@"; fi
}

target/release/ferrule() {
  ferrule "$@"
}

# A worker runs until it is stopped, so this stops it once it is healthy and its connectors run.
run_for_a_while() {
  local url worker files=$(($# - 2))
  # Without a file that names its listener, it would take the real port.
  url=$(sed -n 's/^listeners=//p' "$2")
  [[ $url = http://127.0.0.1:* ]]
  setpriv --pdeathsig KILL ferrule "$@" &
  worker=$!
  until curl "$url/health" >/dev/null 2>&1 && [ "$(count_running "$url")" -ge $((2 * files)) ]; do
    kill -0 $worker
    sleep 0.05
  done
  kill $worker
  wait $worker
}

# Connectors and tasks.
count_running() {
  curl "$1/connectors?expand=status" | grep -o '"RUNNING"' | grep -c . || true
}
