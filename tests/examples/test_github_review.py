import subprocess
import sys
from pathlib import Path

from tests.support.cli import PATIENCE_SECONDS, bricks

EXAMPLES = Path(__file__).parents[2] / "examples"


def test_a_pull_request_is_reviewed_once_and_the_other_service_is_told(tmp_path):
    command = [sys.executable, EXAMPLES / "github_review_demo.py"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, encoding="utf-8", timeout=PATIENCE_SECONDS)
    assert done.returncode == 0, done.stderr
    said = dict(line.split(": ", 1) for line in done.stdout.splitlines())
    assert [answer[:3] for answer in list(said.values())[:4]] == ["202", "200", "202", "401"]
    assert '"run_id":null' in said["It gets a label"]
    assert said["review.finished"].startswith('#7 {"verdict": "request_changes", "summary": "the SQL is built')
    assert said["run.done"].endswith("for $0.0036")


def test_a_missing_setting_is_named(tmp_path):
    done = bricks("serve", f"{EXAMPLES / 'github_review.py'}:team", cwd=tmp_path, env={"GITHUB_API_URL": ""})
    assert (done.code, "Set GITHUB_API_URL" in done.err, "Traceback" in done.err) == (2, True, False)
