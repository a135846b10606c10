"""What is served is a fact about a destination, in a plain KFP pipeline with nothing marked."""

import os
import random
import shutil
import signal
import time

import pytest

from kubeflow_adapter.cache import lock
from kubeflow_adapter.cache.index import LEASE, Holder, Index
from kubeflow_adapter.errors import AdapterError
from kubeflow_adapter.production.destinations import Destination, Relation, settings_of
from kubeflow_adapter.store.client import Store
from tests.support import plain
from tests.support.plain import PLAIN
from tests.support.shop import Shop
from tests.support.workspace import Workspace
from tests.support.zygote import eventually


@pytest.fixture
def shop(light):
    return Shop(light)


def test_promote_hands_on_the_measured_outputs_however_the_lines_have_moved(shop):
    call = "    update(model=train(x=x, scale=scale).outputs"
    shop.at.edit(PLAIN, call, "    tuned = train(x=x, scale=scale)\n    train(x=9)\n    update(model=tuned.outputs")
    shop.sweep(1, 2)
    shop.at.edit(PLAIN, "    train(x=9)\n", "")
    shop.at.edit(PLAIN, "# ABOVE", "train(x=9)")
    shop.at.edit(PLAIN, 'tag: str = "v0", scale: int = 10', 'tag: str = "v1", scale: int = 255')
    shop.promote()
    assert (shop.served(), (shop.at / "production/about").read_text()) == ("model-2 of a", "v1 10")
    for option in ("scale=255", "x=1"):
        assert "was measured with" in shop.promote("--param", option, status=2).err


@pytest.mark.parametrize(("call", "served"), [("train(x=77)", None), ("refit(x=x)", "2 on all")])
def test_promote_deploys_an_unmeasured_model_only_if_it_is_trained_with_the_trials_values(shop, call, served):
    refit = "@component\ndef refit(x: int, model: Output[Model]):\n    open(model.path, 'w').write(f'{x} on all')\n\n"
    shop.at.edit(PLAIN, "@dsl.pipeline", refit + "@dsl.pipeline")
    shop.at.edit(PLAIN, "update(model=train(x=x, scale=scale)", f"train(x=x, scale=scale); update(model={call}")
    shop.sweep(1, 2)
    said = shop.promote(status=0 if served else 2)
    assert shop.served() == served
    assert ("not of these bytes" if served else "would deploy the model of train-2") in said.out + said.err


def test_a_model_that_is_trained_again_at_its_promotion_is_rolled_back_to_as_it_was(shop):
    refit = "@component\ndef refit(x: int, model: Output[Model]):\n    import os\n"
    shop.at.edit(
        PLAIN, "@dsl.pipeline", refit + "    open(model.path, 'w').write(f'{x} {os.getpid()}')\n\n@dsl.pipeline"
    )
    shop.at.edit(PLAIN, "update(model=train(x=x, scale=scale)", "train(x=x, scale=scale); update(model=refit(x=x)")
    shop.promote("--trial", shop.sweep(1, 2)[1])
    first = shop.served()
    shop.promote()
    assert shop.served().startswith("2 ")
    shop.rollback()
    assert shop.served() == first
    assert "--anyway" in shop.promote(status=2).err


def test_already_served_needs_the_same_code_values_and_files_and_no_attempt_since(shop):
    trials = shop.sweep(1, 2)

    def deploys(*options):
        before = shop.at.calls()["update"]
        shop.promote(*options)
        return shop.at.calls()["update"] > before

    assert (deploys(), deploys()) == (True, False)
    assert (deploys("--env", "REGION=north"), deploys("--env", "REGION=north"), deploys()) == (True, False, True)
    shop.at.edit(PLAIN, "the health check failed", "it is not well")
    assert deploys()
    (shop.at / "production/about").unlink()
    assert deploys()
    shop.at.write("unhealthy", "")
    shop.promote("--trial", trials[1], status=1)
    (shop.at / "unhealthy").unlink()
    assert (deploys(), shop.served()) == (True, "model-2 of a")


def test_rollback_restores_the_destination_last_changed_with_its_values_and_it_stays_rolled_back(shop):
    for x, serving in ((1, "production"), (2, "staging"), (3, "production")):
        shop.run(x, "--param", f"serving={serving}", "--param", f"tag=v{x}")
    assert "no model before this one" in shop.rollback("--param", "serving=staging", status=2).err
    shop.rollback()
    assert (shop.served(), shop.served("staging")) == ("model-1 of a", "model-2 of a")
    assert (shop.at / "production/about").read_text() == "v1 10"
    assert "--anyway" in shop.run(3, "--no-cache", status=2).err
    assert shop.served() == "model-1 of a"
    shop.run(3, "--anyway")
    shop.run(3, "--param", "tag=again")
    assert shop.served() == "model-3 of a"


