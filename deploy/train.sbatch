#!/usr/bin/env bash
# One training run on a Ray cluster of the job's nodes. deploy/README.md explains it.
#   sbatch deploy/train.sbatch CONFIG RUN_FOLDER [KEY=VALUE]...
#
#SBATCH --job-name=smoothrl
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --cpus-per-task=4
#SBATCH --time=04:00:00
#SBATCH --requeue
#SBATCH --signal=B:USR1@180
#SBATCH --open-mode=append
set -euo pipefail

usage="usage: sbatch train.sbatch CONFIG RUN_FOLDER [KEY=VALUE]..."
config=${1:?$usage} folder=${2:?$usage}
shift 2
# Slurm runs a copy of this file, so it cannot look beside itself.
node=${RAY_NODE_SCRIPT:-$SLURM_SUBMIT_DIR/deploy/ray-node.sh}
if [[ ! -x $node ]]; then
  echo "error: there is no $node; set RAY_NODE_SCRIPT to the path of ray-node.sh" >&2
  exit 2
fi

export SMOOTHRL_TOKEN_FILE=${SMOOTHRL_TOKEN_FILE:-$HOME/.smoothrl-token}
RAY_AUTH_TOKEN=$(python -c 'import secrets; print(secrets.token_hex(32))')
export RAY_AUTH_TOKEN RAY_PORT=$((20000 + SLURM_JOB_ID % 10000))
export RAY_OPTIONS="--num-cpus $SLURM_CPUS_PER_TASK --num-gpus ${SLURM_GPUS_ON_NODE:-0}"

head=$SLURMD_NODENAME others=$((SLURM_JOB_NUM_NODES - 1))
if ((others)); then
  srun --nodes "$others" --ntasks "$others" --cpus-per-task "$SLURM_CPUS_PER_TASK" \
    --exclude "$head" "$node" worker "$head" >/dev/null &
fi

# The run is in this step and not under srun, which answers SIGTERM by killing its tasks.
"$node" head "$head" "$SLURM_JOB_NUM_NODES" \
  smoothrl train --config "$config" --out "$folder" --auto-resume \
  async.rollout_workers="$SLURM_JOB_NUM_NODES" control.host=0.0.0.0 control.no_tls=true "$@" &
run=$!

# Slurm requeues a pre-empted job itself. Before its time limit, the job has to ask.
is_out_of_time=false status=0
trap 'kill "$run" 2>/dev/null || true' TERM
trap 'is_out_of_time=true; kill "$run" 2>/dev/null || true' USR1
while kill -0 "$run" 2>/dev/null; do wait "$run" || true; done
wait "$run" || status=$?
if $is_out_of_time && ((status >= 128)); then
  scontrol requeue "$SLURM_JOB_ID"
fi
exit "$status"
