#!/bin/bash
# Finds jobs, ranks and logs under a real single-node Slurm, with an unprivileged agent and its helper. Needs root.
# It is not among the tests because any agent on the machine would find these jobs too.
set -euo pipefail

if [ $$ != 1 ]; then
  FAULTLINE_ENGINE=${FAULTLINE_ENGINE:-$("$FAULTLINE" engine fetch)}
  export FAULTLINE_ENGINE
  # Its own network has only loopback, and every process ends with this one.
  exec unshare --net --uts --pid --mount-proc --fork --kill-child bash "$0"
fi

work=$(mktemp -d)
trap '[ $? = 0 ] || tail -n 15 "$work"/*.log; rm -rf "$work"' EXIT
chmod 755 "$work"
cp "$FAULTLINE" "$work/faultline"
cd "$work"
ip link set lo up
# Slurm's name lookups want an address other than 127.0.0.1.
ip address add 127.0.0.2/8 dev lo
hostname localhost
# The aggregator lets in the agent's user by this group, which only this script's processes see.
{ grep -v '^faultline:' /etc/group && echo 'faultline:x:61999:daemon'; } >group
mount --bind group /etc/group

await() {
  local deadline=$((SECONDS + 90))
  while [ $SECONDS -lt $deadline ]; do
    "$@" >/dev/null 2>&1 && return
    sleep 0.2
  done
  echo "gave up waiting for: $*" >&2
  ./faultline faults --json >&2
  return 1
}
has_fault() { ./faultline faults --json | jq --exit-status --slurp "map(select($1)) | length == 1"; }
as_user() { setpriv --reuid=nobody --regid=nogroup --clear-groups "$@"; }

mkdir controller spool
install -d -o nobody -m 700 home
install -d -o daemon agent
head -c 128 /dev/urandom | install -m 400 /dev/stdin munge.key
export SLURM_CONF=$work/slurm.conf
cat >"$SLURM_CONF" <<EOF
ClusterName=test
FirstJobId=81234
SlurmctldHost=localhost
SlurmUser=root
AuthInfo=socket=$work/munge.sock
StateSaveLocation=$work/controller
SlurmdSpoolDir=$work/spool
SlurmctldPidFile=$work/slurmctld.pid
SlurmdPidFile=$work/slurmd.pid
SlurmdLogFile=$work/slurmd.log
SlurmdParameters=config_overrides
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
MailProg=/bin/true
NodeName=localhost CPUs=4
PartitionName=all Nodes=ALL Default=YES
EOF
munged --foreground --force --key-file munge.key --socket "$work/munge.sock" --pid-file "$work/munge.pid" \
  --seed-file "$work/munge.seed" 2>munge.log &
await test -S munge.sock
slurmctld -D 2>slurmctld.log &
slurmd -D 2>/dev/null &

cat >agent.toml <<EOF
journal = false
state_dir = "$work/agent"
[host]
helper_socket = "$work/helper.sock"
job_scan_interval_seconds = 0.2
EOF
./faultline serve --data-dir data 2>serve.log &
aggregator=$!
./faultline helper --allow-user daemon --config agent.toml 2>helper.log &
await test -S helper.sock
setpriv --reuid=daemon --regid=daemon --clear-groups ./faultline agent --config agent.toml 2>agent.log &
await ./faultline nodes
await sh -c 'sinfo --noheader --format=%t | grep -x idle'

# Each part prints its fault, and stays until that has been stored.
cat >task <<'EOF'
#!/bin/sh
[ "$SLURM_PROCID" != "$1" ] || echo "RuntimeError: CUDA error: $2" >&2
until [ -e "../$3" ]; do sleep 0.1; done
EOF
cat >job <<EOF
#!/bin/sh
../task 0 'an illegal memory access was encountered' batch
srun --ntasks=2 --error=rank-%t.err ../task 1 'device-side assert triggered' rank
srun --ntasks=2 --label --error=step.err ../task 1 'out of memory' step
srun --ntasks=1 --label --error=piped.err ../faultline run --state-dir ../agent -- ../task 0 'unspecified launch failure' piped
EOF
chmod 755 task job
id=$(cd home && as_user sbatch --parsable --job-name=train --ntasks=2 --output=batch.out ../job)

mine=".job.id == \"$id\" and .job.workload == \"nobody/train\" and .job.cluster == \"test\" and .node == \"localhost\""
await has_fault "$mine"' and .kind == "illegal_address" and (.path | endswith("batch.out"))'
touch batch
await has_fault "$mine"' and .kind == "device_assert" and .rank == 1 and (.path | endswith("rank-1.err"))'
touch rank
await has_fault "$mine"' and .kind == "out_of_memory" and .rank == 1 and (.path | endswith("step.err"))'
touch step
await has_fault "$mine"' and .kind == "launch_failure" and (.path | endswith("piped.err"))'
touch piped
await sh -c "! squeue --noheader | grep ."
[ "$(./faultline faults --json | wc -l)" = 4 ]
# It must have stopped writing before its folder is removed.
kill "$aggregator"
wait "$aggregator"
echo "Slurm: job $id was found, with the faults of its script, a task, a step and a pipe, once each."
