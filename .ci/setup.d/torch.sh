#!/bin/bash
# The CPU build of PyTorch, whose torchrun the jobs under the two-node Slurm use.
[[ -x $CI_TOOLS/torch/bin/torchrun ]] ||
  micromamba create -q -y -p "$CI_TOOLS/torch" -c conda-forge python=3.12 pytorch-cpu numpy >/dev/null
