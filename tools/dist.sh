#!/usr/bin/env bash
# dist.sh VERSION OUT OS/ARCH...: writes an archive of the static binary for each platform, the wheel,
# the npm tarball and their checksums. `make dist` runs it in the repository's root.
set -euo pipefail
version=$1
mkdir -p "$2"
out=$(cd "$2" && pwd)
shift 2
stage=$(mktemp -d)
trap 'rm -rf "$stage"' EXIT
mkdir "$stage/out"

for platform in "$@"; do
  name=stipend-$version-${platform/\//-}
  echo "building $name"
  GOOS=${platform%/*} GOARCH=${platform#*/} CGO_ENABLED=0 \
    go build -trimpath -ldflags "-s -w -X main.version=$version" -o "$stage/$name/" ./services/cmd/stipend
  git ls-files README.md 'LICENSE*' config/prices.LICENSE | xargs -I{} cp {} "$stage/$name/"
  case $platform in
    windows/*) (cd "$stage" && python3 -m zipfile -c "out/$name.zip" "$name") ;;
    *) tar -C "$stage" -czf "$stage/out/$name.tar.gz" "$name" ;;
  esac
done

echo "building the wheel and the npm tarball"
python3 -m pip wheel --quiet --disable-pip-version-check --no-deps --wheel-dir "$stage/out" ./proto/clients/python
(cd proto/clients/typescript && npm pack --loglevel=error --pack-destination "$stage/out" >/dev/null)

cd "$stage/out"
shasum -a 256 stipend* >SHA256SUMS
rm -f "$out"/stipend-*.{tar.gz,zip,tgz} "$out"/stipend_client-*.whl
mv ./* "$out"
cat "$out/SHA256SUMS"
