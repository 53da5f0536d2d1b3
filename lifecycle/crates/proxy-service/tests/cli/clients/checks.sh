#!/usr/bin/env bash
# Runs check_$1 in fresh network, mount and PID namespaces, with the scratch home as its directory.
#
# Only the proxy can resolve origin.test, files.test and other.test, so a client that gets through has used it.
# All three are the same server, and other.test is not on the list.
set -euo pipefail
trap 'echo "line $LINENO failed"; tail -n 20 "$HOME"/*.log' ERR
set -E

await() {
    for _ in $(seq 300); do
        "$@" 2>/dev/null && return
        sleep 0.1
    done
    return 1
}

listening() { (: </dev/tcp/127.0.0.1/"$1"); }
logged() { await grep -q -- "$1" "$HOME/access.log"; }

refused() {
    if "$@"; then return 1; fi
    logged 'TCP_DENIED/403 .*other.test'
}

# The hosts that a preset stands for, once the host itself can resolve them.
preset_is() {
    local preset=$1 found
    shift
    echo '127.0.0.1 origin.test files.test' >"$HOME/hosts"
    found=$(env -u https_proxy -u HTTPS_PROXY -u http_proxy -u HTTP_PROXY "$PALISADE" proxy presets --json "$preset")
    echo "$found" >"$HOME/preset.log"
    python3 -c 'import json, sys; got = json.load(sys.stdin); assert (got["entries"], got["warnings"]) == (sys.argv[1:], [])' \
        "$@" <<<"$found"
}

set_up() {
    [[ $(ip -oneline link | wc -l) == 1 ]]
    ip link set lo up
    echo '127.0.0.1 localhost' >hosts
    echo 'nameserver 127.0.0.1' >resolv.conf
    mount --bind hosts /etc/hosts
    mount --bind resolv.conf /etc/resolv.conf
    mkdir www git
    local new_key=(-newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2)
    openssl req -x509 "${new_key[@]}" -keyout ca.key -out ca.pem -subj /CN=root -addext keyUsage=keyCertSign 2>tls.log
    openssl req -x509 "${new_key[@]}" -keyout key.pem -out cert.pem -subj /CN=origin -CA ca.pem -CAkey ca.key \
        -addext basicConstraints=CA:FALSE -addext subjectAltName=DNS:origin.test,DNS:files.test,DNS:other.test 2>tls.log
    local name
    for name in SSL_CERT_FILE CURL_CA_BUNDLE GIT_SSL_CAINFO PIP_CERT NODE_EXTRA_CA_CERTS CARGO_HTTP_CAINFO; do
        export "$name=$HOME/ca.pem"
    done
    python3 "$(dirname "$0")/origin.py" >origin.log 2>&1 &
    "$PALISADE" proxy serve --access-log access.log --allow-address 127.0.0.1 \
        --allow={origin.test,origin.test:22,files.test,localhost} --resolve={origin,files,other}.test=127.0.0.1 \
        >proxy.log 2>&1 &
    await listening 443
    await listening 3128
}

check_curl() {
    head -c 20000000 /dev/urandom >www/file
    local way url
    for way in --no-proxytunnel --proxytunnel --proxy=socks5h://127.0.0.1:3128; do
        for url in http{,s}://origin.test/file; do
            IFS='=' read -ra flags <<<"$way"
            curl -fsS "${flags[@]}" "$url" | cmp - www/file
        done
    done
    # The proxy finds this one in the hosts file.
    curl -fsS --noproxy '' http://localhost/file | cmp - www/file
    refused curl -fsS https://other.test/file
    # The tunnel is to an allowed host, and the certificate would do, but the hello names another.
    if curl -fsS --connect-to other.test:443:origin.test:443 -o fronted https://other.test/file; then return 1; fi
    logged 'TCP_DENIED/200 .* CONNECT origin.test:443'
}

clone_and_push() {
    git init -q --bare -b main git/repo.git
    git clone -q "$1" first
    head -c 500000 /dev/urandom >first/file
    git -C first add file
    git -C first -c user.name=test -c user.email=test@origin.test commit -qm one
    git -C first push -q origin HEAD:main
    git clone -q "$1" second
    cmp first/file second/file
    refused git clone -q "${1/origin.test/other.test}" third
}

check_git_https() {
    clone_and_push https://origin.test/git/repo.git
}

check_git_ssh() {
    # ssh and sshd take the home from the user database, not from the environment.
    printf 'root::0:0::%s:/bin/sh\nsshd:x:1:1::/run/sshd:/bin/false\n' "$HOME" >passwd
    mount --bind passwd /etc/passwd
    mount -t tmpfs -o mode=755 tmpfs /run
    mkdir -m 700 /run/sshd .ssh
    ssh-keygen -q -t ed25519 -N '' -f host_key
    ssh-keygen -q -t ed25519 -N '' -f .ssh/id_ed25519
    cp .ssh/id_ed25519.pub .ssh/authorized_keys
    echo "origin.test $(cat host_key.pub)" >.ssh/known_hosts
    "$(command -v sshd)" -D -e -f /dev/null -h "$HOME/host_key" -o StrictModes=no -o ListenAddress=127.0.0.1 2>sshd.log &
    await listening 22
    clone_and_push "ssh://root@origin.test$HOME/git/repo.git"
    logged 'TCP_TUNNEL/200 .* CONNECT origin.test:22'
}