def test_rollback_gives_the_deploy_step_the_literals_that_it_had_unless_others_are_given(shop):
    shop.at.edit(PLAIN, "tag=tag, scale=scale)", "tag='one', scale=3)")
    first = shop.run(1, "--json").json["run_id"]
    shop.at.edit(PLAIN, "tag='one', scale=3)", "tag='two', scale=4)")
    shop.run(2)
    shop.rollback()
    assert (shop.served(), (shop.at / "production/about").read_text()) == ("model-1 of a", "one 3")
    shop.rollback("--to", first, "--param", "update.tag=two")
    assert (shop.at / "production/about").read_text() == "two 3"


@pytest.mark.parametrize("ran_then", [True, False])
def test_rollback_refuses_a_deploy_step_that_has_been_connected_to_another_model(shop, ran_then):
    shop.at.edit(PLAIN, "# ABOVE", "other = train(x=77)" if ran_then else "# ABOVE")
    shop.run(1)
    code = (shop.at / PLAIN).read_text()
    shop.at.edit(PLAIN, "update(model=train(x=x, scale=scale)", "train(x=x, scale=scale); update(model=other")
    shop.at.write(PLAIN, (shop.at / PLAIN).read_text().replace("# ABOVE", "other = train(x=77)"))
    shop.run(2)
    assert "update would not get the model that it took" in shop.rollback(status=2).err
    assert shop.served() == "model-77 of a"
    shop.at.write(PLAIN, code.replace("other = train(x=77)", ""))
    shop.rollback()
    assert shop.served() == "model-1 of a"


def test_rollback_lists_destinations_that_it_cannot_tell_apart(light, service):
    plain.write(
        light,
        """
        @component
        def train(x: int, model: Output[Model]):
            open(model.path, "w").write(str(x))

        @component
        def send(model: Input[Model], slot: str):
            import os, urllib.request as r
            r.urlopen(r.Request(os.environ["SERVICE"] + slot, open(model.path, "rb").read(), method="PUT"))

        @dsl.pipeline
        def p(x: int, slot: str):
            send(model=train(x=x).output, slot=slot)
        """,
    ).variables = {"SERVICE": service.url}
    for x, slot in ((1, "blue"), (2, "green"), (3, "blue")):
        light.run("--param", f"x={x}", "--param", f"slot={slot}", pipeline=PLAIN)
    error = light.refusal("rollback", PLAIN)
    assert "slot=blue" in error and "slot=green" in error
    light.cli("rollback", PLAIN, "--param", "slot=blue")
    assert service.by_path == {"/blue": "1", "/green": "2"}


def place(*files, component="deploy", **settings):
    known = settings_of({"parameters": settings}, ["sgd"], "/p")
    return Destination("/p", known, frozenset([component]), frozenset([component]), frozenset(f"/p/{f}" for f in files))


@pytest.mark.parametrize(
    ("one", "other", "expected"),
    [
        (place("prod/m", "last", stage="prod"), place("staging/m", "last", stage="staging"), Relation.OTHER),
        (place("srv/8080/m", n="8080"), place("srv/9090/m", n="9090"), Relation.OTHER),
        (place("live.pkl", "index", mode="full"), place("next.pkl", "index", mode="canary"), Relation.UNCLEAR),
        (place("a/m", component="to-a"), place("b/m", component="to-b"), Relation.OTHER),
        (place(endpoint="a"), place(endpoint="b"), Relation.OTHER),
        (place("prod/v1/m", tag="v1"), place("prod/v2/m", tag="v2"), Relation.SAME),
        (place("prod/m", serving="prod"), place(serving='"./prod/"'), Relation.SAME),
        (place("prod/m", serving="prod"), place(serving="/p/prod"), Relation.SAME),
        (place(replicas="1", optimizer="sgd"), place(replicas="3"), Relation.SAME),
    ],
)
def test_a_destination_is_told_by_files_and_settings(one, other, expected):
    assert one.relation_to(other) is other.relation_to(one) is expected


def test_a_model_is_compared_with_the_one_of_the_branch_that_it_will_take(shop):
    call = 'update(model=train(x=x, scale=scale).outputs["model"], serving=serving, tag=tag, scale=scale)'
    branches = [f"with dsl.If(serving == '{to}'): update(model=model, serving='{to}', tag=tag)" for to in Team.PLACES]
    shop.at.edit(PLAIN, call, "\n    ".join(["model = train(x=x).outputs['model']", *branches]))
    shop.sweep(1, 2)
    shop.run(5)
    shop.run(0, "--param", "serving=staging")
    assert "--anyway" in shop.promote(status=2).err
    shop.promote("--param", "serving=staging")
    assert (shop.served(), shop.served("staging")) == ("model-5 of a", "model-2 of a")


