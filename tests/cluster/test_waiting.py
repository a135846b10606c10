"""When a wait ends, and how a log is followed."""

import itertools

import pytest

from kubeflow_adapter.cluster.waiting import PATIENCE_VARIABLE, Obstacle, Stuck, Unfinished, wait_for
from kubeflow_adapter.sweep.remote.scheduler.following import _Log


def wait_on(obstacle, looks):
    told, results = [], itertools.chain([Unfinished([obstacle], is_working=False)] * looks, ["done"])
    return wait_for("It", lambda: next(results), told.append, itertools.repeat(0.002)), told


def test_only_a_queue_is_waited_for_without_limit(monkeypatch):
    monkeypatch.setenv(PATIENCE_VARIABLE, "0.001")
    assert wait_on(Obstacle("it", "suspended", is_queued=True), 100) == ("done", ["it is waiting: suspended"])
    with pytest.raises(Stuck):
        wait_on(Obstacle("it", "Unschedulable"), 100)


def test_a_quota_that_demands_limits_needs_a_fix_and_a_full_one_does_not():
    demanding = Obstacle("it", "failed quota: q: must specify limits.cpu")
    assert demanding.needs_a_fix and str(demanding).endswith("Give --cpu and --memory")
    assert not Obstacle("it", "exceeded quota: q, requested: pods=1").needs_a_fix


def test_a_claim_that_is_missing_needs_a_fix_and_one_that_is_not_yet_bound_does_not():
    assert Obstacle("it", '0/1 nodes are available: persistentvolumeclaim "a" not found. not found').needs_a_fix
    assert not Obstacle("it", "pod has unbound immediate PersistentVolumeClaims. not found").needs_a_fix


def test_each_line_of_a_log_is_given_once_though_it_is_rotated_or_cut_in_a_line():
    class Kubelet:
        texts = iter(["t1 a\nt2 a\nt3 unfini", None, "t2 a\nt3 unfinished\n", "t4 Result: {}\n"])

        def log(self, *_, **query):
            windows.append("since_seconds" in query)
            return next(self.texts)

    windows, log = [], _Log(Kubelet(), "pod", "main")
    assert [log.new_lines() for _ in range(4)] == [["a", "a"], [], ["unfinished"], ["Result: {}"]]
    assert windows == [False, True, True, True]
