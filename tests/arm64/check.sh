#!/bin/bash
# usage: tests/arm64/check.sh [CMAKE_BUILD_OPTION...]
#
# Cross-builds the whole project for arm64 into build/arm64, and shows in QEMU, on Debian's arm64 kernel, that it falls
# back to a synchronous mount and keeps the promise. Debian's arm64 packages are unpacked there, and none is installed.
set -euo pipefail
here=$(dirname "$(readlink -f "$0")")
readonly here root=${here%/tests/arm64}
readonly work=${XSYNC_BUILD:-$root/build}/arm64
readonly sysroot=$work/sysroot libraries=aarch64-linux-gnu

fetch_sysroot() {
  local apt=$work/apt tree=$work/apt/tree wanted options package link
  mapfile -t wanted < <(awk '/^\[/ { on = $0 == "[build]" } on && /^lib/' "$root/tools/packages.txt")
  options=(-qq -o APT::Architecture=arm64 -o APT::Architectures=arm64 -o APT::Sandbox::User=root
    -o "Dir::State=$apt" -o "Dir::State::status=$apt/status" -o "Dir::Cache=$apt")
  rm -rf "$apt" && mkdir -p "$apt"/{lists,archives}/partial "$tree" && touch "$apt/status"
  apt-get "${options[@]}" update
  apt-get "${options[@]}" install -y --download-only --no-install-recommends "${wanted[@]}" libgtest-dev busybox-static
  package=$(apt-cache "${options[@]}" depends linux-image-cloud-arm64 | sed -n 's/^ *Depends: //p')
  (cd "$apt/archives" && apt-get "${options[@]}" download "$package")
  for package in "$apt"/archives/*.deb; do dpkg -x "$package" "$tree"; done
  # A link to an absolute path would lead to this machine's own libraries.
  find "$tree" -type l -lname '/*' | while read -r link; do ln -sfnr "$tree$(readlink "$link")" "$link"; done
  mv "$tree" "$sysroot"
  rm -rf "$apt"
}

build() {
  PKG_CONFIG_SYSROOT_DIR=$sysroot PKG_CONFIG_LIBDIR=$sysroot/usr/lib/$libraries/pkgconfig \
    cmake -S "$root" -B "$work/build" -G Ninja --log-level=WARNING -DCMAKE_UNITY_BUILD=ON \
    -DCMAKE_UNITY_BUILD_BATCH_SIZE=16 -DCMAKE_CXX_FLAGS_RELWITHDEBINFO=-O1 -DXSYNC_WERROR=ON \
    -DCMAKE_SYSTEM_NAME=Linux -DCMAKE_SYSTEM_PROCESSOR=aarch64 -DCMAKE_SYSROOT="$sysroot" \
    -DCMAKE_FIND_ROOT_PATH_MODE_PROGRAM=NEVER -DCMAKE_C_COMPILER=$libraries-gcc -DCMAKE_CXX_COMPILER=$libraries-g++
  cmake --build "$work/build" "$@"
}

make_initramfs() {
  local tree=$work/initramfs
  rm -rf "$tree" && mkdir -p "$tree"/{bin,lib,modules}
  cp "$here/guest_init.sh" "$tree/init"
  cp "$sysroot/bin/busybox" "$work/build/bin/xsync" "$tree/bin"
  cp "$sysroot"/{,usr/}lib/$libraries/*.so.* "$tree/lib"
  find "$sysroot/lib/modules" \( -name 'virtio*.ko' -o -name fuse.ko \) -exec cp -t "$tree/modules" {} +
  (cd "$tree" && find . | busybox cpio -o -H newc >"$work/initramfs.cpio" 2>/dev/null)
}

# boot STEP: runs that step of guest_init.sh, which ends in a power cut.
boot() {
  timeout 600 qemu-system-aarch64 -accel tcg -machine virt -cpu cortex-a57 -m 1024 -nodefaults -display none \
    -no-reboot -serial stdio -kernel "$sysroot"/boot/vmlinuz-* -initrd "$work/initramfs.cpio" \
    -drive "file=$work/disk,format=raw,if=none,id=disk" -device virtio-blk-device,drive=disk \
    -append "console=ttyAMA0 quiet panic=-1 cryptomgr.notests step=$1" </dev/null | tee "$work/console"
  grep -q "^passed: $1" "$work/console"
}

"$root/tools/packages.sh" build arm64
[[ -d $sysroot ]] || fetch_sysroot
build "$@"
make_initramfs
rm -f "$work/disk"
/sbin/mkfs.ext4 -q "$work/disk" 256M
boot write
boot read
