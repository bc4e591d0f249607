# shellcheck shell=bash
# Assertions for the tests that are shell scripts.

# usage: has TEXT...      Each must be in $output, whatever its line breaks.
has() {
  local text
  for text in "$@"; do
    tr -s ' \n' ' ' <<<"$output" | grep -F -- "$text" >/dev/null ||
      fail "line ${BASH_LINENO[0]}: no '$text' in"
  done
}

fail() {
  printf '%s:\n%s\n' "$1" "$output"
  exit 1
}

# usage: succeeds COMMAND...     Leaves what it printed in $output; so does `fails`.
succeeds() { output=$("$@" 2>&1) || fail "line ${BASH_LINENO[0]}: failed: $*"; }
fails() { if output=$("$@" 2>&1); then fail "line ${BASH_LINENO[0]}: did not fail: $*"; fi; }

skip() {
  echo "skipped: $1"
  exit 77
}

# usage: needs PATH...     Skips the test if any is missing.
needs() {
  local path
  for path in "$@"; do
    [[ -e $path ]] || skip "no $path; scripts/install_releases puts it there"
  done
}
