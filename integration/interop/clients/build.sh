#!/usr/bin/env bash
# Usage: build.sh DIR
# Makes the client programs ready to run in DIR. Their libraries are installed
# in the user's cache folder, once for each list of versions.
set -euo pipefail
out=$(cd "$1" && pwd)
cd "$(dirname "$0")"

missing=
need() { # need WHAT COMMAND...
  "${@:2}" >/dev/null 2>&1 || missing+="  $1"$'\n'
}
need "Python 3.11 or later with venv, as python3" python3 -c 'import ensurepip, sys; sys.exit(sys.version_info < (3, 11))'
need "Node.js 20 or later" node -e 'process.exit(+(parseInt(process.versions.node) < 20))'
need "npm" npm --version
need "a JDK, 17 or later" javac --release 17 --version
need "Maven" mvn --version
if [ -n "$missing" ]; then
  printf 'The interop suite needs these on PATH; install them:\n%s' "$missing" >&2
  exit 1
fi

install_python() {
  python3 -m venv venv
  venv/bin/pip install --quiet --no-deps --requirement requirements.txt
}
install_zongji() { npm ci --silent --ignore-scripts; }
install_debezium() { mvn --batch-mode --quiet dependency:copy-dependencies -DoutputDirectory=lib; }

# prepare CLIENT LIBRARIES LIST copies the client's folder, and links in the
# folder of libraries that install_CLIENT makes from the file LIST.
prepare() {
  local client=$1 libraries=$2 sum cache
  sum=$(cksum <"$client/$3")
  cache=${XDG_CACHE_HOME:-$HOME/.cache}/binweave/interop/$client-${sum%% *}
  if [ ! -e "$cache/installed" ]; then
    echo "installing the libraries of $client in $cache" >&2
    rm -rf "$cache"
    mkdir -p "$cache"
    cp "$client"/* "$cache"
    (
      cd "$cache"
      "install_$client"
    )
    touch "$cache/installed"
  fi
  cp -R "$client" "$out"
  ln -s "$cache/$libraries" "$out/$client/$libraries"
}
prepare python venv requirements.txt
prepare zongji node_modules package-lock.json
prepare debezium lib pom.xml

# Some jars' manifests name optional jars, which -Xlint:path would report.
javac --release 17 -proc:none -Xlint:all,-path -Werror -cp "$out/debezium/lib/*" "$out/debezium/Client.java"
go build -tags interop -o "$out/canal" ./canal
