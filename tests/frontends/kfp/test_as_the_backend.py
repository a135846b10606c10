"""Where KFP's backend and `kfp.local` differ, and what newer SDKs add."""

import inspect

import pytest
from kfp import dsl

from kubeflow_adapter.frontends.kfp import backend_spec, execution, texts
from kubeflow_adapter.frontends.kfp.task import Task, TaskCall, Values
from tests.support import plain
from tests.support.plain import PLAIN, value_of

HAS_POLICIES = "policy" in inspect.signature(dsl.PipelineTask.set_retry).parameters


@pytest.mark.parametrize(
    ("value", "text"),
    [(1e-5, "0.00001"), (3.0, "3"), (1e22, "1" + "0" * 22), (True, "true"), ([1e-7, 2.0, "é&"], '[1e-7,2,"é\\u0026"]')],
)
def test_a_value_is_written_as_go_writes_it(value, text):
    assert texts.as_text(value) == text


def test_a_text_input_and_an_f_string_get_any_value_as_that_text(light):
    plain.write(
        light,
        """
        @component
        def echo(item: str, field: str, path: str) -> list:
            return [item, field, path]

        @dsl.pipeline
        def p(rate: float = 1e-5, items: list = [{"n": 3, "a": [True]}]):
            with dsl.ParallelFor(items) as item:
                echo(item=item, field=item.n, path=f"runs/{rate}")
        """,
    )
    assert value_of(light.run(pipeline=PLAIN).steps["echo.0"]) == ['{"a":[true],"n":3}', "3", "runs/0.00001"]


def test_a_secret_or_a_toleration_whose_input_has_no_value_is_left_out():
    named, unset = ({"componentInputParameter": name} for name in ("named", "unset"))
    settings = {
        "secretAsEnv": [{"secretNameParameter": named}, {"secretNameParameter": unset, "keyToEnv": []}],
        "tolerations": [{"tolerationJson": unset}],
        "nodeSelector": {"nodeSelectorJson": unset},
    }
    assert execution._with_settings(settings, {"kubernetes named": "login"}) == {
        "secretAsEnv": [{"secretNameParameter": {"runtimeValue": {"constant": "login"}}}],
        "tolerations": [],
    }


def test_kfp_itself_retries_a_lost_pod_and_is_given_the_deadline_and_the_lifetimes():
    policy = {"maxRetryCount": 2, "policy": "POLICY_ON_ERROR"}
    call = TaskCall(Task("fit", {}, {}, retry_policy=policy), Values(), "p", "run", "minio://b/root", "1-a")
    times = {"activeDeadlineSeconds": 60, "resourceTtlOnSuccess": 9}
    pipeline, platform = backend_spec.spec_of(call, {}, {}, times | {"workspace": {}})
    assert (pipeline["root"]["dag"]["tasks"]["fit"]["retryPolicy"], call.task.pauses_before_retries()) == (policy, [])
    assert platform == {"platforms": {"kubernetes": {"pipelineConfig": times}}}


@pytest.mark.thorough
@pytest.mark.skipif(not HAS_POLICIES, reason="it needs kfp 2.18")
def test_here_only_failed_code_is_retried_and_a_run_ends_at_its_deadline(light):
    plain.write(
        light,
        """
        @component
        def work(name: str, seconds: int):
            import time
            print(name, 0, file=open("calls.log", "a"), flush=True)
            time.sleep(seconds)
            raise ValueError

        @dsl.pipeline
        def retried():
            for policy in ("OnError", "OnFailure"):
                work(name=policy, seconds=0).set_retry(1, policy=policy)

        @dsl.pipeline(pipeline_config=dsl.PipelineConfig(active_deadline_seconds=1))
        def late():
            work(name="slow", seconds=600)
        """,
    )
    light.run(pipeline=f"{PLAIN}:retried", status=1)
    assert light.calls() == {"OnError": 1, "OnFailure": 2}
    assert "longer than its deadline of 1.0 s" in light.run(pipeline=f"{PLAIN}:late", status=1).err
