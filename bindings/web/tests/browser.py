"""Serves the package on loopback, and runs tests.js in headless Chromium.

usage: browser.py PACKAGE SHADERS.json
"""

import http.server
import json
import os
import queue
import shutil
import subprocess
import sys
import tempfile
import threading
from functools import partial
from pathlib import Path

HERE = Path(__file__).resolve().parent
FIXTURES = HERE.parents[2] / "tests" / "fixtures"
PATIENCE_SECONDS = 600
PAGE = """<!doctype html><body><script type="module">
import("./tests/tests.js").catch((error) =>
  fetch("/report", { method: "POST", body: JSON.stringify({ name: "loading", passed: false, note: `${error}` }) })
    .then(() => fetch("/report", { method: "POST", body: "null" })));
</script>"""
FLAGS = [
    *("--headless", "--enable-unsafe-webgpu", "--use-webgpu-adapter=swiftshader", "--no-first-run", "--disable-quic"),
    *("--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-dev-shm-usage"),
]

outcomes = queue.Queue()


class Handler(http.server.SimpleHTTPRequestHandler):
    def do_POST(self):
        outcomes.put(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
        self.send_response(204)
        self.end_headers()

    def log_message(self, *_):
        pass


def lay_out(root, package, shaders):
    for name, target in {"package": package, "shaders.json": shaders, "tests": HERE, "fixtures": FIXTURES}.items():
        (root / name).symlink_to(Path(target).resolve())
    (root / "fixtures.json").write_text(json.dumps(sorted(path.stem for path in FIXTURES.glob("models/*.npy"))))
    (root / "index.html").write_text(PAGE)


def main(package, shaders):
    chromium = shutil.which("chromium") or shutil.which("google-chrome") or sys.exit("chromium is not on PATH")
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        lay_out(Path(folder), package, shaders)
        server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=folder))
        threading.Thread(target=server.serve_forever, daemon=True).start()
        # Chromium does not start as root with its sandbox on.
        as_root = ["--no-sandbox"] if hasattr(os, "geteuid") and os.geteuid() == 0 else []
        command = [
            chromium,
            *FLAGS,
            *as_root,
            f"--user-data-dir={folder}/profile",
            f"http://127.0.0.1:{server.server_port}",
        ]
        browser, passed = subprocess.Popen(command, stderr=subprocess.DEVNULL), []
        try:
            while outcome := outcomes.get(timeout=PATIENCE_SECONDS):
                passed.append(outcome["passed"])
                verdict = "ok" if outcome["passed"] else "FAILED"
                print(
                    f"{verdict}: {outcome['name']} ({outcome.get('seconds', 0):.0f} s) {outcome.get('note', '')}",
                    flush=True,
                )
        except queue.Empty:
            sys.exit(f"the browser reported nothing for {PATIENCE_SECONDS} s")
        finally:
            browser.terminate()
            browser.wait()
    sys.exit(not (passed and all(passed)))


if __name__ == "__main__":
    main(*sys.argv[1:])
