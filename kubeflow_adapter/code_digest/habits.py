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
    REPORTS = "it calls report_metrics"
    REPORTS_EPOCHS = "it has Keras report each epoch"
    SENDS = "it may write to a service"
    PUBLISHES = "it registers, uploads or deploys through a known client"
    DRAWS = "it may draw random numbers"
    SEEDS = "it gives a seed"


_BUCKET = r"(s3a?|gs|minio|abfss?|wasbs?|az)://"
_WORD = r"""['", ]+"""  # Between the words of a command line, whether it is one text or a list.
_BY_CLIENT = "|".join(
    (
        # MLflow's registry, and Kubeflow's.
        r"registered_model_name=(?!None)|\b(register_model|create_model_version|create_registered_model)\(",
        r"\b(transition_model_version_stage|set_registered_model_alias|copy_model_version|upsert_model_\w+)\(",
        r"\b(upload_artifact_and_register_model|(create|update)_deployment)\(",
        # Vertex, SageMaker and the Hugging Face hub.
        r"\b(Model\.upload\w*|Endpoint\.create|upload_model|(un)?deploy_model|(create|update)_endpoint|push_to_hub)\(",
        r"(?s:\A(?=.*\b(aiplatform|vertexai|sagemaker)\b).*\.(un)?deploy(_all)?\()",
        # KServe, and Kubernetes' own client.
        r"(?s:\A(?=.*\b(KServe|KFServing)Client\b).*(\.(create|patch|delete)\(|\.replace\((?!['\"])))",
        r"\b(create|patch|replace|delete)_(namespaced|cluster)_\w+\(|\bcreate_from_(yaml|dict)\(",
        # The buckets.
        r"\.(upload_(file|fileobj|folder|blob|from_\w+|many\w*)|f?put_object|(copy|delete|remove)_(objects?|blob))\(",
        r"\.put\(Body=|\bload_table_from_\w+\(|\bto_gbq\(",
        r"(?s:\A(?=.*\b(s3fs|gcsfs|fsspec|adlfs)\b).*(\.(put|put_file|upload|pipe)\(|fs\w*\.open\([^\n]*, (mode=)?'w))",
        rf"\.(to_\w+|save\w*|write_\w+|dump)\([^\n]*['\"]{_BUCKET}|(?i:open|GFile)\(f?'{_BUCKET}[^\n]*, (mode=)?'w",
        r"\bblob(\([^\n]*\))?\.open\((mode=)?'w",
    )
)
_BY_COMMAND = "|".join(
    (
        rf"\b(gsutil|aws|gcloud|rclone|s5cmd)\b[^\n;&|]*\b(cp|mv|r?sync|copy)({_WORD}-[\w-]+)*"
        rf"{_WORD}(f'|(?!f'))[^-'\",\s][^\n;&|]*?{_WORD}(f')?{_BUCKET}",
        rf"\bkubectl{_WORD}([^\n;&|]*{_WORD})?(apply|create|patch|replace|delete|set|scale|rollout)\b",
        rf"\b(helm{_WORD}(install|upgrade)|(docker|podman|git){_WORD}push)\b",
        rf"\bgcloud{_WORD}[^\n;&|]*\b(upload|deploy|deploy-model)\b",
    )
)

_IN_PYTHON = {
    Habit.REPORTS: r"report_metrics",
    Habit.REPORTS_EPOCHS: r"report_each_epoch",
    Habit.DRAWS: r"(?i:random|shuffle|dropout)|default_rng|\.(sample|fit\w*|train|randn?)\(|train_test_split"
    r"|\b(torch|keras|tensorflow|jax|subprocess)\b",
    Habit.SEEDS: r"(?i:seed|random_state)(?!=None|\(\))|\b(Random|RandomState|default_rng|PRNGKey)\([^)]",
    Habit.PUBLISHES: f"{_BY_CLIENT}|{_BY_COMMAND}",
    Habit.SENDS: r"\bto_sql\(|(?i:\b(insert (or \w+ )?into|(create|replace) table|update \w+ set)\b)"
    r"|\.(insert_\w+|h?set|upsert|storbinary)\(|\b(scp|rsync)\b|\bcurl\b[^\n]*[ '](-[TdF]|--data|--upload|PUT|POST)",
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
    Habit.PUBLISHES: _BY_COMMAND,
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
