# shellcheck shell=bash
# Two hosts with a cable between them, made of network namespaces. Source it after setup.sh.

hosts=("braid-$$-1" "braid-$$-2")
subnet=192.0.2 # reserved for documentation, and seen only inside the two namespaces

kill_host() { ip netns pids "$1" | xargs -r kill -KILL 2>/dev/null || true; }

remove_two_hosts() {
  for host in "${hosts[@]}"; do
    kill_host "$host"
    ip netns delete "$host" || true
  done
  rm -rf "$work"
}

# Enters the new folder $work. There, `./on-host ADDRESS COMMAND...` takes the place of ssh.
make_two_hosts() {
  install_packages iproute2
  work=$(mktemp -d)
  trap remove_two_hosts EXIT
  cd "$work" || return
  ip netns add "${hosts[0]}"
  ip netns add "${hosts[1]}"
  ip -n "${hosts[0]}" link add cable type veth peer name cable netns "${hosts[1]}"
  for number in 1 2; do
    ip -n "braid-$$-$number" address add "$subnet.$number/24" dev cable
    ip -n "braid-$$-$number" link set cable up
    ip -n "braid-$$-$number" link set lo up
  done
  cat >on-host <<SCRIPT
#!/bin/sh
number=\${1##*.}
shift
exec ip netns exec "braid-$$-\$number" unshare --uts sh -c "hostname host\$number; TMPDIR='$work' \$*"
SCRIPT
  chmod +x on-host
}
