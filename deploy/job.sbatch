#!/usr/bin/env bash
# sbatch [OPTIONS] job.sbatch 'SIMULATION' 'ANALYSIS'
#
# Starts a daemon on each node, runs the two commands beside it, and drains. Each is a command line
# that usually starts with srun, and leaves GSTAGE_CORES cores of each node free:
#
#   sbatch -N 16 --exclusive --gpus-per-node=4 job.sbatch \
#     'srun --exact -n 64 -c 8 --gpus-per-task=1 ./simulation' 'srun --exact -n 16 --gres=none ./analysis'
#
# Set GSTAGE_CONFIG to a file with listen.interface. The contact directory is the job's own.
#
# With disk.directory in that file, the steps outlive the job, and either command may be empty:
#
#   first=$(sbatch --parsable -N 16 job.sbatch 'srun ./simulation' '')
#   sbatch --dependency=afterany:$first job.sbatch '' 'srun ./analysis'
set -uo pipefail
simulation=${1?the simulation is missing}
analysis=${2?the analysis is missing; give '' for none}
own_directory=$HOME/.gstage/job-$SLURM_JOB_ID
export GSTAGE_DIR=${GSTAGE_DIR:-$own_directory}
export GSTAGE_JOB=slurm-$SLURM_JOB_ID # All three steps are one job, with one configuration.
mkdir -p "$GSTAGE_DIR" && chmod 700 "$GSTAGE_DIR" || exit

# A requeued job has the same directory, with the files of daemons that have died.
tidy() {
  [[ $GSTAGE_DIR != "$own_directory" ]] || rm -rf "$GSTAGE_DIR"/{*.contact,*.lock,*.socket,live.*}
}
tidy

# Each node leaves a mark here once its daemon is up, and holds that daemon until this is removed.
live=$(mktemp -d "$GSTAGE_DIR/live.XXXXXX") || exit
trap 'rm -rf "$live"' EXIT

# The signals of `sbatch --signal` and `scancel --signal` are for the two commands.
trap : USR1 USR2

# A signal interrupts `wait`. The first failure is the job's.
await() {
  while kill -0 "$1" 2>/dev/null; do wait "$1"; done
  wait "$1"
  local own=$?
  status=$((status ? status : own))
}

# This step has cores of its own, and claims no GPU, so that the simulation can have them all. It
# sees them all the same, unless the site hides unclaimed devices: see docs/deployment.md.
# shellcheck disable=SC2016
srun --job-name=gstaged --exact --nodes="$SLURM_JOB_NUM_NODES" --ntasks-per-node=1 \
  --ntasks="$SLURM_JOB_NUM_NODES" --cpus-per-task="${GSTAGE_CORES:-4}" --mem=0 --gres=none \
  --mpi=none env -u CUDA_VISIBLE_DEVICES gstage run -- \
  sh -c 'trap "" HUP INT TERM USR1 USR2 ALRM XCPU
    mktemp -p "$1" >/dev/null || exit
    while [ -d "$1" ]; do sleep 1; done' - "$live" &
daemons=$!

until [[ $(find "$live" -type f | wc -l) -ge $SLURM_JOB_NUM_NODES ]]; do
  kill -0 "$daemons" 2>/dev/null || exit 1
  sleep 0.2
done

bash -c "$analysis" &
analysing=$!
bash -c "$simulation"
status=$?
await "$analysing"

rm -rf "$live"
await "$daemons"
tidy
rmdir --ignore-fail-on-non-empty "$GSTAGE_DIR"
exit "$status"
