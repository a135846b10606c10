"""Find the code that a step can reach, and digest it for the step's cache key."""

from kubeflow_adapter.code_digest.code import BOOKKEEPING, LIBRARY, WHOLE_MODULE, Code, CodeLocation, has_same_libraries
from kubeflow_adapter.code_digest.habits import Habit
from kubeflow_adapter.code_digest.sources import EndEarly, Sources, import_root, is_source
from kubeflow_adapter.code_digest.syntax import Syntax, is_main_block, modules_named
