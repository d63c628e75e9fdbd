#!/bin/bash
# Creates a virtual environment, or recreates one that is incomplete or has another Python. The Makefile calls it.
# Usage: ensure_venv.sh STAMP_FILE VERSION OLDEST_VERSION VARIABLE
#   STAMP_FILE      A file in the environment's directory, which exists once an installation has succeeded.
#   VERSION         The Python version to search for, as major.minor.
#   OLDEST_VERSION  If VERSION is not installed, `python3` is used provided that it lies between the two versions.
#   VARIABLE        The name of an environment variable that, if set, gives the interpreter and disables the search.
set -euo pipefail

stamp_file=$1
version=$2
oldest_version=$3
variable=$4
venv=$(dirname "$stamp_file")
interpreter=${!variable:-}

fail() {
    printf '%s\n' "$@" >&2
    exit 2
}

# Prints the expression $2 as evaluated by the interpreter $1, or nothing if it does not run, like an inactive pyenv shim.
evaluate() { "$1" -c "import os, sys; print($2)" 2>/dev/null || true; }
get_version() { evaluate "$1" '"%d.%d" % sys.version_info[:2]'; }
# The interpreter may lie in the environment that is about to be cleared. This is the one that it was created from.
get_base_executable() { evaluate "$1" 'os.path.realpath(sys._base_executable)'; }

find_interpreter() {
    local candidate
    local pyenv_versions=${PYENV_ROOT:-${HOME:-}/.pyenv}/versions
    for candidate in "$venv/bin/python" "python$version" python3 "$pyenv_versions/$version"{,.*}/bin/python \
        "$(uv python find --system "$version" 2>/dev/null)"; do
        if [[ $(get_version "$candidate") == "$version" ]]; then
            echo "$candidate"
            return
        fi
    done
    if printf '%s\n' "$oldest_version" "$(get_version python3)" "$version" | sort --check=quiet --version-sort; then
        echo "Python $version is not installed. Using python3, which is $(get_version python3)." >&2
        echo python3
        return
    fi
    fail "Python $version is required, and neither PATH, pyenv nor uv has it. Install it with one of:" \
        "    pyenv install $version" \
        "    uv python install $version" \
        "    apt install python$version-venv" \
        "Or name an interpreter that README.md lists as supported: make $variable=/path/to/python"
}

interpreter=${interpreter:-$(find_interpreter)}
executable=$(get_base_executable "$interpreter")
[[ -n $executable ]] || fail "$variable=$interpreter does not run. Name a Python interpreter, or unset $variable."

if [[ -e $stamp_file && $(get_base_executable "$venv/bin/python") == "$executable" ]]; then
    exit 0
fi
echo "Creating $venv with $executable"
"$executable" -m venv --clear "$venv"
