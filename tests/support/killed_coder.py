"""A coding agent that kills its own process at a given point: python -m ... WORKSPACE STORE POINT."""

import os
import signal
import sys
from pathlib import Path

from bricks.coding import Patcher, coding_brick
from runtime import Runtime
from tests.support.coding import env_for, new_file, patch

# Its context still matches once it is applied, so only the journal can tell whether it has been.
APPEND = "--- a/list\n+++ b/list\n@@ -1 +1,2 @@\n first\n+added\n"
DIFF = APPEND + new_file("sub/new") + "--- a/gone\n+++ /dev/null\n@@ -1 +0,0 @@\n-bye\n"


def main(workspace, store, point):
    approvals = []

    def reach(here):
        if here == point:
            os.kill(os.getpid(), signal.SIGKILL)

    class Mortal(Patcher):
        def plan(self, diff, fs):
            if approvals:
                reach("approved")
            return super().plan(diff, fs)

        def apply(self, plan, fs):
            reach("planned")
            super().apply(plan, fs)
            reach("written")

    def approve(request):
        approvals.append(request)
        return True

    def before_each_rename(event, arguments):
        if event == "os.rename" and Path(arguments[1]).is_relative_to(workspace):
            reach(f"before {Path(arguments[1]).name}")

    sys.addaudithook(before_each_rename)
    env = env_for(workspace, patch(DIFF), patch=Mortal(), approvals=approve)
    coding_brick(env).run_sync("change", runtime=Runtime(store), run_id="r")


if __name__ == "__main__":
    main(*sys.argv[1:])
