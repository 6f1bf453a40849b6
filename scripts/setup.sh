# What the scripts and .ci/run share. It is sourced, from the repository's root.

as_root() {
    if [ "$(id -u)" = 0 ]; then "$@"; else sudo "$@"; fi
}

apt_install() {
    as_root apt-get update -qq
    as_root env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "$@" >/dev/null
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
