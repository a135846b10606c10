"""The name of every note that we store.

A note is a small JSON value that ML Metadata has no field for, kept in a context of its own. It is found by its
*subject*, a list such as `["producer", 17]`, whose digest is the context's external id. A *series* is a subject
that is followed by 1, 2, 3 and so on.

Each function gives a subject, and its docstring says what the note holds. Add subjects, and never change one.
"""

from collections.abc import Mapping, Sequence

from kubeflow_adapter.store import names

Subject = Sequence[object]


def format_version() -> Subject:
    """The store's format."""
    return ["format"]


def homes() -> Subject:
    """The `folders` that a project has been in, and where its `store` and its `root` are within them."""
    return ["homes"]


# Runs and steps.


def run_values(pipeline: str, run_id: str) -> Subject:
    """The parameter values that a run began with."""
    return ["run", pipeline, run_id]


def unnamed_step(token: str) -> Subject:
    """Not a note, but the execution of a step that nobody races for. A write that is sent twice conflicts by it."""
    return ["unnamed step", token]


def receipt(token: str, state: int) -> Subject:
    """Nothing. It is stored with an execution's outputs, so that a write that is sent twice conflicts with itself."""
    return ["receipt", token, state]


def run_record(pipeline: str, run_id: str) -> Subject:
    """How a run was started, and by whom: a `RunRecord`."""
    return ["run record", pipeline, run_id]


def values_in_source(code: str) -> Subject:
    """By the names that an Experiment would search, the literals in the steps' source that has this digest."""
    return ["values in source", code]


def values_of_tasks(pipeline: str, run_id: str) -> Subject:
    """A series: the parameter values that each task of a KFP run was given."""
    return ["task values", pipeline, run_id]


def last_production_run(reference: str) -> Subject:
    """The pipeline's name and the id of the last run of a PIPELINE that could touch production."""
    return ["last production run", reference]


def deploy_steps(pipeline: str) -> Subject:
    """The nodes that `--deploy` last named, each with a digest of its inputs. Format 1 has a list of the nodes."""
    return ["deploy steps", pipeline]


def rolled_back(pipeline: str) -> Subject:
    """For the digest of each model that was rolled back, the run that had served it."""
    return ["rolled back", pipeline]


def last_push(pipeline: str) -> Subject:
    """The id of the execution that last pushed a model, and its node's place in the plan."""
    return ["last push", pipeline]


def promotion_ending(run_id: str) -> Subject:
    """For a promotion or a rollback that came to its end: its `refusal`, or else the run that it is `served_by`."""
    return ["promotion ended", run_id]


def last_run_in_a_pod(pipeline: str) -> Subject:
    """Like `last_production_run`, for a promotion or a rollback in a pod. There, many projects have the same path."""
    return ["last run in a pod", pipeline]


def errand(job: str) -> Subject:
    """Empty when the Job is made. Its pod writes a `result` or an `error`, and whoever reads that empties it again."""
    return ["errand", job]


def attempts(pipeline: str, run_id: str, node: str) -> Subject:
    """A series of executions, and not of notes: the attempts at one node in one run."""
    return ["attempt", pipeline, run_id, node]


def skipped(run_id: str, node: str) -> Subject:
    """Why a run skipped a node."""
    return ["skipped", run_id, node]


def last_computed(pipeline: str, node: str) -> Subject:
    """The execution that last computed a node. A trial's miss is explained by comparing with its key."""
    return ["last computed", pipeline, node]


def last_ordinary(pipeline: str, node: str) -> Subject:
    """A node's last execution in an ordinary run or a promotion. Such a run explains a miss by comparing with it."""
    return ["last ordinary", pipeline, node]


def producer(artifact_id: int) -> Subject:
    """The execution that computed an artifact."""
    return ["producer", artifact_id]


def pushed(destination: str) -> Subject:
    """The artifact that was pushed to a path."""
    return ["pushed", destination]


def last_upload(url: str) -> Subject:
    """The execution that last sent something to the URL with this digest."""
    return ["last upload", url]


def model_version(folder: str, version: int) -> Subject:
    """The execution that may push this version of a model into a serving folder."""
    return ["version", folder, version]


def logs() -> Subject:
    """The files that steps were seen only to append to."""
    return ["logs"]


def deployed_files() -> Subject:
    """The files that deploy steps under the coarse rule were seen to write."""
    return ["deployed files"]


def namespaces(pipeline: str) -> Subject:
    """A series: the namespaces that have run a pipeline of this name."""
    return ["namespaces", pipeline]


def kfp_run_terminated(kfp_run_id: str) -> Subject:
    """Whether a trial's pod terminated this KFP run as it was ended, so that the next pod should retry it."""
    return ["terminated", kfp_run_id]


# The index and its leases. Each of these is a series of index entries.


def results_of(key: str, within: str | None = None) -> Subject:
    """The leases and results of a cache key. A step that is never reused has a series for each run or experiment."""
    return ["index", key] if within is None else ["index", key, within]


def sweep_lock(experiment_id: int) -> Subject:
    """The lease of the one process that runs a local sweep."""
    return ["index", "sweep", experiment_id]


def production_lock(pipeline: str) -> Subject:
    """The lease of the one process that promotes, rolls back or cleans up a pipeline."""
    return ["index", "production", pipeline]


# Answers that never change, and that are slow to work out.


def file_digest(path: str, version: Sequence[int]) -> Subject:
    """The digest of one version of a large file."""
    return ["file", path, *version]


