"""What code may do that no system call shows, told from its words. A false alarm costs only a miss."""

import enum
import re


class Habit(enum.Enum):
    DATE = "it asks for today's date"
    TIMES = "it goes by the times of files"
    DOCSTRINGS = "it reads docstrings"
    SOURCE = "it reads its own source"
    LISTING = "it lists folders"
    IMPORTS_BY_NAME = "it imports a module whose name it computes"
    WORKERS = "it hands its own functions to other processes"
    ALL_VARIABLES = "it goes through the whole environment"
    READS_TRACKER = "it reads from an experiment tracker"
    NETWORK = "it may use the network"
    NATIVE_CLIENT = "it may use the network from native code"


_IN_PYTHON = {
    Habit.DATE: r"\.(today|now|utcnow)\b|\b(localtime|gmtime|ctime|asctime)\(|(\btime\.|(?<![.\w]))strftime\("
    r"|(?s:\A(?=.*fromtimestamp)(?=.*\btime(_ns)?\(\)))|\btime\(\) [-/]+ \(?(\d|.*(86400|24 \* (3600|60)))"
    r"|'(today|now|yesterday)\\?'|(?i:current_(date|timestamp))",
    Habit.TIMES: r"st_(m|c|birth)time|get[mc]time|mtime_nsec|ST_[MC]TIME|\.mtime\b|stat\(.*\)\[[89]\]",
    Habit.DOCSTRINGS: r"__doc__|getdoc|pydoc|\bhelp\(|doctest",
    Habit.SOURCE: r"getsource|(open|Path)\(__file__\)\.read|linecache",
    Habit.LISTING: r"listdir|scandir|iterdir|glob\(|walk\(|iter_modules",
    Habit.IMPORTS_BY_NAME: r"import_module|__import__|find_spec",
    Habit.WORKERS: r"\bParallel\(|multiprocessing|ProcessPool|get_context\(|\bPool\(|n_jobs|num_workers|\b(dask|ray)\.",
    Habit.ALL_VARIABLES: r"environ\.(items|keys|values)\(|\bfor \w+ in (os\.)?environ\b",
    Habit.READS_TRACKER: r"mlflow[\w.]*\.(load_|download_|search_|get_(run|logged))|\b(models|runs):/"
    r"|from mlflow[\w.]* import .*(load_|download_|search_|get_run)|\b(search_runs|download_artifacts)\("
    r"|\.(get_(latest_versions|model_version|metric_history|run\()|search_(runs|model|registered)|download_artifacts)"
    r"|use_(artifact|model)\(|wandb\.(Api|restore)|Task\.get_task|fetch_runs_table|get_local_copy",
    Habit.NETWORK: r"\w://|\b(socket|urllib3?|requests|httpx?|aiohttp|ftplib|paramiko|boto3|s3fs|gcsfs|fsspec|minio"
    r"|google\.cloud|azure|kubernetes|sqlalchemy|pymysql|pymongo|redis|kafka|snowflake|feast|openai|kaggle|mlflow|wandb"
    r"|huggingface_hub|from_pretrained|load_dataset|load_data|get_file|fetch_\w+|download\w*)\b",
    Habit.NATIVE_CLIENT: r"\b(psycopg2?|MySQLdb|mariadb|pyodbc|oracledb|cx_Oracle|pycurl|grpc|confluent_kafka|zmq"
    r"|adbc_\w+|connectorx|pyspark|httpfs|flight|S3FileSystem|GcsFileSystem|HadoopFileSystem)\b"
    r"|\b(s3a?|gs|hdfs|abfss?|postgres(ql)?|mysql)(\+\w+)?://",
}
_IN_SHELL = {
    Habit.DATE: r"(^\s*|[(`;|&] ?|/bin/)date\b|%\(.*\)T",
    Habit.ALL_VARIABLES: r"(^\s*|[(`;|&] ?|/bin/)((printenv|env) *($|[|>)])|envsubst)|\$\{!\w+[*@]",
    Habit.TIMES: r"\bls( -\w+)* -\w*t|--sort=time|-(newer\w*|[mc](time|min)|nt|ot)\b|%[TC]@|\bdate .*-r"
    r"|(^\s*|[(`;|&] ?|/bin/)(stat|g?make|rsync|snakemake)\b",
    Habit.NETWORK: r"\w://|/dev/tcp/|\b(curl|wget|nc|ssh|scp|psql|mysql|redis-cli|mongosh|gsutil|gcloud|bq|aws|az|mc"
    r"|kubectl|docker|kaggle|rclone|dvc|git)\b",
}
# Compiled here, a sweep's trials inherit them.
_PYTHON, _SHELL = ({h: re.compile(words, re.MULTILINE) for h, words in of.items()} for of in (_IN_PYTHON, _IN_SHELL))


def of_python(text: str) -> frozenset[Habit]:
    """The text should be as `ast.unparse` writes it, which is without comments and in one layout."""
    return frozenset(habit for habit, words in _PYTHON.items() if words.search(text))


def of_shell(text: str) -> frozenset[Habit]:
    return frozenset(habit for habit, words in _SHELL.items() if words.search(text))
