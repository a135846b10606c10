"""Values are searched where they are: in a dict, or in a component's source. The winner's go into the YAML."""

import ast
import json
import textwrap

import pytest
import yaml
from hypothesis import given, strategies as st

from kubeflow_adapter.frontends.kfp.literals import Literals
from tests.support import plain
from tests.support.plain import PLAIN, value_of
from tests.support.workspace import choices

SOURCE = textwrap.dedent("""\
    def train(rate: float = 0.5):
        EPOCHS, title = 10, "größe"; SHIFT = -1
        twice = 1
        for twice in range(3):
            counter = 0
            counter += 1
        settings = {"depth": 3, "tree": {"leaves": 7}, "seed": 1}
        settings["seed"] = 2
        forest = ensemble.Forest(  # A comment, with a bracket (
            trees=100, rate=rate,
            sizes=(64,
                   32),
            depth=None, solver="lbfgs", version="1",
        )
        layers = [Dense(units=8), Dense(units=4, use_bias=True)]
        boost({"eta": 0.3}, rows)
        Ridge(), Lasso((0.5),), Tree(*given)
        fail()
""")
LITERALS = Literals(SOURCE)


def test_each_literal_has_one_name_and_what_is_set_twice_has_none():
    assert {name: literal.value for name, literal in LITERALS.found.items()} == {
        "EPOCHS": 10,
        "title": "größe",
        "SHIFT": -1,
        "settings.depth": 3,
        "settings.tree.leaves": 7,
        "Forest.trees": 100,
        "Forest.sizes": (64, 32),
        "Forest.depth": None,
        "Forest.solver": "lbfgs",
        "Forest.version": "1",
        "Dense-1.units": 8,
        "Dense-2.units": 4,
        "Dense.use_bias": True,
        "boost.eta": 0.3,
    }


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("Dense.units", "Name one of: train.Dense-1.units for `layers = [Dense(units=8)"),
        ("twice", "sets twice more than once: `twice = 1`, `for twice in range(3):`. It has: train.rate, train.EPOCHS"),
        ("counter", "sets counter more than once"),
        ("settings.seed", "sets settings.seed more than once"),
        ("Forest.tres", "Did you mean Forest.trees"),
        ("Forest.rate", "computes Forest.rate"),
        ("Forest.kwargs.trees", "write train.Forest.trees"),
        ("Ridge.alpha", "write train.Ridge.kwargs.alpha"),
        ("EPOCH", "Did you mean EPOCHS?"),
    ],
)
def test_a_name_that_leads_to_no_one_literal_is_refused_with_the_choices(name, words):
    assert LITERALS.get(name) is None
    assert words in str(LITERALS.refusal("train", name, ["rate"]))


@given(
    st.dictionaries(
        st.sampled_from(["EPOCHS", "title", "SHIFT", "settings.tree.leaves", "Forest.sizes", "Dense-2.units"]),
        st.integers() | st.floats(allow_nan=False, allow_infinity=False) | st.text().map("x".__add__),
    )
)
def test_any_value_stays_a_value_and_no_line_moves(values):
    changed = LITERALS.source_with(values)
    now = {name: literal.value for name, literal in Literals(changed).found.items()}
    assert now == {name: literal.value for name, literal in LITERALS.found.items()} | values
    assert ast.parse(changed).body[0].body[-1].lineno == SOURCE.count("\n")


def test_an_argument_is_added_to_any_call_and_text_can_spell_none_or_a_tuple():
    added = {f"{call}.kwargs.{name}": 1 for call in ("Ridge", "Lasso", "Tree", "Forest") for name in "ab"}
    changed = ast.unparse(ast.parse(LITERALS.source_with(added | {"Forest.sizes": "[8, 4]", "Forest.solver": "None"})))
    assert "Ridge(a=1, b=1), Lasso(0.5, a=1, b=1), Tree(*given, a=1, b=1)" in changed
    assert "sizes=(8, 4), depth=None, solver=None, version='1', a=1, b=1)" in changed


