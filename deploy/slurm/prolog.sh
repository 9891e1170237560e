#!/bin/sh
# Slurm prolog: records which GPUs a job holds, in the folder that paths.job_dir names.
# It always exits 0, because a failing prolog drains the node.
PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin
: "${GPU_JOB_DIR:=/run/gpu-exporter-jobs}" "${SLURMD:=slurmd}"
: "${NVIDIA_GPUS:=/proc/driver/nvidia/gpus}"

# Slurm numbers GPUs by their place in its own list, which follows neither the index nor the
# minor number on every node. Asking for that list opens the driver, so it is kept until reboot.
device_file() {
    if [ ! -s .devices ]; then
        timeout 20 "$SLURMD" -G 2>&1 | sed -n 's/.*Gres Name=gpu .* File=\([^ ]*\).*/\1/p' >.devices
    fi
    sed -n "$(($1 + 1))p" .devices
}

# The UUID of an NVIDIA GPU; for an AMD one, its PCI address or the name of its partition.
device_name() {
    case $1 in
    /dev/nvidia*)
        grep -l "^Device Minor:[[:space:]]*${1#/dev/nvidia}\$" "$NVIDIA_GPUS"/*/information |
            xargs -r sed -n 's/^GPU UUID:[[:space:]]*//p'
        ;;
    /dev/dri/*) basename "$(readlink -f "/sys/class/drm/${1#/dev/dri/}/device")" ;;
    esac
}

held_devices() {
    case $CUDA_VISIBLE_DEVICES in
    # Slurm gives UUIDs for MIG devices.
    GPU-* | MIG-*) echo "$CUDA_VISIBLE_DEVICES" | tr , '\n' ;;
    *) for number in $(echo "$SLURM_JOB_GPUS" | tr , ' '); do
        device_name "$(device_file "$number")"
    done ;;
    esac
}

record() (
    umask 022
    mkdir -p "$GPU_JOB_DIR" && cd "$GPU_JOB_DIR" || exit
    exec 9>.lock
    flock -w 30 9 || exit
    line="$SLURM_JOB_ID user=$SLURM_JOB_USER account=$SLURM_JOB_ACCOUNT partition=$SLURM_JOB_PARTITION"
    for name in $(held_devices); do
        { grep -sv "^$SLURM_JOB_ID " "$name"; echo "$line"; } >.new && mv .new "$name"
    done
)

[ -z "$SLURM_JOB_GPUS" ] || record
exit 0
