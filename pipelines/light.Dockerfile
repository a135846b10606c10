# The image that each trial's Job runs. It loads your pipeline, and runs the tasks itself or hands them to KFP.
# Build it here, and build it again when your pipeline's code changes:
#   pip wheel --no-deps --wheel-dir wheels PATH_OR_GIT_URL_OF_KUBEFLOW_ADAPTER
#   docker build --platform linux/amd64 --tag IMAGE .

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
# The libraries are installed again only when this file changes.
COPY image-requirements.txt /
RUN pip install --no-cache-dir --compile --requirement /image-requirements.txt
# HOME and USER are for clusters that choose another uid, which has no entry in /etc/passwd.
ENV HOME=/tmp USER=pipeline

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
