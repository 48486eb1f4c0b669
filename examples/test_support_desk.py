"""The suite of support_desk.py: `pytest test_support_desk.py`. It needs no network and no key.

Only the models are replaced. The routes, tools, approvals, budgets and store are the real ones.
"""

import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from decimal import Decimal
from pathlib import Path

import pytest
from fastapi.testclient import TestClient

from bricks.testing import ScriptedProvider, call, override

sys.path.insert(0, str(Path(__file__).parent))  # in your own project, the app is importable as it is

from support_desk import Shop, create_desk, stand_in, team

# Each reply is 240 tokens in and 30 out, at the prices that the desk has for the name "stand-in".
CALL = Decimal("0.00039")


@pytest.fixture
def acme():
    return Shop("acme", "acme-key", monthly_cap=Decimal(5), orders={1042: Decimal(249)})


@pytest.fixture
def globex():
    return Shop("globex", "globex-key", monthly_cap=Decimal(5), orders={2001: Decimal(39)})


@pytest.fixture
def start_desk(tmp_path, acme, globex):
    """Each `with start_desk()` is one life of the server, always on the same store."""

    @contextmanager
    def start():
        models = {"*": ScriptedProvider(stand_in, usage=(240, 30), name="stand-in")}
        # The override comes first: runs are worked by a task that the app's lifespan starts.
        with override(models), TestClient(create_desk([acme, globex], tmp_path / "desk.db")) as client:
            yield client

    return start


@pytest.fixture
def desk(start_desk):
    with start_desk() as client:
        yield client


def get(desk, shop, path):
    return desk.get(path, headers={"X-API-Key": shop.api_key})


def post(desk, shop, path, **body):
    return desk.post(path, json=body, headers={"X-API-Key": shop.api_key})


def settled(desk, shop, response):
    """The run, once it has ended or paused. Its event stream closes at that moment, so nothing polls or sleeps."""
    assert response.status_code == 202, response.text
    path = f"/desk/runs/{response.json()['run_id']}"
    get(desk, shop, f"{path}/events")
    return get(desk, shop, path).json()


def ask(desk, shop, text, **options):
    return settled(desk, shop, post(desk, shop, "/desk/runs", input=text, **options))


def decide(desk, shop, run, decision, **details):
    (request,) = run["pending"]
    return post(desk, shop, f"/desk/runs/{run['run_id']}/approvals/{request['id']}", decision=decision, **details)


def spent(desk, shop):
    return Decimal(get(desk, shop, "/bill").json()["cost"])


def test_the_team_is_tested_without_a_server(acme):
    billing = ScriptedProvider([call("refund", order_id=1042, amount=300), "That is more than you paid."])
    with override({"desk/billing": billing, "*": ScriptedProvider(["billing"])}):
        team.run_sync("Refund $300 on order 1042", deps=acme, on_approval=lambda request: True)

    assert "cannot be refunded" in billing.requests[-1].messages[-1].text
    assert not acme.refunds


@pytest.mark.parametrize("path", ["/bill", "/desk/runs", "/desk/cost", "/desk/"])
def test_a_wrong_key_gets_nothing(desk, path):
    assert desk.get(path, headers={"X-API-Key": "wrong"}).status_code == 401


def test_tools_see_only_the_callers_orders(desk, acme, globex):
    assert ask(desk, acme, "What about order 1042?")["output"] == "Order 1042 stands at $249."
    assert ask(desk, globex, "What about order 1042?")["output"].startswith("I could not")


def test_a_conversation_remembers_within_its_tenant(desk, acme, globex):
    ask(desk, acme, "What about order 1042?", conversation="customer-17")

    assert ask(desk, globex, "And now?", conversation="customer-17")["output"] == "What is the number of your order?"
    assert ask(desk, acme, "And now?", conversation="customer-17")["output"] == "Order 1042 stands at $249."


@pytest.mark.parametrize(
    ("decision", "details", "balance"),
    [
        ("approve", {}, 0),
        ("edit", {"arguments": {"order_id": 1042, "amount": 49}}, 200),
        ("deny", {"reason": "It was worn."}, 249),
    ],
)
def test_a_refund_waits_for_a_decision(desk, acme, decision, details, balance):
    run = ask(desk, acme, "Please refund order 1042")
    assert run["status"] == "paused"
    assert not acme.refunds

    assert settled(desk, acme, decide(desk, acme, run, decision, **details))["status"] == "done"
    assert acme.balance(1042) == balance
    assert decide(desk, acme, run, "approve").status_code == 409


def test_another_tenant_can_neither_see_nor_approve(desk, acme, globex):
    run = ask(desk, acme, "Please refund order 1042")
    path = f"/desk/runs/{run['run_id']}"

    assert get(desk, globex, "/desk/runs").json()["runs"] == []
    assert get(desk, globex, path).status_code == 404
    assert get(desk, globex, f"{path}/events").status_code == 404
    assert post(desk, globex, f"{path}/cancel").status_code == 404
    assert decide(desk, globex, run, "approve").status_code == 404
    assert post(desk, globex, "/desk/runs", input="Hi", tags={"tenant": "acme"}).status_code == 403
    assert get(desk, acme, path).json()["pending"] == run["pending"]


def test_a_paused_refund_survives_a_restart(start_desk, acme):
    with start_desk() as desk:
        run = ask(desk, acme, "Please refund order 1042")

    with start_desk() as desk:
        assert settled(desk, acme, decide(desk, acme, run, "approve"))["output"] == "Refunded $249 on order 1042."
        assert spent(desk, acme) == 4 * CALL  # three before the pause, none of them repeated, and one after


def test_each_tenant_has_its_own_bill(desk, acme, globex):
    ask(desk, acme, "What about order 1042?")
    ask(desk, globex, "Hello")

    by_brick = get(desk, acme, "/bill").json()["by_brick"]
    assert {path: Decimal(cost) for path, cost in by_brick.items()} == {"desk/triage": CALL, "desk/orders": 2 * CALL}
    assert spent(desk, globex) == 2 * CALL


def test_the_cap_holds_for_requests_at_once_and_spares_other_tenants(desk, acme, globex):
    acme.monthly_cap = Decimal("0.01")  # twenty questions would cost $0.0234
    with ThreadPoolExecutor(20) as pool:
        runs = list(pool.map(lambda _: ask(desk, acme, "What about order 1042?"), range(20)))

    assert "stopped" in {run["status"] for run in runs}
    assert acme.monthly_cap / 2 < spent(desk, acme) <= acme.monthly_cap
    assert ask(desk, globex, "What about order 2001?")["status"] == "done"


def test_a_run_stopped_at_the_cap_is_finished_once_that_is_raised(desk, acme):
    acme.monthly_cap = Decimal("0.0001")
    run = ask(desk, acme, "What about order 1042?")
    assert run["status"] == "stopped"

    acme.monthly_cap = Decimal(5)
    resumed = post(desk, acme, f"/desk/runs/{run['run_id']}/resume")
    assert settled(desk, acme, resumed)["output"] == "Order 1042 stands at $249."
