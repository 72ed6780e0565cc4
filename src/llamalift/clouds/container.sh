# shellcheck shell=sh disable=SC2154
# The first process of a rented container. It is run again at each restart, perhaps on an empty disk.
# container.py puts the launch's settings above it, with the functions `stop` and `stop_otherwise`.

say() { echo "llamalift: $*"; }

# Takes a method, an address and a body, and prints the HTTP status. The key goes through a pipe,
# since anyone can read a command line.
send() {
    if command -v curl >/dev/null; then
        printf '%s\nAuthorization: Bearer %s\n' "$headers" "$key" |
            curl -sS -m 30 -o /dev/null -w '%{http_code}' -H @- -X "$1" ${3:+-d "$3"} "$2"
        return
    fi
    # NVIDIA's images have no curl, but they have OpenSSL.
    place=${2#*://}
    server=${place%%/*}
    printf '%s\n' "$1 /${place#*/} HTTP/1.1" "Host: $server" "$headers" "Content-Length: ${#3}" \
        "Authorization: Bearer $key" "Connection: close" "" |
        { sed 's/$/\r/'; printf %s "$3"; } |
        exchange "${2%%:*}" "$server" |
        sed -n '1s/^HTTP[^ ]* \([0-9]*\).*/\1/p'
}

# Takes a scheme and a server, sends its input there, and prints the answer.
exchange() {
    name=${2%:*}
    case $2 in *:*) port=${2##*:} ;; *) port=$([ "$1" = https ] && echo 443 || echo 80) ;; esac
    if [ "$1" = https ]; then
        timeout 30 openssl s_client -quiet -verify_quiet -verify_return_error \
            -verify_hostname "$name" -connect "$name:$port"
    else
        # shellcheck disable=SC2016
        timeout 30 bash -c 'exec 3<>"/dev/tcp/$0/$1" && cat >&3 && cat <&3' "$name" "$port"
    fi
}

# Only the container's end confirms a stop, so this never returns.
end_container() {
    tries=0
    while :; do
        tries=$((tries + 1))
        status=$(stop)
        say "the deadline has passed, and the request to end got HTTP ${status:-000}"
        case $status in
            401 | 403) stop_otherwise >/dev/null ;;
            *) [ "$tries" -le 3 ] || stop_otherwise >/dev/null ;;
        esac
        sleep $((tries < 15 ? tries * 4 : 60))
    done
}

# Runs a command with the variables of an SSH session, and no others.
as_in_session() (
    while IFS= read -r variable; do set -- "$variable" "$@"; done </root/.ssh/environment
    exec env -i HOME=/root USER=root "$@"
)

# Arming the guard writes the script that brings it back. From then on the limits are the guard's.
keep_deadline() {
    if [ -e "$guard_script" ]; then
        as_in_session timeout 180 sh "$guard_script" && return
        say "the guard does not start, so the deadline of the launch holds"
        rm -f "$guard_script"
    fi
    [ -n "$deadline" ] || return
    end=$(($(date +%s) + longest))
    [ "$end" -le "$deadline" ] || end=$deadline
    say "unless its guard is armed, this container ends itself at $(date -u -d "@$end")"
    until [ -e "$guard_script" ]; do
        [ "$(date +%s)" -lt "$end" ] || end_container
        sleep 1
    done
}

# Writes its input to a file that only root can read.
save() (umask 077 && cat >"$1.new" && mv "$1.new" "$1")

list_missing_packages() {
    [ -x /usr/sbin/sshd ] || echo openssh-server
    python3 -c 'import ssl, zipfile' 2>/dev/null || echo python3
    [ -s /etc/ssl/certs/ca-certificates.crt ] || echo ca-certificates
}

install_packages() (
    unset LD_LIBRARY_PATH LD_PRELOAD
    export DEBIAN_FRONTEND=noninteractive
    # A restart may have cut an installation short.
    dpkg --configure -a
    pause=1
    while missing=$(list_missing_packages) && [ -n "$missing" ]; do
        # One broken repository fails the update, and the others may still do.
        apt-get -qq update
        # The bindings' wheels need libgomp, which NVIDIA's images lack.
        # shellcheck disable=SC2086
        apt-get -qq -y --no-install-recommends install $missing libgomp1 >/dev/null && return
        say "apt failed, and is tried again in $pause s"
        sleep "$pause"
        pause=$((pause < 16 ? pause * 2 : 30))
        dpkg --configure -a
    done
)

serve_ssh() {
    install_packages
    # Not the keys in /etc/ssh, which an image may share with everyone who runs it.
    [ -s "$home/host_key" ] || ssh-keygen -q -t ed25519 -N '' -f "$home/host_key" </dev/null
    echo "$fingerprint_prefix$(ssh-keygen -l -f "$home/host_key" | cut -d ' ' -f 2)"
    grep -qsxF "$public_key" /root/.ssh/authorized_keys ||
        printf '%s\n' "$public_key" >>/root/.ssh/authorized_keys
    # sshd takes no key from a file that others own or may write.
    chown root /root /root/.ssh /root/.ssh/authorized_keys
    chmod 700 /root/.ssh
    chmod go-w /root /root/.ssh/authorized_keys
    while :; do
        mkdir -p /run/sshd
        # Without -e, since a line for each login would push the fingerprint out of the cloud's log.
        /usr/sbin/sshd -D -f /dev/null -p 22 -h "$home/host_key" -o AllowUsers=root \
            -o AuthenticationMethods=publickey -o PasswordAuthentication=no \
            -o KbdInteractiveAuthentication=no -o PermitUserEnvironment=yes -o PrintMotd=no \
            -o 'AcceptEnv=LANG LC_*' -o 'Subsystem=sftp internal-sftp'
        say "sshd ended with exit code $?, and is started again"
        sleep 2
    done
}

trap 'exit 0' TERM INT
umask 022
cd / || exit
# In a container /run lies on the disk, where it may fill up, and outlasts a restart.
rm -rf "$guard_run" /dev/shm/llamalift-guard
mkdir /dev/shm/llamalift-guard && ln -s /dev/shm/llamalift-guard "$guard_run"
keep_deadline &

install -d -m 700 "$home" /root/.ssh
printf %s "$key" | save "$key_file"
env | grep -E "^(PATH|LD_LIBRARY_PATH|LIBRARY_PATH|(NVIDIA|CUDA)_[A-Z_]*|$id_variable)=" |
    save /root/.ssh/environment
serve_ssh &
[ ! -e "$server_script" ] || as_in_session sh "$server_script" &

# While it waits, the shell reaps the orphans that a first process inherits.
while :; do
    sleep 3600 &
    wait $!
done
