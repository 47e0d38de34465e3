#!/bin/bash
# Process 1 of test_guest.py's machine, until systemd is. Only /home is on its disk, so the rest is set up at each boot.
# It runs in the directory that holds the package and the keys.
set -euo pipefail
if [[ $$ != 1 || ! -d /run/guest ]]; then
  echo "$0 is for a guest alone" >&2
  exit 2
fi

echo "Installing the package."
dpkg-deb --fsys-tarfile ./*.deb | tar -x --keep-directory-symlink -C /
echo 'alice:x:4242:4242::/home/alice:/bin/sh' >>/etc/passwd
rm -f /.dockerenv /root/.bashrc /root/.profile
mkdir -p /root/.ssh /etc/systemd/system/multi-user.target.wants /srv/db
cp authorized_keys /root/.ssh
cp host_key /etc/dropbear-key
mount /dev/vda /home
: >/etc/fstab
[[ ! -e fstab ]] || cp fstab /etc/fstab

cd /etc/systemd/system
cat >test-ssh.service <<'UNIT'
[Unit]
After=systemd-user-sessions.service
[Service]
StandardError=journal+console
ExecStart=/usr/sbin/dropbear -F -E -s -r /etc/dropbear-key
UNIT
cat >test-sleep.service <<'UNIT'
[Unit]
Description=Stands where systemd-suspend.service does
Requires=sleep.target
After=sleep.target
[Service]
Type=oneshot
ExecStart=/bin/sh -c 'xsync status /home/alice --json >/run/status-asleep'
UNIT
rm -f multi-user.target.wants/* timers.target.wants/*
ln -s ../test-ssh.service multi-user.target.wants/
# What this machine happens to have installed only slows an emulated boot down.
for unit in getty.target dev-{hugepages,mqueue}.mount sys-kernel-{config,debug,tracing}.mount ldconfig.service \
  systemd-{journal-flush,tmpfiles-setup,logind,firstboot,sysusers,binfmt,sysctl,random-seed}.service \
  systemd-{timesyncd,journal-catalog-update,update-utmp,tmpfiles-setup-dev}.service; do
  ln -sf /dev/null "$unit"
done
find /lib/systemd/system-generators -type f ! -name systemd-fstab-generator -delete
exec /lib/systemd/systemd --unit=multi-user.target --show-status=true --log-target=journal-or-kmsg