def test_a_worse_model_replaces_a_better_only_on_other_data_or_when_told_to(shop):
    shop.run(5)
    trials = shop.sweep(1, 2)
    assert "--anyway" in shop.promote(status=2).err
    assert "--anyway" in shop.at.refusal("run", PLAIN, "--best-of", "tuning")
    shop.promote("--param", "serving=staging")
    assert (shop.served(), shop.served("staging")) == ("model-5 of a", "model-2 of a")
    assert "is worse" in shop.promote("--trial", trials[2]).err
    shop.run(5)
    shop.at.write("data.txt", "b")
    shop.at.cli("run", PLAIN, "--best-of", "tuning")
    assert shop.served() == "model-2 of b"


def test_two_projects_with_one_store_roll_back_apart(shop, light, tmp_path):
    other, third = (Shop(Workspace(tmp_path / name, light._zygote)) for name in ("other", "third"))
    store = ("--store", tmp_path / "team.db")
    for project, x in ((shop, 1), (other, 7), (shop, 2), (other, 8)):
        project.run(x, *store)
    shop.rollback(*store)
    assert (shop.served(), other.served()) == ("model-1 of a", "model-8 of a")
    assert str(other.at.folder) in third.rollback(*store, status=2).err


def test_a_copy_of_a_project_works_on_its_own_files_and_computes_nothing_again(shop, light, tmp_path):
    trials = shop.sweep(1, 2, 3)
    shop.promote("--trial", trials[1])
    copy = Shop(Workspace(shutil.copytree(light.folder, tmp_path / "copy"), light._zygote))
    light.cli("gc", "--keep-best", "0", "--yes")
    shutil.rmtree(light.folder)
    assert copy.run(2, "--json").computed == {"update"}
    copy.rollback()
    assert copy.at.lineage.trace(copy.at / "production/model").trial.name == trials[1]
    assert len(copy.at.cli("gc", "--keep-best", "0", "--yes", "--json").json["folders"]) == 2
    assert not light.folder.exists()


def test_a_copy_of_a_project_refuses_the_root_of_the_original(shop, light, tmp_path):
    shop.sweep(1, 2)
    copy = Workspace(shutil.copytree(light.folder, tmp_path / "copy"), light._zygote)
    root = light / ".kubeflow-adapter/root"
    before = set(root.rglob("*"))
    for command in (["run", "pipeline.py"], ["sweep", "pipeline.py", "experiment.yaml", "--restart"]):
        assert f"Give --root {copy / '.kubeflow-adapter/root'}" in copy.refusal(*command, "--root", root)
    assert set(root.rglob("*")) == before
    copy.cli("run", "pipeline.py", "--root", root, "--store", light / ".kubeflow-adapter/metadata.sqlite")


def test_gc_keeps_what_a_run_took_by_path_and_refuses_a_root_that_it_cannot_reach(shop, tmp_path):
    shop.sweep(1, 2, 3, 4, options=["--root", tmp_path / "volume/root"])
    models = {path.read_text()[6]: path for path in tmp_path.glob("volume/root/train/model/*/model")}
    shop.at.write("chosen", str(models["2"]))
    release = """
        @component
        def release(path: str):
            import os, shutil
            shutil.copy(open("chosen").read(), "copied")
            os.symlink(path, "linked")
        """
    shop.at.write("release.py", plain.PRELUDE + release.replace("\n        ", "\n"))
    shop.at.cli("run", "release.py:release", "--param", f"path={models['1']}", "--root", tmp_path / "volume/root")
    (tmp_path / "volume").rename(tmp_path / "away")
    assert "cannot be reached" in shop.at.refusal("gc", "--keep-best", "1", "--yes")
    (tmp_path / "away").rename(tmp_path / "volume")
    shop.at.cli("gc", "--keep-best", "1", "--yes")
    assert {x for x, path in models.items() if path.exists()} == {"1", "2", "4"}


def test_the_lock_goes_by_renewals_and_not_by_another_machines_clock(tmp_path, monkeypatch):
    monkeypatch.setenv("KUBEFLOW_ADAPTER_LEASE_SECONDS", "0.9")
    store, series = Store.open(tmp_path / "store.sqlite"), ["index", "test"]
    index, now = Index(store, series), time.time()
    with monkeypatch.context() as behind:
        behind.setattr(time, "time", lambda: now - 3600)
        lease, entry = index.after(index.head(), LEASE, holder=Holder("elsewhere", "another boot", 1))
    store.insert(entry)

    def give_up(holder):
        raise TimeoutError(str(holder))

    with index.renewing(lease), pytest.raises(TimeoutError, match="elsewhere"), lock.held(store, series, give_up):
        pass
    with lock.held(store, series) as check:
        check()
        store.insert(index.after(index.head(), LEASE, holder=Holder("elsewhere", "another boot", 2))[1])
        with pytest.raises(AdapterError, match="took over"):
            check()


