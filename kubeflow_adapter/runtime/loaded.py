"""A pipeline that has been loaded into this process, with what its steps need in order to start from that state."""

import contextlib
import dataclasses
import os
import sys
import threading
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from kubeflow_adapter import redaction
from kubeflow_adapter.cache.watching import coarse, step
from kubeflow_adapter.cache.watching.loading import Loading
from kubeflow_adapter.code_digest import Sources
from kubeflow_adapter.errors import BadInput
from kubeflow_adapter.pipeline import Node, Plan, Role, env, reference, runners, scoring
from kubeflow_adapter.pipeline.binding import Binding, bind, bindings_for, with_pinned
from kubeflow_adapter.pipeline.scoring import Scoring
from kubeflow_adapter.pipeline.setup import Setup
from kubeflow_adapter.processes import debugger, devices, flags, log_filter
from kubeflow_adapter.processes.debugger import Debugging
from kubeflow_adapter.processes.generators import Generators, SeedWatch, seed_all
from kubeflow_adapter.runtime.front_end import Loader, StepRequest
from kubeflow_adapter.runtime.rules import ISOLATED, TRIAL, Rules
from kubeflow_adapter.store.location import Location
from kubeflow_adapter.values import digest, texts_in


@dataclass(frozen=True)
class Prepared:
    """A plan that is ready to run."""

    plan: Plan  # With its values in place, and its code digested.
    bindings: Sequence[Binding]
    left_out: Mapping[str, str]  # The nodes that will be skipped, each with the reason.

    @property
    def running(self) -> list[Node]:
        return [node for node in self.plan.nodes if node.id not in self.left_out]


@dataclass(frozen=True)
class Surroundings:
    """The working folder, the environment and the import path of a process."""

    folder: str = dataclasses.field(default_factory=os.getcwd)
    variables: Mapping[str, str] = dataclasses.field(default_factory=lambda: dict(os.environ), repr=False)
    import_path: Sequence[str] = dataclasses.field(default_factory=lambda: list(sys.path))

    def restore(self) -> None:
        os.chdir(self.folder)
        for name in set(os.environ) - set(self.variables):
            del os.environ[name]
        os.environ.update(self.variables)
        sys.path[:] = self.import_path


@contextlib.contextmanager
def loading(
    setup: Setup, loader: Loader, files: Mapping[str, bytes] | None = None, searched: Mapping[str, str] | None = None
) -> Iterator["LoadedPipeline"]:
    """Load a pipeline, with its `env` set. Within the block, its source files stay as they were first read.

    Args:
        files: Contents to use in place of what is on disk now, by path.
        searched: A trial's values.
    """
    sources = Sources(files)
    with contextlib.ExitStack() as stack:
        stack.enter_context(env.kept_out_of_errors(setup.env))
        stack.enter_context(env.applied(setup.env))
        devices.keep_to_share()
        given = [*setup.parameters.values(), *setup.arguments.values()]
        stack.enter_context(redaction.hiding(setup.env, texts_in(given)))
        stack.enter_context(log_filter.for_python())
        stack.enter_context(sources.serving())
        if sys.breakpointhook is sys.__breakpointhook__:  # Otherwise an IDE has a debugger of its own here.
            stack.enter_context(debugger.ready(Debugging(debugger.is_at_terminal())))
        if isinstance(setup.pipeline, str | reference.Pickled):  # An object comes from a program with flags of its own.
            stack.enter_context(flags.without_ours(reference.program_name(str(setup.pipeline)), sources))
        watch = stack.enter_context(contextlib.closing(SeedWatch()))
        loaded = LoadedPipeline(setup, searched or {}, loader, sources, watch)
        if secrets := loaded.secrets:
            stack.enter_context(env.kept_out_of_errors(secrets))
            stack.enter_context(redaction.hiding({**secrets, **setup.env}))
        yield loaded


