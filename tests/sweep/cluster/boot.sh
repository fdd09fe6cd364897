#!/bin/bash
# Usage: boot.sh DISK HOSTNAME SHARED_FOLDER...
# The first process of a simulated machine, already in namespaces of its own. It makes DISK the
# root, with the shared folders read-only, and ends, as all its processes then do, when stdin closes.
set -euo pipefail
disk=$1
hostname "$2"
shift 2

mount --bind "$disk" "$disk"
cd "$disk"
mkdir -p dev proc run/sshd sys tmp var/log old-root
chmod 1777 tmp
for folder in "$@"; do
  if [ -L "$folder" ] && [ "$(dirname "$folder")" = / ]; then
    ln -sfn "$(readlink "$folder")" ".$folder"
  elif [ -d "$folder" ]; then
    mkdir -p ".$folder"
    mount --bind "$folder" ".$folder"
    mount -o remount,bind,ro ".$folder"
  fi
done
for file in own-etc/*; do
  mount --bind "$file" "etc/${file##*/}"
done
mount --rbind /dev dev
mount -t tmpfs shm dev/shm
mount -t devpts -o newinstance,ptmxmode=0666 pts dev/pts
mount --bind dev/pts/ptmx dev/ptmx
mount -t sysfs -o ro sys sys
mount -t proc proc proc
pivot_root . old-root
umount --lazy /old-root
cd /

ip link set lo up
/usr/sbin/sshd -f /sshd_config -E /var/log/sshd.log
echo up
read -r || true
