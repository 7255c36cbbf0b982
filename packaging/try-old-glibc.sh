#!/usr/bin/env bash
# Runs the tarball's jobs in a root that holds only glibc 2.17, whose loader differs in more than symbol versions.
#
#   cargo xtask package && sudo packaging/try-old-glibc.sh target/packages
set -euo pipefail
tarball=$(realpath "${1:?give the folder with the packages}"/weft-*.tar.gz)
work=$(mktemp -d)
trap 'rm -rf --one-file-system "$work"' EXIT
cd "$work"

micromamba create --quiet --yes --channel conda-forge --prefix "$work/conda" sysroot_linux-64=2.17 libgcc >/dev/null
mkdir -p root/{lib64,proc,sys,dev,weft}
cp -L conda/x86_64-conda-linux-gnu/sysroot/lib64/{ld-linux-x86-64,libc,libm,libdl,librt,libutil,libpthread}.so.? \
  conda/lib/libgcc_s.so.1 root/lib64/
tar xf "$tarball" -C root/weft --strip-components=1

unshare --mount sh -ec 'mount -t proc proc root/proc; mount --bind -o ro /sys root/sys
  touch root/dev/null; mount --bind /dev/null root/dev/null
  weft="chroot --userspec=65534:65534 root /weft/bin/weft"
  $weft doctor
  $weft run --timeout 60 --shared-heap -n 2 /weft/bin/weft probe >/dev/null'
echo "all programs ran"
