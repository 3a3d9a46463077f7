"""Checks that includes follow the architecture's arrows. Usage: check_includes.py FILE..."""

import re
import sys
from pathlib import Path

BELOW = {
    "megatron_core": [],
    "parallel": ["megatron_core"],
    "models": ["parallel", "megatron_core"],
    "distopt": ["parallel", "megatron_core"],
    "generation": ["models", "parallel", "megatron_core"],
    "training": ["generation", "models", "distopt", "parallel", "megatron_core"],
    "tools": ["training", "generation", "models", "distopt", "parallel", "megatron_core"],
}
FOLDERS = [*BELOW, "tests"]
# A folder of training/ includes only those before it. The files of training/ itself come last.
TRAINING = [
    "objectives",
    "config",
    "engine",
    "checkpoint",
    "setup",
    "saving",
    "evaluation",
    "answering",
    "report",
    "plan",
    "verify",
]
# These folders see a model's shapes and roles, and never its family or its blocks.
FAMILY_BLIND = ("training/", "generation/", "models/peft/")
FAMILY_HEADERS = ("models/families/", "models/blocks/", "models/family.h")
INCLUDE = re.compile(r'\s*#\s*include\s*(["<])([^">]+)[">]')


def place_in_training(path: Path) -> int:
    return TRAINING.index(path.parts[1]) if len(path.parts) > 2 else len(TRAINING)


def faults(path: Path) -> list[str]:
    folder = path.parts[0]
    allowed = [folder, *BELOW[folder]] if folder in BELOW else FOLDERS
    found = []
    for number, line in enumerate(path.read_text().splitlines(), start=1):
        match = INCLUDE.match(line)
        if not match:
            continue
        bracket, header = match.groups()
        target = header.split("/")[0]
        if (bracket == '"' and target not in FOLDERS) or ".." in header:
            found.append(f"{path}:{number}: write {header} from the repository root")
        elif target in FOLDERS and target not in allowed:
            found.append(f"{path}:{number}: {folder}/ must not include {target}/")
        elif folder == target == "training" and place_in_training(Path(header)) > place_in_training(path):
            found.append(f"{path}:{number}: {header} comes later in the order of training/")
        elif str(path).startswith(FAMILY_BLIND) and header.startswith(FAMILY_HEADERS):
            found.append(f"{path}:{number}: use models/model.h or models/outline.h, not {header}")
    return found


def main() -> int:
    found = [fault for name in sys.argv[1:] for fault in faults(Path(name))]
    for fault in found:
        print(fault, file=sys.stderr)
    return 1 if found else 0


if __name__ == "__main__":
    sys.exit(main())
