# The image that KFP tasks and Katib trials run. Build it here, and build it again when your code changes:
#   pip wheel --no-deps --wheel-dir wheels PATH_OR_GIT_URL_OF_KUBEFLOW_ADAPTER
#   docker build --platform linux/amd64 --tag IMAGE .
# Add your own libraries to image-requirements.txt. They are installed again only when that file changes.
# A step is reused between a laptop and a pod only if their Python, TFX and libraries agree.

# TFX needs pyfarmhash, which is published only as C++ source. The compiler stays behind in this stage.
FROM python:PYTHON_VERSION-slim-trixie AS libraries
RUN apt-get update \
    && apt-get install --yes --no-install-recommends g++ \
    && rm -rf /var/lib/apt/lists/*
COPY image-requirements.txt /
RUN python3 -m venv /opt/venv \
    && /opt/venv/bin/pip install --no-cache-dir --compile --requirement /image-requirements.txt

# Your files are opened to every user. Doing that in the last stage would store them twice.
FROM python:PYTHON_VERSION-slim-trixie AS code
COPY . /app
RUN chmod -R a+rwX /app && rm -rf /app/wheels

FROM python:PYTHON_VERSION-slim-trixie
# The base image has no bytecode for the standard library, and a pod cannot save any.
# Steps may write to the working folder, as on your machine. That lasts only as long as their pod.
RUN useradd --uid 1000 --no-create-home --home-dir /tmp pipeline \
    && python3 -m compileall -q -x '/(tests?|site-packages)/' /usr/local/lib/pythonPYTHON_VERSION \
    && install -d -m 777 /app
COPY --from=libraries /opt/venv /opt/venv
# HOME and USER are for clusters that choose another uid, which has no entry in /etc/passwd.
ENV PATH=/opt/venv/bin:$PATH HOME=/tmp USER=pipeline

# If the folder holds several versions of kubeflow-adapter, the highest one is installed.
COPY wheels /wheels
RUN pip install --no-cache-dir "$(ls -v /wheels/kubeflow_adapter-*.whl | tail -n 1)"

# PIPELINE is found from here, as it is from the folder where you run the command.
WORKDIR /app
COPY --from=code /app /app

# Each step records the commit that .git/HEAD names. If .git is in a folder above this one, or to record whether
# the checkout was dirty too, build with:
#   --build-arg GIT_COMMIT="$(git describe --always --dirty --abbrev=64 --exclude '*')"
ARG GIT_COMMIT=""
ENV KUBEFLOW_ADAPTER_GIT_COMMIT=$GIT_COMMIT

# Kubernetes can check runAsNonRoot only against a number.
USER 1000
