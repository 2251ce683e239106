#!/bin/sh
# Create .venv, with pip, on the version in .python-version, whatever `python3` is.
# A .venv that already qualifies is kept. PYTHON selects the interpreter.
set -eu
cd "$(dirname "$0")/.."
version=$(tr -d '[:space:]' <.python-version)

has_version() {
  [ "$("$1" -c 'import sys; print("%d.%d" % sys.version_info[:2])' 2>/dev/null)" = "$version" ]
}

# Debian packages ensurepip separately, as python3-venv.
has_ensurepip() {
  "$1" -c 'import ensurepip, venv' 2>/dev/null
}

# Every match on PATH, not only the first: a pyenv shim can exist and fail.
list_interpreters() {
  for name in "python$version" python3; do
    printf '%s\n' "$PATH" | tr : '\n' | while IFS= read -r directory; do
      [ "$directory" = "$PWD/.venv/bin" ] || printf '%s\n' "$directory/$name"
    done
  done
  printf '%s\n' "${PYENV_ROOT:-${HOME:-}/.pyenv}"/versions/*/bin/python3
}

# Print the first interpreter that has ensurepip and passes the test "$1".
find_interpreter() {
  list_interpreters | while IFS= read -r candidate; do
    if [ -x "$candidate" ] && "$1" "$candidate" && has_ensurepip "$candidate"; then
      printf '%s\n' "$candidate"
      break
    fi
  done
}

# Print the path of uv, after installing it from PyPI into .venv-uv if there is none.
get_uv() {
  for uv in uv "${HOME:-}/.local/bin/uv" .venv-uv/bin/uv; do
    if "$uv" --version >/dev/null 2>&1; then
      printf '%s\n' "$uv"
      return
    fi
  done
  bootstrap_python=$(find_interpreter true)
  [ -n "$bootstrap_python" ] &&
    "$bootstrap_python" -m venv --clear .venv-uv >&2 &&
    .venv-uv/bin/pip install --quiet --only-binary :all: uv >&2 &&
    echo .venv-uv/bin/uv
}

exit_with_error() {
  echo "talkover: $*" >&2
  exit 1
}

if [ -n "${PYTHON:-}" ] && ! has_version "$PYTHON"; then
  exit_with_error "PYTHON=$PYTHON is not Python $version. Unset PYTHON, or set it to a Python $version."
fi
if has_version .venv/bin/python && .venv/bin/pip --version >/dev/null 2>&1; then
  exit 0
fi

python=${PYTHON:-$(find_interpreter has_version)}
if [ -n "$python" ] && has_ensurepip "$python"; then
  echo "Creating .venv with $python"
  "$python" -m venv --clear .venv
elif ! { uv=$(get_uv) && "$uv" venv --clear --seed --no-project --python "${python:-$version}" .venv; }; then
  exit_with_error "Python $version with its venv module was not found, and uv could not provide it." \
    "Install uv (https://docs.astral.sh/uv/) or Python $version" \
    "(on Debian or Ubuntu, with the package python$version-venv), and run this again."
fi
