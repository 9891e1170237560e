#!/bin/sh
# Slurm prolog: records which GPUs a job holds, in the folder that paths.job_dir names.
# `prolog.sh --sweep` only ends the lines of jobs that Slurm no longer runs on this node.
#
# A prolog that fails or overruns drains the node. So this one always exits 0, and waits 2 s at
# most for its work, which then goes on by itself. What goes wrong is written to .problem in the
# folder, and from there the daemon logs it and `gpu-exporter doctor` shows it.
export PATH=${SLURM_PATH:+$SLURM_PATH:}/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin
: "${GPU_JOB_DIR:=/run/gpu-exporter-jobs}" "${SLURMD:=slurmd}" "${SQUEUE:=squeue}"
: "${NVIDIA_GPUS:=/proc/driver/nvidia/gpus}" "${SLURMD_NODENAME:=$(hostname -s)}"

if [ "$1" != --work ]; then
    [ -n "$SLURM_JOB_GPUS" ] || [ "$1" = --sweep ] || exit 0
    timeout 2 setsid -f -w timeout 60 sh "$0" --work "$1" </dev/null >/dev/null 2>&1
    case $? in
    0 | 124) ;;
    *) timeout 0.5 cat "$GPU_JOB_DIR/.problem" >&2 2>/dev/null ||
        echo "gpu-exporter: cannot write to $GPU_JOB_DIR" >&2 ;;
    esac
    exit 0
fi

complain() {
    problem=$1
    echo "job $SLURM_JOB_ID: $problem" >".problem.$$" && mv ".problem.$$" .problem
}

# Slurm numbers GPUs by their place in its own list, which follows neither the index nor the minor
# number on every node. Asking for that list opens the driver, so it is kept until a reboot.
# Each line: the device file, the minor number of its MIG instance's capability or -, its shards.
list_devices() {
    [ ! -s .private/devices ] || return 0
    timeout 40 "$SLURMD" -G 2>&1 | awk '
        / Name=(gpu|shard) .*File=/ {
            kind = /Name=gpu /; count = $0; sub(/.* Count=/, "", count)
            files = $0; sub(/.* File=/, "", files); sub(/ .*/, "", files)
            total = split(files, file, ",")
            for (i = 1; i <= total; i++) {
                if (file[i] ~ /nvidia-cap[0-9]+$/) {
                    sub(/.*nvidia-cap/, "", file[i])
                    if (kind && cap[gpus] == "-") cap[gpus] = file[i]
                } else if (kind) {
                    device[++gpus] = file[i]; cap[gpus] = "-"
                } else shards[file[i], ++seen[file[i]]] = count + 0
            }
        }
        END { for (n = 1; n <= gpus; n++) print device[n], cap[n], shards[device[n], ++used[device[n]]] + 0 }
    ' >".private/devices.$$"
    mv ".private/devices.$$" .private/devices
    [ -s .private/devices ]
}

# The UUID of an NVIDIA GPU; for an AMD one, its PCI address or the name of its partition.
device_name() {
    case $1 in
    */nvidia[0-9]*)
        uuid=$(grep -l "^Device Minor:[[:space:]]*${1##*/nvidia}\$" "$NVIDIA_GPUS"/*/information |
            xargs -r sed -n 's/^GPU UUID:[[:space:]]*//p')
        # From minor 3 on, each GPU has 15 instances with nine capabilities each.
        [ -z "$uuid" ] || if [ "$2" = - ]; then echo "$uuid"; else echo "$uuid.$((($2 - 3) % 135 / 9))"; fi
        ;;
    */dri/*) [ ! -e "/sys/class/drm/${1##*/}" ] || basename "$(readlink -f "/sys/class/drm/${1##*/}/device")" ;;
    esac
}

# Each line: a name for the daemon, and that device's number of shards.
held_devices() {
    place=0
    for number in $(echo "$SLURM_JOB_GPUS" | tr , ' '); do
        place=$((place + 1))
        # shellcheck disable=SC2046
        set -- $(sed -n "$((number + 1))p" .private/devices)
        name=$(echo "$CUDA_VISIBLE_DEVICES" | cut -d, -f$place | grep -E '^(GPU|MIG)-[0-9a-f-]+$') ||
            name=$(device_name "$1" "$2")
        [ -z "$name" ] || echo "$name ${3:-0}"
    done
}

