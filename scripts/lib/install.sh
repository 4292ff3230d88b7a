# shellcheck shell=bash
# Installs what the other scripts need, if it is missing, and says so. Source it from the repository's root.

tools="$PWD/target/tools"
export PATH="$tools/python/bin:$tools/node/node_modules/.bin:$tools/bin:$PATH"

have() { command -v "$1" >/dev/null; }

fail() {
  echo "error: $*" >&2
  exit 1
}

as_root() {
  if ((EUID == 0)); then "$@"; else sudo "$@"; fi
}

# Usage: install_package WHAT APT_NAME DNF_NAME PACMAN_NAME BREW_NAME
install_package() {
  echo "$1 is missing; installing it with the system's package manager." >&2
  if have apt-get; then
    as_root apt-get update -qq
    as_root env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "$2"
  elif have dnf; then
    as_root dnf install -y "$3"
  elif have pacman; then
    as_root pacman -S --needed --noconfirm "$4"
  elif have brew; then
    brew install "$5"
  else
    fail "found none of apt-get, dnf, pacman and brew; install $1 and run this again"
  fi
}

need_compilers() {
  have cargo || fail "cargo is missing; install Rust with rustup and run this again"
  have cc || install_package "A C compiler" build-essential gcc base-devel gcc
}

# Looks where `homeward dev` does, which also checks the version.
find_postgres() {
  local dir
  for dir in "$(dirname "$(realpath "$(command -v initdb)" 2>/dev/null)")" "$(pg_config --bindir 2>/dev/null)" /usr/lib/postgresql/*/bin /usr/pgsql-*/bin \
    {/opt/homebrew,/usr/local}/opt/postgresql*/bin; do
    [[ -x $dir/initdb ]] && export POSTGRES_BIN=$dir && return
  done
  return 1
}

need_postgres() {
  find_postgres && return
  install_package Postgres postgresql postgresql-server postgresql postgresql@17
  find_postgres || fail "Postgres is installed, but initdb was not found; put its directory on the PATH"
}

need_pgrep() {
  have pgrep || install_package pgrep procps procps-ng procps-ng proctools
}

need_pgbouncer() {
  # Debian keeps it off a user's PATH.
  PATH=$PATH:/usr/sbin
  have pgbouncer || install_package PgBouncer pgbouncer pgbouncer pgbouncer pgbouncer
}

need_nginx() {
  PATH=$PATH:/usr/sbin
  have nginx || install_package nginx nginx nginx nginx nginx
}

need_prometheus() {
  if ! have prometheus || ! have promtool; then
    install_package Prometheus prometheus golang-github-prometheus prometheus prometheus
  fi
}

need_chromium() {
  have chromium || have chromium-browser || install_package Chromium chromium chromium chromium chromium
}

# Usage: need_node_packages NAME@VERSION...
need_node_packages() {
  [[ $(cat "$tools/node/installed" 2>/dev/null) == "$*" ]] && return
  echo "Installing $* into $tools/node." >&2
  have npm || install_package npm npm npm npm node
  npm install --silent --no-audit --no-fund --prefix "$tools/node" "$@"
  echo "$*" >"$tools/node/installed"
}

need_node_tools() { need_node_packages @biomejs/biome@2.6.11 typescript@7.1.2; }

# Usage: need_python_packages REQUIREMENTS_FILE
need_python_packages() {
  local installed="$tools/python/${1//\//-}"
  cmp -s "$1" "$installed" && return
  echo "Installing the Python packages of $1 into $tools/python." >&2
  if [[ ! -x $tools/python/bin/pip ]]; then
    python3 -c 'import ensurepip' 2>/dev/null || install_package "Python with venv" python3-venv python3 python python
    python3 -m venv --clear "$tools/python"
    # The shell would go on using the python3 that it has just run.
    hash -r
  fi
  "$tools/python/bin/pip" install --quiet --no-compile --disable-pip-version-check --requirement "$1"
  cp "$1" "$installed"
}

# Usage: need_conda_program NAME CONDA_PACKAGE=VERSION. Does nothing without micromamba.
need_conda_program() {
  if have "$1" || ! have micromamba; then return; fi
  echo "$1 is missing; installing it." >&2
  mkdir -p "$tools/bin"
  micromamba create --quiet --yes --prefix "$tools/$1" --channel conda-forge "$2"
  ln -sf "../$1/bin/$1" "$tools/bin/$1"
}

# Usage: need_go_program NAME VERSION GO_PACKAGE. Prefers a ready-made build to compiling one.
need_go_program() {
  need_conda_program "$1" "$1=$2"
  have "$1" && return
  echo "$1 is missing; installing it." >&2
  mkdir -p "$tools/bin"
  if have brew; then
    brew install "$1"
  else
    have go || install_package "Go, which builds $1," golang-go golang go go
    GOBIN="$tools/bin" go install "$3@v$2" || fail "cannot build $1; put version $2 on the PATH and run this again"
  fi
}

need_grpcurl() { need_go_program grpcurl 1.9.3 github.com/fullstorydev/grpcurl/cmd/grpcurl; }

need_buf() { need_go_program buf 1.66.0 github.com/bufbuild/buf/cmd/buf; }

# Sets BENCH_BINARY, unless it is set, and installs what a script needs to run it and to read its results.
need_release_binary() {
  need_postgres
  have jq || install_package jq jq jq jq jq
  if [[ -z ${BENCH_BINARY:-} ]]; then
    need_compilers
    cargo build --release --locked
    BENCH_BINARY=${CARGO_TARGET_DIR:-target}/release/homeward
  fi
  export BENCH_BINARY
}
