"""Set up .venv, then run the demo or the tests in it. Needs nothing but Python 3.11 or later.

python3 scripts/dev.py demo [OPTIONS]
python3 scripts/dev.py test [PYTEST OPTIONS]

Neither installs PyTorch. The tests that need it are skipped; CONTRIBUTING.md says how to run them.
"""

import os
import subprocess
import sys
from pathlib import Path

OLDEST_PYTHON = (3, 11)
ROOT = Path(__file__).resolve().parents[1]
ENVIRONMENT = ROOT / ".venv"
PROGRAMS = ENVIRONMENT / ("Scripts" if os.name == "nt" else "bin")
PYTHON = PROGRAMS / "python"
TASKS = {"demo": (".", ["dxm", "demo"]), "test": (".[test]", ["pytest"])}


def run(*command: object) -> None:
    """A command that fails has said why, so only its status is passed on."""
    status = subprocess.call([str(word) for word in command], cwd=ROOT)
    if status:
        sys.exit(status)


def main() -> None:
    if len(sys.argv) < 2 or sys.argv[1] not in TASKS:
        sys.exit(__doc__)
    if sys.version_info < OLDEST_PYTHON:
        sys.exit(f"dxm needs Python 3.11 or later, and this is {sys.version.split()[0]}.")
    requirement, command = TASKS[sys.argv[1]]
    if not any(PROGRAMS.glob("pip*")):  # a failed attempt leaves an environment without pip
        run(sys.executable, "-m", "venv", ENVIRONMENT)
    print(f"Installing into {ENVIRONMENT}. The first time takes a few minutes.", file=sys.stderr)
    run(PYTHON, "-m", "pip", "install", "--quiet", "--editable", requirement)
    print(f"To use dxm yourself, activate that environment: {PROGRAMS}/activate\n", file=sys.stderr)
    run(PYTHON, "-m", *command, *sys.argv[2:])


if __name__ == "__main__":
    main()