PIPELINE = """
    @component
    def prepare() -> int:
        print("prepare", 0, file=open("calls.log", "a"))
        return 1000

    @component
    def train(base: int, params: dict, model: Output[Model], shift: int = 0) -> float:
        EPOCHS = 1
        print("train", 0, file=open("calls.log", "a"))
        open(model.path + ".json", "w").write(str(EPOCHS))
        return base + 100 * EPOCHS + 10 * params["tree"]["depth"] + round(0.25, ndigits=1) + shift

    @dsl.pipeline
    def p(params: dict = {"tree": {"depth": 1}, "name": "a"}):
        train(base=prepare().output, params=params)
"""


def test_a_sweep_searches_them_and_its_winner_is_traced_compiled_and_equal_to_the_same_edit_by_hand(light):
    plain.write(light, PIPELINE)
    before = (light / PLAIN).read_text()
    searched = {"train.EPOCHS": (1, 2), "params.tree.depth": (1, 3), "train.round.ndigits": (2,), "train.shift": (4,)}
    light.experiment(*(choices(name, *values) for name, values in searched.items()), metric="train.Output")
    trials = light.sweep(pipeline=PLAIN).json["trials"]
    assert [trial["metrics"]["train.Output"] for trial in trials] == [1114.25, 1134.25, 1214.25, 1234.25]
    assert (light.calls(), (light / PLAIN).read_text()) == ({"prepare": 1, "train": 4}, before)

    model = trials[-1]["model"]
    assert model.endswith("/model.json") and (light / model).read_text() == "2"
    assert "EPOCHS" in light.cli("trace", model).out

    light.cli("compile", PLAIN, "--best-of", "tuning", "-o", "best.yaml")
    spec = yaml.safe_load((light / "best.yaml").read_text())
    assert spec["root"]["inputDefinitions"]["parameters"]["params"]["defaultValue"]["tree"] == {"depth": 3}
    light.python("from kfp import components; components.load_component_from_file('best.yaml')")
    compiled = light.run(pipeline="best.yaml")
    assert (compiled.computed, value_of(compiled.steps["train"])) == (set(), 1234.25)


@pytest.mark.parametrize(
    ("parameter", "words"),
    [
        ("params.tree.dept=1", "Did you mean params.tree.depth?"),
        ("train.EPOCH=1", "Did you mean EPOCHS?"),
        ("train.params.name=b", "Set the pipeline's input params"),
    ],
)
def test_a_wrong_name_is_refused_before_any_step(light, parameter, words):
    assert words in plain.write(light, PIPELINE).refusal("run", PLAIN, "--param", parameter)
    assert not light.calls()


def test_an_entry_goes_into_the_dict_that_is_given_and_into_json_text(light):
    plain.write(
        light,
        """
        @component
        def echo(a: dict, b: str) -> list:
            return [a, b]

        @dsl.pipeline
        def p(a: dict, b: str = '{"rate": 1}'):
            echo(a=a, b=b)
        """,
    )
    assert "Give it as --param a=JSON" in light.refusal("run", PLAIN, "--param", "a.x=1")
    given = ["--param", "a.x=0.5", "--param", 'a={"x": 1, "y": 2}', "--param", "b.rate=2"]
    a, b = value_of(light.run(*given, pipeline=PLAIN).steps["echo"])
    assert (a, json.loads(b)) == ({"x": 0.5, "y": 2}, {"rate": 2})


def test_the_yaml_keeps_a_required_input_the_pod_settings_and_the_values_of_each_nested_call(light):
    plain.write(
        light,
        """
        from kfp import kubernetes

        @component
        def add(a: int, b: int) -> int:
            STEP = 1
            return a + b + STEP

        @dsl.pipeline
        def inner(a: int, b: int) -> int:
            return kubernetes.add_node_selector(add(a=a, b=b), "disk", "ssd").output

        @dsl.pipeline
        def p(a: int):
            inner(a=add(a=a, b=0).output, b=10)
        """,
    )
    light.cli("compile", PLAIN, "--param", "inner.b=20", "--param", "inner.add.STEP=300", "-o", "p.yaml")
    assert "disk: ssd" in (light / "p.yaml").read_text()
    assert "No value or default for a" in light.refusal("run", "p.yaml")
    assert value_of(light.run("--param", "a=1", pipeline="p.yaml").steps["inner.add"]) == 322
