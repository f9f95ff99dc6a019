#!/usr/bin/env bash
# Lints and type-checks the clients, and all else that is not in Go. build.sh checks Java's types as it compiles.
set -euo pipefail
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
"$(dirname "$0")/build.sh" "$work"

cd "$(dirname "$0")/../../.."
cp examples/*.py "$work/python"
cp moray/internal/sqldb/testdata/*.java "$work/debezium"
cp -R internal/console/page "$work/zongji"
javac --release 17 -Xlint:all -Werror -d "$work" "$work/debezium/Bridge.java"

cd "$work/python"
venv/bin/ruff check --quiet ./*.py
venv/bin/ruff format --quiet --diff ./*.py
venv/bin/mypy --no-error-summary ./*.py

cd "$work/zongji"
node_modules/.bin/eslint --max-warnings 0 ./*.js page/*.js
node_modules/.bin/tsc
node_modules/.bin/tsc --allowJs --checkJs --noEmit --strict --skipLibCheck --target es2022 --module es2022 --typeRoots page page/main.js

cd "$work/debezium"
mvn --batch-mode --quiet checkstyle:check
