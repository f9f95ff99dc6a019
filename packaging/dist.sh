#!/usr/bin/env bash
# Writes a static archive for each of PLATFORMS into DIST, a .deb for each Linux one, and their checksums.
set -euo pipefail
cd "$(dirname "$0")/.."
export CGO_ENABLED=0
VERSION=${VERSION:-$(git describe --tags --match 'v[0-9]*' 2>/dev/null || echo "0.0.0+$(git rev-parse --short HEAD)")}
export VERSION=${VERSION#v}
mkdir -p "${DIST:=dist}"
DIST=$(cd "$DIST" && pwd)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

build() {
  go build "-trimpath=${TRIMPATH:-true}" -ldflags "-s -w -X github.com/binweave/binweave/internal/release.version=$VERSION" -o "$1" ./cmd/binweave
}
build "$work/native"
cp packaging/{nfpm.yaml,postinst.sh,prerm.sh} "$work"

for platform in ${PLATFORMS:-linux/amd64 linux/arm64 darwin/amd64 darwin/arm64}; do
  os=${platform%/*} arch=${platform#*/}
  name=binweave_${VERSION}_${os}_$arch
  mkdir -p "$work/$name/completions"
  GOOS=$os GOARCH=$arch build "$work/$name/binweave"
  cp -R LICENSE README.md CHANGELOG.md CONTRIBUTING.md docs examples "$work/$name"
  for shell in bash zsh fish; do
    "$work/native" completion "$shell" >"$work/$name/completions/binweave.$shell"
  done
  if [ "$os" = linux ]; then
    mkdir "$work/$name/systemd"
    cp packaging/*.service "$work/$name/systemd"
    (cd "$work/$name" && ARCH=$arch go run github.com/goreleaser/nfpm/v2/cmd/nfpm@v2.48.0 package \
      --config ../nfpm.yaml --target "$DIST/binweave_${VERSION}_$arch.deb")
  fi
  tar -C "$work" --owner=0 --group=0 -czf "$DIST/$name.tar.gz" "$name"
done
cd "$DIST"
shasum -a 256 binweave_"$VERSION"_* | tee SHA256SUMS
