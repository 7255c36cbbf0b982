#!/usr/bin/env bash
# Installs Weft in each way, as an ordinary user in a fresh Debian root that holds no checkout, and runs programs.
#
#   cargo xtask package && sudo packaging/try.sh target/packages [wheel] [tarball] [git]
#
# It needs debootstrap and the network. The git URL is a bare copy of HEAD, which is built with this machine's Rust;
# CARGO_PROFILE_ variables are passed on, to make that quicker. WEFT_TRY_ROOT names a root to keep between runs.
set -euo pipefail
here=$(dirname "$(realpath "$0")")
packages=$(realpath "${1:?give the folder with the packages}")
ways=("${@:2}")
[ ${#ways[@]} -gt 0 ] || ways=(wheel tarball git)
root=${WEFT_TRY_ROOT:-$(mktemp -d)}
[ -n "${WEFT_TRY_ROOT-}" ] || trap 'rm -rf --one-file-system "$root"' EXIT

if [ ! -e "$root/home/user" ]; then
  debootstrap --variant=minbase --include=gcc,libc6-dev,python3-venv,git,ca-certificates,environment-modules \
    bookworm "$root" >/dev/null
  chmod 755 "$root"
  chroot "$root" useradd --create-home user
fi
# Reach the package registries as this machine does.
cp /etc/hosts /etc/resolv.conf "$root/etc/"
cp /etc/ssl/certs/ca-certificates.crt "$root/etc/ssl/certs/"
mkdir -p "$root/srv/packages" "$root/opt/rust"
cp "$packages"/weft* "$here/programs.sh" "$root/srv/packages/"
rm -rf "$root/srv/weft.git"
git init --quiet --bare --initial-branch=main "$root/srv/weft.git"
git -C "$here" push --quiet "$root/srv/weft.git" HEAD:refs/heads/main
chroot "$root" chown -R user /srv

# The mounts exist only in the namespace, so removing the root can never follow one.
as_user() {
  mapfile -t profile < <(env | grep ^CARGO_PROFILE_)
  unshare --mount sh -ec 'mount -t proc proc "$1/proc"; mount --bind -o ro /sys "$1/sys"
    mount --bind -o ro "$2" "$1/opt/rust"; root=$1; shift 2; exec chroot --userspec=user:user "$root" "$@"' \
    - "$root" "$(rustc --print sysroot)" env -i HOME=/home/user PATH=/usr/bin:/bin "${profile[@]}" \
    PIP_CERT=/etc/ssl/certs/ca-certificates.crt bash -ec "cd \$(mktemp -d); trap 'rm -rf \$PWD' EXIT; $1"
}

venv='python3 -m venv venv; . venv/bin/activate'
for way in "${ways[@]}"; do
  echo "== $way"
  case $way in
    wheel) as_user "$venv; pip install -q /srv/packages/*.whl mpi4py; sh /srv/packages/programs.sh python" ;;
    git) as_user "$venv; PATH=\$PATH:/opt/rust/bin pip install -q git+file:///srv/weft.git mpi4py
      sh /srv/packages/programs.sh python" ;;
    tarball) as_user "$venv; pip install -q mpi4py; tar xf /srv/packages/*.tar.gz; mv weft-* moved
      . /usr/share/modules/init/bash; module use \$PWD/moved/share/modulefiles; module load weft
      sh /srv/packages/programs.sh python" ;;
    *) echo "$way is not one of wheel, tarball and git" >&2; exit 2 ;;
  esac
done
