#!/bin/bash
shardtrain_command=(/opt/shardtrain/bin/shardtrain-worker --serve /srv/project/work --job "$1" --slot "$2" --terms '{"build":"0.1.0+6e48032abf","file_grace":90.0,"has_doorbell":true,"heartbeat":0.25,"needs_gpu":false,"orphan_timeout":600.0,"rank_timeout":300.0,"save_interval":300.0,"time_limit":null,"warning_lead":0.0}')
exec >>/srv/project/work/logs/worker-"$1".log 2>&1
echo "#$(printf ' %q' "${shardtrain_command[@]}")"
echo "# on ${SLURMD_NODENAME:-$(uname -n)} at $(date -u '+%F %T') UTC"
trap '' USR1 USR2 URG XCPU  # an early warning of the time limit must not kill
cd /srv/project 2>/dev/null || cd /srv/project/work
trap 'echo "# failed with status $?: $BASH_COMMAND"' ERR
set -e
export UCX_MEM_EVENTS="${UCX_MEM_EVENTS:-no}"
exec "${shardtrain_command[@]}" --job-age "$SECONDS"
