#!/usr/bin/env bash
# Try examples/run_on_slurm.py against a Slurm of one node, which this script starts and removes.
#
#   apt-get install slurm-wlm munge iproute2 && pip install dask-jobqueue cryptography
#   deploy/slurm_smoke.sh
#
# Needs root, and this checkout's dxm and python3 on the PATH. Slurm runs in namespaces of its own:
# nothing outside can reach it, it reads nothing of an installed Slurm, and it ends with the script.
set -euo pipefail
[[ $$ == 1 ]] || exec unshare --net --uts --pid --fork --kill-child --mount-proc bash "$0"
recipe=$(realpath "$(dirname "$0")/../examples/run_on_slurm.py") work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
trap 'exit 130' INT TERM
cd "$work"
export SLURM_CONF=$work/slurm.conf

step() { echo "== $(date +%T) $*"; }
fail() { echo "FAILED: $*" >&2; tail -n 20 ./*.log slurm-logs/* >&2; exit 1; }
eventually() {
  local deadline=$((SECONDS + 300))
  until "$@" >/dev/null 2>&1; do ((SECONDS < deadline)) || fail "waiting for: $*"; sleep 1; done
}
node_is_idle() { [[ $(sinfo --noheader --format=%T) == idle ]]; }
jobs_are() { [[ $(squeue --noheader --format=%T | xargs) == "$*" ]]; }
# start OPTION... -- DXM_ARGUMENT...
start() {
  python3 "$recipe" --interface cluster0 --memory 2GB "$@" --json >result.json 2>run.log &
  driver=$!
}
ends_with() {
  local status=0
  wait "$driver" || status=$?
  ((status == $1)) || fail "the exit status is $status"
  eventually jobs_are
  ! compgen -G '.dxm-tls-*' || fail "the certificates are still there"
}
same_scores() {
  python3 - "$1" <<'PYTHON' || fail "the scores differ from those of one process"
import json, sys
here, there = (json.load(open(name)) for name in (sys.argv[1], "result.json"))
print("blocks:", there["blocks"], "equal scores:", here["scores"] == there["scores"])
sys.exit(here["scores"] != there["scores"])
PYTHON
}

step "Start Slurm"
hostname node
ip link set lo up
ip link add cluster0 type bridge
ip address add 10.0.0.1/24 dev cluster0
ip link set cluster0 up
mkdir state spool
cat >slurm.conf <<CONF
ClusterName=trial
SlurmctldHost=node(10.0.0.1)
AuthInfo=socket=$work/munge.socket
StateSaveLocation=$work/state
SlurmdSpoolDir=$work/spool
SlurmctldPidFile=$work/slurmctld.pid
SlurmdPidFile=$work/slurmd.pid
ProctrackType=proctrack/linuxproc
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU_Memory
SlurmdParameters=config_overrides
NodeName=node NodeAddr=10.0.0.1 CPUs=2 RealMemory=8192
PartitionName=main Nodes=node Default=YES
CONF
chmod 711 .
mungekey --create --keyfile munge.key
munged --foreground --force --key-file "$work/munge.key" --socket "$work/munge.socket" \
  --pid-file "$work/munged.pid" --seed-file "$work/munge.seed" >munged.log 2>&1 &
eventually test -S munge.socket
slurmctld -D >slurmctld.log 2>&1 &
slurmd -D >slurmd.log 2>&1 &
eventually node_is_idle

step "Synthetic data, and the scores of one process"
cat >slow.py <<'PYTHON'
import os
import time
from pathlib import Path

import dxm


class Slow(dxm.CCA):
    """Its blocks of texts wait for as long as the file `hold` exists."""

    def transform(self, rows, modality, target=None):
        while modality == "text" and len(rows) == 16 and os.path.exists("hold"):
            Path("held").touch()
            time.sleep(0.5)
        return super().transform(rows, modality, target)
PYTHON
dxm synth -o twin --scale 0.003 --top-classes 5 >/dev/null 2>&1
slow=(--method slow:Slow --block-rows 16)
dxm run twin -o here/ksrsm --workers 0 -q --json >ksrsm.json
dxm run twin -o here/slow "${slow[@]}" --workers 0 -q --json >slow.json

step "Two jobs wait in the queue for longer than dxm would by default"
scontrol update PartitionName=main State=DOWN
start --jobs 2 -- run twin -o ksrsm
eventually grep 'Waiting up to' run.log
sleep 65
jobs_are PENDING PENDING || fail "the jobs are not queued"
scontrol update PartitionName=main State=UP
ends_with 0
same_scores ksrsm.json

step "A job of two workers reaches its walltime, the next is cancelled, and a third ends the run"
touch hold
start --jobs 1 --cores 2 -- run twin -o expired "${slow[@]}"
eventually test -e held
first=$(squeue --noheader --format=%i)
scontrol update "JobId=$first" TimeLimit=1
eventually grep 'DUE TO TIME LIMIT' "slurm-logs/dask-worker-$first.err"
eventually grep 'Registered to' "slurm-logs/dask-worker-$((first + 1)).err"
scancel $((first + 1))
rm hold held
ends_with 0
same_scores slow.json

step "An interrupted run resumes"
touch hold
start --jobs 1 -- run twin -o resumed "${slow[@]}"
eventually test -e held
kill "$driver"
ends_with 143
rm hold held
start --jobs 1 -- run twin -o resumed "${slow[@]}"
ends_with 0
same_scores slow.json
grep -qE '"reused": [1-9]' result.json || fail "no block was reused"

step "Jobs that keep ending stop the run"
scontrol update PartitionName=main State=DOWN
start --jobs 1 --spare-jobs 1 -- run twin -o abandoned
for _ in first spare; do
  eventually jobs_are PENDING
  scancel --name dask-worker
done
ends_with 1
grep 'No job is left' run.log || fail "no reason was given"

step "A job that Slurm refuses stops the run"
start --partition none -- run twin -o refused
ends_with 1
grep -i 'invalid partition' run.log || fail "no reason was given"
step "Passed"