# Rewrite a device's file without the lines that match a pattern, and with a new one if given.
rewrite() {
    { grep -svE "$2" "$1"; [ -z "$3" ] || echo "$3"; } >.private/new
    if [ -s .private/new ]; then mv .private/new "$1"; else rm -f "$1"; fi
}

# Only a job that was recorded before Slurm was asked can be missing from its answer for good.
sweep() {
    for job in $recorded; do
        echo "$running" | grep -q "^$job " && continue
        rm -f ".private/job.$job"
        for name in *; do ! grep -qs "^$job " "$name" || rewrite "$name" "^$job "; done
    done
}

record() {
    # shellcheck disable=SC2046
    set -- $(echo "$running" | grep "^$SLURM_JOB_ID ")
    is_listed=$1 line="$SLURM_JOB_ID user=$SLURM_JOB_USER account=$SLURM_JOB_ACCOUNT partition=$SLURM_JOB_PARTITION"
    array=${SLURM_ARRAY_JOB_ID:-$2}_${SLURM_ARRAY_TASK_ID:-$3}
    case $array in [0-9]*_[0-9]*) line="$line array=$array" ;; esac
    line="$line name=$(printf %s "$job_name" | tr -c 'A-Za-z0-9._+-' _ | cut -c-64)"
    shards=$(echo "$4" | sed -nE 's/.*shard(:[^:=,]*[a-zA-Z][^:=,]*)?([:=]([0-9]+))?(,.*)?$/0\3/p')
    case $shards in 0) shards=1 ;; 0*) shards=${shards#0} ;; esac
    echo "$devices" | while read -r name total; do
        others="^$SLURM_JOB_ID " share=
        if [ -n "$shards" ] && [ "$total" -gt 0 ]; then
            share=" share=$shards/$((total * $(echo "$devices" | wc -l)))"
        elif [ -z "$is_listed" ] && [ "$total" = 0 ]; then
            others=. # Slurm is silent, but it gives a whole GPU to one job at a time
        fi
        rewrite "$name" "$others" "$line$share"
    done
    [ -n "$is_listed" ] || ! echo "$devices" | grep -qv ' 0$' ||
        complain "$SQUEUE did not answer, so its number of shards is not known"
}

umask 022
mkdir -p "$GPU_JOB_DIR" && cd "$GPU_JOB_DIR" || exit 1
# No user can open the lock in here, and so none can hold it.
mkdir -m 700 .private 2>/dev/null
[ "$2" = --sweep ] || : >".private/job.$SLURM_JOB_ID" || exit 1
recorded=$(cat ./* 2>/dev/null | sed -n 's/^\([0-9][0-9]*\) user=.*/\1/p' | sort -u)
# The name is asked for apart, because its user chooses it and could forge a line of this answer.
running=$(timeout 1 "$SQUEUE" -ahrw "$SLURMD_NODENAME" -o '%A %F %K %b') || recorded=
devices= problem=
if [ "$2" != --sweep ]; then
    job_name=$SLURM_JOB_NAME
    [ -n "$job_name" ] || [ -z "$running" ] || job_name=$(timeout 0.5 "$SQUEUE" -hj "$SLURM_JOB_ID" -o '%A %j' | sed -n "s/^$SLURM_JOB_ID //p")
    list_devices || listing="'$SLURMD -G' lists no GPU; set SLURM_PATH to Slurm's folders"
    devices=$(held_devices)
    [ -n "$devices" ] || complain "${listing:-no device was found for its GPUs $SLURM_JOB_GPUS}"
fi

exec 9>.private/lock
flock -w 20 9 || { complain "another prolog or epilog is stuck"; exit 1; }
sweep
# The epilog takes the mark away, and may have come first.
[ -z "$devices" ] || [ ! -e ".private/job.$SLURM_JOB_ID" ] || record
[ -z "$problem" ] || exit 1
[ "$2" = --sweep ] || rm -f .problem
