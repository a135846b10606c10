"""The short list of what loading may do with a library and leave nothing behind that a step could notice."""

import re
import sys

_ALWAYS = re.compile(
    r"(kubeflow_adapter|tfx|kfp\w*|google_cloud_pipeline_components|ml_metadata|tensorflow_model_analysis"
    r"|tensorflow_metadata|google\.protobuf|[\w.]*_pb2|logging|absl\.(logging|app)|loguru|rich|tqdm|click|typer|dotenv"
    r"|attrs?|typing_extensions|builtins|argparse|atexit|signal|configparser|os\.environ|sys\.(path|argv|std\w+))\b"
    r"|.*\.get_logger$"
)
# These are harmless unless the name is that of a setting.
_MOSTLY = frozenset(
    """absl apache_beam jinja2 joblib keras keras_tuner lightgbm numpy omegaconf pandas pyarrow pydantic pydantic_core
    pydantic_settings scipy sklearn tensorflow tensorflow_transform tf_keras tfx_bsl toml tomli torch xgboost
    yaml""".split()  # noqa: SIM905
)
_SETTING = re.compile(
    r"[._](set|reset|register|enable|disable|use|patch|install|add)(_|$)|\.set(?!diff|default$|ting)[a-z]+$|seed|DEFINE"
    r"|\.options\b|_context$|context$|errstate|custom_object|eagerly|filter(warnings)?$|simplefilter|field_size_limit"
    r"|tzset|putenv|umask|^(contextvars|copyreg|ctypes|unittest\.mock)\.|(flags|_config)\..*__setattr__"
)
# The states of these generators count by themselves.
_SEEDS = re.compile(r"(random|numpy\.random)(\.\w+)*\.seed|tensorflow.*\.set_(random_)?seed|.*keras.*\.set_random_seed")
_NOT_AUDITED = re.compile(r"subprocess|pyarrow|.*\.(gfile|fileio)\b|tensorflow\.(io\.read|data\.)|.*\.load_model")


def is_harmless(name: str) -> bool:
    """To call what has this dotted name."""
    return bool(_ALWAYS.match(name) or _SEEDS.fullmatch(name)) or (is_known(name) and not _SETTING.search(name))


def is_harmless_to_assign(name: str) -> bool:
    """Variables count by their values."""
    return bool(re.match(r"os\.environ|sys\.(path|argv|std\w+|dont_write_bytecode)|logging\.", name))


def is_known(name: str) -> bool:
    top = name.partition(".")[0]
    return top in _MOSTLY or top in sys.stdlib_module_names


def is_seeding(name: str) -> bool:
    return bool(_SEEDS.fullmatch(name))


def may_read_unseen(name: str) -> bool:
    """Whether a call may read files without an audit event."""
    return bool(_NOT_AUDITED.match(name)) or not (is_known(name) or _ALWAYS.match(name) or _SETTING.search(name))
