#!/bin/bash
# Makes the disk of test_guest.py's machine, once: a plain Debian 12 with systemd, OpenSSH, MariaDB and the user
# alice, but without xsync. The tests themselves have no network.
set -euo pipefail
here=$(dirname "$(readlink -f "$0")")
readonly cache=/var/cache/xsync/guest
readonly machine=$cache/debian draft=$cache/debian.incomplete

[[ ! -d $machine ]] || exit 0
"$here/../../tools/powercut/guest.sh" -p -k 6.12
rm -rf --one-file-system "$draft"
mkdir -m 700 "$draft"
cd "$draft"

system=systemd-sysv,udev,dbus,libpam-systemd,openssh-server,kmod,procps,e2fsprogs,man-db,mariadb-server
# dpkg checks this list against the package's.
needed=fuse3,libarchive13,libbpf1,libfmt9,libjsoncpp25,libmnl0,libsqlite3-0,libxxhash0
# shellcheck disable=SC2016 # apt's own variables
mirror=$(apt-get indextargets --format '$(REPO_URI)' 'Codename: bookworm' 'Origin: Debian' | sed -n 1p)
unshare --mount --pid --fork --mount-proc \
  mmdebstrap --quiet --variant=apt --include="$system,$needed" bookworm root "$mirror"

cp -a "$cache/6.12/lib/modules" root/lib/
chroot root depmod "$(ls root/lib/modules)"
chroot root useradd --create-home --shell /bin/bash alice
ssh-keygen -q -t ed25519 -N '' -f key
for home in root home/alice; do
  install -D -m 600 key.pub "root/$home/.ssh/authorized_keys"
done
chroot root chown -R alice: /home/alice
echo '/dev/nvme0n1 / ext4 defaults 0 1' >root/etc/fstab
echo guest >root/etc/hostname
printf '[Match]\nType=ether\n[Network]\nAddress=10.0.2.15/24\n' >root/etc/systemd/network/card.network
systemctl_in_image() { chroot root systemctl --quiet "$@"; }
systemctl_in_image enable systemd-networkd
systemctl_in_image disable mariadb
# These would only take an emulated processor's time.
systemctl_in_image mask getty.target timers.target e2scrub_reap.service systemd-networkd-wait-online.service

mkfs.ext4 -q -E lazy_itable_init=0,lazy_journal_init=0 -d root disk 3G >/dev/null
rm -rf --one-file-system root
mv "$draft" "$machine"