def files_digest(folder: str, stamps: str) -> Subject:
    """The digest of one version of a great many files."""
    return ["many files", folder, stamps]


def placeholder_value(expression: str, inputs: Mapping[str, object]) -> Subject:
    """What a TFX placeholder gives for these versions of its inputs."""
    return ["placeholder", expression, inputs]


def span_among(query: Sequence[str | None], files: Sequence[str]) -> Subject:
    """The span that an ExampleGen chooses among these files."""
    return ["span", query, files]


# Experiments and trials.


def experiment(namespace: str, name: str, instance: str) -> Subject:
    """The context of an experiment. A trial's subject is its experiment's, followed by its name."""
    return [names.EXPERIMENT, namespace, name, instance]


def instances(of_experiment: Subject) -> Subject:
    """A series: for each time that a manifest was applied, the address of its suggestion Service."""
    return ["instances", *of_experiment]


def instance_of_trial(of_experiment: Subject, trial: str) -> Subject:
    """The instance that a trial belongs to."""
    return ["instance of", *of_experiment, trial]


def setup(experiment_id: int) -> Subject:
    """The `Setup` that an experiment's trials ran with, for `promote`."""
    return ["setup", experiment_id]


def starting_point(experiment_id: int) -> Subject:
    """The seed, code and data that a local sweep began with. It resumes only with the same."""
    return ["began", experiment_id]


def tried_first(experiment_id: int) -> Subject:
    """The values that a local sweep took from another experiment, to try before any others."""
    return ["tried first", experiment_id]


def todays_values(experiment_id: int) -> Subject:
    """As text, the value that each searched parameter has when it is not searched, as far as that is known."""
    return ["today", experiment_id]


def confirmation(experiment_id: int) -> Subject:
    """The `result` of `confirm`, and the digest of the values that it was `against`.

    Until then, the round in which it is `due`, and whether it `has_begun`. Without `confirm`, it is empty.
    """
    return ["confirmation", experiment_id]


def ending(experiment_id: int) -> Subject:
    """Why a local sweep ended. It is empty while the sweep runs, or if a signal ended it."""
    return ["ending", experiment_id]


def stop_of_sweep(experiment_id: int, turn: int) -> Subject:
    """`stop` asks the loop to end that holds this generation of the sweep's lock. So no later loop is meant."""
    return ["stop", experiment_id, turn]


def stop_of_trial(trial_id: int) -> Subject:
    """`stop` has ended this trial for good, whatever it has stored since."""
    return ["stop trial", trial_id]


def shared_steps(experiment_id: int) -> Subject:
    """The `nodes` that all trials share, and the first `failure` of one since the loop began: `SharedSteps`."""
    return ["shared steps", experiment_id]


def warnings(experiment_id: int) -> Subject:
    """A series: the warnings of an experiment's trials."""
    return ["warnings", experiment_id]


def loose_metrics(trial_id: int) -> Subject:
    """A series: the metrics that a trial reported outside any step."""
    return ["metrics", trial_id]


def rung(experiment_id: int, round_number: int, node: str, reports: int) -> Subject:
    """A series: for ASHA, the id and the score of each trial whose step has reported so many times."""
    return ["rung", experiment_id, round_number, node, reports]


def beyond_rung(experiment_id: int, round_number: int, node: str, reports: int) -> Subject:
    """It is written once a trial's step has reported more often than that."""
    return ["beyond rung", experiment_id, round_number, node, reports]


def stopped_early(run_id: str) -> Subject:
    """Why a trial stopped itself. A trial that is a KFP run learns it from here."""
    return ["stopped early", run_id]


def loop_start(job_uid: str) -> Subject:
    """For the Job of a sweep's loop: what looking over the pipeline has found, and when that Job began."""
    return ["loop start", job_uid]


def heartbeat(trial_id: int) -> Subject:
    """When a running trial last showed that it is alive."""
    return ["heartbeat", trial_id]


# What an experiment's first trial saw, and all of its later trials must see.


def frozen(experiment_id: int, what: Subject) -> Subject:
    """One frozen value. `what` comes from one of the functions below."""
    return ["pin", experiment_id, *what]


def everything() -> Subject:
    """It is written last, and says that all of the others have been frozen."""
    return ["begun"]


def history(pipeline: str, artifact_type: str, producer: str, output: str) -> Subject:
    """The ids of the earlier artifacts that a Resolver chooses from."""
    return ["history", pipeline, artifact_type, producer, output]


def data(base: str, patterns: Sequence[str]) -> Subject:
    """The digests of a step's data. Format 1 began with "data" here, whose digests left out empty folders."""
    return ["files", base, patterns]


def content(part: str, name: str, round_number: int) -> Subject:
    """The digest of a file that loading or a step was seen to read. A sweep that is continued looks again."""
    return ["content", part, name, round_number] if round_number else ["content", part, name]


def span(query: Sequence[str | None]) -> Subject:
    """The span that an ExampleGen takes."""
    return ["span", *query]


def span_version(query: Sequence[str | None]) -> Subject:
    """The version of that span, as the patterns of its files."""
    return ["version", *query]


def writer_at(writer: str, reader: str, address: str, round_number: int) -> Subject:
    """The key of the first step to hand something over at an address of a service. It is in a list."""
    return ["writer at", writer, reader, address, round_number]


def image(name: str, round_number: int) -> Subject:
    """The digest of a container's image, in a list. A sweep that is continued looks again."""
    return ["image", name, round_number]


def result(key: str) -> Subject:
    """The execution whose result trials reuse, for a step whose result can age. It is in a list."""
    return ["result", key]
