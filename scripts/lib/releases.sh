# shellcheck shell=bash
# Earlier releases, from git history. Source it after install.sh.

RELEASE_1_COMMIT=cdeae25

# Sets RELEASE_1 to a directory with that release's source, its `homeward` and its Rust example, `create-order`.
need_release_1() {
  export RELEASE_1=${tools:?}/release-1
  [[ -x $RELEASE_1/homeward ]] && return
  git cat-file -e "$RELEASE_1_COMMIT^{commit}" || fail "commit $RELEASE_1_COMMIT is missing; run \`git fetch --unshallow\`"
  echo "Building release 1 into $RELEASE_1." >&2
  need_compilers
  mkdir -p "$RELEASE_1"
  git archive "$RELEASE_1_COMMIT" | tar -x -C "$RELEASE_1"
  (cd "$RELEASE_1" && RUSTC_WORKSPACE_WRAPPER='' cargo build --release --locked --target-dir target -p homeward -p create-order)
  cp "$RELEASE_1"/target/release/{create-order,homeward} "$RELEASE_1"
  rm -r "$RELEASE_1/target"
}
