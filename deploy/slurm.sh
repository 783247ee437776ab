#!/usr/bin/env bash
# Runs a sweep or a load with one shard for each Slurm task, and merges them into OUT, a new folder that every node sees.
#
#   sbatch --ntasks=16 --cpus-per-task=8 slurm.sh OUT sweep FILE --vary KEY=1..64
#   sbatch --ntasks=4 --cpus-per-task=2 slurm.sh OUT load URL --rate 2000/s --duration 5min
#   FLEET_PORT=9000 sbatch --ntasks=5 --cpus-per-task=2 slurm.sh OUT run FILE
#
# With FLEET_PORT, the first task hosts the mocks for the others. START_IN (30) is the seconds until a load starts.
# The job's exit code is that of `hopmeter merge`.
#SBATCH --job-name=hopmeter
set -euo pipefail
export HOPMETER=${HOPMETER:-hopmeter} OUT=${1:?give a folder, then sweep, load or run with its arguments}
export START_AT=$(($(date +%s) + ${START_IN:-30})) THREADS=${SLURM_CPUS_PER_TASK:-1}
export FLEET_HOST=$SLURMD_NODENAME LISTEN=0.0.0.0
[ "$SLURM_JOB_NUM_NODES" -gt 1 ] || FLEET_HOST=127.0.0.1 LISTEN=127.0.0.1
shift
mkdir "$OUT" "$OUT/tasks"

task() {
  local command=$1 out=$OUT/tasks/$SLURM_PROCID index=$SLURM_PROCID count=$SLURM_NTASKS code=0
  shift
  local flags=(--threads "$THREADS" --out "$out")
  if [ "$command" = run ] && [ -n "${FLEET_PORT:-}" ]; then
    [ "$index" != 0 ] || command=serve
    index=$((index - 1)) count=$((count - 1))
    flags+=(--fleet "http://$FLEET_HOST:$FLEET_PORT")
  fi
  case $command in
    serve) flags+=(--part --host "$LISTEN" --port "$FLEET_PORT") ;;
    sweep) flags+=(--shard "$index/$count") ;;
    *) flags+=(--shard "$index/$count" --start-at "$START_AT") ;;
  esac
  "$HOPMETER" "$command" "$@" "${flags[@]}" > /dev/null || code=$?
  # One that couldn't start stops the rest, which would otherwise wait for it.
  if [ "$code" -le 2 ] && [ ! -e "$out/result.json" ]; then scancel --signal=TERM "$SLURM_JOB_ID.$SLURM_STEP_ID"; fi
  return "$code"
}

srun --label --cpus-per-task="$THREADS" --kill-on-bad-exit=0 --wait=0 bash -c "$(declare -f task); task \"\$@\"" task "$@" || true
exec "$HOPMETER" merge "$OUT"/tasks/*/ --out "$OUT"
