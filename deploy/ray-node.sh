#!/usr/bin/env bash
# One node of a Ray cluster that lasts for one smoothrl command.
#
#   ray-node.sh head HOST NODES COMMAND...  Start the head on this machine, which is HOST. Once
#                                           NODES nodes are there, run COMMAND on the cluster.
#   ray-node.sh worker HOST                 Join the head on HOST.
#
# RAY_PORT is the head's port, and RAY_OPTIONS has more options for `ray start`. Ray runs any code
# that it is sent, so it demands the token in RAY_AUTH_TOKEN or in the file RAY_AUTH_TOKEN_PATH.
set -euo pipefail

case ${1:-}:$# in
  worker:2 | head:[4-9] | head:??*) ;;
  *) echo "usage: $0 head HOST NODES COMMAND... | worker HOST" >&2 && exit 2 ;;
esac
if [[ -z ${RAY_AUTH_TOKEN:-}${RAY_AUTH_TOKEN_PATH:-} ]]; then
  echo "error: set RAY_AUTH_TOKEN or RAY_AUTH_TOKEN_PATH, the same on every node" >&2
  exit 2
fi
oldest=2.52 # that has tokens. An older Ray ignores them, and would let anybody in.
version=$(ray --version | sed -n 's/^ray, version //p')
if ! printf '%s\n' "$oldest" "$version" | sort -V -C; then
  echo "error: Ray $version ignores its token; run pip install 'ray>=$oldest' on every node" >&2
  exit 2
fi
export RAY_AUTH_MODE=token RAY_USAGE_STATS_ENABLED=0
role=$1 host=$2 port=${RAY_PORT:-6379}
read -ra options <<<"--block --disable-usage-stats ${RAY_OPTIONS:-}"

is_listening() { (: <"/dev/tcp/$host/$port") 2>/dev/null; }

if [[ $role == worker ]]; then
  echo "waiting for Ray's head at $host:$port" >&2
  until is_listening; do sleep 1; done
  exec ray start --address "$host:$port" "${options[@]}"
fi

if ! read -r head _ < <(getent ahostsv4 "$host"); then
  echo "error: $host has no address; give this machine's name or address" >&2
  exit 2
fi

nodes=$3
shift 3
RAY_GRACEFUL_SHUTDOWN_DRAIN_TIMEOUT_S=0 ray start --head --node-ip-address "$head" --port "$port" \
  --include-dashboard=false "${options[@]}" >/dev/null &
ray=$!
trap 'kill "$ray" 2>/dev/null && wait "$ray" || true' EXIT

# SIGTERM goes to the command alone, so that Ray is still there while the run saves.
child=
trap '[[ -n $child ]] && kill "$child" 2>/dev/null || exit 143' TERM
run() {
  "$@" &
  child=$!
  while kill -0 "$child" 2>/dev/null; do wait "$child" || true; done
  wait "$child"
}

until is_listening; do
  kill -0 "$ray" 2>/dev/null || exit 1 # it has said why
  sleep 1
done
echo "waiting for $nodes Ray nodes" >&2
run python -c '
import ray, signal, sys, time
ray.init(sys.argv[1], logging_level="ERROR")
signal.signal(signal.SIGTERM, signal.SIG_DFL)
while sum(node["Alive"] for node in ray.nodes()) < int(sys.argv[2]):
    time.sleep(1)
' "$head:$port" "$nodes"
run "$@" --ray "$head:$port"
