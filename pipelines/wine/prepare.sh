#!/bin/sh
# Usage: prepare.sh RAW.csv FOLDER. Drops the header and any incomplete row, and holds out every third row.
set -eu
mkdir -p "$2"
tail -n +2 "$1" | grep -v ',,' | awk -v folder="$2" -v every="${HOLD_OUT_EVERY:-3}" \
    '{ print > (folder (NR % every ? "/train.csv" : "/test.csv")) }'
