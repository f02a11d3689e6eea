# Runs before a page's commands. PATH holds only the programs that a page may use.
set -Eeuo pipefail
trap 'echo "FAILED: $BASH_COMMAND" >&2' ERR

curl() {
  command curl -q --silent --show-error --fail-with-body "$@"
}

ferrule() {
  if [ "$1" = run ]; then start_worker "$@"; else command ferrule "$@"; fi
}

target/release/ferrule() {
  ferrule "$@"
}

# A plugin's build fetches packages, so it gets the environment that the test has.
./build() (
  unset all_proxy no_proxy
  for name in "${!OUTER_@}"; do export "${name#OUTER_}=${!name}"; done
  exec ./build
)

# Repeats a command until its output contains the text that the page shows.
await_output() {
  local printed deadline=$((SECONDS + 150))
  until printed=$(eval "$1" 2>&1 || true) && [[ $printed == *"$2"* ]]; do
    [ $SECONDS -lt $deadline ] || { echo "$1 printed: $printed" && false; }
    sleep 0.1
  done
  echo "$printed"
}

# Returns once the worker is healthy and its connectors run. It runs until the next worker starts or the page ends.
start_worker() {
  local url files=$(($# - 2))
  stop_worker
  # Without a file that names its listener, it would take the real port.
  grep -q ^listeners= "$2" || echo "listeners=$FERRULE_URL" >>"$2"
  url=$(sed -n 's/^listeners=//p' "$2")
  [[ $url = http://127.0.0.1:* ]]
  setpriv --pdeathsig KILL ferrule "$@" &
  worker=$!
  until curl "$url/health" >/dev/null 2>&1 && [ "$(count_running "$url")" -ge $((2 * files)) ]; do
    kill -0 $worker
    sleep 0.05
  done
}

stop_worker() {
  [ -z "${worker-}" ] || { kill "$worker" && wait "$worker"; }
}
trap stop_worker EXIT

# Counts the connectors and tasks that are running.
count_running() {
  curl "$1/connectors?expand=status" | grep -o '"RUNNING"' | grep -c . || true
}
