#!/bin/bash
# Builds docker/check.Dockerfile on a Debian base with no CUDA, as localhost/kernelwatch-check:test,
# into the archive that `cluster.sh up` imports.
set -euo pipefail
cd "$(dirname "$0")/.."
root=${CLUSTER_DIR:?}
buildah() { .ci/cluster.sh buildah "$@"; }
policy=(--signature-policy "$root/buildah/etc/containers/policy.json")

if ! buildah inspect --type image localhost/debian:base &>/dev/null; then
  rm -rf "$root/rootfs"
  debootstrap --variant=minbase bookworm "$root/rootfs" >"$root/debootstrap.log"
  container=$(buildah from "${policy[@]}" scratch)
  buildah add -q "$container" "$root/rootfs" / >/dev/null
  buildah config --env PATH=/usr/sbin:/usr/bin:/sbin:/bin "$container"
  buildah commit "${policy[@]}" -q --rm "$container" localhost/debian:base >/dev/null
fi

context=$root/context
rm -rf "$context" "$root/images/check.tar"
mkdir -p "$context"
git ls-files -z --cached --others --exclude-standard | xargs -0 cp --parents -t "$context"
# The same torch as the tests use, from wherever this machine's pip finds it.
torch=$(make -s print-torch)
python3 -m pip download --quiet --no-deps "$torch" --dest "$context/docker/wheels"
cp -r tests/impls "$context/docker/sources/"

buildah bud "${policy[@]}" --isolation chroot --network host --pull=never \
  --ulimit nofile=4096:4096 --ulimit nproc=4096:4096 \
  --secret "id=ca,src=${PIP_CERT:-/etc/ssl/certs/ca-certificates.crt}" \
  --build-arg BASE_IMAGE=localhost/debian:base --build-arg APT_PACKAGES=python3-venv \
  --build-arg "TORCH=$torch" --build-arg EXTRAS=checks --build-arg SOURCES=./ \
  --file "$context/docker/check.Dockerfile" --tag localhost/kernelwatch-check:test "$context"
buildah push "${policy[@]}" -q localhost/kernelwatch-check:test \
  "docker-archive:$root/images/check.tar:localhost/kernelwatch-check:test"
buildah rmi localhost/kernelwatch-check:test >/dev/null
