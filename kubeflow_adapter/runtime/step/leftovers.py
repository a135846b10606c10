"""What a step wrote, if it gave no result. No artifact names it, so it is never reused, and `gc` removes it."""

import contextlib
import os

from kubeflow_adapter.errors import AdapterError
from kubeflow_adapter.files import file_system_for, is_out_of_order


def sort_out(root: str, node: str, folder_name: str, has_failed: bool) -> list[str]:
    """Gives the folders that are kept: those of a step that has failed, if they hold anything and there is room."""
    system, kept = file_system_for(root), []
    with contextlib.suppress(AdapterError, OSError):
        keeps = has_failed and not is_out_of_order(root)
        for folder in system.glob(os.path.join(root, node), f"*/{folder_name}"):
            if keeps and "/.system/" not in folder.removeprefix(root) and system.bytes_under(folder):
                kept.append(folder)
            else:
                system.remove(folder)
    return kept
