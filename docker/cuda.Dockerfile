# SAGE for NVIDIA GPUs. Build from the repository's root:
#   docker build -f docker/cuda.Dockerfile -t sage:cuda .
# torch's wheels bring CUDA with them. This image's C compiler is what Triton builds launchers with.
FROM python:3.12-bookworm

ENV NVIDIA_VISIBLE_DEVICES=all NVIDIA_DRIVER_CAPABILITIES=compute,utility
COPY . /opt/sage
WORKDIR /opt/sage
# The MM libraries bring a second OpenCV, which needs libGL. The one installed last is used.
# hadolint ignore=DL3013
RUN python3 -m pip install --no-cache-dir ".[deepspeed]" \
    && python3 -m pip install --no-cache-dir --force-reinstall --no-deps "opencv-python-headless<4.13"

CMD ["sage", "doctor"]
