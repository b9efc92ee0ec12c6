#!/usr/bin/env bash
# A real, throw-away Kubernetes for tests. Its pods need hostNetwork, and its GPUs are only a number.
#
#   k8s-up.sh install PREFIX          fetch the programs, print the PATH entry to add
#   k8s-up.sh up DIR                  control plane on loopback, print the kubeconfig path
#   k8s-up.sh up DIR --node           the same plus a kubelet, in private namespaces (root)
#   k8s-up.sh exec DIR CMD...         run CMD with KUBECONFIG set, in the cluster's network
#   k8s-up.sh image DIR NAME FILE...  import an image that holds the static FILEs in /bin
#   k8s-up.sh down DIR                stop what `up` started; logs stay in DIR/log
#
# GPUS (default 4) is how many nvidia.com/gpu the kubelet's node, node1, advertises.
set -euo pipefail

SELF=$(realpath "${BASH_SOURCE[0]}")
PAUSE_IMAGE=localhost/pause:local
NODE_IP=203.0.113.1 # the kubelet rejects loopback; this exists only in the private namespace

die() { echo "k8s-up: $*" >&2; exit 1; }
usage() { sed -n '4,11s/^# \{0,1\}//p' "$SELF" >&2; exit 2; }
need() { for p; do command -v "$p" >/dev/null || die "$p is not on PATH (see: k8s-up.sh install)"; done; }
kc() { kubectl --kubeconfig "$DIR/kubeconfig" --cache-dir "$DIR/cache" --request-timeout=10s "$@"; }

# A pid is recorded with its start time, so a recycled pid is never signalled.
born() { sed 's/.*) //' "/proc/$1/stat" 2>/dev/null | awk '$1 != "Z" { print $20 }'; }
alive() { local pid t; [[ -f $DIR/pid/$1 ]] && read -r pid t <"$DIR/pid/$1" && [[ -n $t && $(born "$pid") == "$t" ]]; }
pid_of() { cut -d' ' -f1 "$DIR/pid/$1"; }

spawn() { # NAME CMD...
	local name=$1; shift
	setsid "$@" </dev/null >"$DIR/log/$name.log" 2>&1 &
	# Processes inside the sandbox end with it, and their pids mean nothing outside.
	[[ -n ${INSIDE:-} ]] || echo "$! $(born $!)" >"$DIR/pid/$name"
}

await() { # WHAT CMD...
	local what=$1 end=$((SECONDS + 120)); shift
	until "$@" >/dev/null 2>&1; do
		for f in "$DIR"/pid/*; do
			[[ -n ${INSIDE:-} ]] || alive "${f##*/}" || die "${f##*/} exited; see $DIR/log"
		done
		((SECONDS < end)) || die "timed out waiting for $what; see $DIR/log"
		sleep 0.3
	done
}

free_ports() { # three adjacent ports below the ephemeral range
	local p
	while p=$((20000 + RANDOM % 4000 * 3)); do
		grep -qE "^ *[0-9]+: [0-9A-F]+:($(printf '%04X|%04X|%04X' $p $((p + 1)) $((p + 2)))) " /proc/net/tcp* || break
	done
	echo $p
}

