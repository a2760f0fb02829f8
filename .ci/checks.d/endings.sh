#!/bin/bash
# A few of the ways in which a real torchrun job ends under a real Slurm. With no names, endings.py runs them all.
if [[ -d /sys/fs/cgroup/memory ]]; then
  TORCH=$CI_TOOLS/torch tests/slurm/cluster "$PWD/tests/slurm/endings.py" success exception dead-gpu
else
  echo "Skipped: the two-node Slurm needs the first version of cgroups."
fi
