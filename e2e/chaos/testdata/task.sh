# Usage: bash task.sh LEDGER JOB WORK
#
# Reports to the ledger at HOST/PORT, and obeys it. WORK is shell code, which may use $job and $token.
# It makes no process group and starts no daemon, so no documented exception lets two attempts overlap.
set -e
trap '' TERM # so that it holds its GPU for the whole of its grace
job=$2 work=$3
exec 3<>"/dev/tcp/$1"
printf '{"job": "%s", "id": %d, "task": %d, "attempt": %d, "step": "%s", "node": "%s", "gpus": "%s", "share": %s, "pid": %d, "supervisor": %d}\n' \
  "$job" "$ALLOT_JOB" "$ALLOT_TASK" "$ALLOT_ATTEMPT" "$SLURM_STEP_ID" "$ALLOT_NODE" "$ALLOT_NODE_GPU" "$ALLOT_GPU_SHARE" $$ $PPID >&3
while read -r order token <&3; do
  case $order in
    ping) echo pong >&3 ;;
    work) eval "$work"; echo "$token"; echo worked >&3 ;;
    exit) exit 0 ;;
  esac
done
exit 1
