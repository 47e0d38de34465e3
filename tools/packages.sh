#!/bin/bash
# usage: tools/packages.sh GROUP...
#
# Installs the packages of these groups of tools/packages.txt that are missing.
set -euo pipefail
list=$(dirname "$(readlink -f "$0")")/packages.txt

wanted=()
for group in "$@"; do
  if ! grep -qxF "[$group]" "$list"; then
    echo "packages: $list has no group '$group'" >&2
    exit 2
  fi
  mapfile -t -O "${#wanted[@]}" wanted < <(awk -v head="[$group]" '/^\[/ { on = $0 == head } on && /^[a-z0-9]/ { print $1 }' "$list")
done

if ! command -v dpkg-query >/dev/null; then
  echo "packages: this is not Debian, so install the equivalents of these yourself: ${wanted[*]}" >&2
  exit 0
fi
# One that provides a name will do, as some builds of nodejs provide npm and conflict with Debian's.
installed() {
  dpkg-query -W -f '${db:Status-Status} ${Package}, ${Provides}\n' | sed -n 's/^installed //p' |
    sed 's/ ([^)]*)//g; s/, /\n/g' | sort -u
}
mapfile -t missing < <(comm -23 <(printf '%s\n' "${wanted[@]}" | sed '/^$/d' | sort -u) <(installed))
((${#missing[@]} > 0)) || exit 0

echo "Installing ${missing[*]}"
apt=(env DEBIAN_FRONTEND=noninteractive apt-get -qq -o DPkg::Lock::Timeout=300 -o Acquire::Retries=3 -o Dpkg::Use-Pty=0)
[[ $EUID == 0 ]] || apt=(sudo "${apt[@]}")
"${apt[@]}" update
"${apt[@]}" install -y --no-install-recommends "${missing[@]}" >/dev/null