class Team:
    """Does things at random, and works out by itself what each destination must hold.

    Attributes:
        stacks: For each destination, the attempts that a rollback would go back through, and whether each succeeded.
    """

    PLACES = ("production", "staging")

    def __init__(self, shop, chance):
        self.shop, self._chance = shop, chance
        self.holds, self.stacks = dict.fromkeys(self.PLACES), {place: [] for place in self.PLACES}
        self._trials, self._rolled_back, self._last, self._data, self._count = {}, set(), None, "a", 0

    def sweep(self):
        self._count += 1
        names = self.shop.sweep(*self._chance.sample(range(1, 30), 2), name=f"sweep-{self._count}")
        self._trials |= {name: f"model-{x} of {self._data}" for x, name in names.items()}

    def run(self):
        x = self._chance.randrange(1, 30)
        self._serve(f"model-{x} of {self._data}", "run", PLAIN, "--param", f"x={x}")

    def promote(self):
        trials = [t.name for sweep in self.shop.at.lineage.experiments() for t in sweep.trials if not t.gone]
        if trials:
            name = self._chance.choice(trials)
            self._serve(self._trials[name], "promote", PLAIN, "--trial", name)

    def rollback(self):
        stack = self.stacks.get(self._last, [])
        current = stack[-1] if stack else ("", False)
        earlier = [n for n, (model, ok) in enumerate(stack[:-1]) if ok and (model != current[0] or not current[1])]
        self.shop.rollback(status=0 if earlier else 2)
        if earlier:
            del stack[earlier[-1] + 1 :]
            self.holds[self._last] = stack[-1][0]
            self._rolled_back = (self._rolled_back | {current[0]}) - {stack[-1][0]}

    def gc(self):
        self.shop.at.cli("gc", "--yes", "--keep-best", self._chance.randrange(2))

    def ask(self):
        self.shop.run(self._chance.randrange(1, 30), "--isolated")

    def edit(self):
        self._count += 1
        if self._chance.random() < 0.3:
            self.shop.at.write("data.txt", data := f"data-{self._count}")
            self._data = data
        elif "    train(x=0)\n" in (self.shop.at / PLAIN).read_text():
            self.shop.at.edit(PLAIN, "    train(x=0)\n", "    # ABOVE\n")
        else:
            self.shop.at.edit(PLAIN, "the health check", f"{self._count} the health check")
            self.shop.at.edit(PLAIN, "    # ABOVE\n", "    train(x=0)\n")

    def move(self):
        self._count += 1
        self.shop.at.folder = self.shop.at.folder.rename(self.shop.at.folder.with_name(f"moved-{self._count}"))

    def _serve(self, model, *words):
        at, destination = self.shop.at, self._chance.choice(sorted(self.stacks))
        words += ("--param", f"serving={destination}", "--param", f"tag=v{self._chance.randrange(10**6)}")
        if model in self._rolled_back:
            assert "--anyway" in at.cli(*words, status=2).err
            return
        fate = self._chance.choice(["fine", "fine", "fine", "unhealthy", "hold"])
        at.write(fate, "")
        if fate == "hold":
            process = at.start(*words)
            eventually(lambda: (at / "held").exists() and (at / "held").read_text())
            process.signal(signal.SIGKILL)
            process.wait()
            (at / "held").unlink()
        else:
            at.cli(*words, status=0 if fate == "fine" else 1)
        (at / fate).unlink()
        self.stacks[destination].append((model, fate == "fine"))
        self.holds[destination], self._last = model, destination


@pytest.mark.thorough
def test_in_any_order_a_destination_changes_only_when_told_to_and_holds_the_bytes_that_were_named(shop):
    """The long form: ACTIONS=1000 .venv/bin/pytest tests/production/test_destinations.py -k any_order --timeout 0"""
    chance = random.Random(int(os.environ.get("SEED", 1)))
    team, actions = Team(shop, chance), ["run", "sweep"]
    kinds = ["sweep", "run", "run", "promote", "promote", "rollback", "rollback", "gc", "ask", "edit", "move"]
    while len(actions) < int(os.environ.get("ACTIONS", 22)):
        actions += chance.sample(kinds, len(kinds))
    for number, action in enumerate(actions):
        getattr(team, action)()
        assert {name: shop.served(name) for name in team.holds} == team.holds, (number, action)
