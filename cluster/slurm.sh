#!/usr/bin/env bash
# One run on a Ray cluster that lasts as long as a Slurm job. With karenina on PATH and the keys exported:
#   sbatch cluster/slurm.sh bench.jsonld --preset p.json --output results.json --async-workers 64
# A requeued job resumes, so the output must be on a shared disk or on S3.
#SBATCH --job-name=karenina
#SBATCH --nodes=3
#SBATCH --ntasks-per-node=1
#SBATCH --cpus-per-task=4
#SBATCH --mem=8G
#SBATCH --time=04:00:00
#SBATCH --requeue
#SBATCH --signal=B:TERM@60
# Ray's fixed ports would clash with another Ray on the same node.
#SBATCH --exclusive
set -euo pipefail

# The nodes' ports are open to other users, so each job has a token of its own.
RAY_AUTH_TOKEN=$(od -An -N32 -tx1 /dev/urandom | tr -d ' \n')
export RAY_AUTH_TOKEN RAY_AUTH_MODE=token RAY_USAGE_STATS_ENABLED=0

# This script runs on the first node, which is therefore the head: the driver must be on a node of the cluster.
head=$SLURMD_NODENAME
address=$head:6379
workers=$((SLURM_JOB_NUM_NODES - 1))

srun --nodes=1 --ntasks=1 --nodelist="$head" \
  ray start --block --head --port=6379 --include-dashboard=false --num-cpus="$SLURM_CPUS_PER_TASK" &

deadline=$((SECONDS + 180))
until ray health-check --address "$address" 2>/dev/null; do
  if ((SECONDS > deadline)); then
    echo "Ray's head did not start on $head." >&2
    exit 1
  fi
  sleep 2
done

# The run takes up the workers as they join, and outlives the loss of one.
if ((workers > 0)); then
  srun --nodes="$workers" --ntasks="$workers" --exclude="$head" --kill-on-bad-exit=0 \
    ray start --block --address="$address" --num-cpus="$SLURM_CPUS_PER_TASK" &
fi

# exec, so that the warning before the time limit reaches karenina, which saves and exits. Slurm then ends Ray.
exec karenina verify --ray-address "$address" --progressive-save "$@"