class LoadedPipeline:
    """Binds values to a loaded pipeline, digests its code, and gives each step the state that loading left.

    Attributes:
        setup: Its `parameters` include the searched values. Its `arguments` are all that the factory was given.
        arguments: Those that the factory accepts.
        fixed_arguments: Those that it is given when no parameter sets any.
        own: The values that the pipeline's file gives it.
    """

    def __init__(
        self, setup: Setup, searched: Mapping[str, str], loader: Loader, sources: Sources, watch: SeedWatch
    ) -> None:
        setup = dataclasses.replace(setup, parameters={**setup.parameters, **searched})
        self.loader, self._watch, self.fixed_arguments = loader, watch, setup.arguments
        step.obstacle()  # This refuses a setting that is wrong, before anything has run.
        self.surroundings_before = Surroundings()
        self.digested: list[Node] = []  # The nodes whose code has been imported, in that order.
        self._threads_before = set(threading.enumerate())
        self.loading = Loading(sources, setup.arguments_digest, setup.env)
        with self.loading.watching(), runners.held_back():
            load = loader(setup, sources)
        redaction.learn(text.decode(errors="replace") for text in sources.files.values())
        self.front_end, self._ran_here, self.arguments = load.front_end, load.ran_here, load.arguments
        self.own, self.loading.read_apart = load.own, load.own.files
        self.setup, self._passed = setup.with_arguments(load.passed), load.passed
        plan = with_pinned(self.plan, setup.pinned).with_deploy_steps(setup.deploy_steps).with_allowed(setup.allow)
        defaults = {name: binding.default for name, binding in load.arguments.items() if binding.default is not None}
        self.front_end.plan = dataclasses.replace(plan.with_max_ages(setup.max_ages), argument_defaults=defaults)
        for node_id in setup.forced:
            plan.node(node_id)  # This refuses a name that is wrong.
        self.loading.folder, self.loading.arguments = self.plan.folder, self.setup.arguments_digest
        if not self._ran_here:  # The program imported it earlier, so we cannot tell what that seeded.
            watch.close()
        self._after_load = watch.seeded()
        self._after_imports: list[tuple[set[str], Generators]] = []

    @property
    def plan(self) -> Plan:
        return self.front_end.plan

    @property
    def store_location(self) -> Location:
        return self.setup.store_location(self.front_end.own_store)

    @property
    def secrets(self) -> dict[str, str]:
        """Beside those of `--env`: values whose names tell, and the variables that a cluster takes from Secrets."""
        fixed = {name: value for name, value in self.setup.parameters.items() if name not in self.setup.searched}
        from_secrets = (name for node in self.plan.nodes for name in node.secret_variables if name in os.environ)
        return {**self.own.secrets, **dict(env.secrets_in(fixed)), **{name: os.environ[name] for name in from_secrets}}

    @property
    def started_threads(self) -> bool:
        return not self._threads_before.issuperset(threading.enumerate())

    def bindings(self, names: Iterable[str]) -> list[Binding]:
        aliases, values = self.setup.aliases, self.setup.parameters
        return bindings_for(self.plan, self.front_end.binding_at, names, aliases, self.arguments, values)

    @property
    def argument_bindings(self) -> list[Binding]:
        """The parameters that went to the pipeline's factory, and so are in the plan already."""
        pairs = ((name, target) for name in self.setup.parameters for target in self.setup.targets_of(name))
        return [dataclasses.replace(self.arguments[t], name=name) for name, t in pairs if t in self._passed]

    def bound(self, bindings: Sequence[Binding], values: Mapping[str, Any], ignoring: Iterable[str] = ()) -> Plan:
        pinned = self.setup.pinned
        defaults = {b.name: pinned[b.target] for b in bindings if not b.path and b.target in pinned}
        try:
            return bind(self.plan, self.front_end.with_variables, bindings, {**defaults, **values}, set(ignoring))
        except BadInput as error:  # The file may well have the value that is lacking.
            error.args = (" ".join([str(error), *(f"Note that {doubt}." for doubt in self.own.doubts)]),)
            raise

    def prepare(self, rules: Rules, others: Mapping[str, str] | None = None) -> Prepared:
        """Put the setup's values into the plan, with `others` over them, and digest its code. Refuses bad input."""
        values = {**self.setup.parameters, **(others or {})}
        bindings, until = self.bindings(values), self.setup.until
        if until:
            self.plan.node(until)  # This refuses a name that is wrong.
        if not rules.only_scores:
            left_out = rules.left_out(self.plan, until)
        elif not self.plan.dialect.imports_code:
            left_out = rules.left_out(self.scored(self.plan), until)
        else:  # Only a step's code tells what it reports.
            left_out = self._not_to_import(until)
        plan = self.bound(bindings, values, ignoring=left_out)
        plan = self.scored(self.with_code(plan, (node.id for node in plan.nodes if node.id not in left_out)))
        left_out = rules.left_out(plan, until)
        self.check(binding for binding in bindings if binding.name in values or binding.name in self.setup.bind)
        return Prepared(plan, bindings, left_out)

    def scored(self, plan: Plan) -> Plan:
        """The plan with the nodes that give the Experiment's metrics, and those that are later."""
        wanted = Scoring(self.setup.metrics, self.reached(), self.setup.formats)
        return scoring.scored(plan, self.front_end, wanted, self.setup.until)

    def reached(self) -> set[str]:
        """The nodes that the searched parameters go into."""
        setup, everywhere = self.setup, [node.id for node in self.plan.nodes]
        if setup.reached:
            return set(everywhere).intersection(setup.reached)
        searched = [name for name in setup.searched if name in setup.parameters]
        reached = {node for binding in self.bindings(searched) if binding.name in searched for node in binding.nodes}
        for argument in (binding.name for binding in self.argument_bindings if binding.name in searched):
            reached.update(setup.reach.get(argument, everywhere))
        return reached

    def _not_to_import(self, until: str | None) -> dict[str, str]:
        """With `until`, the steps after it may lack their values or their code. They are needed only for a score."""
        if until:
            left_out, values = ISOLATED.left_out(self.plan, until), self.setup.parameters
            plan = self.bound(self.bindings(values), values, ignoring=left_out)
            plan = self.scored(self.with_code(plan, (node.id for node in plan.nodes if node.id not in left_out)))
            if not TRIAL.left_out(plan, until).keys() ^ left_out.keys() and any(plan.givers.values()):
                return left_out
        return self.plan.held_back()

    def check(self, bindings: Iterable[Binding]) -> None:
        for binding in bindings:
            self.front_end.check_binding(binding)

    def with_code(self, plan: Plan, node_ids: Iterable[str]) -> Plan:
        """The plan with the code of these nodes imported and digested."""
        wanted = set(node_ids)
        return plan.with_nodes(self.with_own_code(node) if node.id in wanted else node for node in plan.nodes)

    def with_own_code(self, node: Node) -> Node:
        before, modules = self._watch.seeded(), set(self.front_end.sources.imported)
        watching = self.loading.watching() if self.plan.dialect.imports_code else contextlib.nullcontext()
        with watching, runners.held_back():
            node = dataclasses.replace(node, code=self.front_end.code_of(node, self.loading.walk()))
        # A step's own module may seed on import. In pods, that would reach only the steps that import the module.
        if (after := self._watch.seeded()) != before:
            self._after_imports.append((self.front_end.sources.imported - modules, after))
            self._watch.go_back_to(self._after_load)
        if node.role is Role.COMPONENT:
            code = self.loading.added_to(node.code)
            entries = {**code.entries, **self._seeds(node)}
            node = dataclasses.replace(node, code=dataclasses.replace(code, entries=entries))
        self.digested.append(node)
        return node

    @contextlib.contextmanager
    def running(self, request: StepRequest) -> Iterator[StepRequest]:
        """Give a step its generators, and watch what it reads and runs. Gives the request to execute."""
        devices.keep_to_share()
        self.generators_for(request.node).restore()
        if request.seed is not None:  # The steps of a loop must not all draw the same numbers.
            seed_all(int(digest(request.seed, request.node.id)[:7], 16))
        assert request.watch is not None
        node, copy = request.node, request.watch.working_copy
        if node.is_unwatched:
            with step.unwatched(request.watch):
                yield request
            return
        if not request.watch.is_supervised:
            coarse.drop_outdated_bytecode(request.watch)
            paths = {name: copy.within_copy(text) for name, text in node.parameters.items() if isinstance(text, str)}
            node = node.with_parameters(paths)
        with step.watching(request.watch, node.code, self.loading.loaded_code()):
            yield dataclasses.replace(request, node=node)

    def generators_for(self, node: Node) -> Generators:
        """The random generators as loading, and then importing the node's own code, left them."""
        for files, generators in self._after_imports:
            if files.intersection(node.code.files):
                return generators
        return self._after_load

    def _seeds(self, node: Node) -> dict[str, str]:
        """The state of each seeded generator counts, however loading came to seed it or to draw from it."""
        states = vars(self.generators_for(node)) | ({} if self._ran_here else {"python": None})
        states |= dict.fromkeys(self.loading.seeded_by_chance)
        return {f"the random generator of {name}": digest(state) for name, state in states.items() if state is not None}
