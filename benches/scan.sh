#!/usr/bin/env bash
# Measures the CPU time and memory of `faultline scan`, beside ripgrep on the same file.
#
# usage: benches/scan.sh FAULTLINE [JOB_LOG PHRASES]
#
# FAULTLINE is a release build. With no JOB_LOG, a healthy log with one fault in each MiB is made up, and ripgrep
# searches it for a few phrases. Needs ripgrep, jq and GNU time.
set -euo pipefail

faultline=${1:?usage: benches/scan.sh FAULTLINE [JOB_LOG PHRASES]}
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
job_log=${2:-$work/job.log}
phrases=${3:-$work/phrases.txt}
oom="torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB."
xid="NVRM: Xid (PCI:0000:3b:00): 79, GPU has fallen off the bus."

cpu_seconds_once() {
  local TIMEFORMAT='%3U %3S'
  { time "$@" >/dev/null; } 2>&1 | awk '{ print $1 + $2 }'
}

least() { sort -g | sed -n 1p; }

cpu_seconds() {
  for _ in {1..7}; do cpu_seconds_once "$@"; done | least
}

occurrences() {
  "$faultline" scan --json "$1" | jq -s 'map(.count) | add'
}

throughput() {
  local seconds
  cat >"$work/faults.log"
  seconds=$(cpu_seconds "$faultline" scan --json "$work/faults.log")
  awk -v name="$1" -v bytes="$(stat -c %s "$work/faults.log")" -v seconds="$seconds" \
    -v count="$(occurrences "$work/faults.log")" \
    'BEGIN { printf "%-28s %6.0f MiB/s, %d occurrences\n", name, bytes / 1048576 / seconds, count }'
}

# Appends one more fault to standard input, which must still be found.
peak_memory() {
  local found
  found=$({ cat && printf '\n%s\n' "$xid"; } |
    /usr/bin/time -f %M -o "$work/peak" "$faultline" scan --json - | jq -s 'any(.xid == 79)')
  printf '%-28s %6d MiB, next fault found: %s\n' "$1" $(($(cat "$work/peak") / 1024)) "$found"
}

if [[ $# -lt 3 ]]; then
  printf '%s\n' "NVRM: Xid" "CUDA error" "CUDA out of memory" "NCCL WARN" "hipError" "panicked at" >"$phrases"
  awk -v oom="$oom" 'BEGIN {
    for (step = 0; step < 256 * 4800; step++) {
      printf "[2026-03-01 10:00:00] step %8d | loss %.6f | val_error %.4f | GPU memory %.1f GiB on cuda:%d\n",
        step, rand(), rand(), 80 * rand(), step % 8
      printf "gpu%02d:%d:%d [%d] NCCL INFO Channel %02d/0 : 3[3] -> 4[4] via P2P/CUMEM, comm 0x%08x, nRanks 64 nNodes 8\n",
        step % 64, step, step + 9, step % 8, step % 32, step
      if (step % 4800 == 0) printf "[rank%d]: %s\n", step / 4800, oom
    }
  }' >"$job_log"
fi

cat >"$work/site.toml" <<END
version = 1
rule = [{ id = "burn-in", literals = ["burn-in failed"], kind = "thermal", matches = ["burn-in failed on a3"] }]
override = [{ xid = 94, action = "reset_gpu" }]
END

# The two take turns, so that a busy spell of the machine slows both.
beside_ripgrep() {
  rm -f "$work/ours" "$work/theirs"
  for _ in {1..21}; do
    cpu_seconds_once "$faultline" scan --json "${@:2}" "$job_log" >>"$work/ours"
    cpu_seconds_once rg -j1 --no-mmap -cFf "$phrases" "$job_log" >>"$work/theirs"
  done
  awk -v name="$1" -v ours="$(least <"$work/ours")" -v theirs="$(least <"$work/theirs")" -v count="$(occurrences "$job_log")" \
    'BEGIN { printf "%-28s %6.2f times ripgrep (%.3f s, %.3f s), %d occurrences\n", name, ours / theirs, ours, theirs, count }'
}

beside_ripgrep "job log"
beside_ripgrep "with a site's rules" --rules "$work/site.toml"
beside_ripgrep "for a verdict" --verdict

seq 400000 | awk -v oom="$oom" '{ printf "[rank%d]: %s\n", $1 % 512, oom }' | throughput "only out of memory"
seq 400000 | awk '{ printf "[rank%d]: RuntimeError: CUDA error: an illegal memory access was encountered\n", $1 % 512 }' |
  throughput "only illegal addresses"
seq 300000 | awk '{ printf "[%d.%06d] NVRM: Xid (PCI:0000:%02x:00): 95, pid=%d, name=python, Uncontained: LTC TAG (0x2,0x0). RST: Yes\n",
  $1 / 1000, $1 % 1000, $1 % 8, $1 }' | throughput "only Xids"
awk '{ log_text = log_text $0 "\n" } END { for (copy = 0; copy < 25000; copy++) printf "%s", log_text }' \
  "$(dirname "$0")/../agent/detect/tests/detect/logs/job.log" | throughput "only tracebacks"
seq 200000 | awk '{ printf "[%d.000000] NVRM: Xid (PCI:0000:%02x:00): 31, pid=%d, name=python, Ch 00000008, MMU Fault\n",
  $1 * 3000, $1 % 8, $1 }' | throughput "only distinct faults"

head -c 2G /dev/zero | tr '\0' x | peak_memory "a 2 GiB line"
{
  echo "CUDA error: misaligned address"
  seq 5000000 | awk '{ printf "#%d 0x00007f01 in f%d () at a.c:1\n", $1, $1 }'
} | peak_memory "5 million frames"
seq 1000000 | awk -v oom="$oom" '{ printf "[rank%d]: %s\n", $1, oom }' | peak_memory "a million repeats"
