# Sourced from the repository's root by the scripts that build an environment.

uv=$PWD/.tools/bin/uv

apt_install() {
  if [ "$(id -u)" != 0 ] || ! command -v apt-get >/dev/null; then
    echo "Some system packages are missing. Install them, then run this again:" >&2
    echo "  sudo apt-get install $*" >&2
    exit 1
  fi
  apt-get update -qq
  DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "$@" >/dev/null
}

find_python() {
  "$uv" python find --system --no-project "$1" 2>/dev/null && return
  local candidate
  for candidate in "${PYENV_ROOT:-$HOME/.pyenv}/versions/$1".*/bin/python "$PWD/.tools/python$1/bin/python"; do
    [ -x "$candidate" ] && echo "$candidate" && return
  done
  return 1
}

# Installs $uv, and sets $python to an interpreter of the version $1.
get_python() {
  if [ ! -x "$uv" ]; then
    python3 -c 'import ensurepip' 2>/dev/null || apt_install python3 python3-venv ca-certificates
    python3 -m venv .tools
    .tools/bin/python -m pip install --quiet 'uv>=0.9,<1'
  fi
  python=$(find_python "$1") && return
  echo "Getting Python $1" >&2
  if command -v micromamba >/dev/null; then
    micromamba create --quiet --yes --prefix "$PWD/.tools/python$1" --channel conda-forge "python=$1"
  else
    "$uv" python install --no-bin "$1" || true
  fi
  python=$(find_python "$1") || {
    echo "Python $1 is needed and could not be downloaded. Install it (with pyenv or conda, say)," >&2
    echo "put python$1 on the PATH, then run this again." >&2
    exit 1
  }
}
