# The image that KFP tasks and Katib trials run. Build it here, and build it again when your code changes:
#   pip wheel --no-deps --wheel-dir wheels PATH_OR_GIT_URL_OF_KUBEFLOW_ADAPTER
#   docker build --tag IMAGE .
# A step is reused between a laptop and a pod only if their Python, TFX and libraries agree.
FROM python:PYTHON_VERSION-slim-trixie

COPY wheels /wheels
RUN pip install --no-cache-dir "$(ls /wheels/kubeflow_adapter-*.whl)[tfx]" PINNED_LIBRARIES

# PIPELINE is found from here, as it is from the folder where you run the command.
WORKDIR /app
COPY . .