control_plane() {
	local port token pki=$DIR/pki
	port=$(free_ports) token=$(openssl rand -hex 24)
	(
		umask 077
		openssl ecparam -name prime256v1 -genkey -noout -out "$pki/sa.key"
		openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -days 30 -subj /CN=k8s-up \
			-addext subjectAltName=IP:127.0.0.1 -keyout "$pki/tls.key" -out "$pki/tls.crt" 2>/dev/null
		echo "$token,admin,admin,system:masters" >"$pki/tokens.csv"
		cat >"$DIR/kubeconfig" <<-E
			{"apiVersion": "v1", "kind": "Config", "current-context": "test",
			 "clusters": [{"name": "test", "cluster": {"server": "https://127.0.0.1:$port", "certificate-authority": "$pki/tls.crt"}}],
			 "users": [{"name": "admin", "user": {"token": "$token"}}],
			 "contexts": [{"name": "test", "context": {"cluster": "test", "user": "admin"}}]}
		E
	)
	local client=http://127.0.0.1:$((port + 1)) peer=http://127.0.0.1:$((port + 2))
	spawn etcd etcd --data-dir "$DIR/etcd" --listen-client-urls "$client" --advertise-client-urls "$client" \
		--listen-peer-urls "$peer" --initial-advertise-peer-urls "$peer" --initial-cluster "default=$peer"
	spawn apiserver kube-apiserver --etcd-servers "$client" \
		--bind-address 127.0.0.1 --advertise-address 127.0.0.1 --secure-port "$port" --endpoint-reconciler-type none \
		--tls-cert-file "$pki/tls.crt" --tls-private-key-file "$pki/tls.key" \
		--token-auth-file "$pki/tokens.csv" --authorization-mode RBAC \
		--enable-admission-plugins OwnerReferencesPermissionEnforcement \
		--service-account-issuer https://k8s-up.invalid --service-account-key-file "$pki/sa.key" \
		--service-account-signing-key-file "$pki/sa.key" --service-cluster-ip-range 198.51.100.0/24 \
		--kubelet-preferred-address-types InternalDNS,Hostname
	await kube-apiserver kc get --raw /readyz
	spawn scheduler kube-scheduler --kubeconfig "$DIR/kubeconfig" --secure-port 0 --leader-elect=false
	# On a busy machine the node lifecycle controller could take the node for lost.
	local controllers='*,-node-lifecycle-controller'
	spawn controller-manager kube-controller-manager --kubeconfig "$DIR/kubeconfig" --secure-port 0 \
		--leader-elect=false --controllers "$controllers" --flex-volume-plugin-dir "$DIR/flex" \
		--service-account-private-key-file "$pki/sa.key" --root-ca-file "$pki/tls.crt"
	await "the default service account" kc get serviceaccount default
	await "the root CA config map" kc get configmap kube-root-ca.crt
}

