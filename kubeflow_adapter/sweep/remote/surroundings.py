"""Settle what the user has left open, by what their cluster has."""

import contextlib
import dataclasses
import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from kubeflow_adapter.cluster import kfp_api, kfp_install, roles, security
from kubeflow_adapter.cluster.kfp_install import KfpInstall
from kubeflow_adapter.cluster.kubernetes_api import Forbidden, Kubernetes
from kubeflow_adapter.cluster.namespace import NAME, NamespaceSettings
from kubeflow_adapter.cluster.settings import IN_ONE_POD, KATIB, KUBERNETES, ON_KFP, Cluster
from kubeflow_adapter.cluster.workloads import KATIB_LABEL
from kubeflow_adapter.errors import BadInput
from kubeflow_adapter.experiment import extensions, rules
from kubeflow_adapter.files import is_staged
from kubeflow_adapter.katib import progress
from kubeflow_adapter.pipeline.setup import Setup
from kubeflow_adapter.sweep.options import SweepOptions
from kubeflow_adapter.values import from_fields


@dataclass(frozen=True)
class Surroundings:
    """What is known of the place where a sweep will run. Without a cluster to ask, that is nothing."""

    kubernetes: Kubernetes | None = None
    settings: NamespaceSettings | None = None
    labels: Mapping[str, str] | None = None  # The namespace's, if the user may read them.
    kfp: KfpInstall | None = None
    may_have_kfp: bool = True
    choices: list[str] = field(default_factory=list)  # Sentences that say what was chosen, and why.

    @classmethod
    def seen(cls, kubernetes: Kubernetes, cluster: Cluster) -> "Surroundings":
        settings, labels, kfp = None, None, None
        with contextlib.suppress(Forbidden):
            settings = NamespaceSettings.of(kubernetes)
        with contextlib.suppress(Forbidden):
            if (namespace := kubernetes.find("Namespace", kubernetes.namespace)) is None:
                fix = f"Check -n, or run: kubeflow-adapter provision -n {kubernetes.namespace} --apply"
                raise BadInput(f"The cluster has no namespace {kubernetes.namespace}", fix=fix)
            labels = namespace["metadata"].get("labels", {})
        # An address that the user gives is taken on trust, unless it is that of KFP's usual Service.
        home, may_have_kfp = kfp_api.namespace_of(cluster.kfp_endpoint), True
        if home and cluster.kfp_endpoint.partition("//")[2].startswith("ml-pipeline."):
            try:
                may_have_kfp = bool(kfp := KfpInstall.seen(kubernetes, home))
            except Forbidden:
                if settings and settings.kfp is not None and home == kfp_install.USUAL_NAMESPACE:
                    may_have_kfp = bool(kfp := from_fields(KfpInstall, settings.kfp) if settings.kfp else None)
        return cls(kubernetes, settings, labels, kfp, may_have_kfp)

    def filled_in(self, setup: Setup, cluster: Cluster) -> tuple[Setup, Cluster]:
        """With the namespace's settings wherever these are silent."""
        changes: dict[str, Any] = {}
        if (self.labels or {}).get("pod-security.kubernetes.io/enforce") == "restricted":
            changes["restricted"] = True
        if self.kfp and not cluster.kfp_object_store:
            changes["kfp_object_store"] = self.kfp.object_store
        if settings := self.settings:
            unshadowed = {c: path for c, path in settings.volumes.items() if path not in cluster.volumes.values()}
            changes["volumes"] = {**unshadowed, **cluster.volumes}
            changes["secrets"] = {
                **{n: s for n, s in settings.secrets.items() if n not in setup.env},
                **cluster.secrets,
            }
            changes["one_node_claims"] = sorted(
                {*cluster.one_node_claims, *filter(self._is_for_one_node, changes["volumes"])}
            )
            if NAME in changes["volumes"] and cluster.volume_group is None:
                changes["volume_group"] = security.USER
            if not setup.store:
                changes["store_password_secret"] = cluster.store_password_secret or settings.store_password_secret
                changes["store_ca_secret"] = cluster.store_ca_secret or settings.store_ca_secret
            places: dict[str, Any] = {"store": setup.store or settings.store, "root": setup.root or settings.root}
            setup = dataclasses.replace(setup, env={**settings.env, **setup.env}, **places)
        return setup, dataclasses.replace(cluster, **changes)

    def _is_for_one_node(self, claim: str) -> bool:
        assert self.kubernetes is not None
        with contextlib.suppress(Forbidden):
            if found := self.kubernetes.find("PersistentVolumeClaim", claim):
                return found["spec"]["accessModes"] == ["ReadWriteOnce"]
        return claim == NAME

    def scheduler_for(self, document: Mapping[str, Any], cluster: Cluster, options: SweepOptions) -> str:
        if self.kubernetes is None or cluster.scheduler == KUBERNETES:
            return cluster.scheduler or KATIB
        namespace, why_not = self.kubernetes.namespace, ""
        lacks_label = self.labels is not None and not KATIB_LABEL.items() <= self.labels.items()
        if not progress.is_installed(self.kubernetes):
            if cluster.scheduler == KATIB:
                raise BadInput("The cluster has no Katib", fix="Install Katib, or drop --scheduler katib.")
            why_not = "the cluster has no Katib"
        elif not cluster.scheduler and self.kubernetes.find("ServiceAccount", roles.SWEEP_ACCOUNT):
            lacks = _beyond_katib(document, options)
            why_not = f"Katib cannot do {lacks}" if lacks else f"{namespace} lacks Katib's label" * lacks_label
        if lacks_label and not why_not:
            (label,) = map("=".join, KATIB_LABEL.items())
            cause = f"Katib refuses Experiments in {namespace}, which lacks its label"
            raise BadInput(cause, fix=f"Run: kubectl label namespace {namespace} {label}")
        if not cluster.scheduler:
            chosen = f"kubernetes, our own loop, since {why_not}" if why_not else "katib, since it is installed"
            self.choices.append(f"Scheduler: {chosen}.")
        return KUBERNETES if why_not else KATIB

    def kind_for_plain_kfp(self, setup: Setup, cluster: Cluster) -> str:
        given_root = None if self.settings and setup.root == self.settings.root else setup.root
        if cluster.trial_kind:
            return cluster.trial_kind
        if not self.may_have_kfp:
            self.choices.append("Each trial runs in one pod, since the cluster has no KFP.")
        elif self.settings and not (self.kfp or given_root) and cluster.kfp_endpoint == Cluster.kfp_endpoint:
            self.choices.append(
                "Each trial runs in one pod, since you may not look for KFP. To use it, give --trial-kind kfp."
            )
        elif given_root and not is_staged(os.fspath(given_root)):
            self.choices.append("Each trial runs in one pod, since KFP's tasks cannot share a root on a volume.")
        else:
            self.choices.append("KFP runs the tasks. With --trial-kind job, each trial would run in one pod.")
            return ON_KFP
        return IN_ONE_POD

    def for_kfp(self, setup: Setup, cluster: Cluster) -> tuple[Setup, Cluster]:
        """For a plain KFP pipeline whose tasks KFP runs. They can share only a bucket."""
        if self.kubernetes and self.settings and setup.root == self.settings.root and not is_staged(self.settings.root):
            setup = dataclasses.replace(setup, root=kfp_install.root_for(self.kubernetes.namespace))
        return setup, self.with_account(cluster)

    def with_account(self, cluster: Cluster) -> Cluster:
        """For Jobs that call KFP."""
        if not self.may_have_kfp:
            raise BadInput(
                f"The cluster has no KFP at {cluster.kfp_endpoint}", fix="Give --trial-kind job, or --kfp-endpoint."
            )
        needs_one = self.kfp and self.kfp.is_multi_user and not cluster.service_account
        return dataclasses.replace(cluster, service_account=roles.TRIAL_ACCOUNT) if needs_one else cluster

    def check_kfps_store(self) -> None:
        """For a sweep that has no other store."""
        if self.kubernetes and not (self.kfp.has_mlmd if self.kfp else self.may_have_kfp):
            fix = f"Give --store, or run: kubeflow-adapter provision -n {self.kubernetes.namespace} --apply"
            raise BadInput("The trials have no store that they could share", fix=fix)


def _beyond_katib(document: Mapping[str, Any], options: SweepOptions) -> str:
    experiment, _ = rules.examined(document)
    if (algorithm := experiment.spec.algorithm.algorithm_name) in rules.PIPELINE_BAYES:
        return algorithm
    return next((fault.path for fault in extensions.beyond_katib(experiment)), next(iter(options.flags()), ""))
