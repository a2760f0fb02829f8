#!/bin/bash
# Counts false pages on a real fault trace. The trace is not part of the project, so this runs only where it is at hand.
trace=${FAULT_TRACE:-../shared/data/infinitehbd/fault_trace.json}
if [[ -f $trace ]]; then
  benches/real_trace.py "$FAULTLINE" "$trace" --runs 12
else
  echo "Skipped: there is no $trace."
fi
