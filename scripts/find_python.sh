#!/usr/bin/env bash
# Prints the path of the Python that .python-version names. If none is installed, provisions one in .venv-python/.
set -euo pipefail
cd "$(dirname "$0")/.."
version=$(<.python-version)
prefix=$PWD/.venv-python

print_first_usable() {
    for candidate in "$@"; do
        # A pyenv shim may exist and fail, and Debian packages ensurepip separately.
        "$candidate" -c 'import ensurepip, sys; print(sys.executable)' 2>/dev/null && exit 0
    done
    return 0
}

mapfile -t on_path < <(type -ap "python$version")
print_first_usable "${on_path[@]}" "${PYENV_ROOT:-${HOME:-}/.pyenv}/versions/$version"*/bin/python \
    "$prefix"/{conda,cpython-"$version"*}/bin/"python$version"

echo "Python $version is not installed; provisioning it in $prefix" >&2
if conda=$(type -p micromamba mamba conda | head -1; true) && [ -n "$conda" ]; then
    "$conda" create --yes --quiet --prefix "$prefix/conda" --override-channels -c conda-forge "python=$version" >&2 || true
    print_first_usable "$prefix/conda/bin/python$version"
fi
if uv=$(type -p uv) || { uv=$prefix/uv/bin/uv && python3 -m venv "$prefix/uv" && "$prefix/uv/bin/pip" install -q uv; } >&2; then
    "$uv" python install --no-bin --install-dir "$prefix" "$version" >&2 || true
    print_first_usable "$prefix/cpython-$version"*/bin/"python$version"
fi
echo "cannot provision Python $version; install it, or run make with PYTHON=/path/to/python$version" >&2
exit 1
