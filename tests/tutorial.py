"""Follows docs/tutorial.md in a temporary folder, and checks that every way of running the model gives PyG's answer.

A block of `sh` is run. Any other block is saved under the name in its first line, which is a comment. A block of
`text`, or one after `<!-- not run -->`, is skipped. The interpreter that runs this script needs wgnn, PyTorch and PyG.
"""

import argparse
import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

CHECKOUT = Path(__file__).resolve().parents[1]
PROFILES = re.compile(r"^\[profile\.dev\b.*?(?=^\[|\Z)", re.M | re.S)
CRATE_PLACEHOLDER = "/path/to/wgnn"
RUST_HEADING = "## 5. Run it from Rust"


class Block(NamedTuple):
    language: str
    code: str


def blocks_of(page: str) -> Iterator[Block]:
    for skipped, language, code in re.findall(r"^(<!-- not run -->\n)?```(\w+)\n(.*?)^```$", page, re.M | re.S):
        if not skipped and language != "text":
            yield Block(language, code)


def environment(folder: Path, wgnn: Path) -> dict[str, str]:
    """Returns variables under which the page's `wgnn`, `python` and `cargo` use what is being tested."""
    programs = folder / "bin"
    programs.mkdir()
    for name, program in {"wgnn": wgnn, "python": sys.executable}.items():
        # A link to the interpreter would lose its virtual environment.
        (programs / name).write_text(f'#!/bin/sh\nexec {shlex.quote(str(program))} "$@"\n')
        (programs / name).chmod(0o755)
    return os.environ | {
        "PATH": f"{programs}{os.pathsep}{os.environ['PATH']}",
        "CARGO_TARGET_DIR": str(Path(os.environ.get("CARGO_TARGET_DIR", CHECKOUT / "target")).resolve()),
        "WGNN_DB": str(folder / "db"),
    }


def save_manifest(path: Path, manifest: str, crate: Path) -> None:
    """Writes a manifest with the checkout's versions and dev profile, so that its built dependencies are reused.

    wgnn itself is not optimised, since it runs for a moment.
    """
    assert CRATE_PLACEHOLDER in manifest, f"expected a dependency on {CRATE_PLACEHOLDER}"
    profiles = re.findall(PROFILES, (CHECKOUT / "Cargo.toml").read_text())
    profiles.append("[profile.dev.package.wgnn]\nopt-level = 0\n")
    assert "[profile.dev.package.wgnn]" in manifest, "expected the tutorial to optimise wgnn in debug builds"
    manifest = re.sub(PROFILES, "", manifest)
    path.write_text("\n".join([manifest.replace(CRATE_PLACEHOLDER, crate.as_posix()), *profiles]))
    shutil.copy(CHECKOUT / "Cargo.lock", path.parent)


def follow(page: str, folder: Path, variables: dict[str, str], crate: Path) -> None:
    for block in blocks_of(page):
        if block.language == "sh":
            subprocess.run(["bash", "-euxo", "pipefail", "-c", block.code], cwd=folder, env=variables, check=True)
            continue
        name = re.match(r"(?:#|//) (\S+\.\w+)\n", block.code)
        assert name, f"expected a file's name in the first line of:\n{block.code}"
        path = folder / name[1]
        if path.name == "Cargo.toml":
            save_manifest(path, block.code, crate)
        else:
            path.write_text(block.code)


def compare(folder: Path, has_rust: bool) -> None:
    expected, graph = np.load(folder / "pyg.npy"), np.load(folder / "graph.npz")
    accuracy = (expected.argmax(1) == graph["y"])[graph["test_mask"]].mean()
    assert accuracy > 0.8, f"the model has not learned: its test accuracy is {accuracy:.1%}"

    answers = {
        "Python": np.load(folder / "python.npy"),
        "the command": np.loadtxt(folder / "scores.csv", delimiter=",", skiprows=1)[:, 1:],
    }
    if has_rust:
        answers["Rust"] = np.loadtxt(folder / "rust.csv", delimiter=",")
    for name, answer in answers.items():
        np.testing.assert_allclose(answer, expected, rtol=1e-4, atol=1e-4, err_msg=f"{name} differs from PyG")
    print(f"PyG's answer came from {', '.join(answers)}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("wgnn", type=Path, help="the command's binary")
    parser.add_argument("crate", type=Path, help="the folder of the crate that the new one depends on")
    parser.add_argument("--folder", type=Path, help="an empty folder to work in, which keeps the tutorial's files")
    parser.add_argument("--no-rust", action="store_true", help="stop before the Rust crate")
    arguments = parser.parse_args()

    page = (CHECKOUT / "docs/tutorial.md").read_text(encoding="utf-8")
    if arguments.no_rust:
        page = page[: page.index(RUST_HEADING)]
    with tempfile.TemporaryDirectory() as scratch:
        folder = arguments.folder or Path(scratch, "tutorial")
        folder.mkdir(exist_ok=True)
        follow(page, folder, environment(Path(scratch), arguments.wgnn.resolve()), arguments.crate.resolve())
        compare(folder, has_rust=not arguments.no_rust)


if __name__ == "__main__":
    main()
