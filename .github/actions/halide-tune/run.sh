#!/usr/bin/env bash
# Turns the action's inputs into one pytest command.
set -euo pipefail
arguments=(--halide-tune "--halide-device=$TUNE_DEVICE" --halide-store=.halide-tune-ci --benchmark-json=halide-tune.json)
[[ -z $TUNE_BASELINE ]] || arguments+=("--halide-baseline=$TUNE_BASELINE")
[[ $TUNE_UPDATE != true ]] || arguments+=(--halide-update)
while read -r line; do
  [[ -z $line ]] || arguments+=("$line")
done <<<"$TUNE_OPTIONS"$'\n'"$TUNE_PATHS"
exec python -m pytest "${arguments[@]}"
