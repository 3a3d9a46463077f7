"""Runs clang-tidy on each batch of sources that has changed since it was last found clean.

Usage, from the repository root: tidy.py BUILD_FOLDER CACHE_FOLDER CHECKS
CHECKS changes the checks of .clang-tidy, as --checks does.
"""

import functools
import hashlib
import json
import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

TIDY = "clang-tidy-19"
ROOT = Path.cwd().resolve()
PROJECT_INCLUDE = re.compile(r'^#include "([^"]+)"', re.MULTILINE)


@functools.cache
def included_by(path: Path) -> frozenset[Path]:
    """The file and every project header that it reaches."""
    headers = PROJECT_INCLUDE.findall(path.read_text())
    return frozenset({path}).union(*(included_by(ROOT / header) for header in headers))


def settings_of(source: Path) -> list[Path]:
    """Each .clang-tidy above the source, the nearest first. A batch goes by the first source in it."""
    if source.name.startswith("UnifiedSource"):
        source = ROOT / PROJECT_INCLUDE.findall(source.read_text())[0]
    candidates = [folder / ".clang-tidy" for folder in source.parents if folder.is_relative_to(ROOT)]
    return [path for path in candidates if path.exists()]


def fingerprint(source: Path, command: str, version: str) -> str:
    """Covers the source, its headers, flags and settings; not the checkout's place, nor -Werror."""
    digest = hashlib.sha256((version + command.replace(str(ROOT), "").replace(" -Werror", "")).encode())
    for path in sorted(included_by(source)) + settings_of(source):
        digest.update(path.read_bytes())
    return digest.hexdigest()


def main() -> int:
    build, cache = Path(sys.argv[1]), Path(sys.argv[2])
    cache.mkdir(parents=True, exist_ok=True)
    version = subprocess.run(
        [TIDY, "--version"], capture_output=True, text=True, check=True
    ).stdout.splitlines()[0]
    checks = f"--checks={sys.argv[3]}"
    entries = json.loads((build / "compile_commands.json").read_text())
    markers = {
        entry["file"]: cache / fingerprint(Path(entry["file"]).resolve(), entry["command"], version + checks)
        for entry in entries
    }
    changed = [source for source, marker in markers.items() if not marker.exists()]
    print(f"clang-tidy: {len(changed)} of {len(markers)} sources to check", flush=True)

    def is_clean(source: str) -> bool:
        settings = f"--config-file={settings_of(Path(source).resolve())[0]}"
        result = subprocess.run(
            [TIDY, "--quiet", settings, checks, "-p", build, source],
            capture_output=True,
            text=True,
            check=False,
        )
        if result.returncode == 0:
            markers[source].touch()
        else:
            print(result.stdout or result.stderr, flush=True)
        return result.returncode == 0

    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        return 0 if all(list(pool.map(is_clean, changed))) else 1


if __name__ == "__main__":
    sys.exit(main())
