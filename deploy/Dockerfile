# Build from the project's root: docker build --file deploy/Dockerfile --tag slotwise:0.2.0 .
FROM python:3.11-slim-bookworm AS base

FROM base AS build
RUN apt-get update && apt-get install --yes --no-install-recommends gcc libc6-dev
RUN python -m venv /opt/slotwise
COPY . /source
RUN /opt/slotwise/bin/pip install --no-cache-dir /source
# The script takes the command's place, so that `docker exec` finds the password too.
RUN install --mode 755 /source/deploy/entrypoint.sh /opt/slotwise/bin/slotwise

FROM base
# The base image has no bytecode, and a read-only container would compile it at every start.
RUN python -m compileall -q -x '/tests?/' /usr/local/lib/python3.11
# A new named volume takes its owner from these folders.
RUN useradd --uid 1000 --user-group --no-create-home slotwise \
    && install --directory --owner slotwise --group slotwise \
        /var/lib/slotwise /var/lib/slotwise/data /var/lib/slotwise/secrets /var/lib/slotwise/backup
COPY --from=build /opt/slotwise /opt/slotwise
ENV PATH=/opt/slotwise/bin:$PATH
USER 1000:1000
WORKDIR /var/lib/slotwise/data
VOLUME /var/lib/slotwise/data
# Of `up`: plain clients, cluster-aware ones, the nodes that those are sent to, and the metrics.
EXPOSE 6379 6380 7000-7005 9121
# Loading a large data set is no failure.
HEALTHCHECK --interval=5s --timeout=10s --start-period=10m \
    CMD ["slotwise", "probe", "ready", "9121"]
ENTRYPOINT ["slotwise"]
CMD ["up"]