# One new cgroup per hierarchy, below the caller's own, so the caller's limits still apply.
make_cgroups() {
	local names path mount dir
	while IFS=: read -r _ names path; do
		mount=/sys/fs/cgroup/${names#name=}
		[[ -n $names ]] || mount=/sys/fs/cgroup/unified
		[[ -d $mount ]] || continue
		dir=$mount${path%/}/k8s-up-$$
		mkdir "$dir"
		echo "$dir" >>"$DIR/cgroups"
		if [[ $names == cpuset ]]; then
			cat "$dir/../cpuset.cpus" >"$dir/cpuset.cpus"
			cat "$dir/../cpuset.mems" >"$dir/cpuset.mems"
		fi
	done </proc/self/cgroup
}

enter_sandbox() {
	local dir
	while read -r dir; do echo $$ >"$dir/cgroup.procs"; done <"$DIR/cgroups"
	INSIDE=1 exec unshare --net --mount --uts --ipc --cgroup --pid --fork --kill-child --mount-proc "$SELF" _init "$DIR"
}

private_view() {
	local type target options cgroups setting
	hostname node1
	ip link set lo up
	ip address add $NODE_IP/32 dev lo

	# Mounted afresh in the cgroup namespace, each hierarchy shows only our subtree.
	cgroups=$(awk '$3 ~ /^cgroup2?$/ { print $3, $2, $4 }' /proc/mounts)
	umount -R /sys
	mount -t sysfs -o ro sysfs /sys
	mount -t tmpfs tmpfs /sys/fs/cgroup
	while read -r type target options; do
		mkdir -p "$target"
		mount -t "$type" -o "$options" "$type" "$target"
	done <<<"$cgroups"

	# The kubelet sets these machine-wide at start. Here /proc/sys is read-only, and it
	# reads plain files that already hold the values it wants.
	mount --bind -o ro /proc/sys /proc/sys
	for setting in vm/overcommit_memory=1 vm/panic_on_oom=0 kernel/panic=10 kernel/panic_on_oops=1 \
		kernel/keys/root_maxkeys=1000000 kernel/keys/root_maxbytes=25000000; do
		target=$DIR/node/sysctl-$(basename "${setting%=*}")
		echo "${setting#*=}" >"$target"
		mount --bind "$target" "/proc/sys/${setting%=*}"
	done

	# The kubelet and the shims have fixed paths under these three.
	mount -t tmpfs tmpfs /run
	mount --bind "$DIR/node/lib" /var/lib
	mount --bind "$DIR/node/log" /var/log
	echo "127.0.0.1 localhost node1" >"$DIR/node/hosts"
	mount --bind "$DIR/node/hosts" /etc/hosts
}

import_image() { # NAME FILE...
	local name=$1 t; shift
	t=$(mktemp -d "$DIR/image.XXXXXX")
	install -d -m 755 "$t/root" "$t/root/bin" && install -d -m 1777 "$t/root/tmp" && install -m 755 "$@" "$t/root/bin"
	tar -C "$t/root" -cf "$t/layer.tar" .
	cat >"$t/config.json" <<-E
		{"os": "linux", "architecture": "$(dpkg --print-architecture)", "config": {"Entrypoint": ["/bin/${1##*/}"]},
		 "rootfs": {"type": "layers", "diff_ids": ["sha256:$(sha256sum <"$t/layer.tar" | cut -d' ' -f1)"]}}
	E
	echo "[{\"Config\": \"config.json\", \"RepoTags\": [\"$name\"], \"Layers\": [\"layer.tar\"]}]" >"$t/manifest.json"
	tar -C "$t" -cf - manifest.json config.json layer.tar | ctr -a "$DIR/containerd.sock" -n k8s.io images import - >&2
	rm -r "$t"
}

offer_gpus() { # NODE N
	kc patch node "$1" --subresource status --type merge \
		-p "{\"status\": {\"capacity\": {\"nvidia.com/gpu\": \"$2\"}, \"allocatable\": {\"nvidia.com/gpu\": \"$2\"}}}" >/dev/null
	kc taint node "$1" node.kubernetes.io/not-ready- >/dev/null 2>&1 || true
}

node_ready() { [[ $(kc get node node1 -o 'jsonpath={.status.conditions[?(@.type=="Ready")].status}') == True ]]; }

sandbox_init() {
	[[ $$ == 1 ]] || die "_init is for internal use"
	local n=$DIR/node
	mkdir -p "$n"/{lib,log,cni}
	printf '#include <unistd.h>\nint main(void) { for (;;) pause(); }\n' | gcc -static -xc -o "$n/pause" -
	private_view
	# Any CNI file makes the node Ready; hostNetwork pods never call the plugin.
	echo '{"cniVersion": "0.3.1", "name": "none", "plugins": [{"type": "loopback"}]}' >"$n/cni/none.conflist"
	cat >"$n/containerd.toml" <<-E
		version = 2
		grpc.address = "$DIR/containerd.sock"
		[plugins."io.containerd.internal.v1.opt"]
		path = "$n/opt"
		[plugins."io.containerd.grpc.v1.cri"]
		sandbox_image = "$PAUSE_IMAGE"
		restrict_oom_score_adj = true
		disable_apparmor = true
		[plugins."io.containerd.grpc.v1.cri".cni]
		conf_dir = "$n/cni"
		bin_dir = "$n/cni"
	E
	cat >"$n/kubelet.yaml" <<-E
		apiVersion: kubelet.config.k8s.io/v1beta1
		kind: KubeletConfiguration
		containerRuntimeEndpoint: unix://$DIR/containerd.sock
		address: 127.0.0.1
		readOnlyPort: 0
		healthzPort: 0
		authentication: {anonymous: {enabled: true}, webhook: {enabled: false}}
		authorization: {mode: AlwaysAllow}
		cgroupDriver: cgroupfs
		protectKernelDefaults: true
		makeIPTablesUtilChains: false
		failSwapOn: false
		oomScoreAdj: 0
		maxOpenFiles: $(ulimit -Hn)
		resolvConf: ""
		volumePluginDir: $DIR/flex
		imageGCHighThresholdPercent: 100
		evictionHard: {memory.available: 100Mi}
		nodeStatusUpdateFrequency: 2s
	E
	spawn containerd containerd --config "$n/containerd.toml"
	control_plane
	import_image $PAUSE_IMAGE "$n/pause"
	spawn kubelet kubelet --config "$n/kubelet.yaml" --kubeconfig "$DIR/kubeconfig" --node-ip $NODE_IP
	await "the node" node_ready
	offer_gpus node1 "${GPUS:-4}"
	touch "$DIR/ready"
	wait
}

up() {
	need etcd kube-apiserver kube-scheduler kube-controller-manager kubectl openssl
	[[ ! -e $DIR || -z $(ls -A "$DIR") ]] || die "$DIR is not empty; give a new directory"
	case ${1:-} in
	'') ;;
	--node)
		need kubelet containerd ctr runc gcc ip unshare nsenter
		((EUID == 0)) || die "--node needs root"
		[[ -d /sys/fs/cgroup/memory ]] || die "--node is written for cgroup v1 hosts only"
		[[ $DIR/ != /run/* && $DIR/ != /var/l[io][bg]/* ]] || die "the sandbox hides $DIR; choose another place"
		((${#DIR} <= 80)) || die "$DIR is too long for a socket path"
		;;
	*) usage ;;
	esac
	mkdir -p "$DIR"/{log,pid,pki}
	trap down EXIT
	if [[ -n ${1:-} ]]; then
		make_cgroups
		spawn sandbox "$SELF" _enter "$DIR"
		await "the sandbox" test -e "$DIR/ready"
	else
		control_plane
	fi
	trap - EXIT
	echo "$DIR/kubeconfig"
}

down() {
	local name dir i
	for name in sandbox controller-manager scheduler apiserver etcd; do
		# The data is disposable, so nothing is gained by a graceful stop.
		if alive $name; then kill -KILL "$(pid_of $name)"; fi
		while alive $name; do sleep 0.1; done
		rm -f "$DIR/pid/$name"
	done 2>/dev/null
	[[ -f $DIR/cgroups ]] || return 0
	while read -r dir; do
		[[ $dir == /sys/fs/cgroup/*/k8s-up-* ]] || continue
		for ((i = 0; i < 100; i++)); do
			[[ -d $dir ]] || continue 2
			find "$dir" -depth -type d -delete 2>/dev/null || sleep 0.1
		done
		die "cannot remove $dir"
	done <"$DIR/cgroups"
	rm "$DIR/cgroups"
}

