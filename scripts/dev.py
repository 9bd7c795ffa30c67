"""Set up .venv, then run the demo or the tests in it. Needs nothing but Python.

python3 scripts/dev.py demo [OPTIONS]
python3 scripts/dev.py test [PYTEST OPTIONS]
"""

import os
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
ENVIRONMENT = ROOT / ".venv"
PYTHON = ENVIRONMENT / ("Scripts/python.exe" if os.name == "nt" else "bin/python")
TASKS = {"demo": (".", ["dxm", "demo"]), "test": (".[test]", ["pytest"])}


def main() -> int:
    if sys.argv[1:2] not in [[task] for task in TASKS]:
        sys.exit(__doc__)
    requirement, command = TASKS[sys.argv[1]]
    if not PYTHON.exists():
        venv.create(ENVIRONMENT, with_pip=True)
    print(f"Installing into {ENVIRONMENT}", file=sys.stderr)
    install = [PYTHON, "-m", "pip", "install", "--quiet", "--editable", requirement]
    return subprocess.call(install, cwd=ROOT) or subprocess.call(
        [PYTHON, "-m", *command, *sys.argv[2:]], cwd=ROOT
    )


if __name__ == "__main__":
    sys.exit(main())