check_pip() {
    local wheel=six-1.0-py3-none-any.whl
    mkdir -p six-1.0.dist-info www/simple/six
    echo 'print("installed")' >six.py
    printf 'Metadata-Version: 2.1\nName: six\nVersion: 1.0\n' >six-1.0.dist-info/METADATA
    printf 'Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n' >six-1.0.dist-info/WHEEL
    touch six-1.0.dist-info/RECORD
    python3 -m zipfile -c "www/$wheel" six.py six-1.0.dist-info
    echo "<!DOCTYPE html><a href=\"https://files.test/$wheel\">$wheel</a>" >www/simple/six/index.html
    local install=(pip3 install -q --disable-pip-version-check --no-cache-dir --retries 0 --ignore-installed six)
    export PIP_INDEX_URL=https://me:secret@origin.test/simple
    "${install[@]}" --target site
    cmp six.py site/six.py
    refused "${install[@]}" --target site2 --index-url https://other.test/simple
    preset_is @pypi origin.test files.test
    grep -q '"https://origin.test/simple"' preset.log
}

check_npm() {
    mkdir -p package www/@scope app
    echo '{"name": "@scope/demo", "version": "1.0.0"}' >package/package.json
    tar czf www/demo.tgz package
    echo 'registry=https://origin.test/' >.npmrc
    local scheme install=(npm install --prefix app --no-audit --no-update-notifier --fetch-retries 0 @scope/demo)
    refused "${install[@]}" --registry https://other.test/
    for scheme in http https; do
        rm -rf app/* .npm
        printf '{"name": "@scope/demo", "versions": {"1.0.0": {"version": "1.0.0", "dist": {"tarball": "%s"}}}}' \
            "$scheme://files.test/demo.tgz" | tee www/ms >www/@scope/demo
        "${install[@]}" --registry "$scheme://origin.test/"
        cmp package/package.json app/node_modules/@scope/demo/package.json
    done
    grep -qi 'GET /@scope%2fdemo ' origin.log
    preset_is @npm origin.test files.test
}

check_cargo() {
    mkdir -p demo-1.0.0/src app/src www/index/de/mo www/crates/demo/1.0.0 .cargo
    printf '[package]\nname = "demo"\nversion = "1.0.0"\n' >demo-1.0.0/Cargo.toml
    touch demo-1.0.0/src/lib.rs app/src/lib.rs
    tar czf www/crates/demo/1.0.0/download demo-1.0.0
    echo '{"dl": "https://files.test/crates"}' >www/index/config.json
    printf '{"name": "demo", "vers": "1.0.0", "deps": [], "features": {}, "cksum": "%s"}\n' \
        "$(sha256sum <www/crates/demo/1.0.0/download | cut -c -64)" >www/index/de/mo/demo
    printf '[package]\nname = "app"\nedition = "2021"\n[dependencies]\ndemo = "1"\n' >app/Cargo.toml
    use_mirror() {
        printf '[net]\nretry = 0\n[source.crates-io]\nreplace-with = "mirror"\n[source.mirror]\nregistry = "%s"\n' \
            "sparse+https://$1/index/" >.cargo/config.toml
    }
    use_mirror other.test
    refused cargo fetch --manifest-path app/Cargo.toml
    use_mirror origin.test
    cargo fetch --manifest-path app/Cargo.toml
    cmp .cargo/registry/cache/*/demo-1.0.0.crate www/crates/demo/1.0.0/download
    preset_is @cargo origin.test files.test
}

check_apt() {
    mkdir -p apt/{etc/apt/{apt.conf,preferences}.d,var/lib/apt/lists/partial,var/cache/apt/archives/partial} www/debian got
    touch apt/status
    printf 'Dir "%s/apt";\nDir::State::status "%s/apt/status";\nAPT::Sandbox::User "root";\n' "$HOME" "$HOME" >apt.conf
    export APT_CONFIG=$HOME/apt.conf
    # Several packages at once make apt pipeline its requests.
    local name file
    for name in demo{1..8}; do
        file=www/debian/${name}_1_all.deb
        head -c 300000 /dev/urandom >"$file"
        printf 'Package: %s\nVersion: 1\nArchitecture: all\nFilename: %s\nSize: 300000\nSHA256: %s\n\n' \
            "$name" "${file##*/}" "$(sha256sum <"$file" | cut -c -64)" >>www/debian/Packages
    done
    echo 'deb [trusted=yes] http://other.test/debian ./' >apt/etc/apt/sources.list
    refused apt-get -qq update
    echo 'deb [trusted=yes] http://origin.test/debian ./' >apt/etc/apt/sources.list
    apt-get -qq update
    (cd got && apt-get -qq download demo{1..8})
    diff --exclude Packages got www/debian
    preset_is @apt origin.test
}

set_up
"check_$1"
echo checked