run_in() {
	export KUBECONFIG=$DIR/kubeconfig KUBECACHEDIR=$DIR/cache
	if alive sandbox; then exec nsenter --target "$(pid_of sandbox)" --net "$@"; fi
	alive apiserver || die "nothing is running in $DIR"
	exec "$@"
}

install_programs() {
	micromamba create -y -q -p "$DIR" --override-channels -c conda-forge \
		kubernetes-server=1.34 kubernetes-node=1.34 kubernetes-client=1.34 etcd >&2
	# Unpacked rather than installed, so that no service starts. Needs an earlier apt-get update.
	mkdir -p "$DIR/deb"
	(cd "$DIR/deb" && apt-get download -qq containerd runc busybox-static >&2 && for d in *.deb; do dpkg -x "$d" . && rm "$d"; done)
	ln -sf "$DIR"/deb/usr/{bin,sbin}/* "$DIR"/deb/bin/busybox "$DIR/bin"
	echo "$DIR/bin"
}

(($# >= 2)) || usage
verb=$1 DIR=$(realpath -m "$2")
shift 2
case $verb in
install) install_programs ;;
up) up "$@" ;;
down) down ;;
exec) (($#)) || usage; run_in "$@" ;;
image) (($# >= 2)) || usage; alive sandbox || die "image needs a cluster started with --node"; import_image "$@" ;;
_enter) enter_sandbox ;;
_init) sandbox_init ;;
*) usage ;;
esac
