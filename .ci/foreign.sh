# What .ci/windows and .ci/arm share: another system's Python with dxm's libraries, in .emulated/.
# It is kept for the next run, until the list of libraries changes.

cd "$(dirname "$0")/.."
export CI=true LANG=C.UTF-8 LC_ALL=C.UTF-8
unset PYTHONDONTWRITEBYTECODE
VERSION=$(python -c 'import sys; print("%d.%d" % sys.version_info[:2])')

from_debian() {
  dpkg -s "$@" >/dev/null 2>&1 && return
  apt-get update -qq
  DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "$@" >/dev/null
}

# python_for PLATFORM FOLDER, with conda-forge's name of the platform.
python_for() {
  [[ -f $2/installed-$VERSION ]] && return
  rm -rf "$2"
  CONDA_OVERRIDE_GLIBC=2.36 micromamba create -q -y -p "$2" --platform "$1" \
    --override-channels -c conda-forge "python=$VERSION" >/dev/null
  touch "$2/installed-$VERSION"
}

# libraries_into FOLDER PIP_ARGUMENT..., in the versions of the image.
libraries_into() {
  local folder=$1 stamp
  shift
  stamp=$(echo "$VERSION $*" | cat - deploy/requirements.txt | sha256sum)
  [[ -f $folder/stamp && $(<"$folder/stamp") == "$stamp" ]] && return
  rm -rf "$folder"
  pip install --quiet --no-compile --no-warn-conflicts --root-user-action=ignore \
    --only-binary=:all: --target "$folder" --constraint deploy/requirements.txt "$@"
  echo "$stamp" >"$folder/stamp"
}

# The figures of this machine, which tests/systems/same_results.py holds the other system to.
record_here() {
  DXM_RECORDED=$(mktemp -d)
  DXM_RECORD=1 DXM_RECORDED=$DXM_RECORDED pytest -q -n0 tests/systems/same_results.py "$@"
}
