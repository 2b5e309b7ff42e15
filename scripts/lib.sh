# Finding and installing programs. Sourced by the other scripts.
# shellcheck shell=bash

cache=${XDG_CACHE_HOME:-$HOME/.cache}/forebay

have() { command -v "$1" >/dev/null; }

fail() {
    echo "error: $*" >&2
    exit 1
}

as_root() {
    if [ "$(id -u)" = 0 ]; then "$@"; else sudo "$@"; fi
}

# install_package APT DNF BREW: installs with the system's package manager, and removes nothing.
# APT may name several packages.
install_package() {
    local packages
    if have apt-get; then
        read -ra packages <<<"$1"
        echo "Installing $1 with apt-get" >&2
        # One unreachable source makes the update fail, and the others may still have the package.
        as_root apt-get update -qq || true
        as_root env DEBIAN_FRONTEND=noninteractive \
            apt-get install -qq --no-install-recommends --no-remove "${packages[@]}"
    elif have dnf; then
        echo "Installing $2 with dnf" >&2
        as_root dnf install -qy "$2"
    elif have brew; then
        brew install "$3"
    else
        return 1
    fi >&2
}

# install_conda NAME PROGRAM PACKAGE...: installs from conda-forge into $cache/NAME, unless PROGRAM is
# there already, and prints its path.
install_conda() {
    local prefix=$cache/$1 program=$2 tool
    shift 2
    if [ ! -x "$prefix/bin/$program" ]; then
        tool=$(command -v micromamba || command -v mamba || command -v conda) ||
            fail "cannot install $* from conda-forge: install micromamba, mamba or conda first"
        echo "Installing $* from conda-forge into $prefix" >&2
        # What an interrupted installation left would be refused, or taken for a whole one.
        rm -rf "$prefix"
        "$tool" create -qy -p "$prefix" --override-channels -c conda-forge "$@" >&2 ||
            fail "cannot install $* from conda-forge"
    fi
    echo "$prefix/bin/$program"
}

# unpack_program PACKAGE PROGRAM: takes one program from a Debian package into $cache/bin, without the
# service that installing the package would start.
unpack_program() {
    local work
    have apt-get || return 1
    work=$(mktemp -d)
    (cd "$work" && { as_root apt-get update -qq || true; } && apt-get download -qq "$1" && dpkg-deb --fsys-tarfile ./*.deb | tar -x "./usr/bin/$2") >&2 &&
        mkdir -p "$cache/bin" && mv "$work/usr/bin/$2" "$cache/bin/"
    rm -rf "$work"
    [ -x "$cache/bin/$2" ]
}

# need PROGRAM PACKAGE...: installs from conda-forge, unless the program is there.
need() {
    local installed
    if ! have "$1"; then
        installed=$(install_conda "$1" "$@")
        PATH=$PATH:$(dirname "$installed")
    fi
}

# first_matching PATTERN PROGRAM...: prints the path of the first program whose version matches.
first_matching() {
    local pattern=$1 program
    shift
    for program; do
        if have "$program" && [[ $("$program" --version) =~ $pattern ]]; then
            command -v "$program"
            return
        fi
    done
    return 1
}

# Redis 7 or later.
find_redis() {
    # Debian's redis-server package adds only a service, and a link like this one to a program of redis-tools.
    if have apt-get && have redis-check-rdb && ! have redis-server; then
        mkdir -p "$cache/bin"
        ln -sf "$(command -v redis-check-rdb)" "$cache/bin/redis-server"
    fi
    first_matching 'v=([7-9]|[1-9][0-9])\.' redis-server valkey-server "$cache/redis-8/bin/redis-server"
}

# MariaDB from 10.5, when its program got this name, or MySQL from 8.0.
find_mysql() {
    first_matching 'Ver ([89]|[1-9][0-9])\.' mariadbd mysqld
}

# find_servers: finds or installs Redis and MariaDB, and sets up the environment in which tests start them.
find_servers() {
    PATH=$PATH:/usr/sbin:/usr/local/sbin:/usr/libexec:$cache/bin

    have cargo || fail "the tests need Rust: install it with rustup"

    # Of Debian's packages, these have the programs without the services.
    if [ -z "${FOREBAY_TEST_REDIS_SERVER:-}" ]; then
        FOREBAY_TEST_REDIS_SERVER=$(find_redis || { install_package redis-tools redis redis && find_redis; } ||
            scripts/install-server redis-8) ||
            fail "install Redis 7 or later, or set FOREBAY_TEST_REDIS_SERVER to the path of redis-server"
    fi
    if [ -z "${FOREBAY_TEST_MYSQLD:-}" ]; then
        FOREBAY_TEST_MYSQLD=$(find_mysql ||
            { install_package "mariadb-server-core mariadb-client-core" mariadb-server mariadb && find_mysql; } ||
            scripts/install-server mysql-8.4) ||
            fail "install MariaDB or MySQL, or set FOREBAY_TEST_MYSQLD to the path of mariadbd or mysqld"
    fi
    export FOREBAY_TEST_REDIS_SERVER FOREBAY_TEST_MYSQLD
    echo "Testing with $FOREBAY_TEST_REDIS_SERVER and $FOREBAY_TEST_MYSQLD" >&2

    # redis-cli lies beside the server.
    PATH=$PATH:$(dirname "$FOREBAY_TEST_REDIS_SERVER")
    # Parallel tests hold more connections than the 256 or 1,024 files that many systems allow at first.
    [ "$(ulimit -Sn)" = unlimited ] || [ "$(ulimit -Sn)" -ge 10240 ] || ulimit -Sn 10240 2>/dev/null || ulimit -Sn hard
}
