#!/usr/bin/env bash
# Lints and type-checks the clients that are not in Go. build.sh checks Java's types as it compiles.
set -euo pipefail
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
"$(dirname "$0")/build.sh" "$work"

cd "$work/python"
venv/bin/ruff check --quiet client.py
venv/bin/ruff format --quiet --diff client.py
venv/bin/mypy --no-error-summary client.py

cd "$work/zongji"
node_modules/.bin/eslint --max-warnings 0 ./*.js
node_modules/.bin/tsc

cd "$work/debezium"
mvn --batch-mode --quiet checkstyle:check
