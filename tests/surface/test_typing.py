import subprocess
import sys
from pathlib import Path

PROGRAMS = sorted(Path(__file__).with_name("programs").glob("*.py"))


def test_strict_mypy_accepts_a_users_program_and_catches_its_mistakes(pytestconfig, tmp_path):
    # Away from the project and its settings, mypy finds the packages as a user's would: through `py.typed`.
    cache = pytestconfig.rootpath / ".mypy_cache" / "user"
    command = [sys.executable, "-m", "mypy", "--strict", "--config-file=", f"--cache-dir={cache}", *PROGRAMS]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)

    assert done.stdout.strip() == f"Success: no issues found in {len(PROGRAMS)} source files", done.stdout + done.stderr
