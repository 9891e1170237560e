#!/bin/sh
# Slurm's HealthCheckProgram: drains this node when a GPU has failed, and resumes it after the cure.
# It never touches a node that somebody else has drained.
export PATH=${SLURM_PATH:+$SLURM_PATH:}/opt/gpu-exporter/bin:/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin
export GPU_EXPORTER_PATHS_STATE_DIR="${GPU_EXPORTER_PATHS_STATE_DIR:-/var/lib/gpu-exporter}"
: "${SLURMD_NODENAME:=$(hostname -s)}" "${GPU_EXPORTER:=gpu-exporter}"
# A fault that shows on many nodes at once is more likely ours or the driver's. One node may
# always be drained.
: "${MOST_DRAINED_PERCENT:=10}"
mark=gpu-exporter:

prolog=$(dirname "$0")/prolog.sh
[ ! -x "$prolog" ] || [ ! -d "${GPU_JOB_DIR:-/run/gpu-exporter-jobs}" ] || "$prolog" --sweep

nodes() { timeout 10 sinfo -haN -o '%N %E' | sort -u; }

verdict=$(timeout 30 "$GPU_EXPORTER" check "$@")
status=$?
case $status:$verdict in
2:FAILED:* | 0:HEALTHY:* | 1:DEGRADED:*) ;;
*) exit 0 ;;
esac
reason=$(timeout 10 sinfo -haN -n "$SLURMD_NODENAME" -o %E | head -n 1)

if [ $status != 2 ]; then
    # Without a daemon, `check` knows nothing of latched faults.
    case $verdict in *"has no history"*) exit 0 ;; esac
    case $reason in "$mark"*) scontrol update NodeName="$SLURMD_NODENAME" State=RESUME ;; esac
    exit 0
fi

wanted=$(echo "$mark ${verdict#FAILED: }" | cut -c-200)
case $reason in
"$wanted") ;;
"$mark"*) scontrol update NodeName="$SLURMD_NODENAME" State=DRAIN Reason="$wanted" ;;
none)
    all=$(nodes)
    most=$(($(echo "$all" | wc -l) * MOST_DRAINED_PERCENT / 100))
    [ $most -gt 0 ] || [ "$MOST_DRAINED_PERCENT" = 0 ] || most=1
    if [ "$(echo "$all" | grep -c "^[^ ]* $mark")" -ge $most ]; then
        echo "$mark not drained, since $most nodes already are: $verdict" >&2
        exit 0
    fi
    scontrol update NodeName="$SLURMD_NODENAME" State=DRAIN Reason="$wanted"
    # Others may have counted at the same moment. Then those last by name go back.
    drained=$(nodes | grep "^[^ ]* $mark")
    [ -z "$drained" ] || echo "$drained" | head -n $most | grep -q "^$SLURMD_NODENAME " ||
        scontrol update NodeName="$SLURMD_NODENAME" State=RESUME
    ;;
esac
exit 0
