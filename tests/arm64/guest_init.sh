#!/bin/busybox sh
# Process 1 of check.sh's guest. The kernel's command line sets `step`.
# shellcheck shell=dash disable=SC2154
set -e
[ $$ = 1 ] || exit 2
/bin/busybox --install -s /bin
export PATH=/bin
trap 'poweroff -f -n' EXIT

# says TEXT COMMAND...: the command prints the text, whatever its status.
says() {
  text=$1
  shift
  "$@" >/said 2>&1 || true
  cat /said
  grep -q "$text" /said
}

write() {
  says '^Mode: sync' xsync doctor
  grep -q 'use an x86-64 machine' /said
  xsync init /disk/store --journal 8M
  says 'x86-64 only' xsync mount /disk/store /mnt -o mode=tracked
  [ "$(grep -c xsync /proc/mounts)" = 0 ]
  says 'x86-64 only' xsync mount /disk/store /mnt
  says '"mode": "sync"' xsync status /mnt --json
  echo plain >/mnt/file
  xsync run sh -c 'echo relayed >>/mnt/file'
  echo control >/disk/file
}

read_back() {
  xsync fsck /disk/store
  xsync mount /disk/store /mnt
  [ "$(xargs </mnt/file)" = "plain relayed" ]
  [ ! -s /disk/file ] # the cut was real: plain ext4 lost its write
  umount /mnt
}

mkdir -p /proc /sys /disk /mnt
mount -t proc proc /proc
mount -t sysfs sys /sys
mount -t devtmpfs dev /dev
mkdir /dev/pts
mount -t devpts pts /dev/pts
for module in virtio_ring virtio virtio_mmio virtio_blk fuse; do
  [ ! -e /modules/$module.ko ] || insmod /modules/$module.ko
done
mount -t ext4 /dev/vda /disk
if [ "$step" = write ]; then write; else read_back; fi
echo "passed: $step"
