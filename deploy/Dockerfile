# One image for the head and for workers. torch's wheel brings CUDA; the host needs only a driver.
FROM python:3.14-slim

COPY . /source
# LightGBM needs OpenMP, which the slim image lacks.
RUN apt-get update && apt-get install --yes --no-install-recommends libgomp1 \
    && pip install --no-cache-dir --constraint /source/constraints.txt '/source[postgres]' \
    && useradd --uid 10001 --create-home clfq \
    && install --directory --owner clfq /data

USER 10001
WORKDIR /data
ENV CLFQ_HOME=/data
CMD ["clfq", "worker"]
