#!/bin/bash
python3 -m doctest .ci/import_cycles.py
.ci/import_cycles.py
# A stricter tool, where it is at hand.
if [[ -x ../shared/tools/cycles ]]; then
  ../shared/tools/cycles
fi
