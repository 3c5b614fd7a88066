#!/usr/bin/env bash
# Turns the action's inputs into one pytest command.
set -euo pipefail
arguments=(--halide-tune "--halide-device=$TUNE_DEVICE" --halide-store=.halide-tune-ci --benchmark-json=halide-tune.json)
arguments+=(--halide-track=halide-tune-tracked.json --halide-markdown=halide-tune.md)
rm -f halide-tune.md # An earlier step's must not pass for this run's.
# GitHub evicts a cache after seven idle days. Every variant would then be new, and pass.
if [[ -z $TUNE_BASELINE && $TUNE_UPDATE != true ]] && ! compgen -G '.halide-tune-ci/baselines/*/*/*.json' >/dev/null; then
  TUNE_BASELINE=${TUNE_FALLBACK:-}
  if [[ $TUNE_BASELINE =~ ^0*$ ]]; then # A new branch has no commit before it.
    echo "::error::The cached baselines are gone, and there is no base commit to race. Run this on the default branch first, or set the input fallback."
    exit 1
  fi
  echo "The cached baselines are gone, so the earlier code is built from the base commit."
  git cat-file -e --end-of-options "$TUNE_BASELINE^{commit}" 2>/dev/null ||
    git fetch --quiet --depth=1 --end-of-options origin "$TUNE_BASELINE"
fi
[[ -z $TUNE_BASELINE ]] || arguments+=("--halide-baseline=$TUNE_BASELINE")
[[ $TUNE_UPDATE != true ]] || arguments+=(--halide-update)
while read -r line; do
  [[ -z $line ]] || arguments+=("$line")
done <<<"$TUNE_OPTIONS"$'\n'"$TUNE_PATHS"
exec python -m pytest "${arguments[@]}"
