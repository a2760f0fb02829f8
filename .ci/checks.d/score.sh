#!/usr/bin/env bash
# Scores detection and verdicts on labelled public logs, which are kept outside the repository.
set -euo pipefail

score=../shared/tools/score
if [[ ! -x $score ]]; then
  echo "No labelled logs at ../shared, so detection is not scored."
  exit 0
fi
"$score" "$FAULTLINE" --min 97
"$score" "$FAULTLINE" ../shared/samples --min 100
"$score" "$FAULTLINE" ../shared/endings --min 95
"$score" "$FAULTLINE" ../shared/misreads --min 95
