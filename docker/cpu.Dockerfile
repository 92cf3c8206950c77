# SAGE for CPUs. Build from the repository's root:
#   docker build -f docker/cpu.Dockerfile -t sage:cpu .
FROM python:3.12-slim-bookworm

COPY . /opt/sage
WORKDIR /opt/sage
# The MM libraries bring a second OpenCV, which needs libGL. The one installed last is used.
# hadolint ignore=DL3013
RUN python3 -m pip install --no-cache-dir . \
    && python3 -m pip install --no-cache-dir --force-reinstall --no-deps "opencv-python-headless<4.13"

CMD ["sage", "doctor"]
