#!/usr/bin/env bash
# Installs the linters, and the programs that the tests run against. Those that are missing come from Debian.
# On another system, install the commands named below by hand, and set JACKSON to jackson-core's jar.
set -euo pipefail
cd "$(dirname "$0")/.."
tools=$PWD/target/tools
PATH=$tools/bin:$PATH:/usr/sbin

cargo fmt --version >/dev/null 2>&1 || rustup component add rustfmt
cargo clippy --version >/dev/null 2>&1 || rustup component add clippy
if ! cmp -s scripts/requirements.txt "$tools/requirements.txt"; then
    python3 -m venv "$tools"
    "$tools/bin/pip" install --quiet --disable-pip-version-check --requirement scripts/requirements.txt
    cp scripts/requirements.txt "$tools"
fi

as_root() {
    if ((EUID == 0)); then env "$@"; else sudo env "$@"; fi
}

missing=()
need() {
    command -v "$1" >/dev/null || missing+=("$2")
}
need javac default-jdk-headless
need checkstyle checkstyle
need cppcheck cppcheck
need chromium chromium
need chromedriver chromium-driver
need npm npm
need logger bsdutils
need openssl openssl
need systemd-analyze systemd
need mosquitto mosquitto
need mosquitto_pub mosquitto-clients
need kcat kcat
need rsyslogd rsyslog
need logrotate logrotate
need promtool prometheus
need prometheus-alertmanager prometheus-alertmanager
[[ -f ${JACKSON:-/usr/share/java/jackson-core.jar} ]] || missing+=(libjackson2-core-java)
if ((${#missing[@]})); then
    as_root apt-get -qq update
    # The tests start their own servers on loopback, so the packages' are neither started nor left enabled.
    as_root DEBIAN_FRONTEND=noninteractive SYSTEMD_OFFLINE=1 apt-get -qq install --no-install-recommends "${missing[@]}"
    for package in "${missing[@]}"; do
        case $package in mosquitto | prometheus* | rsyslog) as_root systemctl --quiet disable "$package" ;; esac
    done
fi

if ! cmp -s scripts/package.json "$tools/package.installed"; then
    cp scripts/package.json "$tools"
    npm install --prefix "$tools" --silent --no-audit --no-fund --no-package-lock --ignore-scripts
    cp scripts/package.json "$tools/package.installed"
fi

# Debian 12's nats-server is too old, so Debian 13's is unpacked from the same mirror. The system is not changed.
if ! printf 'nats-server: v2.10.27\n%s\n' "$(nats-server --version 2>/dev/null)" | sort --version-sort --check=quiet; then
    scratch=$(mktemp -d)
    trap 'rm -rf "$scratch"' EXIT
    cd "$scratch"
    mkdir -p lists/partial
    # shellcheck disable=SC2016 # apt fills in the fields
    mirror=$(apt-get indextargets --no-release-info --format '$(REPO_URI) $(RELEASE)' | awk '$2 !~ /-/ && !n++ { print $1 }')
    echo "deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] $mirror trixie main" >sources.list
    apt=(apt-get -qq -o "Dir::Etc::SourceList=$scratch/sources.list" -o Dir::Etc::SourceParts=-
        -o "Dir::State::Lists=$scratch/lists" -o "Dir::Cache=$scratch" -o "APT::Sandbox::User=$(id -un)")
    "${apt[@]}" update
    "${apt[@]}" download nats-server
    dpkg-deb --extract nats-server_*.deb .
    mv usr/sbin/nats-server "$tools/bin"
fi
