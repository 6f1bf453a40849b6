# What the scripts and .ci/run share. It is sourced, from the repository's root.

target=${CARGO_TARGET_DIR:-target}
[[ $target = /* || $target = ?:* ]] || target=$PWD/$target
# Cargo's flags for a build of wgnn that runs little. Its dependencies stay those that the tests have built.
unoptimised=(--config profile.dev.package.wgnn.opt-level=0)
# The scripts choose that knowingly, so the library is not to warn of it.
export WGNN_UNOPTIMISED=1

as_root() {
    if [ "$(id -u)" = 0 ]; then "$@"; else sudo "$@"; fi
}

apt_install() {
    as_root apt-get update -qq
    as_root env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "$@" >/dev/null
}

# usage: require_packages DEBIAN_PACKAGE...
require_packages() {
    [ "$(dpkg-query --show --showformat '${db:Status-Status}\n' "$@" 2>&1 | sort -u)" = installed ] || apt_install "$@"
}

# usage: require_programs PROGRAM:DEBIAN_PACKAGE...
require_programs() {
    local entry missing=()
    for entry; do command -v "${entry%%:*}" >/dev/null || missing+=("${entry#*:}"); done
    [ ${#missing[@]} = 0 ] || apt_install "${missing[@]}"
}

require_micromamba() {
    if ! command -v micromamba >/dev/null; then
        echo "micromamba is needed; see https://mamba.readthedocs.io" >&2
        exit 1
    fi
}

# Makes an environment from conda-forge's packages, or keeps the one that the same packages made.
# usage: conda_environment FOLDER PACKAGE...
conda_environment() {
    [ "$(cat "$1/requested" 2>/dev/null)" != "${*:2}" ] || return 0
    require_micromamba
    rm -rf "$1"
    mkdir -p "$(dirname "$1")"
    micromamba create --yes --quiet --prefix "$1" --channel conda-forge "${@:2}"
    echo "${*:2}" >"$1/requested"
}

# usage: pip_install ENVIRONMENT ARGUMENT...
pip_install() {
    "$1/bin/python" -m pip install --quiet --disable-pip-version-check --root-user-action ignore "${@:2}"
}

# Builds the wheel as `pip install ./bindings/python` does, and installs it beside PyTorch and PyG. Sets `wheel` to the
# file and `torch` to the environment.
install_wheel() {
    torch=$target/python/torch
    conda_environment "$torch" python=3.12 pytorch-cpu scipy pip
    rm -rf "$target/python/wheel"
    PYTHON=$torch/bin/python scripts/package wheel "$target/python/wheel" dev "${unoptimised[@]}"
    wheel=$(echo "$target"/python/wheel/wgnn-*-abi3-*.whl)
    pip_install "$torch" torch-geometric safetensors pytest
    pip_install "$torch" --force-reinstall --no-deps "$wheel"
}

require_cargo() {
    command -v cargo >/dev/null || PATH=$PATH:$HOME/.cargo/bin
    if ! command -v cargo >/dev/null; then
        echo "Rust 1.89 or later is needed; see https://rustup.rs" >&2
        exit 1
    fi
}

# usage: require_adapter WGNN
require_adapter() {
    # OpenGL will not do: it serves one thread at a time, and the tests share an adapter.
    if "$1" adapters --json | grep -Eq '"backend": ?"(vulkan|metal|dx12)"'; then
        return
    elif [ "$(uname)" != Linux ]; then
        echo "No adapter was found. Install your GPU's driver." >&2
        exit 1
    fi
    echo "No Vulkan adapter was found. Installing this distribution's software Vulkan (Mesa's lavapipe), as root." >&2
    if command -v apt-get >/dev/null; then
        apt_install mesa-vulkan-drivers libvulkan1
    elif command -v dnf >/dev/null; then
        as_root dnf install -y mesa-vulkan-drivers vulkan-loader
    elif command -v pacman >/dev/null; then
        as_root pacman -S --needed --noconfirm vulkan-swrast vulkan-icd-loader
    else
        echo "This package manager is unknown. Install lavapipe and the Vulkan loader, and run this again." >&2
        exit 1
    fi
}
