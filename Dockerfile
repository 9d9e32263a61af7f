# `docker build .` makes the whole image. `--target worker` makes one that only serves, and has no torch.

# This one has a compiler, which pycld2 needs.
FROM python:3.14 AS source
RUN pip install --no-cache-dir uv
ENV UV_NO_CACHE=1
WORKDIR /source
COPY . .

FROM source AS build-worker
RUN scripts/install-worker /opt/sortal

FROM source AS build-whole
# The usual Linux wheel of torch brings 5 GB of CUDA with it.
RUN uv venv /opt/sortal \
    && uv pip install --compile-bytecode --python /opt/sortal --torch-backend cpu --constraints constraints.txt \
        '.[avro,otel,protobuf,s3]' \
    && cp cli/sortal/demo/tickets.jsonl /opt/sortal/

FROM python:3.14-slim AS base
# A new named volume takes the owner of the folder that it covers.
RUN useradd --create-home --uid 10001 sortal && install -d -o sortal -g sortal /models /home/sortal/.cache
ENV PATH=/opt/sortal/bin:$PATH SORTAL_MODELS=/models
USER 10001
WORKDIR /home/sortal
ENTRYPOINT ["sortal"]
CMD ["worker"]

FROM base AS worker
COPY --from=build-worker /opt/sortal /opt/sortal

FROM base AS whole
COPY --from=build-whole /opt/sortal /opt/sortal
