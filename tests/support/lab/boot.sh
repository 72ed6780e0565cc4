#!/bin/sh
# Becomes a disposable host's init. Runs in new namespaces of every kind but the user's.
# Arguments: the image, the host's folder, its address, SOURCE:TARGET:MODE folders to share,
# then -- and the command of the first process.
set -eu
image=$1 disk=$2 address=$3
shift 3

echo waiting
read -r _ # until the caller has moved a link into our network
ip link set lo up
ip address add "$address/24" dev eth0
ip link set eth0 up

root=$disk/root
mount -t overlay overlay -o "lowerdir=$image,upperdir=$disk/upper,workdir=$disk/work" "$root"
cd "$root"

# The kernel is shared with the machine that runs the tests, so its settings are read-only.
mount -t proc proc proc
mount --bind proc/sys/net proc/sys/net
mount --rbind proc/sys proc/sys
mount -o remount,bind,ro proc/sys
mount -o bind,ro proc/sysrq-trigger proc/sysrq-trigger 2>/dev/null || true
mount -t sysfs -o ro sysfs sys
case $* in
*:/sys/fs/cgroup/*) mount -t tmpfs -o mode=755 tmpfs sys/fs/cgroup ;; # as cgroup v1 has it
*) mount -t cgroup2 cgroup2 sys/fs/cgroup ;;
esac
mount -t tmpfs -o mode=755 tmpfs dev
for device in null zero full random urandom tty; do
    touch "dev/$device"
    mount --bind "/dev/$device" "dev/$device"
done
mkdir dev/pts dev/shm
mount -t devpts -o newinstance,ptmxmode=0666,mode=620,gid=5 devpts dev/pts
ln -s pts/ptmx dev/ptmx
ln -s /proc/self/fd dev/fd

while [ "$1" != -- ]; do
    source=${1%%:*} rest=${1#*:}
    mkdir -p ".${rest%:*}"
    mount -o "bind,${rest#*:}" "$source" ".${rest%:*}"
    shift
done
shift

exec </dev/null >>"$disk/log" 2>&1
hostname host
mkdir -p .old
pivot_root . .old
umount -l /.old
rmdir /.old
exec /usr/bin/setpriv \
    --bounding-set=-sys_time,-sys_module,-sys_rawio,-syslog,-audit_control,-audit_read,-audit_write \
    "$@"
