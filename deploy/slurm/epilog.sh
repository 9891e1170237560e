#!/bin/sh
# Slurm epilog: takes a job out of the folder that prolog.sh writes.
#
# An epilog that fails or overruns drains the node. So this one always exits 0, and waits 2 s at
# most for its work, which then goes on by itself.
export PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin
: "${GPU_JOB_DIR:=/run/gpu-exporter-jobs}"

if [ "$1" != --work ]; then
    timeout 2 setsid -f -w timeout 60 sh "$0" --work </dev/null >/dev/null 2>&1
    exit 0
fi

umask 022
cd "$GPU_JOB_DIR" || exit
mkdir -m 700 .private 2>/dev/null
rm -f ".private/job.$SLURM_JOB_ID"
exec 9>.private/lock
flock 9 || exit
for name in *; do
    grep -qs "^$SLURM_JOB_ID " "$name" || continue
    if grep -v "^$SLURM_JOB_ID " "$name" >.private/new; then mv .private/new "$name"; else rm "$name"; fi
done
