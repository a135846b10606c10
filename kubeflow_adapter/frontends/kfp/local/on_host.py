"""Run a container component's command on this machine, without its image, as `--on-host` asks."""

import os
import re
import shlex
import shutil
import sys
from collections.abc import Sequence
from dataclasses import dataclass

from kubeflow_adapter.cache.watching import events
from kubeflow_adapter.code_digest import Sources
from kubeflow_adapter.errors import BadInput
from kubeflow_adapter.frontends.kfp.local import command_line, dockerfiles
from kubeflow_adapter.frontends.kfp.local.exchange import Exchange
from kubeflow_adapter.frontends.kfp.task import Task
from kubeflow_adapter.processes import commands
from kubeflow_adapter.values import digest

_SCRIPT = re.compile(r"(?<![\w./$}'\"-])[\w./-]+\.(?:py|sh|R|r)(?![\w./-])")
_INTERPRETER = re.compile(r"(/.*/)?(python[\d.]*|(ba)?sh|Rscript)")
_MODULE = re.compile(r"python[\d.]* (?:-\w )*-m (\w+)")


@dataclass(frozen=True)
class OnHost:
    """It is watched as any program is that a step starts."""

    sources: Sources
    project: Sequence[str]  # The pipeline's folder and the working folder.

    def key_of(self, task: Task) -> dict[str, str]:
        words, variables = self._as_here(task)
        if "{{" not in words[0] and not shutil.which(words[0], path=variables["PATH"]):
            cause = f"{task.name} runs {words[0]}, which this machine does not have"
            raise BadInput(cause, fix="Install it, or leave out --on-host to run the task in its image.")
        is_script = _INTERPRETER.fullmatch(words[0]) and words[1:] and _SCRIPT.fullmatch(words[1])
        if is_script and not (os.path.exists(os.path.join(self._folder_for(task), words[1])) or task.kubernetes):
            cause = f"{task.name} runs {words[1]}, which is not here, and which no Dockerfile of the project copies in"
            raise BadInput(cause, fix="Work from the script's folder, or leave out --on-host.")
        places = (*words, variables.get("PYTHONPATH", ""))
        found = digest([place.replace(self.project[0], "") for place in places], self._folder_for(task))
        return {"where it runs": "locally, without its image", "image": digest(task.image), "command": found}

    def run(self, exchange: Exchange) -> None:
        with events.paused():
            words, variables = self._as_here(exchange.call.task)
            folder = self._folder_for(exchange.call.task)
            variables = {**os.environ, **exchange.moved(variables), "PYTHONUNBUFFERED": "1"}
        exchange.mount()
        filled = command_line.words_of(exchange.call, words, exchange.executor_input(), exchange.path_of)
        commands.run(exchange.moved(filled), variables, folder)

    def _folder_for(self, task: Task) -> str:
        """The project's folder that is the image's working folder, if one is. It is relative, as a trial needs it."""
        scripts = (script for word in task.words for script in _SCRIPT.findall(word))
        folders = (dockerfiles.working_folder(self.project, task.image, script) for script in scripts)
        return os.path.relpath(next(filter(None, folders), here := os.path.realpath(self.project[-1])), here)

    def _as_here(self, task: Task) -> tuple[list[str], dict[str, str]]:
        """Its words and its variables, with the project's own files for those that a Dockerfile copies in."""
        words = command_line.checked_words(task)
        words = [_SCRIPT.sub(lambda found: self._script(task, found), word) for word in words]
        if re.fullmatch(r"(/.*/)?python[\d.]*", words[0]):
            words[0] = os.path.basename(sys.executable)
        folders = [
            dockerfiles.import_folder(self.project, task.image, module)
            for module in _MODULE.findall(" ".join(task.words))
        ]
        variables = dict(task.variables)
        if any(folders):
            variables["PYTHONPATH"] = os.pathsep.join(filter(None, [*folders, os.environ.get("PYTHONPATH")]))
        if file := self._file_of_function(words):
            words += ["--component_module_path", file]
        path = os.pathsep.join([os.path.dirname(sys.executable), os.environ.get("PATH", os.defpath)])
        return words, variables | {"PATH": path}

    def _script(self, task: Task, found: re.Match[str]) -> str:
        """Within a line for a shell, a path has to be quoted."""
        file = dockerfiles.project_file(self.project, task.image, found[0])
        return found[0] if not file else file if found[0] == found.string else shlex.quote(file)

    def _file_of_function(self, words: Sequence[str]) -> str:
        """A Python component with a `target_image` has its source only in that, and in the project."""
        if "--function_to_execute" not in words[:-1] or "--component_module_path" in " ".join(words):
            return ""
        defined = re.compile(rf"^def {re.escape(words[words.index('--function_to_execute') + 1])}\(".encode(), re.M)
        files = [file for file, source in self.sources.files.items() if defined.search(source)]
        return files[0] if len(files) == 1 else ""
