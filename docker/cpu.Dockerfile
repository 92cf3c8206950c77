# SAGE for CPUs. Build from the repository's root:
#   docker build -f docker/cpu.Dockerfile -t sage:cpu .
FROM python:3.12-slim-bookworm

COPY . /opt/sage
WORKDIR /opt/sage
RUN python3 -m pip install --no-cache-dir .

CMD ["sage", "doctor"]
