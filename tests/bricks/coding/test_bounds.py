"""The workspace's bounds and its protected files. All that lies outside it here is the test's own."""

import pytest

from bricks.coding import Permissions
from bricks.testing import call
from tests.support.coding import FIX, answers, error_of, make, new_file, output_of, patch


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture(autouse=True)
def surroundings(repo):
    make(repo.parent, {"outside/private": "hidden\n", "repo-two/private": "hidden\n"})
    make(repo, {"sub/file": "text\n", ".git/config": "hidden\n", ".env": "hidden\n"})
    links = {
        "to-file": "../outside/private",
        "to-folder": "../outside",
        "to-link": "to-file",
        "dangling": "../outside/new",
        "loop": "loop",
        "inside": "sub/file",
        "to-env": ".env",
        "to-git": ".git",
        "sub/.env.local": "file",
    }
    for name, target in links.items():
        (repo / name).symlink_to(target)


def change(path):
    return f"--- a/{path}\n+++ b/{path}\n@@ -1 +1 @@\n-hidden\n+changed\n"


def rename(old, new):
    return f"diff --git a/{old} b/{new}\nrename from {old}\nrename to {new}\n"


ESCAPES = [
    "../outside/private",
    "sub/../../outside/private",
    "missing/../../outside/private",
    "../repo-two/private",
    "{around}/outside/private",
    "to-file",
    "to-link",
    "to-folder/private",
    "to-folder/../outside/private",
    "dangling",
    "loop/../to-file",
]


@pytest.mark.parametrize("path", ESCAPES)
async def test_no_tool_leaves_the_workspace(repo, path):
    path = path.format(around=repo.parent)
    actions = [
        call("read_file", path=path),
        call("exists", path=path),
        patch(change(path)),
        patch(FIX + new_file(path)),
        patch(f"--- a/{path}\n+++ /dev/null\n@@ -1 +0,0 @@\n-hidden\n"),
        patch(rename(path, "taken")),
        patch(rename("calc.py", path)),
    ]
    for action in actions:
        assert "outside the workspace" in await error_of(repo, action)


async def test_a_quoted_name_is_checked_as_what_it_spells(repo):
    diff = '--- /dev/null\n+++ "b/\\056\\056/outside/new"\n@@ -0,0 +1 @@\n+x\n'

    assert "outside the workspace" in await error_of(repo, patch(diff))


async def test_a_folder_that_becomes_a_link_while_approval_is_awaited_is_refused(repo):
    def swap_and_approve(request):
        (repo / "new").symlink_to("../outside")
        return True

    (message,) = await answers(repo, patch(new_file("new/file")), approvals=swap_and_approve)

    assert "outside the workspace" in message.text and not (repo.parent / "outside/file").exists()


async def test_a_patch_makes_no_links(repo):
    diff = "diff --git a/link b/link\nnew file mode 120000\n" + new_file("link", "../outside")

    assert "ordinary files only" in await error_of(repo, patch(diff))


async def test_a_patch_does_not_write_through_a_hard_link(repo):
    (repo / "hard").hardlink_to(repo.parent / "outside/private")

    await output_of(repo, patch(change("hard")))

    assert (repo.parent / "outside/private").read_text() == "hidden\n"


@pytest.mark.parametrize("diff", ["--- a/inside\n+++ /dev/null\n@@ -1 +0,0 @@\n-text\n", rename("inside", "moved")])
async def test_removing_a_link_never_removes_its_target(repo, diff):
    assert "is a link to sub/file" in await error_of(repo, patch(diff))


@pytest.mark.parametrize("path", ["inside", "sub/../sub/file", "../repo/sub/file", "{repo}/sub/file"])
async def test_paths_that_stay_inside_work(repo, path):
    assert await output_of(repo, call("read_file", path=path.format(repo=repo))) == "text\n"


@pytest.mark.parametrize(
    "path",
    [
        *(".git/config", ".git/hooks/pre-commit", ".GIT/config", "sub/.git", "sub/../.git/config", "to-git/config"),
        *(".git./config", "git~1/config", ".g\u200cit/config", ".bricks/runs.db"),
        *(".env", ".ENV", "sub/.env.local", "prod.env", "to-env", "keys/server.pem", ".ssh/config", ".env::$DATA"),
    ],
)
async def test_secrets_and_git_are_neither_read_nor_patched(repo, path):
    for action in (call("read_file", path=path), patch(change(path)), patch(new_file(path)), patch(rename(path, "x"))):
        assert "not permitted" in await error_of(repo, action)


async def test_search_shows_nothing_that_cannot_be_read(repo):
    assert (await output_of(repo, call("search", query="hidden"))).startswith("No matches")


async def test_templates_are_read_and_more_secrets_can_be_named(repo):
    make(repo, {".env.example": "KEY=\n", "vault.yml": "x"})

    assert await output_of(repo, call("read_file", path=".env.example")) == "KEY=\n"
    read = call("read_file", path="vault.yml")
    assert "not permitted" in await error_of(repo, read, permissions=Permissions(secrets=["vault.*"]))
